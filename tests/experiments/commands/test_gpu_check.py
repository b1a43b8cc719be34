import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from backbones.registry import FAMILIES
from experiments.training import checkpoints
from policy.heads.flow import FlowHead

ROOT = Path(__file__).parents[3]
QUICK = ["doctor", "gpu=true", "quick=true", "device=cpu", "precision=bfloat16"]
CHECKS = ["build", "agreement", "chunk", "resume", "update", "long_run"]
BARE = """
import sys
absent = "av lerobot mujoco robosuite gymnasium websockets diffusers".split()
sys.modules |= dict.fromkeys(absent)
from experiments.commands.cli import main
sys.exit(main(sys.argv[1:]) or main("bench only=loader,gpu_sample quick=true device=cpu".split()))
"""


def test_it_and_the_bench_need_no_simulator_or_video_library(tmp_path):
    command = [sys.executable, "-c", BARE, *QUICK, "backbones=qwen3_vl_4b"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert report["ok"] and report["size"] == "tiny"
    assert [row["check"] for row in report["checks"]] == CHECKS
    assert report["checks"][1]["actions_gap"] > 0
    assert "not measured: needs the package" in printed and "measured peak" in printed


def test_each_fault_is_found_and_the_other_checks_still_run(refusal, monkeypatch, tmp_path):
    def sample(self, taps, mask, state, noise, guide):
        return noise * (1 + torch.is_autocast_enabled("cpu"))

    monkeypatch.setattr(FlowHead, "sample", sample)  # blind, and wrong in bfloat16
    monkeypatch.setattr(checkpoints, "restore_state", lambda *_: None)
    monkeypatch.setattr(torch.compiler, "set_stance", lambda _: 1 / 0)
    told = refusal(*QUICK, "backbones=dinov2_small", f"out={tmp_path / 'found.json'}")
    report = json.loads((tmp_path / "found.json").read_text())
    failed = [row["check"] for row in report["checks"] if not row["ok"]]
    assert not report["ok"] and failed == ["agreement", "chunk", "resume", "long_run"]
    assert all(f"dinov2_small {check}" in told for check in failed)
    assert "ZeroDivisionError" in report["checks"][-1]["traceback"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("gpu=true device=cpu", "needs a CUDA GPU"),
        ("gpu=true backbone=groundingpi", "backbones=NAME"),
        ("gpu=true backbones=groundingp", "groundingpi"),
        ("gpu=true quick=true out=.", "is a folder"),
        ("quick=true", "need gpu=true"),
    ],
)
def test_bad_options_are_refused(options, reason, refusal):
    assert reason in refusal("doctor", *options.split())


@pytest.mark.outside
def test_every_family_passes_from_a_plain_source_tree_on_the_oldest_libraries(tmp_path):
    """`docs/scaling.md` says what the interpreter has."""
    if not (python := os.environ.get("OCTAP_OLDEST_PYTHON")):
        pytest.skip("needs OCTAP_OLDEST_PYTHON")
    for package in ("backbones", "conf", "envs", "experiments", "octap", "policy"):
        shutil.copytree(ROOT / package, tmp_path / package)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    subprocess.run([python, "-m", "octap", *QUICK], cwd=tmp_path, env=offline, check=True)
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert report["versions"]["torch"].startswith("2.11")
    assert report["versions"]["transformers"].startswith("5.17")
    assert {row["family"] for row in report["checks"] if "family" in row} == set(FAMILIES)
