import random


def generate_episode_descriptions(task_name, episodes, max_descriptions=1000000):
    """Like the real one, it draws from Python's generator, which no scene seeds."""
    [info] = episodes
    assert set(info) == {"{A}", "task"} and info["task"] == task_name and max_descriptions == 100
    wordings = {
        kind: [f"{kind} {random.randrange(10**6)}: move {info['{A}']}" for _ in range(100)]
        for kind in ("seen", "unseen")
    }
    return [{"episode_index": 0, **wordings}]
