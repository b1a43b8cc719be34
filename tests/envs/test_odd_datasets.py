"""Datasets as people have them: each is read rightly, or refused with its file's name."""

import io
import json
import shutil

import av
import lerobot_datasets as made
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from envs.custom import Custom
from envs.readers.lerobot_reader import LeRobotDemonstrations
from octap import OctapError
from octap.formats import read_lines, write_lines

ROWS, SIZE = 6, (32, 32)
EPISODES = made.episodes([ROWS] * 3)
FRONT = made.CAMERA + "front"
LIST = "meta/episodes/chunk-000/file-000.parquet"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.fixture
def root(tmp_path):
    return made.write_v2(tmp_path / "data", EPISODES, {"front": SIZE})


def edit_info(root, **changes):
    made.edit_json(root / "meta/info.json", lambda info: info.update(changes))


def edit_features(root, changes):
    def change(info):
        info["features"] = {k: v for k, v in (info["features"] | changes).items() if v}

    made.edit_json(root / "meta/info.json", change)


def put(root, key, values, **feature):
    """Sets a column of every table."""
    for file in root.glob("data/*/*.parquet"):
        pq.write_table(pa.table(pq.read_table(file).to_pydict() | {key: values}), file)
    if feature:
        edit_features(root, {key: feature})


def put_floats(root, key, shape, first=0):
    values = first + np.arange(ROWS * np.prod(shape), dtype="f4").reshape(ROWS, *shape)
    put(root, key, values.tolist(), dtype="float32", shape=shape)
    return values.reshape(ROWS, -1)


def version_3(root, lengths=(ROWS,) * 3, fps=made.FPS, clock=made.FPS):
    """All episodes in one video of 30 frames a second, where they are timed by `clock`."""
    images = [made.numbered_image(e, i, SIZE) for e, n in enumerate(lengths) for i in range(n)]
    made.encode(root / "videos/0.mp4", images)
    put(root, "timestamp", np.arange(ROWS) / fps)
    ends, listed = np.cumsum([0, *lengths]) / clock, []
    for n in range(3):
        video = {"chunk_index": 0, "file_index": 0, "from_timestamp": ends[n]}
        video["to_timestamp"] = ends[n + 1]
        row = {"episode_index": n, "length": ROWS, "data/chunk_index": 0, "data/file_index": n}
        listed.append(row | {f"videos/{FRONT}/{key}": value for key, value in video.items()})
    (root / LIST).parent.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(listed), root / LIST)
    tasks = pa.table({"task_index": [0, 1], "task": made.TASKS})
    pq.write_table(tasks, root / "meta/tasks.parquet")
    tables = "data/chunk-{chunk_index:03d}/episode_{file_index:06d}.parquet"
    paths = {"data_path": tables, "video_path": "videos/{file_index}.mp4"}
    edit_info(root, codebase_version="v3.0", fps=fps, **paths)


def shown(root, episode=1):
    """The frames that an episode's rows get, which must all be its own."""
    stored = LeRobotDemonstrations(root)
    assert np.array_equal(stored.trajectory(episode).actions, EPISODES[episode].actions)
    places = [made.numbers_in(stored.images(episode, row)["front"]) for row in range(ROWS)]
    assert {number for number, _ in places} == {episode}
    return [frame for _, frame in places]


def read(root, episode=1, **options):
    return Custom(**options).training_data(root).folders[0].demonstrations.trajectory(episode)


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"lengths": [18] * 3, "fps": 10}, 3),
        ({"lengths": [6, 10, 6]}, 1),
        ({"lengths": [7, 7, 7]}, 1),
        ({"fps": 10}, 1),
        ({"fps": 10, "clock": 10}, 1),
    ],
    ids=["faster video", "a discarded take", "closing frames", "wrong rate", "timed by the rows"],
)
def test_rows_get_their_own_frames_of_a_shared_video(root, options, step):
    version_3(root, **options)
    assert shown(root) == shown(root, 2) == list(range(0, ROWS * step, step))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": [9] * 3, "fps": 20}, "9 frames .* 30 frames a second, and info.json says 20"),
        ({"lengths": [3] * 3, "fps": 60}, "3 frames .* 30 frames a second, and info.json says 60"),
        ({"lengths": [12] * 3}, "has 12 frames for its 6 rows"),
        ({"fps": 10, "clock": 20}, "does not end with its last episode"),
    ],
    ids=["between frames", "slower video", "every video too long", "a third clock"],
)
def test_frames_are_never_guessed(root, options, message):
    version_3(root, **options)
    with pytest.raises(OctapError, match=f"0.mp4 .*{message}"):
        shown(root)


