import subprocess
import sys
from importlib.metadata import version

import pytest

from experiments.commands.cli import HANDLERS
from experiments.config import reference
from experiments.config.commands import COMMANDS
from experiments.config.options import Options
from octap import OctapError

TRAIN = ["backbone=dinov2_small", "data.root=d", "out=o"]


def job(*arguments):
    [only] = Options("train").jobs([*TRAIN, *arguments])
    return only


def test_the_defaults_are_the_papers():
    config = job().config
    train, head = config.train, config.policy
    assert (train.updates, train.batch_size, train.repeats) == (40_000, 1280, 2)
    assert (train.lr, train.backbone_lr, train.final_lr) == (1e-4, 1e-5, 5e-7)
    assert (train.warmup * train.updates, train.betas) == (2000, [0.95, 0.999])
    assert (head.horizon, head.euler_steps, head.dropout) == (16, 4, 0.2)
    assert (config.backbone.mode, config.data.stride) == ("finetune", 1)


@pytest.mark.parametrize(
    "text", ["café", "the robot's mug", "mug, car", "${oc.env:HOME}", "1e3", "a=b"]
)
def test_paths_arrive_as_typed(text):
    config = job(f"out={text}", f"backbone.model.path={text}").config
    assert config.out == config.backbone.model.path == text


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.update=5", "did you mean 'train.updates'"),
        ("updates=5", "did you mean 'train.updates'"),
        ("+typo=1", "unknown option 'typo'"),
        ("eval.episodes=5", "unknown option"),
        ("backbone=dinov2", "did you mean 'dinov2_small'"),
        ("train.updates=many", "train.updates"),
        ("train.updates=0", "at least 1"),
        ("train.lr=nan", "train.lr"),
        ("train.betas=a,b", "train.betas"),
        ("policy.width=1000", "multiple of policy.heads"),
        ("backbone.mode=lazy", "frozen, lora, finetune"),
        ("backbone.train_vision=maybe", "train_vision"),
        ("data.stride=17", "never be trained on"),
        ("seed=0,1", "add -m"),
        ("seed=range(1000000000)", "over 10,000"),
        ("hydra/launcher=slurm", "hydra/launcher"),
        ("hydra.launcher.n_jobs=2", "needs a launcher"),
        ("processes=0", "at least 1"),
        ("policy.width=1000000", "may be 16,384 at most"),
        ("train.batch_size=1000000000", "may be 1,048,576 at most"),
        ("train.betas=" + "[" * 2000, "cannot read the value"),
        ("backbone.name=\udc80", "not valid Unicode"),
        ("seed", "key=value"),
        ("out=", "needs out="),
    ],
)
def test_a_mistake_gets_one_line(refusal, argument, message):
    said = refusal("train", *TRAIN, argument)
    assert message in said and said.count("\n") == 1


@pytest.mark.parametrize(
    ("option", "extra"), [("hydra/launcher=joblib", "cluster"), ("train.trackers=wandb", "wandb")]
)
def test_a_missing_extra_is_named(option, extra, refusal, monkeypatch):
    import experiments.training.train  # noqa: F401 - its libraries look up distributions as they load

    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: iter(()))
    assert f"pip install '.[{extra}]'" in refusal("train", *TRAIN, option)


def test_a_mistake_is_found_before_torch_is_imported():
    code = "import sys, experiments.commands.cli as c; c.main(['demo', 'x=1']); "
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_library_cannot_swallow_ctrl_c_as_it_loads(tmp_path):
    (tmp_path / "greedy.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(2)\nexcept BaseException:\n    pass\n"
    )
    code = (
        "import signal, experiments.commands.cli as c; "
        "signal.signal(2, signal.default_int_handler); "
        "c._dispatch = lambda _: __import__('greedy'); c.main([])"
    )
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert ended.returncode == 130 and ended.stderr.startswith(b"octap: stopped.")


def test_the_version_is_printed(octap, capsys):
    octap("--version")
    assert capsys.readouterr().out == f"octap {version('octap')}\n"


def test_a_command_takes_no_option_that_it_never_reads(refusal):
    assert "unknown option 'eval.episodes'" in refusal("doctor", "eval.episodes=3")
    assert "unknown option 'eval.control'" in refusal("bench", "eval.control=blank_image")


def test_null_is_no_name_and_a_revision_is_no_number():
    assert Options("serve").jobs(["run=r", "token=null"])[0].config.token == ""
    assert job("backbone.model.revision=1234e56").config.backbone.model.revision == "1234e56"
    assert not job(
        "backbone=cosmos_predict25", "backbone.model.revision=null"
    ).config.backbone.model.revision


def test_changes_do_not_depend_on_spelling():
    assert job("train.lr=0.0001", "policy=paper").changes == job().changes
    assert job("policy=small", "train=paper", "train.lr=1e-3").changes == job().changes | {
        "policy": "small",
        "train": "paper",
        "train.lr": 0.001,
    }


