"""The adapter and the commands, against a mock that fails on any departure from the protocol."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
import pytest
from robotwin_mock import LAYOUTS, STEP_LIMITS, calls, install, world, write_folder

from envs.benchmark import Installation, Provenance
from envs.robotwin.benchmark import RoboTwin
from envs.workers import SimulatorFault, start_workers
from experiments.data.dataset import Dataset, Samples
from octap.errors import OctapError
from octap.formats import read_lines
from policy.embodiments.aloha import Aloha

ACCEPTED = [100_001, 100_005, 100_006]  # the mock's expert fails those between, each in its way


@pytest.fixture
def installed(tmp_path):
    root = install(tmp_path / "RoboTwin café")
    yield Installation(None, root, tmp_path / "seeds")
    assert not calls(root, "departure")  # which a restarted worker could otherwise hide


def plan(installed, tasks=("adjust_bottle",), count=1, split="in_distribution", seed=0):
    trained = Provenance(list(tasks), False)
    return RoboTwin().test_episodes({split: tasks}, count, seed, trained, installed)


@contextmanager
def simulator(installed, actions="ee"):
    with start_workers(RoboTwin().simulator({"actions": actions}, installed), 1) as [worker]:
        yield worker


def places(installed):
    return [f"eval.root={installed.root}", f"eval.seeds_dir={installed.seeds}"]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def runs(tiny, octap, tmp_path_factory):
    """A Full run of 20-D actions, and a Clean2Random run of 14-D ones."""
    top = tmp_path_factory.mktemp("robotwin")
    for task in ("adjust_bottle", "open_laptop"):
        for kind in ("clean", "randomized"):
            write_folder(top / "data", task, kind)
    common = [*tiny, "benchmark=robotwin", f"data.root={top / 'data'}", "train.updates=2"]
    clean = ["benchmark.scenes=clean", "benchmark.actions=joints"]
    octap("train", *common, "data.augment=true", f"out={top / 'full'}")
    octap("train", *common, *clean, f"out={top / 'clean'}")
    return top


@pytest.fixture
def evaluate(runs, installed, octap, tmp_path, capsys):
    """Evaluates a copy of a run, and returns its table and its records."""

    def run(name, *options):
        folder = shutil.copytree(runs / name, tmp_path / name)
        few = ["eval.episodes=2", "eval.step_limit=10", "eval.workers=1", "eval.videos=0"]
        capsys.readouterr()
        octap("eval", f"run={folder}", *places(installed), *few, "format=json", *options)
        [records] = folder.rglob("episodes.jsonl")
        return json.loads(capsys.readouterr().out), read_lines(records)

    return run


def test_full_and_clean2random_are_scored_on_the_same_accepted_seeds(evaluate, installed):
    [row], full = evaluate("full", "eval.workers=2", "eval.videos=1")
    assert (row["split"], row["episodes"], row["success"]) == ("in_distribution", 8, 50)
    tasks = {t + end for t in ("adjust_bottle", "open_laptop") for end in ("", ".randomized")}
    assert {record["task"] for record in full} == tasks
    assert {(r["episode"], r["success"], r["steps"]) for r in full} == {
        (0, False, 10),
        (1, True, 3),
    }
    assert all(record["video"] for record in full)

    (installed.root / "calls.jsonl").rename(installed.root / "earlier")
    assert "departure" not in (installed.root / "earlier").read_text()
    rows, clean = evaluate("clean")
    scores = [(row["split"], row["episodes"], row["success"]) for row in rows]
    assert scores == [("in_distribution", 4, 50), ("clean2random", 4, 50)]
    # No second search: the expert ran only where the success test needs it.
    rehearsed = [(call["task"], call["seed"]) for call in calls(installed.root, "play_once")]
    assert rehearsed == [("open_laptop", seed) for seed in ACCEPTED[:2]] * 2
    played = [(c["config"], c["seed"]) for c in calls(installed.root, "setup_demo")]
    assert played[:2] == [("demo_clean", seed) for seed in ACCEPTED[:2]]
    assert played[6:8] == [("demo_randomized", seed) for seed in ACCEPTED[:2]]
    said = {(r["task"], r["episode"]): r["instruction"] for r in full}
    for record in clean:
        task = record["task"] + ".randomized" * (record["split"] == "clean2random")
        assert record["instruction"] == said[task, record["episode"]]
        assert record["instruction"].startswith("unseen")


def test_a_run_that_saw_randomised_scenes_is_refused_clean2random(runs, installed, refusal):
    said = refusal("eval", f"run={runs / 'full'}", "eval.splits=clean2random", *places(installed))
    assert "saw randomised scenes" in said and not calls(installed.root, "new")


@pytest.mark.parametrize(
    ("options", "asked"), [([], [0, 8, 10]), (["eval.execute=3"], [0, 3, 6, 9, 10])]
)
def test_execute_sets_the_actions_between_observations(evaluate, installed, options, asked):
    one = ["eval.tasks=adjust_bottle", "eval.splits=clean2random", "eval.episodes=1"]
    _, [record] = evaluate("clean", *one, *options)
    assert [call["step"] for call in calls(installed.root, "render")] == asked
    assert ("eval.execute=3" in record["variant"]) == bool(options)


@pytest.mark.parametrize("actions", ["ee", "joints"])
def test_files_and_simulator_give_the_same_input_and_a_files_actions_solve_the_scene(
    installed, tmp_path, actions
):
    [episode], aloha = plan(installed, split="clean2random"), Aloha(actions)
    with simulator(installed, actions) as worker:
        for layout in LAYOUTS:
            root = tmp_path / layout
            for kind in ("clean", "randomized"):
                write_folder(root, kind=kind, layout=layout, seeds=[100_001])
            data = Dataset({"name": "robotwin", "actions": actions}, root, tmp_path / "cache", 0)
            _, randomised = data.parts()
            samples, status = Samples([randomised], aloha, 1), worker.call("reset", asdict(episode))
            for frame in range(world.STEPS):
                assert not status["done"]
                [state], [chunk], _ = samples.chunks([frame], 1)
                live = aloha.images(status["observation"]["images"])
                assert live[0, 128, 160].tolist() == [230, 20, 20]
                assert np.abs(live.astype(int) - samples.observe([frame])[0][0]).mean() < 1  # JPEG
                live_state = aloha.state(status["observation"]["state"])
                np.testing.assert_allclose(live_state, state, atol=1e-6)
                status = worker.call("step", aloha.decode_chunk(None, chunk))
            assert status["done"] and status["success"]


def test_every_task_ends_at_its_stock_limit_and_keeps_one_object(installed):
    episodes = plan(installed, tuple(STEP_LIMITS))
    (installed.root / "calls.jsonl").unlink()
    with simulator(installed, "joints") as worker:
        for episode in episodes:
            for _ in range(2):
                status = worker.call("reset", asdict(episode))
            status = worker.call("step", np.zeros((1701, 14), np.float32))
            assert status["done"] and not status["success"]
            assert status["steps"] == STEP_LIMITS[episode.task]
    assert len(calls(installed.root, "new")) == len(STEP_LIMITS)
    assert len(RoboTwin.tasks) == 50 and RoboTwin.episodes == 100


def test_a_scene_depends_on_neither_earlier_scenes_nor_the_order_of_files(installed):
    episodes = plan(installed, ("adjust_bottle", "dump_bin_bigbin"), 3, "clean2random")
    for episode in episodes:
        assert episode.instruction.endswith(f"model_data{episode.scene['seed'] % 7}")
    with simulator(installed) as worker:
        images = [
            worker.call("reset", asdict(episode))["observation"]["images"]["head_camera"]
            for episode in (episodes[0], episodes[3]) * 2
        ]
    np.testing.assert_array_equal(images[:2], images[2:])


def test_a_search_continues_after_a_kill_and_agrees_with_a_fresh_one(installed, tmp_path):
    first = plan(installed, count=2)
    [file] = installed.seeds.rglob("*.jsonl")
    file.write_text(file.read_text() + '{"seed": 1000')
    longer = plan(installed, count=3)
    assert [episode.scene["seed"] for episode in longer] == ACCEPTED and longer[:2] == first
    tried = [call["seed"] for call in calls(installed.root, "setup_demo")]
    assert tried == list(range(100_000, 100_007))
    assert plan(replace(installed, seeds=tmp_path / "other"), count=3) == longer
    assert plan(installed, seed=1)[0].scene["seed"] == 200_001
    file.write_text(file.read_text() * 2)
    with pytest.raises(OctapError, match=r"adjust_bottle\.jsonl, record 4"):
        plan(installed, count=6)


def test_a_failing_gpu_rejects_no_seed(installed):
    faults = ["CUDA out of memory", "vk::Device::waitForFences: ErrorDeviceLost"]
    (installed.root / "faults.json").write_text(json.dumps([*faults, "cannot create buffer"]))
    with pytest.raises(OctapError, match=r"(?s)seed 100001 of adjust_bottle.*create buffer"):
        plan(installed)
    (installed.root / "faults.json").write_text(json.dumps(faults))
    assert plan(installed)[0].scene["seed"] == ACCEPTED[0]


def test_a_seed_that_alone_keeps_crashing_is_not_rejected(installed):
    plan(installed)
    (installed.root / "faults.json").write_text(json.dumps(["out of memory"] * 3))
    with pytest.raises(OctapError, match=r"(?s)seed 100002 of adjust_bottle.*out of memory"):
        plan(installed, count=2)


def test_a_gpu_error_that_robotwin_catches_rejects_no_seed(installed, tmp_path):
    faults = installed.root / "planner_faults.json"
    faults.write_text('["CUDA out of memory"]')
    assert plan(installed)[0].scene["seed"] == ACCEPTED[0]
    faults.write_text('["no path"]')
    assert plan(replace(installed, seeds=tmp_path / "other"))[0].scene["seed"] == ACCEPTED[1]


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("bottle/base6.glb", None, "no mesh for assets/objects/bottle, model 6"),
        ("tin/base0.glb", None, "no mesh for assets/objects/tin"),
        ("bottle/model_data6.json", "{", "model_data of assets/objects/bottle, model 6"),
    ],
)
def test_a_missing_asset_rejects_no_seed_and_fails_the_doctor(
    installed, refusal, name, text, complaint
):
    file = installed.root / "assets/objects" / name
    file.write_text(text) if text else file.unlink()
    with pytest.raises(OctapError, match=complaint) as error:
        plan(installed, split="clean2random")
    assert "\n" not in str(error.value)
    assert not any(map(read_lines, installed.seeds.rglob("*.jsonl")))
    assert "failed: robotwin" in refusal("doctor", "benchmark=robotwin", *places(installed))


def test_each_simulator_has_its_own_seeds_and_they_name_it(installed, tmp_path):
    def searches(installation):
        before = len(calls(installation.root, "play_once"))
        plan(installation)
        return len(calls(installation.root, "play_once")) > before

    git = ["git", "-C", installed.root, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    assert searches(installed)
    [file] = installed.seeds.glob("*/simulator.json")
    named = json.loads(file.read_text())
    assert named["commit"] == subprocess.getoutput(f"git -C '{installed.root}' rev-parse HEAD")
    assert file.parent.name == f"planner=curobo,code={named['code']},assets={named['assets']}"

    copy = shutil.copytree(installed.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".git"))
    (copy / "assets/embodiments/aloha-agilex/curobo_left.yml").write_text(f"urdf_path: {copy}")
    assert not searches(replace(installed, root=copy))
    assert searches(replace(installed, planner="kinematic"))
    edit(installed.root / "assets/objects/tin/model_data0.json", "0.5", "0.4")
    assert searches(installed)
    edit(installed.root / "envs/world.py", "(230, 20, 20", "(231, 20, 20")
    assert searches(installed)


def test_an_evaluation_does_not_carry_on_in_another_simulator(
    evaluate, installed, refusal, tmp_path
):
    one = ["eval.tasks=adjust_bottle", "eval.splits=clean2random", "eval.episodes=1"]
    _, [record] = evaluate("clean", *one)
    assert {"commit", "planner", "code", "assets"} <= record["simulator"].keys()
    assert record["protocol"].endswith(f"assets {record['simulator']['assets']}")
    (installed.root / "assets/objects/tin/base0.glb").write_text("another mesh")
    again = ["eval", f"run={tmp_path / 'clean'}", *one, "eval.step_limit=10", *places(installed)]
    assert "has other scenes" in refusal(*again)


@pytest.mark.parametrize(("episode", "updates"), [(1, 2), (2, 2 + 4)])
def test_only_what_the_policy_sees_is_drawn(installed, episode, updates):
    """The first succeeds within the chunk. The second's lights flicker, so it needs each update."""
    played = plan(installed, count=3)[episode]
    (installed.root / "calls.jsonl").unlink()
    with simulator(installed, "joints") as worker:
        worker.call("reset", asdict(played))
        assert worker.call("step", np.zeros((4, 14), np.float32))["success"] == (episode == 1)
    drawn = [(sorted(c["cameras"]), c["shader"]) for c in calls(installed.root, "render")]
    assert drawn == [(list(world.CAMERAS), "rt")] * 2
    assert len(calls(installed.root, "update_render")) == updates


