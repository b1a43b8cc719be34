"""RoboCasa-GR1 without its simulator: tasks, episodes, the embodiment and the installation."""

import csv
import json
import re
import shutil
import sys
from pathlib import Path

import gr1_environment
import lerobot_datasets as made
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from gr1_placeholders import write_placeholders

from envs.benchmark import Installation, Provenance
from envs.robocasa_gr1.benchmark import EMBODIMENT, RobocasaGr1
from envs.workers import SimulatorFault, start_workers
from experiments.commands.cli import main
from experiments.config.options import Options
from experiments.data.dataset import Dataset
from experiments.training.identity import describe
from octap import OctapError
from policy.embodiments import build_embodiment
from policy.embodiments import gr1 as embodiment_module

GR1, ROBOT = RobocasaGr1(), build_embodiment(EMBODIMENT)
SHARED = Path(__file__).parents[3] / "shared" / "data"
USUAL = list(GR1.tasks[:24])
TASKS = {split: GR1.split_tasks(split, Provenance(USUAL, False)) for split in GR1.splits}
STORED = {  # in the model's order
    "left_arm": range(7),
    "right_arm": range(22, 29),
    "left_hand": range(7, 13),
    "right_hand": range(29, 35),
    "waist": range(41, 44),
}
MOVING = [column for columns in STORED.values() for column in columns]
# As much of the simulator as the adapter touches. It shows the file's first frame and state, and
# echoes each action as its next state.
ECHO = """
import numpy as np
from types import SimpleNamespace as Parts
seen = dict(np.load({shown!r})) | {{"annotation.human.coarse_action": {instruction!r}}}
def step(action):
    echo = {{key.replace("action", "state"): value for key, value in action.items()}}
    return seen | echo, 0, False, False, {{"success": False}}
world = Parts(_observables={{"camera": Parts(_sensor=print)}})
def make(name, **options):
    return Parts(unwrapped=Parts(
        env=world, render_obs_key="camera", step=step, reset=lambda seed: (seen, {{}})))
"""


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{SHARED / name} is absent")
    return SHARED / name


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def episodes(tasks, count, seed=0):
    return GR1.test_episodes(tasks, count, seed, Provenance(USUAL, False), Installation())


