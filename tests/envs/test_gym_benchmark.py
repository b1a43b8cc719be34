import json
import sys
from pathlib import Path

import pytest

from envs import registry
from experiments.config.options import Options
from octap.formats import read_lines

ENV = [
    "eval.env=lerobot_style_env:Lasting-v0",
    "eval.instruction=lift it, gently",
    "eval.workers=1",
]


@pytest.fixture(autouse=True)
def beside_the_environment(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "support")


@pytest.fixture(scope="module")
def run(octap, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("gym")
    octap(
        "train", *tiny, "benchmark=gym", "benchmark.image_size=32", "train.updates=1", f"out={out}"
    )
    return out


def test_each_split_is_played_with_its_arguments(octap, refusal, run, tmp_path, capsys):
    (splits := tmp_path / "splits.yaml").write_text(
        "in_distribution: {needs: 9}\nlonger: {needs: 11}"
    )
    command = ["eval", f"run={run}", *ENV, "eval.episodes=4", f"eval.env_splits={splits}"]
    capsys.readouterr()
    octap(*command, "format=json")
    scores = {row["split"]: row["success"] for row in json.loads(capsys.readouterr().out)}
    assert scores == {"in_distribution": 50, "longer": 0}
    [file] = run.glob("eval/*/episodes.jsonl")
    first = read_lines(file)[:4]
    assert [(r["success"], r["steps"]) for r in first] == [(True, 9), (False, 10)] * 2
    assert (
        first[0]["instruction"] == "lift it, gently" and (file.parent / first[0]["video"]).exists()
    )
    splits.write_text("in_distribution: {needs: 2}")
    assert "another protocol" in refusal(*command)


def test_what_cannot_be_scored_is_no_failure(refusal, run, finished_run, tmp_path):
    assert "eval.env=MODULE:ID" in refusal("eval", f"run={run}")
    assert "needs benchmark=gym" in refusal("eval", f"run={finished_run}", *ENV)
    (splits := tmp_path / "splits.yaml").write_text("in_distribution: {key: success}")
    options = ["eval.episodes=1", "eval.seed=1", f"eval.env_splits={splits}"]
    assert "no 'is_success'" in refusal("eval", f"run={run}", *ENV, *options)


def test_an_edited_environment_reuses_no_episode(octap, run, tmp_path, monkeypatch, capsys):
    source = Path("lerobot_style_env.py").read_text()
    monkeypatch.chdir(tmp_path)
    for count, text in ((1, source), (2, source.replace("seed % 2 == 0", "False"))):
        Path("lerobot_style_env.py").write_text(text)
        capsys.readouterr()
        octap("eval", f"run={run}", *ENV, "eval.seed=2", f"eval.episodes={count}", "format=json")
        assert json.loads(capsys.readouterr().out)[0]["success"] == (100 if count == 1 else 0)


def test_the_doctor_needs_no_dataset(octap, capsys):
    octap("doctor", "benchmark=gym", *ENV[:2], "format=json")
    assert "repeats a scene" in capsys.readouterr().out


PLUGIN = """
from dataclasses import dataclass
from envs.tabletop.benchmark import Tabletop

@dataclass
class Mine(Tabletop):
    name = "offered"
    episodes = 7
"""


def test_a_package_can_offer_a_benchmark(tmp_path, monkeypatch, request):
    (tmp_path / "my_benchmark.py").write_text(PLUGIN)
    (about := tmp_path / "mine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[octap.benchmarks]\noffered = my_benchmark:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.plugins.cache_clear()
    request.addfinalizer(registry.plugins.cache_clear)
    [job] = Options("train").jobs(
        ["benchmark=offered", "backbone=dinov2_small", "data.root=d", "out=o"]
    )
    assert "my_benchmark" not in sys.modules
    assert registry.get_benchmark(vars(job.config.benchmark)).episodes == 7