def test_kinematic_scores_need_no_curobo_and_are_marked_everywhere(
    evaluate, installed, octap, tmp_path
):
    (installed.root / "curobo.py").unlink()
    rows, records = evaluate("clean", "eval.planner=kinematic")
    assert [(row["success"], row["eval.planner"]) for row in rows] == [(50, "kinematic")] * 2
    assert {call["planner"] for call in calls(installed.root, "play_once")} == {"KinematicPlanner"}
    drawn = {(call["shader"], call["shadow"]) for call in calls(installed.root, "render")}
    assert drawn == {("default", False)}
    assert all(
        r["planner"] == "kinematic" and "planner kinematic" in r["protocol"] for r in records
    )
    with patch("experiments.report.figures.Figure.suptitle") as titles:
        octap("report", tmp_path / "clean")
    report = tmp_path / "clean/report"
    assert titles.call_count >= len(list(report.glob("*.png"))) > 0
    assert "eval.planner=kinematic" in titles.call_args.args[0]
    for name in ("summary.csv", "seeds.csv", "tasks.csv", "success.tex", "report.md", "index.html"):
        assert "kinematic" in (report / name).read_text()
    assert not list(report.glob("reported*"))


def test_a_failed_rehearsal_is_an_error_and_never_judged_by_an_earlier_scene(installed):
    first, second = plan(installed, ("open_laptop",), 2)
    with simulator(installed) as worker:
        worker.call("reset", asdict(first))
        (installed.root / "faults.json").write_text('["no grasp"]')
        with pytest.raises(SimulatorFault, match=r"could not begin.*no grasp"):
            worker.call("reset", asdict(second))


