"""The index, damaged datasets, augmentation, held-out error and `octap inspect`."""

import json
import os
import shutil
from dataclasses import replace

import av
import lerobot_datasets as made
import numpy as np
import pytest
from PIL import Image

from envs.readers.lerobot_reader import LeRobotDemonstrations
from experiments.commands.cli import main
from experiments.config.options import Options
from experiments.data.dataset import Dataset, Samples
from experiments.data.twins import find_twins
from experiments.evaluation import held_out as scoring
from experiments.runs.run import Run
from experiments.runtime.digests import digest_files
from experiments.runtime.distributed import Ranks
from experiments.training.actions.batches import Batches
from experiments.training.schedule import positions
from octap import OctapError, Policy
from octap.formats import read_lines
from policy.embodiments.direct import Resized

EPISODES = made.episodes([10, 12, 9, 17, 8, 11, 10, 13])
CUSTOM = {"name": "custom", "image_size": 32, "holdout": 0}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    place = tmp_path_factory.mktemp("clean") / "the robot's café"
    return made.write_v2(place, EPISODES, options=made.B_FRAMES)


@pytest.fixture
def root(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "data")


@pytest.fixture
def reads(monkeypatch):
    """The episodes whose tables have been read."""
    seen, read = [], LeRobotDemonstrations.trajectory
    monkeypatch.setattr(
        LeRobotDemonstrations, "trajectory", lambda self, e: seen.append(e) or read(self, e)
    )
    return seen


def samples_of(root, cache, percent=100, workers=0):
    dataset = Dataset(CUSTOM, root, cache, workers)
    return Samples(dataset.parts(percent), dataset.embodiment, 1)


def test_statistics_of_several_folders_are_those_of_their_union(tmp_path):
    groups = {"a": made.episodes([3, 9, 4, 2]), "b/c": made.episodes([20, 1], seed=3)}
    for name, episodes in groups.items():
        made.write_v2(tmp_path / "root" / name, episodes, {"front": (32, 32)})
    for percent, count in ((100, 6), (50, 3)):
        samples = samples_of(tmp_path / "root", tmp_path, percent)
        used = [groups[part.name][e] for part in samples.parts for e in part.episodes]
        assert len(used) == count
        for kind, field in (("state", "state"), ("action", "actions")):
            x = np.concatenate([getattr(e, field) for e in used], dtype=float)
            np.testing.assert_allclose(
                samples.moments(kind, 4)[1:], [x.min(0), x.max(0), x.mean(0), x.var(0)]
            )


def test_a_read_only_dataset_is_untouched_and_indexed_once(root, tmp_path, reads):
    def stamps():  # which show a write even by a user whom permissions do not stop
        return {path: path.stat().st_ctime_ns for path in (root, *root.rglob("*"))}

    for path in stamps():
        path.chmod(0o555)
    before = stamps()
    for percent in (100, 100, 50):
        samples_of(root, tmp_path / "cache", percent).observe([0, 1])
    assert [number for number in reads if number] == list(range(1, 8))  # each probes the first
    assert stamps() == before


