from pathlib import Path

CONFIGS_PATH = f"{Path(__file__).parents[1]}/task_config/"