def test_an_expert_that_always_fails_ends_the_search(installed, monkeypatch):
    monkeypatch.setattr("envs.robotwin.expert.GIVE_UP_AFTER", 4)
    (installed.root / "faults.json").write_text('["no grasp"]')
    with pytest.raises(OctapError, match=r"failed 4 seeds of adjust_bottle.*NoneType"):
        plan(installed)


def test_doctor_passes_a_checkout(octap, tmp_path, capsys):
    root = install(tmp_path / "root")
    # What is recorded, and whether a window opens, are the user's to change.
    edit(root / "task_config/demo_randomized.yml", "endpose: true", "endpose: false")
    edit(root / "task_config/demo_randomized.yml", "render_freq: 0", "render_freq: 5")
    where = places(Installation(None, root, tmp_path / "seeds"))
    data = f"data.root={write_folder(tmp_path / 'data')}"
    octap("doctor", "benchmark=robotwin", *where, data, "device=cpu", "format=json")
    rows = {row["check"]: row["detail"] for row in json.loads(capsys.readouterr().out)}
    assert "2 episodes, 10 frames" in rows["dataset"] and "repeats a scene" in rows["robotwin"]
    assert len(calls(root, "set_instruction")) == 2 and not calls(root, "departure")
    octap(
        "doctor",
        "benchmark=robotwin",
        *where,
        "eval.tasks=open_laptop,dump_bin_bigbin",
        "format=json",
    )
    checks = [row["check"] for row in json.loads(capsys.readouterr().out)]
    assert sorted(checks[1:]) == ["robotwin, dump_bin_bigbin", "robotwin, open_laptop"]
    assert {call["task"] for call in calls(root, "new")} >= {"dump_bin_bigbin", "open_laptop"}


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("assets", None, "eval.root=FOLDER"),
        ("envs", None, "is not a RoboTwin checkout"),
        ("assets/embodiments", None, "aloha-agilex/config.yml"),
        ("envs/robot/planner.py", ("aloha-agilex", "nothing"), "older than .* c4fe7c9"),
        ("curobo.py", ("from f", "raise OSError('undefined symbol')\nfrom f"), "undefined symbol"),
        ("curobo.py", ("from f", "import warp_9\nfrom f"), "eval.planner=kinematic.*'warp_9'"),
        ("envs/_base_task.py", ("import glob", "import sapien_3"), "eval.python=PATH"),
        ("envs/_base_task.py", ("import glob", "open('assets/list.json')"), "assets/list.json"),
        ("task_config/demo_randomized.yml", ("table: true", "table: false"), "cluttered_table"),
        ("task_config/demo_clean.yml", ("aloha-agilex", "piper"), "embodiment must be"),
        ("task_config/demo_clean.yml", ("D435", "L515"), "head_camera_type must be"),
        ("task_config/_camera_config.yml", ("fovy: 37", "fovy: 45"), "D435 must be"),
    ],
)
def test_a_wrong_installation_is_explained(installed, name, change, complaint):
    edit(installed.root / name, *change) if change else shutil.rmtree(installed.root / name)
    with pytest.raises(OctapError, match=complaint) as error:
        plan(installed)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ('"] = is_test', '"] = False', "eval_mode"),
        ("is_test=is_test", "is_test=False", "a test"),
        ('["unseen"]))', '["seen"]))', "unseen paraphrases"),
        ('"open_laptop":', '"another":', "the expert first plays"),
        ("solved = self", "self._close(); solved = self", "open, played scene"),
        ('"ee" if self.poses else "qpos"', '"qpos"', "one whole action"),
    ],
)
def test_the_mock_catches_a_wrong_adapter(tmp_path, old, new, rule):
    root = install(tmp_path / "root")
    spec = RoboTwin().simulator({"actions": "ee"}, Installation(root=root))
    folder = shutil.copytree(spec.folder, tmp_path / "sim")
    edit(next(file for file in folder.glob("*.py") if old in file.read_text()), old, new)
    scene = {"task": "open_laptop", "config": "demo_clean", "seed": ACCEPTED[0]}
    with start_workers(replace(spec, folder=folder), 1) as [worker], pytest.raises(SimulatorFault):
        verdict = worker.call("judge", scene)
        worker.call("judge", scene | {"seed": ACCEPTED[1]})  # so that the first is not fresh
        worker.call("reset", {"scene": scene, "index": 0, "step_limit": 9, **verdict})
        worker.call("step", world.expert(0)[0])
    assert rule in calls(root, "departure")[0]["rule"]


@pytest.mark.outside
def test_the_worker_runs_on_robotwins_python_and_numpy(evaluate, installed, tmp_path):
    """Needs `uv` and a Python 3.10 that it can find, and makes the environment itself."""
    uv, python = os.environ.get("UV", "uv"), tmp_path / "env/bin/python"
    subprocess.run([uv, "venv", "--no-config", "--python=3.10", tmp_path / "env"], check=True)
    packages = ["numpy==1.26.4", "scipy==1.10.1", "pillow", "pyyaml"]
    subprocess.run(
        [uv, "pip", "install", "--no-config", f"--python={python}", *packages], check=True
    )
    for run in ("full", "clean"):
        rows, _ = evaluate(run, f"eval.python={python}")
        assert {row["success"] for row in rows} == {50}
    used = {(*call["python"], call["numpy"]) for call in calls(installed.root, "new")}
    assert used == {(3, 10, "1.26.4")}