@pytest.fixture(params=["robocasa_gr1", "robocasa"])
def package(request, tmp_path, monkeypatch):
    """The outline of a simulator as it is installed, without assets, where workers find it."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    objects = "import types\nOBJ_CATEGORIES = {'basket': %s}"
    registries = "dict.fromkeys(['objaverse', 'sketchfab', 'lightwheel'], %s)"
    files = {
        "__init__.py": "__version__ = '0.2.0'",
        "environments/tabletop/tabletop_24dc.py": "RANDOM_DISTRACTOR_CONFIG = {}",
        "models/assets/fixtures/sink/model.xml": "<mujoco><mesh file='visual/tap.obj'/></mujoco>",
        "models/assets/scenes/style.yaml": "floor: textures/oak.png",
        "models/objects/kitchen_objects.py": objects % (registries % "{}"),
        "models/objects/kitchen_object_utils.py": objects
        % (registries % "types.SimpleNamespace(mjcf_paths=[])"),
        "utils/gym_utils.py": "RoboCasaEnv = None",
    }
    write(tmp_path / request.param, files)
    return tmp_path / request.param


def start():
    return start_workers(GR1.simulator(EMBODIMENT, Installation()), 1)


def complaint():
    with pytest.raises(SimulatorFault) as fault, start():
        pass
    assert "Traceback" not in str(fault.value)
    return str(fault.value)


def test_the_splits_are_the_published_families():
    families = {
        "in_distribution": (24, r"PnP\w+Close|PosttrainPnPNovel\w+SplitA"),
        "unseen_appearance": (18, r"EvalPnPNovel\w+SplitB"),
        "unseen_combinations": (14, r"PretrainPnPNovel\w+SplitA"),
        "unseen_object_types": (32, r"PretrainPnPBase\w+SplitA"),
    }
    assert list(TASKS) == list(families)
    pairs = {}
    for split, (count, family) in families.items():
        assert len(set(TASKS[split])) == count
        assert all(re.fullmatch(family, task) for task in TASKS[split])
        pairs[split] = set(re.findall(r"From(\w+)Split", " ".join(TASKS[split])))
    seen, unseen = pairs["in_distribution"], pairs["unseen_combinations"]
    assert seen == pairs["unseen_appearance"] and not seen & unseen
    assert seen | unseen == pairs["unseen_object_types"]


def test_the_tasks_are_those_of_the_published_list():
    rows = csv.DictReader(shared("robocasa_gr1_tasks.csv").read_text().splitlines())
    assert [(row["split"], row["env_id"]) for row in rows] == [
        (split, f"gr1_unified/{task}_GR1ArmsAndWaistFourierHands_Env")
        for split, tasks in TASKS.items()
        for task in tasks
    ]


def test_an_episode_follows_from_its_task_number_and_seed():
    everything = episodes(TASKS, GR1.episodes)
    assert len({episode.scene["seed"] for episode in everything}) == len(everything) == 88 * 50
    assert {episode.step_limit for episode in everything} == {720}
    assert all(episode.task in TASKS[episode.split] for episode in everything)
    last = {"unseen_object_types": [GR1.tasks[-1]]}
    assert episodes(last, 2) == everything[-50:-48]
    assert episodes(last, 1, seed=1)[0].scene != everything[-50].scene
    # Other values would be another benchmark, and need a new `version`.
    assert (everything[0].seed, everything[0].scene) == (1513351128, {"seed": 3416904713})


def test_folders_are_known_by_their_tasks(tmp_path):
    def link(*names):
        for name in names:
            (tmp_path / name).symlink_to(shared("gr1_sample"))

    held_out = f"gr1_unified.{TASKS['unseen_combinations'][0]}"
    link(held_out)
    with pytest.raises(OctapError, match="held-out split"):
        GR1.training_data(tmp_path)
    link(f"gr1_unified.{USUAL[5]}", f"gr1_unified.{USUAL[2]}_GR1ArmsAndWaistFourierHands_1000")
    folders, trained, *_ = GR1.training_data(tmp_path)
    assert [folder.name for folder in folders] == [f"gr1_unified.{USUAL[i]}" for i in (2, 5)]
    assert GR1.split_tasks("in_distribution", trained) == [USUAL[2], USUAL[5]]
    link(f"gr1_unified.{USUAL[2]}")
    with pytest.raises(OctapError, match="the same task"):
        GR1.training_data(tmp_path)


@pytest.mark.parametrize(
    ("name", "tasks", "source"),
    [
        (f"gr1_unified.{USUAL[0]}", USUAL[:1], None),
        (f"gr1_unified.{USUAL[0]}_GR1ArmsAndWaistFourierHands_1000", USUAL[:1], "X-Embodiment"),
        (f"GR00T-X-Embodiment-Sim/{USUAL[0]}", USUAL[:1], "X-Embodiment"),
        ("my recordings", [], "unidentified"),
    ],
)
def test_a_score_says_which_data_it_is_from(name, tasks, source, tmp_path):
    episodes = made.episodes([1], (44, 44))
    made.write_v2(tmp_path / "data" / name, episodes, {"ego_view": (256, 256)}, fps=20)
    data = Dataset({"name": GR1.name}, tmp_path / "data", tmp_path, 0)
    [job] = Options("demo").jobs([])
    run = describe(job.config, {}, job.config.backbone, {"data.root": "d"}, data, torch.float32)
    assert (run.tasks, run.changes.get("data.source")) == (tasks, source)
    assert GR1.split_tasks("in_distribution", run.provenance) == (tasks or USUAL)


def test_actions_are_29_of_the_44_values_and_are_never_clipped():
    row = np.arange(44, dtype=np.float32) - 20.5
    assert ROBOT.widths == (58, 29)
    np.testing.assert_array_equal(ROBOT.encode_chunk(None, [row, row]), [row[MOVING]] * 2)
    np.testing.assert_array_equal(
        ROBOT.decode_chunk(None, ROBOT.encode_chunk(None, row)),
        np.where(np.isin(range(44), MOVING), row, 0),
    )
    with pytest.raises(OctapError, match="44 finite numbers, not 29"):
        ROBOT.encode_chunk(None, row[MOVING])


def test_a_description_with_sorted_keys_drives_the_same_joints():
    robot = build_embodiment(json.loads(json.dumps(EMBODIMENT, sort_keys=True)))
    row = np.arange(44, dtype=np.float32)
    np.testing.assert_array_equal(robot.encode_chunk(None, row), MOVING)
    np.testing.assert_array_equal(robot.state(row), ROBOT.state(row))


def test_the_state_is_each_groups_sines_and_then_its_cosines():
    row = np.random.default_rng(0).uniform(-3, 3, 44)
    expected = [f(row[c]) for columns in STORED.values() for f in (np.sin, np.cos) for c in columns]
    np.testing.assert_allclose(ROBOT.state(row), expected, atol=1e-6)


def test_the_image_is_cropped_between_the_bars(monkeypatch):
    places = np.stack([*np.indices((256, 256)), np.zeros((256, 256))], -1).astype(np.uint8)
    cameras = {"ego_view": places}
    centred = ROBOT.images(cameras)
    assert centred.shape == (1, 224, 224, 3)
    assert centred[0, [0, -1], [0, -1], :2].tolist() == [[47, 6], [205, 248]]

    monkeypatch.setattr(embodiment_module, "stretch", lambda image, *size: image)
    rng = np.random.default_rng(0)
    crops = np.concatenate([ROBOT.images(cameras, rng) for _ in range(100)])
    assert crops.shape[1:] == (159, 243, 3)
    assert crops.min((0, 1, 2))[:2].tolist() == [43, 0]
    assert crops.max((0, 1, 2))[:2].tolist() == [210, 255]


def test_an_instruction_gets_the_prefix_once():
    for text in ("pick the pear", "unlocked_waist: pick the pear"):
        assert ROBOT.instruction(text) == "unlocked_waist: pick the pear"
    with pytest.raises(OctapError, match="must be text"):
        ROBOT.instruction("unlocked_waist: ")


def test_a_file_and_the_simulator_give_the_same_input_and_action(package, tmp_path):
    [(_, demonstrations)] = GR1.training_data(shared("gr1_sample")).folders
    states, actions, instructions = demonstrations.trajectory(0)
    cameras, [instruction] = demonstrations.images(0, 200), instructions[200]
    table = pq.read_table(shared("gr1_sample") / "data" / "chunk-000" / "episode_000000.parquet")
    stored = np.float32(table["observation.state"][200].as_py())
    shown = {f"state.{name}": stored[columns] for name, columns in STORED.items()}
    shown["video.ego_view_bg_crop_pad_res256_freq20"] = cameras["ego_view"]
    np.savez(tmp_path / "shown.npz", **shown)
    echo = ECHO.format(
        shown=str(tmp_path / "shown.npz"), instruction=f"unlocked_waist: {instruction}"
    )
    write(tmp_path, {"gymnasium.py": echo})
    write_placeholders(package)

    chunk = ROBOT.decode_chunk(None, ROBOT.encode_chunk(None, actions[200:201]))
    with start() as [worker]:
        seen = worker.call("reset", vars(episodes(TASKS, 1)[0]))["observation"]
        sent = worker.call("step", chunk)["observation"]["state"]
        assert worker.versions == {package.name: "0.2.0+stand-ins"}
    np.testing.assert_array_equal(ROBOT.images(seen["images"]), ROBOT.images(cameras))
    np.testing.assert_array_equal(ROBOT.state(seen["state"]), ROBOT.state(states[200]))
    assert ROBOT.instruction(seen["instruction"]) == ROBOT.instruction(instruction)
    np.testing.assert_array_equal(sent[MOVING], np.float32(table["action"][200].as_py())[MOVING])
    assert np.abs(sent[29:35]).max() > 1


def test_the_doctor_says_how_to_get_the_simulator(capsys):
    assert main(["doctor", "benchmark=robocasa_gr1", "format=json"]) == 1
    detail = json.loads(capsys.readouterr().out)[-1]["detail"]
    assert f"{sys.executable} has no GR1 simulator" in detail
    assert "docs/benchmarks.md" in detail and "eval.python=PATH" in detail


def test_a_faulty_installation_is_named_with_its_remedy(package):
    assert "lacks the packs textures, fixtures, objects/objaverse, " in complaint()
    write_placeholders(package)
    write(package, {"__init__.py": "assert False, 'MuJoCo version must be 3.2.6'"})
    assert f"cannot import {package.name}: MuJoCo version must be 3.2.6" in complaint()
    shutil.rmtree(package / "models" / "assets" / "objects" / "lightwheel")
    download = f"`{sys.executable} -m {package.name}.scripts.download_tabletop_assets -y`"
    assert f"lacks the packs objects/lightwheel. Download them with {download}" in complaint()
    shutil.rmtree(package / "environments")
    assert "without the GR1 tasks" in complaint()


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    "real", ["objects/objaverse/pear/pear_0/model.xml", "textures/ash.png", "fixtures/a/b.obj"]
)
def test_placeholders_never_join_real_assets(package, real, earlier):
    if earlier:
        write_placeholders(package)
    write(package / "models" / "assets", {real: "real"})
    before = contents(package)
    with pytest.raises(SystemExit, match=f"{real} is not a placeholder"):
        write_placeholders(package)
    assert contents(package) == before


def test_placeholders_replace_only_themselves(package, tmp_path):
    assets = package / "models" / "assets"
    write_placeholders(package)
    before = contents(package)
    write_placeholders(package)
    assert contents(package) == before

    write(assets, {"textures/oak.png": "a real one, of the same name"})
    with pytest.raises(SystemExit, match=r"oak\.png is not a placeholder"):
        write_placeholders(package)
    (assets / "textures").rename(tmp_path / "other disk")
    (assets / "textures").symlink_to(tmp_path / "other disk")
    with pytest.raises(SystemExit, match="textures is not a placeholder"):
        write_placeholders(package)


def test_the_set_up_leaves_another_environment_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(gr1_environment, "FOLDER", tmp_path)
    write(tmp_path, {"pyvenv.cfg": ""})
    with pytest.raises(SystemExit, match="is in use"):
        gr1_environment.set_up()
    assert list(contents(tmp_path)) == [tmp_path / "pyvenv.cfg"]