@pytest.mark.parametrize("kept", [[0, 1, 2, 4, 5, 6], [0, 1, 2, 7, 8, 9], [4, 5, 6, 7, 8, 9]])
def test_rows_that_were_filtered_keep_their_frames(root, kept):
    images = [made.numbered_image(1, frame, SIZE) for frame in range(kept[-1] + 1)]
    made.encode(made.video_file(root, 1), images)
    put(root, "timestamp", np.array(kept) / made.FPS)
    assert shown(root) == kept


def test_late_timestamps_and_a_closing_frame_shift_nothing(root):
    made.encode(made.video_file(root, 1), [made.numbered_image(1, i, SIZE) for i in range(7)])
    assert shown(root) == list(range(ROWS))


def test_timestamps_that_contradict_the_rate_are_pointed_out(root):
    assert not Custom().training_data(root).notes
    put(root, "timestamp", np.arange(ROWS) / 10)
    assert "10 steps a second, and info.json says 30" in Custom().training_data(root).notes[0]


def test_rows_are_put_in_order_and_never_repeated(root):
    put(root, "frame_index", range(ROWS))
    file = made.table_file(root, 1)
    pq.write_table(pq.read_table(file).take([3, 0, 5, 1, 4, 2]), file)
    assert shown(root) == list(range(ROWS))
    pq.write_table(pq.read_table(file).take([0, 0, 2, 3, 4, 5]), file)
    with pytest.raises(OctapError, match=r"000001.parquet.* two of its rows"):
        shown(root)


@pytest.mark.parametrize("places", [[0, 0, 1], [2, 0, 1], [0, 7, 2], [0.0, 1.0, 2.0]])
def test_rows_are_found_wherever_the_list_says_they_are(root, places):
    version_3(root)
    files = LeRobotDemonstrations(root).files()
    made.edit_column(root / LIST, "data/file_index", lambda _: places)
    (root / LIST).with_name("._file-000.parquet").write_text("from a Mac")
    assert shown(root) == shown(root, 2) and LeRobotDemonstrations(root).files() == files


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (f"videos/{FRONT}/file_index", None, f"episode 1 in {LIST}: it has no video for {FRONT}"),
        (f"videos/{FRONT}/to_timestamp", np.nan, f"episode 1 in {LIST}: it has no video"),
        (f"videos/{FRONT}/from_timestamp", 0, "episodes 0 and 1 one part of .*0.mp4"),
        ("length", None, f"episode 1 in {LIST}: its length is None"),
    ],
)
def test_a_faulty_episode_list_is_named(root, column, value, message):
    version_3(root)
    made.edit_column(root / LIST, column, lambda values: [values[0], value, values[2]])
    with pytest.raises(OctapError, match=message):
        shown(root)


@pytest.mark.parametrize("name", [LIST, "meta/tasks.parquet", "data/*/*1.parquet", "videos/0.mp4"])
@pytest.mark.parametrize(("content", "reason"), [(POINTER, "git lfs pull"), ("<html>", "")])
def test_a_file_that_was_not_downloaded_is_named(root, name, content, reason):
    version_3(root)
    [file] = root.glob(name)
    file.write_text(content)
    with pytest.raises(OctapError, match=f"{file.relative_to(root)}.*{reason}"):
        shown(root)


def test_only_a_pointer_that_is_read_matters(root):
    (root / "meta/episodes_stats.jsonl").write_text(POINTER)
    assert shown(root) == list(range(ROWS))
    (root / "meta/tasks.jsonl").write_text(POINTER)
    with pytest.raises(OctapError, match=r"tasks.jsonl is a Git LFS pointer"):
        shown(root)


def test_a_matrix_is_read_row_by_row(root):
    values = put_floats(root, "observation.state", [2, 3])
    assert np.array_equal(read(root).state, values)
    put(root, "observation.state", [[[0.0] * 3] * 2] * 5 + [[[0.0] * 3, [0.0]]])
    with pytest.raises(OctapError, match="is 4 wide in row 5"):
        read(root)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