def test_a_changed_file_is_read_again_even_with_its_old_date(root, tmp_path):
    before = Dataset(CUSTOM, root, tmp_path, 0).digest
    table = made.table_file(root, 0)
    written = table.stat()
    made.write_table(root, EPISODES[0]._replace(actions=EPISODES[0].actions[::-1]))
    os.utime(table, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert np.array_equal(samples_of(root, tmp_path).chunks([0], 1)[1][0], EPISODES[0].actions[-1:])
    assert Dataset(CUSTOM, root, tmp_path, 0).digest != before


def test_workers_build_the_same_index(tmp_path):
    root = made.write_v2(tmp_path / "data", made.episodes([2, 3] * 17), {"front": (16, 16)})
    folders = [
        samples_of(root, tmp_path / str(n), workers=n).parts[0].source.folder for n in (0, 2)
    ]
    alone, together = ({f.name: f.read_bytes() for f in folder.iterdir()} for folder in folders)
    assert alone == together


@pytest.mark.parametrize("name", ["rows.bin", "text.bin", "summary.safetensors"])
def test_a_damaged_index_is_named(clean, tmp_path, name):
    folder = samples_of(clean, tmp_path).parts[0].source.folder
    cut(folder / name, 0.5)
    with pytest.raises(OctapError, match=f"{folder.name} is damaged; delete it"):
        (samples := samples_of(clean, tmp_path)).observe([len(samples) - 1])


def cut(path, share):
    os.truncate(path, int(path.stat().st_size * share))


def with_frames(count):
    return lambda path: made.encode(
        path, [made.numbered_image(3, i, (64, 96)) for i in range(count)]
    )


def with_row(column, row):
    return lambda path: made.edit_column(path, column, lambda rows: [*rows[:4], row, *rows[5:]])


DAMAGE = {
    "truncated video": ("mp4", lambda path: cut(path, 0.9), "frames"),
    "video short of one byte": ("mp4", lambda path: cut(path, 0.99999), "frames"),
    "empty video": ("mp4", lambda path: cut(path, 0), "cannot read"),
    "missing video": ("mp4", os.remove, "No such file"),
    "short video": ("mp4", with_frames(16), "16 frames for its 17 rows"),
    "long video": ("mp4", with_frames(34), "34 frames for its 17 rows"),
    "truncated table": ("parquet", lambda path: cut(path, 0.9), "Parquet"),
    "missing table": ("parquet", os.remove, "No such file"),
    "NaN": ("parquet", with_row("action", [0, np.nan]), "value 1 of row 4 is NaN"),
    "infinity": ("parquet", with_row("observation.state", [np.inf, 0, 0]), "value 0 of row 4"),
    "null value": ("parquet", with_row("action", [None, 0]), "value 0 of row 4 is NaN"),
    "null row": ("parquet", with_row("action", None), "'action' is 0 wide in row 4"),
    "wrong width": ("parquet", with_row("action", [0, 0, 0]), "3 wide in row 4, and info.json"),
    "unknown task": ("parquet", with_row("task_index", 9), "no task 9"),
    "foreign row": ("parquet", with_row("episode_index", 9), "16 rows"),
}


@pytest.mark.parametrize(("kind", "damage", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named_by_file_and_episode(root, tmp_path, kind, damage, reason):
    samples_of(root, tmp_path)  # an index of the sound dataset must not hide it
    file = made.video_file(root, 3, "wrist") if kind == "mp4" else made.table_file(root, 3)
    damage(file)
    with pytest.raises(OctapError) as error:
        samples_of(root, tmp_path)
    said = str(error.value)
    assert said.startswith("episode 3 ") and str(file) in said and reason in said
    assert "\n" not in said


def test_a_video_that_breaks_during_training_is_named(root, tmp_path):
    samples = samples_of(root, tmp_path)
    samples.observe([9])
    cut(made.video_file(root, 0), 0.7)
    with pytest.raises(OctapError, match=r"episode 0 .*front/episode_000000.mp4"):
        samples.observe([9])


def test_damage_inside_a_frame_is_not_painted_over(root, tmp_path):
    file = made.video_file(root, 0)
    with av.open(file) as video:
        packet = list(video.demux(video=0))[1]  # a frame that the next ones are built from
    content = bytearray(file.read_bytes())
    content[packet.pos + 8 : packet.pos + packet.size] = b"\xff" * (packet.size - 8)
    file.write_bytes(content)
    with pytest.raises(OctapError, match=r"episode 0 .*front/episode_000000.mp4"):
        samples_of(root, tmp_path).observe([3])


def test_empty_and_partial_datasets_are_refused(root, tmp_path, refusal):
    def said(place):
        return refusal("inspect", "benchmark=custom", f"data.root={place}", f"out={root}.png")

    (tmp_path / "nothing").mkdir()
    assert "no LeRobot dataset" in said(tmp_path / "nothing")
    assert "not a folder" in said(tmp_path / "absent")
    (root / "meta/episodes.jsonl").write_text("")
    assert "lists 0 episodes, and info.json says 8" in said(root)
    made.edit_json(root / "meta/info.json", lambda info: info.update(total_episodes=0))
    assert "it has no episodes" in said(root)
    shutil.rmtree(root / "meta")
    assert str(root / "meta/info.json") in said(tmp_path)


def test_folders_must_be_distinct_and_of_one_robot(root, tmp_path):
    (tmp_path / "latest").symlink_to(root)
    with pytest.raises(OctapError, match="are the same dataset"):
        samples_of(tmp_path, tmp_path / "cache")
    (tmp_path / "latest").unlink()
    made.write_v2(tmp_path / "other", made.episodes([2], widths=(3, 3)))
    with pytest.raises(OctapError, match="other differ in action_names"):
        samples_of(tmp_path, tmp_path / "cache")


def test_augmentation_follows_the_seed_alone(tmp_path):
    root = made.write_v2(tmp_path / "data", made.episodes([1], (44, 44)), {"ego_view": (256, 256)})
    with pytest.raises(OctapError, match="30 steps a second, and GR1 takes 20"):
        Dataset({"name": "robocasa_gr1"}, root, tmp_path, 0)
    made.edit_json(root / "meta/info.json", lambda info: info.update(fps=20))
    dataset = Dataset({"name": "robocasa_gr1"}, root, tmp_path, 0)
    samples = Samples(dataset.parts(), dataset.embodiment, 1)  # one frame, so order is no matter

    recipe = Options("demo").jobs([])[0].config.train

    def images(seed, jitter, micro_batch_size=4):
        train = replace(recipe, updates=1, batch_size=4, micro_batch_size=micro_batch_size)
        batches = Batches(samples, lambda images, _: images, None, jitter, train, 4, seed)
        parts = positions(train, Ranks(), [1])
        return [image.tobytes() for part in parts for image in batches(part).inputs]

    jitter, crop_alone = dataset.benchmark.jitter, {"brightness": 0}
    assert images(0, jitter) == images(0, jitter) == images(0, jitter, micro_batch_size=3)
    assert len({*images(0, jitter), *images(1, jitter), *images(0, None)}) == 9
    assert len(set(images(0, crop_alone))) > 1 and images(0, crop_alone) != images(0, jitter)
    assert images(0, None) == images(1, None)


@pytest.fixture(scope="module")
def custom(tiny):
    head = ["backbone.taps=1", "policy.blocks=2", "policy.tokens_per_tap=4"]
    return [
        "train",
        *tiny,
        *head,
        "benchmark=custom",
        "benchmark.image_size=28",
        "benchmark.holdout=0.25",
    ]


@pytest.fixture(scope="module")
def custom_run(custom, clean, octap, tmp_path_factory):
    out = tmp_path_factory.mktemp("custom")
    octap(*custom, f"data.root={clean}", f"out={out}")
    return out


@pytest.fixture
def score(octap, capsys):
    def run(*arguments):
        capsys.readouterr()
        octap("eval", *arguments, "format=json")
        [row] = json.loads(capsys.readouterr().out)
        return row

    return run


def held_out(run):
    return json.loads((run / "eval/default/held_out.json").read_bytes())


def test_held_out_episodes_never_reach_the_weights(
    custom, custom_run, root, octap, score, tmp_path
):
    row = score(f"run={custom_run}")
    held = [EPISODES[number] for number in held_out(custom_run)["held_out"]["."]]
    assert (row["episodes"], row["steps"]) == (2, sum(len(episode.state) for episode in held))
    assert score(f"run={custom_run}", f"data.root={root}") == row  # the same data, moved
    assert score(f"run={custom_run}", "eval.control=blank_image") != row

    for episode in held:
        made.write_table(root, episode._replace(state=-episode.state, actions=9 * episode.actions))
    octap(*custom, f"data.root={root}", f"out={tmp_path / 'run'}")
    weights = [run / "policy/model.safetensors" for run in (custom_run, tmp_path / "run")]
    assert weights[0].read_bytes() == weights[1].read_bytes()
    assert score(f"run={tmp_path / 'run'}") != row


def test_the_error_is_0_for_the_recording_and_100_for_the_mean(custom_run, score, monkeypatch):
    score(f"run={custom_run}")
    held = held_out(custom_run)["held_out"]["."]
    mean = np.concatenate([e.actions for e in EPISODES if e.number not in held]).mean(axis=0)
    for share in (0, 0.5, 1):

        def act_batch(self, observations, rngs, share=share):
            places = [made.numbers_in(each["images"]["front"]) for each in observations]
            steps = np.arange(self.head.config.horizon)
            true = [EPISODES[e].actions.take(f + steps, axis=0, mode="clip") for e, f in places]
            return (1 - share) * np.stack(true) + share * mean

        monkeypatch.setattr(Policy, "sample_chunks", act_batch)
        assert score(f"run={custom_run}")["error_percent"] == pytest.approx(100 * share, abs=1e-3)
    away = np.abs(np.concatenate([EPISODES[e].actions for e in held]) - mean).mean(axis=0)
    stored = dict(held_out(custom_run)["mean_absolute_error"])
    assert stored == pytest.approx({"joint_0": away[0], "joint_1": away[1]}, rel=1e-4)


def test_a_copy_of_a_held_out_episode_is_never_trained_on(custom, root, refusal, tmp_path):
    for name in ("recording", "recording_old"):
        shutil.copytree(root, tmp_path / "both" / name)
    said = refusal(*custom, f"data.root={tmp_path / 'both'}", f"out={tmp_path / 'run'}")
    assert "is held out, but is the same as" in said


def test_training_lowers_the_held_out_error(custom, octap, score, tmp_path):
    root = made.write_v2(tmp_path / "data", made.episodes([8] * 32), {"front": (16, 16)})
    run = tmp_path / "run"
    octap(*custom, f"data.root={root}", "train.updates=80", "train.batch_size=8", f"out={run}")
    assert len(read_lines(run / "metrics.jsonl")) == 80
    assert score(f"run={run}")["error_percent"] < 70


def test_a_dataset_without_a_state_trains(custom, root, octap, score, tmp_path):
    made.edit_json(root / "meta/info.json", lambda info: info["features"].pop("observation.state"))
    options = ["benchmark.cameras=wrist", "data.percent=50", "train.updates=1"]
    octap(*custom, *options, f"data.root={root}", f"out={tmp_path / 'run'}")
    assert score(f"run={tmp_path / 'run'}")["episodes"] == 2


def test_only_the_runs_own_data_can_score_it(custom_run, root, refusal):
    assert "without a simulator" in refusal("eval", f"run={custom_run}", "eval.episodes=3")
    made.write_table(root, EPISODES[0]._replace(actions=EPISODES[0].actions + 1))
    assert "not the dataset" in refusal("eval", f"run={custom_run}", f"data.root={root}")


def test_a_run_that_knew_its_dataset_by_its_bytes_is_scored(custom_run, root, score, tmp_path):
    expected, run = score(f"run={custom_run}"), shutil.copytree(custom_run, tmp_path / "a" / "run")
    tasks = root / "meta" / "tasks.jsonl"
    tasks.write_bytes(tasks.read_bytes().replace(b"\n", b"\r\n"))
    assert score(f"run={run}", f"data.root={root}") == expected
    stored = Run.read(run)
    stored.contents["data.root"] = digest_files(LeRobotDemonstrations(root).files())
    stored.write(run)
    assert score(f"run={run}", f"data.root={root}") == expected


def test_a_dataset_whose_columns_were_reordered_is_refused(
    custom, custom_run, root, refusal, tmp_path
):
    info = json.loads((root / "meta" / "info.json").read_bytes())
    info["features"]["action"]["names"] = ["second", "first"]
    (root / "meta" / "info.json").write_text(json.dumps(info))
    assert "another order" in refusal("eval", f"run={custom_run}", f"data.root={root}")
    shutil.rmtree(shutil.copytree(custom_run, tmp_path / "run") / "policy")
    assert "action_names" in refusal(*custom, f"data.root={root}", f"out={tmp_path / 'run'}")

    settings = dict(argument.split("=", 1) for argument in custom[1:]) | {"data.root": str(root)}
    lists = {f"{key}s": [settings.pop(key)] for key in ("benchmark", "backbone")}
    (file := tmp_path / "study.yaml").write_text(json.dumps(lists | {"settings": settings}))
    shutil.copytree(custom_run, tmp_path / "study" / "custom" / "dinov2_small" / "seed=0")
    assert "action_names" in refusal("study", f"study={file}", f"out={tmp_path / 'study'}")


def test_a_policy_may_be_saved_again_but_not_edited(custom_run, score, refusal, tmp_path):
    expected, run = score(f"run={custom_run}"), shutil.copytree(custom_run, tmp_path / "run")
    file = run / "policy" / "policy.json"
    file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert score(f"run={run}") == expected
    content = json.loads(file.read_bytes())
    content["embodiment"]["cameras"].append("another")
    file.write_text(json.dumps(content))
    assert "changed after training" in refusal("serve", f"run={run}", "port=0")
    with pytest.raises(OctapError, match="is damaged: each camera needs one size"):
        Policy.load(run / "policy")


def test_a_control_in_a_group_file_reaches_the_report(custom_run, octap, tmp_path):
    run = shutil.copytree(custom_run, tmp_path / "copy", ignore=shutil.ignore_patterns("eval"))
    (tmp_path / "eval").mkdir()
    (tmp_path / "eval" / "blind.yaml").write_text("{seed: 0, control: blank_image, videos: 0}")
    octap("eval", "--config-dir", tmp_path, "eval=blind", f"run={run}")
    octap("report", run)
    assert "evaluated with eval.control=blank" in (run / "report" / "held_out.tex").read_text()


def test_inspect_prints_a_summary_and_draws_a_sheet(clean, octap, capsys, tmp_path):
    sheet = tmp_path / "new" / "sheet.png"
    options = ["inspect", "benchmark=custom", f"data.root={clean}", f"out={sheet}"]
    octap(*options, "data.percent=50", "format=json")
    [row] = json.loads(capsys.readouterr().out)
    assert row.pop("instruction") in made.TASKS
    assert row == {
        "folder": ".",
        "episodes": 8,
        "frames": 90,
        "trained_on": 3,
        "images": [2, 224, 224, 3],
        "state": 3,
        "actions": 2,
        "constant_actions": [],
    }
    red = np.abs(np.asarray(Image.open(sheet).convert("RGB"), np.int16) - (255, 0, 0)).max(-1) < 20
    assert 0.15 < red.mean() < 0.25  # a quarter of each image
    octap(*options, "episode=3")
    header, line = capsys.readouterr().out.splitlines()
    assert header.split()[:3] == ["folder", "episodes", "frames"]
    assert line.split()[:3] == [".", "8", "90"]


def test_inspect_dumps_one_sample(clean, octap, refusal, tmp_path):
    options = ["inspect", "benchmark=custom", f"data.root={clean}", "benchmark.image_size=32"]
    dump = f"dump={tmp_path / 'one.npz'}"
    octap(*options, "benchmark.cameras=wrist", "episode=3", "frame=14", dump)
    sample = np.load(tmp_path / "one.npz")
    assert sample["images"].shape == (1, 32, 32, 3) and sample["images"].dtype == np.uint8
    assert made.numbers_in(sample["images"][0]) == (3, 14)
    assert np.array_equal(sample["state"], EPISODES[3].state[14])
    assert np.array_equal(sample["actions"], EPISODES[3].actions[[14, 15] + [16] * 14])
    assert sample["valid"].sum() == 3 and sample["instruction"] == EPISODES[3].task

    assert "episode must be below 8" in refusal(*options, "episode=8", dump)
    assert "frame must be below 17" in refusal(*options, "episode=3", "frame=17", dump)
    assert "without dump" in refusal(*options, "frame=1")
    assert "must name a .png" in refusal(*options, f"out={tmp_path}")
    assert "only front, wrist" in refusal(*options, "benchmark.cameras=wirst", dump)


@pytest.mark.parametrize("kept", [slice(3, None), slice(None, 20), slice(None, None, 2)])
def test_a_trimmed_copy_of_a_held_out_episode_is_refused(kept, tmp_path):
    recorded = made.episodes([30] * 6)
    made.write_v2(tmp_path / "root" / "whole", recorded)
    made.write_v2(tmp_path / "root" / "other", made.episodes([30] * 6, seed=1))
    Dataset({"name": "custom"}, tmp_path / "root", tmp_path / "cache", 0).require_unseen()
    trimmed = [e._replace(state=e.state[kept], actions=e.actions[kept]) for e in recorded]
    made.write_v2(tmp_path / "root" / "trimmed", trimmed)
    with pytest.raises(OctapError, match="is held out, but is the same as"):
        Dataset({"name": "custom"}, tmp_path / "root", tmp_path / "cache", 0).require_unseen()


def test_a_motion_that_every_episode_begins_with_is_no_copy():
    episodes = [np.r_[:20, 100 * n : 100 * n + 10] for n in range(1, 11)]
    assert find_twins(episodes, 2) is None
    assert find_twins([*episodes, episodes[1][18:]], 2) == (1, 10)


@pytest.mark.parametrize("name", ["rows.bin", "text.bin", "summary.*", "moments-*.safetensors"])
def test_zeros_in_the_index_are_noticed(name, tmp_path):
    made.write_v2(tmp_path / "data", made.episodes([5, 6, 7]))

    def read():
        dataset = Dataset({"name": "custom", "holdout": 0}, tmp_path / "data", tmp_path, 0)
        samples = Samples(dataset.parts(), dataset.embodiment, 1)
        samples.moments("action", 4), samples.chunks(range(18), 4), samples.observe(range(18))

    read()
    [file] = tmp_path.glob(f"index/*/{name}")
    file.write_bytes(file.read_bytes()[:-16] + bytes(16))
    with pytest.raises(OctapError, match="is damaged; delete it"):
        read()


def test_samples_and_statistics_are_of_encoded_chunks(tmp_path, monkeypatch):
    [episode] = made.episodes([7])
    made.write_v2(tmp_path / "data", [episode])
    monkeypatch.setattr(Resized, "encode_chunk", lambda _, s, actions: actions - s[..., None, :2])
    dataset = Dataset({"name": "custom", "holdout": 0}, tmp_path / "data", tmp_path, 0)
    samples = Samples(dataset.parts(), dataset.embodiment, 1)
    np.testing.assert_array_equal(
        samples.chunks([2], 4)[1][0], episode.actions[2:6] - episode.state[2, :2]
    )
    relative = episode.actions - episode.state[np.arange(7) // 4 * 4, :2]
    np.testing.assert_allclose(samples.moments("action", 4).mean, relative.mean(0), rtol=1e-5)


def test_held_out_scoring_carries_on(custom_run, octap, monkeypatch, tmp_path):
    run, seen, errors = shutil.copytree(custom_run, tmp_path / "run"), [], scoring._errors
    octap(*(line := ["eval", f"run={run}", "eval.seed=5"]))
    whole = (file := run / "eval/seed=5/held_out.json").read_text()
    file.unlink()

    def stopped_once(*given):
        seen.append(given[2])
        if len(seen) == 2:
            raise KeyboardInterrupt
        return errors(*given)

    monkeypatch.setattr(scoring, "_errors", stopped_once)
    assert (main(line), main(line)) == (130, 0)
    assert file.read_text() == whole and seen.count(seen[0]) == 1


def test_a_run_that_only_numbered_its_values_takes_their_names(custom_run):
    run = Run.read(custom_run)
    now = run.embodiment
    replace(run, embodiment=now | {"action_names": ["action[0]", "action[1]"]}).require_embodiment(
        custom_run, now
    )
    with pytest.raises(OctapError, match="action_names"):
        replace(run, embodiment=now | {"action_names": ["b[0]", "a[0]"]}).require_embodiment(
            custom_run, now
        )


def test_many_trimmed_copies_do_not_pass_for_a_common_motion():
    others = [np.r_[100 * n : 100 * n + 30] for n in range(1, 30)]
    assert find_twins([np.r_[:30], *others, *(np.r_[n:30] for n in range(1, 6))], 1)
