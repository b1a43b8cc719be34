"""Study files and plans. Nothing trains here."""

import json

import pytest

from experiments.analysis.statistics import detectable_gap
from experiments.config.commands import StudyCommand
from experiments.config.options import Job, Options
from experiments.runs.study import read_study
from experiments.study.design import Design
from experiments.study.manifest import describe, write_manifest
from experiments.study.plan import count_episodes
from octap import OctapError

BASE = "benchmarks: [tabletop]\nbackbones: [dinov2_small, vit_base]\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "my study, café.yaml").write_bytes(text.encode())
        return path

    return write


@pytest.fixture
def plan(octap, capsys, tmp_path):
    def plan(*arguments):
        capsys.readouterr()
        octap("plan", *arguments, f"out={tmp_path / 'out'}", "format=json")
        assert not (tmp_path / "out").exists()
        return json.loads(capsys.readouterr().out)

    return plan


def design(study, *arguments, **lists):
    return Design(Job(StudyCommand(str(study), "out", **lists)), arguments)


@pytest.mark.parametrize(
    ("name", "runs", "episodes", "comparisons"),
    [
        ("robotwin_full", 40, 10_000, 7),
        ("robotwin_clean2random", 40, 5_000, 7),
        ("robocasa_gr1", 40, 4_400, 7),
        ("data_efficiency", 160, 1_200, 28),
        ("tap_ablation", 20, 10_000, 3),
    ],
)
def test_the_papers_studies(name, runs, episodes, comparisons):
    study = design(name)
    assert len(study.runs) == runs and len(describe(study).compared()) == comparisons
    assert sum(count_episodes(study.conditions[0])) == episodes
    recipes = {
        (a.train.config.train.updates, a.train.config.train.batch_size) for a in study.conditions
    }
    assert recipes == {(40_000, 1280)}


def test_a_plan_has_cost_disk_and_the_corrected_gap(plan, write):
    rows = plan(
        "study=robocasa_gr1", "backbones=groundingpi,qwen3_vl_4b", "rate=100", "eval_rate=2"
    )
    assert [row["status"] for row in rows] == ["new"] * 10
    assert rows[0]["train_hours"] == pytest.approx(40_000 * 1280 / 100 / 3600)
    assert rows[0]["eval_hours"] == pytest.approx(4400 / 2 / 60)
    assert 17 < rows[0]["disk_gb"] < 21
    assert rows[0]["detectable_gap"] == detectable_gap(5, 4, 2, 700)  # four splits; the smallest
    against_one, all_pairs = (
        plan(f"study={write(BASE + 'percents: [50, 100]' + more)}")[0]["detectable_gap_sds"]
        for more in ("\nreference: vit_base", "")
    )
    assert 3.6 < against_one < all_pairs - 1
    assert plan("study=tabletop", "seeds=4")[0]["detectable_gap_sds"] is None


def test_each_arm_meets_the_reference_that_is_otherwise_the_same(write):
    study = design(write(BASE + "percents: [25, 100]\nscale_updates: true\nreference: vit_base"))
    assert study.pairs == [(f"dinov2_small, {n}%", f"vit_base, {n}%") for n in (25, 100)]
    assert [arm.train.config.train.updates for arm in study.conditions] == [10_000, 40_000] * 2
    assert describe(study).varies == ["backbone", "data.percent", "train.updates"]


def test_a_longer_study_keeps_the_folders_of_the_shorter(write):
    short = design(write(BASE))
    more = "percents: [50, 100]\nseeds: [0, 1, 2, 3]\nablations: [plain, ../x: {backbone.taps: 4}]"
    folders = {run.folder for run in design(write(BASE + more)).runs}
    assert {run.folder for run in short.runs} < folders and len(folders) == 32
    assert all(len(folder.parts) == 4 and ".." not in folder.parts for folder in folders)