@pytest.mark.parametrize(("dtype", "cameras"), [("u2", ["front"]), ("u1", ["front", "more"])])
def test_a_deep_image_is_no_camera_and_a_grey_one_is(root, dtype, cameras):
    images = [png(np.full(SIZE, 200, dtype))] * ROWS
    put(root, made.CAMERA + "more", images, dtype="image", shape=[*SIZE, 1])
    assert Custom().training_data(root).embodiment["cameras"] == cameras
    if dtype == "u2":
        with pytest.raises(OctapError, match="is a depth map"):
            Custom(["more"]).training_data(root)


def test_a_deep_video_is_no_camera(root):
    files, path = LeRobotDemonstrations(root).files(), made.video_file(root, 0, "more")
    path.parent.mkdir()
    with av.open(path, "w", format="matroska") as file:
        stream = file.add_stream("ffv1", made.FPS, width=32, height=32, pix_fmt="gray16le")
        file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ones(SIZE, "u2"), "gray16le")))
        file.mux(stream.encode())
    edit_features(root, {made.CAMERA + "more": {"dtype": "video", "shape": [*SIZE, 3]}})
    assert LeRobotDemonstrations(root).files() == files


@pytest.mark.parametrize("cell", [{"bytes": None, "path": "a.png"}, {"bytes": b"junk"}])
def test_a_image_that_cannot_be_read_is_named(root, cell):
    put(root, "wrist", [cell] * ROWS, dtype="image", shape=[*SIZE, 3])
    with pytest.raises(OctapError, match=r"000000.parquet.* image 'wrist' in row 0"):
        read(root)


def describe(root, **modality):
    (root / "meta/modality.json").write_text(json.dumps(modality))


def test_a_camera_with_two_names_is_one_view(root):
    describe(root, video={name: {"original_key": FRONT} for name in ("main", "image_0")})
    assert Custom().training_data(root).embodiment["cameras"] == ["main"]
    assert Custom(["image_0"]).training_data(root).embodiment["cameras"] == ["image_0"]
    describe(root, video={"wrist": {}})
    with pytest.raises(OctapError, match=r"modality.json refers to 'observation.images.wrist'"):
        read(root)


@pytest.mark.parametrize(
    "names", [[["a", "b"]], [["a"], ["b"]], {"motors": ["a", "b"]}, {"b": 1, "a": 0}]
)
def test_names_are_read_however_they_are_nested(root, names):
    other = shutil.copytree(root, root.with_name("other"))
    for folder, own in ((root, names), (other, [["b", "a"]])):
        edit_features(folder, {"action": {"dtype": "float32", "shape": [2], "names": own}})
    assert Custom().training_data(root).embodiment["action_names"] == ["a", "b"]
    with pytest.raises(OctapError, match="differ in action_names"):
        read(root.parent)


def test_columns_in_the_plural_are_found_and_keep_one_order(root):
    edit_features(root, {"observation.state": None, "action": None})
    keys = ["observation.states.left", "observation.states.right", "actions.left", "actions.right"]
    values = [put_floats(root, key, [1], first) for first, key in enumerate(keys)]
    assert np.array_equal(np.hstack(read(root)[:2]), np.hstack(values))
    other = shutil.copytree(root, root.with_name("other"))
    made.edit_json(
        other / "meta/info.json",
        lambda info: info["features"].update({keys[2]: info["features"].pop(keys[2])}),
    )
    with pytest.raises(OctapError, match="order of their action columns"):
        read(root.parent)


def test_columns_of_other_names_are_listed_and_can_be_chosen(root, octap, tmp_path):
    joints, grip = put_floats(root, "joints", [3]), put_floats(root, "grip", [1], 50)
    assert "Not using the columns joints, grip" in Custom().training_data(root).notes[0]
    edit_features(root, {"observation.state": None})
    with pytest.raises(OctapError, match=r"has joints, grip. Choose with benchmark.state_columns"):
        read(root)
    edit_features(root, {"action": None})
    with pytest.raises(OctapError, match="action_columns=A,B from joints, grip"):
        read(root)
    options = ["benchmark=custom", f"data.root={root}", "benchmark.action_columns=grip"]
    for chosen, state in (("grip,joints", [*grip[0], *joints[0]]), ("[]", [])):
        octap("inspect", *options, f"benchmark.state_columns={chosen}", f"dump={tmp_path}/a.npz")
        assert np.load(tmp_path / "a.npz")["state"].tolist() == state