def test_a_sweep_gives_each_run_a_folder():
    jobs = Options("train").jobs([*TRAIN, "seed=range(2)", "policy=small,paper"], multirun=True)
    assert {(j.config.out, j.config.seed, j.config.policy.width) for j in jobs} == {
        (f"o/backbone=dinov2_small,policy={name},seed={seed}", seed, width)
        for name, width in (("small", 32), ("paper", 1024))
        for seed in (0, 1)
    }


def test_a_users_own_group_files(tmp_path):
    folder = tmp_path / "my conf, café"
    for group, text in [
        ("backbone", "name: mine\nfamily: vlm\nmode: lora\nmodel: {path: me/mine}\n"),
        ("policy", "defaults: [paper]\nwidth: 256\n"),
    ]:
        (folder / group).mkdir(parents=True)
        (folder / group / "mine.yaml").write_text(text)
    [mine] = Options("train", folder).jobs([*TRAIN, "backbone=mine", "policy=mine"])
    assert (mine.config.backbone.model.path, mine.config.policy.width) == ("me/mine", 256)
    assert mine.changes["policy"] == "mine" and mine.config.backbone.mode == "lora"
    (folder / "policy" / "small.yaml").write_text("width: 48")
    with pytest.raises(OctapError, match="rename it"):
        Options("train", folder)


RECIPE = "# @package _global_\ndefaults: [small]\ntrain:\n  updates: 02000\n  lr: 1e-4\n"


def own_recipe(folder, content, name="mine.yaml"):
    (folder / "train").mkdir()
    (folder / "train" / name).write_bytes(content)
    return [f"--config-dir={folder}", *TRAIN, "train=mine"]


@pytest.mark.parametrize(
    "text", [RECIPE, "\ufeff" + RECIPE.replace("\n", "\r\n\r\n"), "---\n# café\n" + RECIPE]
)
def test_a_group_file_as_people_save_it(text, tmp_path):
    [mine] = Options("train", tmp_path).jobs(own_recipe(tmp_path, text.encode())[1:])
    assert (mine.config.train.updates, mine.config.train.lr) == (2000, 1e-4)
    assert mine.config.backbone.mode == "frozen"


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (RECIPE.encode("utf-16"), "mine.yaml", "mine.yaml: it is not UTF-8"),
        (f"{RECIPE}  lr: 1".encode(), "mine.yaml", "line 6: found duplicate key lr"),
        (f"{RECIPE}\tlr: 1".encode(), "mine.yaml", r"line 6: found character '\t'"),
        (f"{RECIPE}  lrr: 1".encode(), "mine.yaml", "Key 'lrr' not in"),
        (b"defaults: small", "mine.yaml", "must be a list"),
        (b"a: " + b"[" * 5000 + b"]" * 5000, "mine.yaml", "nested too deeply"),
        (b'a: "\\ud83d"', "mine.yaml", "nicode"),
        (RECIPE.encode(), "mine.yml", "only .yaml"),
    ],
    ids=["UTF-16", "twice", "tab", "typo", "defaults", "deep", "surrogate", "yml"],
)
def test_a_faulty_group_file_is_named_with_its_cause(content, name, message, refusal, tmp_path):
    said = refusal("train", *own_recipe(tmp_path, content, name))
    assert message in said and "mine" in said and said.count("\n") == 1


def test_a_setting_that_would_do_nothing_is_refused():
    with pytest.raises(OctapError, match="does nothing"):
        job("policy.pathway=projector", "policy.tokens_per_tap=8")


def test_a_later_sweep_can_add_one_seed():
    [added] = Options("train").jobs([*TRAIN, "seed=2"], multirun=True)
    assert added.config.out == "o/backbone=dinov2_small,seed=2"


def test_the_small_recipe_trains_on_every_action_whatever_the_horizon():
    assert job("policy=small", "policy.horizon=4").config.data.stride == 4


@pytest.mark.parametrize("command", HANDLERS)
def test_help_explains_every_option(octap, capsys, command):
    octap(command, "--help")
    said = capsys.readouterr().out
    assert said.startswith(f"usage: octap {command}")
    for key in Options(command).types if command in COMMANDS else ["reference"]:
        assert " ".join(reference.meanings(command)[key].split()[:2]) in " ".join(said.split())


def test_what_a_users_benchmark_file_changes_is_spelled_out(tmp_path):
    (tmp_path / "benchmark").mkdir()
    text = "# @package _global_\ndefaults: [robotwin]\nbenchmark: {scenes: clean}"
    (tmp_path / "benchmark" / "mine.yaml").write_text(text)
    [mine] = Options("train", tmp_path).jobs([*TRAIN, "benchmark=mine"])
    assert mine.changes == job("benchmark=robotwin", "benchmark.scenes=clean").changes
    assert mine.changes["benchmark.scenes"] == "clean"
