import re
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.config.commands import COMMANDS
from experiments.config.options import Options

ROOT = Path(__file__).parents[2]


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "arguments"),
    [("policy.py", ["-c", "from octap import Policy"]), ("envs/__init__.py", ["-m", "octap"])],
)
def test_a_users_package_that_hides_ours_is_named(tmp_path, file, arguments):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    assert f"{file} hides Octap's own" in python(tmp_path, *arguments).stderr


def test_the_readmes_example_runs(finished_run):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(code.replace("runs/demo/seed=0", str(finished_run)), names)
    assert names["actions"].shape == (8, 4)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(command):
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [key for key in Options(command).types if f"`{key}`" not in text] == []