@pytest.mark.parametrize(
    ("name", "entry", "column", "value", "text"),
    [
        ("human.task_description", {}, "annotation.human.task_description", 0, made.TASKS[0]),
        ("human.coarse_action", {"original_key": "said"}, "said", 0, made.TASKS[0]),
        ("language.language_instruction", {"original_key": "said"}, "said", "wave", "wave"),
        ("human.task_description", {}, "another", 0, made.TASKS[1]),
        ("human.validity", {}, "annotation.human.validity", 0, made.TASKS[1]),
    ],
)
def test_the_instruction_is_the_one_that_modality_names(root, name, entry, column, value, text):
    put(root, column, [value] * ROWS)
    describe(root, annotation={name: entry})
    assert set(read(root).instructions) == {(text,)}


def write_tasks(root, *texts):
    rows = ({"task_index": number, "task": text} for number, text in enumerate(texts))
    write_lines(root / "meta/tasks.jsonl", rows)


def test_an_empty_instruction_can_be_supplied(root, octap, refusal, tmp_path):
    write_tasks(root, " ", made.TASKS[1])
    command = ["inspect", "benchmark=custom", f"data.root={root}", f"dump={tmp_path}/a.npz"]
    assert "benchmark.instruction=TEXT" in refusal(*command)
    for episode, text in enumerate(["tidy the robot's desk, café", made.TASKS[1]]):
        octap(*command, "benchmark.instruction=tidy the robot's desk, café", f"episode={episode}")
        assert np.load(tmp_path / "a.npz")["instruction"] == text


def test_tasks_may_be_reworded_but_not_renumbered(root):
    write_tasks(root, made.TASKS[0], "wave")
    assert read_lines(root / "meta/episodes.jsonl")[1]["tasks"] == [made.TASKS[1]]
    assert read(root).instructions[0] == ("wave",)
    write_tasks(root, *reversed(made.TASKS))
    with pytest.raises(OctapError, match=r"000001.parquet.* and the episode list says"):
        read(root)


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (("lift the 杯", "lift the 盘"), "makes the same tokens of"),
        (("lift the cube", "拿起杯子"), "does not know most of"),
        (("lift the cube", "lift  the cube"), None),
    ],
)
def test_instructions_that_the_tokenizer_loses_are_named(root, tiny, octap, capsys, texts, said):
    write_tasks(root, *texts)
    options = ["benchmark=custom", "benchmark.holdout=0", "benchmark.image_size=28"]
    octap("train", *tiny, *options, f"data.root={root}", "train.updates=1", f"out={root}.run")
    told = capsys.readouterr().err
    assert said in told and "text_model.path=" in told if said else "tokenizer" not in told


@pytest.mark.parametrize("kept", [[1, 2, 3, 4, 5], [0, 1, 3, 4, 5]], ids=["first", "middle"])
def test_one_filtered_row_shifts_no_frame(kept, root):
    put(root, "frame_index", list(range(ROWS)))
    put(root, "timestamp", [(n + 0.2 * (n % 2)) / made.FPS for n in range(ROWS)])
    for file in root.glob("data/*/*.parquet"):
        pq.write_table(pq.read_table(file).take(kept), file)
    listed = root / "meta/episodes.jsonl"
    write_lines(listed, [row | {"length": len(kept)} for row in read_lines(listed)])
    reader = LeRobotDemonstrations(root)
    assert [made.numbers_in(reader.images(1, n)["front"])[1] for n in range(5)] == kept


def test_a_stated_size_or_count_that_is_not_the_datas_is_pointed_out(root):
    assert not LeRobotDemonstrations(root).doubts()
    edit_info(root, total_frames=999)
    edit_features(root, {FRONT: {"dtype": "video", "shape": [480, 640, 3]}})
    put(root, "language", ["move the pear"] * ROWS, dtype="string", shape=[1])
    said = " ".join(LeRobotDemonstrations(root).doubts())
    assert "says 999" in said and "says [480, 640, 3]" in said and "not from language" in said
