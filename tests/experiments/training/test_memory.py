"""The memory estimate, and the layout that is chosen by it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from tracked_memory import tracked_peak

from backbones import hub
from backbones.placeholder.files import write_placeholder
from experiments.config.groups import GroupFiles
from experiments.config.options import Options
from experiments.runs.run import Run
from experiments.training.memory import choice as fit
from experiments.training.memory import trace
from experiments.training.memory.choice import DoesNotFit, choose
from experiments.training.memory.footprint import GB, WORKSPACE, Footprint, Layout, Shapes
from octap.formats import read_lines

OPTIONS = Options("train")
FOUR_BILLION = Footprint(
    frozen=1 * GB, trained=16 * GB, copies=8 * GB, largest=1.5 * GB, root=1.5 * GB, unit=1 * GB,
    gather=0.5, passing=0, sample=2 * GB, recomputed=0.4 * GB,
)  # fmt: skip


@pytest.mark.parametrize(
    ("name", "mode", "layout", "ranks"),
    [
        ("groundingpi", "finetune", Layout("fsdp", 16, False), 8),
        ("qwen3_vl_4b", "lora", Layout("ddp", 16, True), 1),
        ("cosmos_predict25", "finetune", Layout("ddp", 8, False), 1),
        ("vit_base", "frozen", Layout("ddp", 32, False), 1),
    ],
)
def test_the_estimate_is_a_little_over_torchs_own_tracker(name, mode, layout, ranks, tmp_path):
    """At full width, and a quarter of the depth."""
    given = [f"backbone={name}", f"backbone.mode={mode}", "backbone.taps=2", "policy.blocks=4"]
    command, card = (
        OPTIONS.jobs([*given, "data.root=-", "out=-"])[0].config,
        GroupFiles().card(name),
    )
    decoder = card["architecture"].get("text_config", card["architecture"])
    decoder["num_layers" if "num_layers" in decoder else "num_hidden_layers"] = 8
    backbone = write_placeholder(command.backbone, card, tmp_path, hollow=True)
    shapes = Shapes((1, 384, 320))
    footprint = trace.measure(backbone, command.policy, shapes, 2, torch.bfloat16)
    estimated = replace(footprint, passing=0).peak(layout, ranks) - WORKSPACE
    tracked = tracked_peak(backbone, command, shapes, layout, ranks)
    print(estimated, tracked, footprint)
    assert tracked <= estimated < 1.3 * tracked


@pytest.mark.parametrize(
    ("gigabytes", "ranks", "wanted", "chosen"),
    [
        (200, 8, Layout(), Layout("ddp", 32, False)),
        (141, 8, Layout(), Layout("fsdp", 32, False)),
        (80, 8, Layout(), Layout("fsdp", 16, False)),
        (34, 8, Layout(), Layout("fsdp", 32, True)),
        (100, 1, Layout(), Layout("ddp", 32, True)),
        (80, 8, Layout(micro_batch_size=32), Layout("fsdp", 32, True)),
        (141, 8, Layout(parallel="ddp"), Layout("ddp", 16, False)),
        (34, 8, Layout(gradient_checkpointing=False), Layout("fsdp", 4, False)),
    ],
)
def test_the_fastest_layout_that_fits_keeps_what_was_given(gigabytes, ranks, wanted, chosen):
    assert choose(FOUR_BILLION, wanted, 1280, ranks, gigabytes * GB) == chosen


def test_what_was_given_is_refused_and_never_changed():
    with pytest.raises(DoesNotFit, match=r"8 ranks with train\.parallel=ddp, and has 80\.0"):
        choose(FOUR_BILLION, Layout(parallel="ddp"), 1280, 8, 80 * GB)


@pytest.mark.slow
def test_every_run_of_every_shipped_study_fits_eight_gpus(octap, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(hub, "snapshot_download", None)
    for study in GroupFiles().named("study"):
        capsys.readouterr()
        octap("plan", f"study={study}", "format=json", f"out={tmp_path}")
        printed = capsys.readouterr()
        assert "8 GPUs of 80 GB" in printed.err
        least = 1 if study == "tabletop" else 25  # a paper's backbone learns billions of weights
        assert all(least < row["gpu_memory_gb"] < 80 for row in json.loads(printed.out))


def test_a_plan_for_too_little_says_what_would_fit(octap, capsys, tmp_path):
    study = ["study=robotwin_full", "backbones=groundingpi", f"out={tmp_path}", "format=json"]
    octap("plan", *study, "gpus=1", "gpu_gb=40")
    printed = capsys.readouterr()
    row = json.loads(printed.out)[0]
    assert row["layout"] == "does not fit" and row["gpu_memory_gb"] > 16 * 4.2
    assert "4 such GPUs (processes=4), or backbone.mode=lora, or backbone.mode=fr" in printed.err


def test_a_run_that_cannot_fit_downloads_nothing(dataset, refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(fit, "capacity", lambda _: 20 * GB)
    monkeypatch.setattr(hub, "snapshot_download", None)
    options = [f"data.root={dataset}", f"out={tmp_path / 'run'}", "device=cpu"]
    said = refusal("train", "backbone=paligemma_3b", *options, "train.precision=bfloat16")
    assert "and has 20.0. What fits: backbone.mode=lora" in said
    assert not (tmp_path / "run").exists()


def test_a_backbone_with_no_card_is_refused_by_its_config_files(
    dataset, refusal, monkeypatch, tmp_path
):
    command = OPTIONS.jobs(["backbone=rynnbrain_2b", "data.root=-", "out=-"])[0].config
    write_placeholder(command.backbone, GroupFiles().card("rynnbrain_2b"), tmp_path / "hub")

    def download(_name, ignore_patterns, **_):
        assert ignore_patterns == "*.safetensors"
        return str(tmp_path / "hub")

    monkeypatch.setattr(fit, "capacity", lambda _: 20 * GB)
    monkeypatch.setattr(hub, "snapshot_download", download)
    mine = ["backbone=rex_omni_3b", "backbone.model.path=me/mine", "device=cpu"]
    said = refusal("train", *mine, f"data.root={dataset}", f"out={tmp_path / 'run'}")
    assert 16 * 1.9 < float(said.split()[3]) < 16 * 3  # its own size, and not the card's


def test_the_choice_changes_neither_the_result_nor_the_runs_name(
    tiny, octap, capsys, monkeypatch, tmp_path
):
    options = [*tiny, "backbone.mode=finetune", "policy.dropout=0.2", "train.batch_size=20"]
    measured, measure = [], trace.measure
    monkeypatch.setattr(trace, "measure", lambda *x: measured.append(measure(*x)) or measured[0])
    monkeypatch.setattr(fit, "SMALL", 0)
    octap("train", *options, f"out={tmp_path / 'roomy'}")
    assert "micro_batch_size=20 backbone.gradient_checkpointing=false" in capsys.readouterr().err
    monkeypatch.setattr(fit, "capacity", lambda _: measured[0].need(Layout("ddp", 7, True), 1))
    octap("train", *options, f"out={tmp_path / 'tight'}")
    assert "micro_batch_size=7 backbone.gradient_checkpointing=true" in capsys.readouterr().err
    assert len(measured) == 1  # the second run found the first's estimate
    runs = [tmp_path / "roomy", tmp_path / "tight"]
    losses = [[row["loss"] for row in read_lines(run / "metrics.jsonl")] for run in runs]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert len({(run.variant, str(run.settings)) for run in map(Run.read, runs)}) == 1


def test_a_small_run_on_a_cpu_waits_for_no_estimate(tiny, octap, monkeypatch, tmp_path):
    monkeypatch.setattr(fit, "estimate", None)
    octap("train", *tiny, f"out={tmp_path}")


def test_a_model_that_cannot_be_traced_gets_a_lean_layout(
    tiny, octap, capsys, monkeypatch, tmp_path
):
    def needs_weights(*_):
        raise RuntimeError("aten.nonzero.default")

    monkeypatch.setattr(trace, "measure", needs_weights)
    monkeypatch.setattr(fit, "SMALL", 0)
    octap("train", *tiny, "backbone.mode=lora", "train.batch_size=16", f"out={tmp_path}")
    said = capsys.readouterr().err
    assert "Cannot estimate" in said and "size=8 backbone.gradient_checkpointing=true" in said