def test_running_part_of_a_study_keeps_every_comparison(write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    file = write(BASE.replace("vit_base", "vit_base, smolvlm_256m") + "reference: vit_base")
    write_manifest(whole := design(file))
    for run in whole.runs:
        run.folder.mkdir(parents=True)
        (run.folder / "run.json").touch()
    before = read_study(whole.out)
    write_manifest(design(file, backbones=["dinov2_small", "vit_base"], seeds=["0"]))
    assert read_study(whole.out) == before and len(before.pairs) == 2
    assert read_study(tmp_path).pairs[0] == ("out: dinov2_small", "out: vit_base")
    assert read_study(tmp_path).conditions[0].runs[2] == "out/tabletop/dinov2_small/seed=2"


def test_a_file_as_people_save_it_reads_like_a_clean_one(write):
    clean = design(write(BASE + "settings: {train.lr: 0.0003, train.betas: [0.5, 0.9]}"))
    messy = design(
        write(
            "\ufeff# café\r\n\r\nbenchmarks: tabletop\r\nbackbones:\r\n  - dinov2_small\r\n\r\n"
            "  - vit_base:\r\nsplits:\r\nsettings:\r\n  train:\r\n    lr: 3e-4\r\n"
            "    betas: 0.5, 0.9"
        )
    )
    assert [arm.train.config for arm in messy.conditions] == [
        arm.train.config for arm in clean.conditions
    ]
    assert clean.conditions[0].train.config.train.lr == 3e-4


def test_null_is_no_folder_and_a_processors_numbers_stay_numbers(write):
    text = "settings: {cache.dir: null, eval.python: ~, backbone.processor.image_mean: [0.5, 1, 0]}"
    arm = design(write(BASE + text)).conditions[0]
    assert not arm.train.config.cache.dir and not arm.evaluate.config.eval.python
    assert arm.train.config.backbone.processor["image_mean"] == [0.5, 1, 0]
    study = design(write(BASE + "settings: {data.root: x}"), "data.root=null")
    assert study.conditions[0].collect
    assert Options("demo").jobs(["out=null"])[0].config.out == "runs/demo"


def test_the_command_line_overrides_the_file_and_paths_stay_as_typed(write):
    study = design(write(BASE + "settings: {train.lr: 1, data.root: 'a, ${b}'}"), "train.lr=2")
    config = study.conditions[0].train.config
    assert (config.train.lr, config.data.root) == (2, "a, ${b}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a study is a mapping"),
        ("backbones: [a", "café.yaml"),
        (BASE + "seed: 1", "did you mean 'seeds'"),
        (BASE + "seeds: [1, 01]", "twice"),
        (BASE + "seeds: []", "no seeds"),
        (BASE + "seeds: [0]\nseeds: [1]", "twice"),
        (BASE + "seeds: [-1]", "whole numbers"),
        (BASE + "percents: [0]", "data.percent"),
        (BASE + "splits: [clean2rand]", "did you mean 'clean2random'"),
        (BASE + "reference: vit", "unknown reference"),
        (BASE + "settings: {train.update: 1}", "did you mean 'train.updates'"),
        (BASE + "settings: {seed: 1}", "takes `seeds`"),
        (BASE + "settings: {train.lr: '1,2'}", "ablations"),
        (BASE + "settings: {eval.checkpoints: all}", "train.keep_every"),
        (BASE + "settings: {train.keep_every: 20, eval.checkpoints: [40, 50]}", "of update 50;"),
        (BASE + "names: {vit_bas: ViT}", "did you mean 'vit_base'"),
        (BASE + "names: {vit_base: A, dinov2_small: A}", "twice"),
        (BASE + "names: {vit_base: dinov2_small}", "would show both"),
        (BASE + "names: [ViT]", "must map"),
        (BASE + "ablations: [a, b]", "the same settings"),
        (BASE + "ablations: [a, b: {eval.execute: 4}]", "octap eval"),
        (BASE + "percents: [50]\nablations: [b: {data.percent: 4}]", "two of the study's lists"),
        (BASE + f"seeds: {list(range(200))}\npercents: {list(range(1, 101))}", "40,000 runs"),
        ("benchmarks: [robotwin]\nbackbones: [vit_base]\nsplits: [clean2random]", "clean scenes"),
        ("benchmarks: [robotwin]\nbackbones: [vit_base]", "data.root=FOLDER"),
        ("benchmarks: [tabletop]\nbackbones: [dino_small]", "did you mean 'dinov2_small'"),
    ],
)
def test_a_mistake_is_named_before_any_work(text, message, write, refusal, tmp_path):
    assert message in refusal("study", f"study={write(text)}", f"out={tmp_path / 'out'}")
    assert not (tmp_path / "out").exists()


def test_a_copied_backbone_file_cannot_keep_its_name(write, refusal, tmp_path):
    (folder := tmp_path / "conf" / "backbone").mkdir(parents=True)
    for stem, name in (("a", "ours"), ("b", "ours"), ("c", "smolvlm_256m")):
        (folder / f"{stem}.yaml").write_text(f"name: {name}\nfamily: vlm\nmodel: {{path: {stem}}}")
    line = ["plan", f"--config-dir={folder.parent}", f"study={write(BASE)}"]
    assert "'a' and 'b' would have one name" in refusal(*line, "backbones=a,b")
    assert "c.yaml has `name: smolvlm_256m`" in refusal(*line, "backbones=c")
    assert "add --config-dir DIR" in refusal("plan", line[2], "backbones=a")


def test_a_plan_counts_the_copy_of_a_backbone_from_a_folder(plan, write, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").write_bytes(bytes(10**6))
    hub, own = (
        plan(f"study={write(BASE)}", *more)[0]["disk_gb"]
        for more in ([], [f"backbone.model.path={tmp_path / 'model'}"])
    )
    assert own - hub == pytest.approx(0.001)


def test_a_study_in_another_encoding_is_told_to_be_utf_8(write):
    (file := write(BASE)).write_text(BASE + "# café\n", "cp1252")
    with pytest.raises(OctapError, match="not UTF-8"):
        design(file)


def test_a_reference_named_after_the_results_keeps_every_comparison(write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    file = write("benchmarks: [tabletop]\nbackbones: [dinov2_small, vit_base, smolvlm_256m]")
    write_manifest(design(file))
    (tmp_path / "out" / "episodes.jsonl").touch()
    write_manifest(design(file, reference=["vit_base"]))
    assert len(json.loads((tmp_path / "out" / "study.json").read_text())["pairs"]) == 3
