import json
import shutil

import h5py
import numpy as np
import pytest
from robotwin_mock import LAYOUTS, world, write_folder

from envs.robotwin.benchmark import RoboTwin
from experiments.data.dataset import Dataset, Samples
from octap.errors import OctapError
from policy.embodiments.aloha import Aloha

HALF = np.sqrt(0.5)


@pytest.fixture
def load(tmp_path):
    def samples(root, **options):
        data = Dataset({"name": "robotwin", **options}, root, tmp_path / "cache", 0)
        return Samples(data.parts(), data.embodiment, 1)

    return samples


def replace(path, key, change):
    with h5py.File(path, "r+") as file:
        values = change(file[key][()])
        del file[key]
        if values is not None:
            file[key] = values


@pytest.mark.parametrize(("actions", "width"), [("ee", 20), ("joints", 14)])
def test_all_layouts_give_equal_samples_and_the_next_row_is_the_label(
    load, tmp_path, actions, width
):
    rows = world.expert(1)[actions == "joints"]
    expected, everything = Aloha(actions).state(rows), range(2 * world.STEPS)
    seen = []
    for layout in LAYOUTS:
        samples = load(write_folder(tmp_path / layout, layout=layout), actions=actions)
        assert len(samples) == len(everything)
        state, chunks, valid = samples.chunks(everything, 3)
        assert state.shape == (10, width) and chunks.shape == (10, 3, width)
        np.testing.assert_array_equal(state[5:], expected[:-1])
        np.testing.assert_array_equal(chunks[5], expected[1:4])
        np.testing.assert_array_equal(chunks[9], expected[[5, 5, 5]])
        assert valid[9].tolist() == [True, False, False]
        seen.append(samples.observe(everything))
        # Each row has its own image, which the grey of the table tells.
        assert seen[-1][0][5:, 0, 200, 20, 0].tolist() == [40, 56, 72, 88, 104]
    (older, words), (marked, marked_words), (unmarked, unmarked_words) = seen
    assert words == marked_words == unmarked_words
    np.testing.assert_array_equal(older, unmarked)
    assert np.abs(older.astype(int) - marked).mean() < 1  # other JPEGs of the same images


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_red_object_is_red(load, tmp_path, layout):
    [[mosaic]], _ = load(write_folder(tmp_path, layout=layout)).observe([0])
    np.testing.assert_allclose(mosaic[128, 160], (230, 20, 20), atol=3)
    np.testing.assert_allclose(mosaic[320, 80], (40, 220, 40), atol=3)
    np.testing.assert_allclose(mosaic[320, 240], (40, 40, 220), atol=3)


def test_the_mosaic_has_the_whole_head_image_above_the_left_and_right_wrists():
    cameras = {
        name: np.full((240, 320, 3), 50 * n, np.uint8) for n, name in enumerate(world.CAMERAS)
    }
    for image in cameras.values():
        image[:60, :80, 0] = 255  # a quarter of each side, which a crop or a flip would move
    [mosaic] = Aloha("ee").images(cameras)
    assert mosaic.shape == (384, 320, 3) and mosaic.dtype == np.uint8
    tiles = mosaic[:256], mosaic[256:, :160], mosaic[256:, 160:]
    for number, tile in enumerate(tiles):
        assert (tile[..., 1] == 50 * number).all()
        corner = np.argwhere(tile[..., 0] > (255 + 50 * number) / 2)
        assert corner.min(0).tolist() == [0, 0]
        assert (corner.max(0) + 1).tolist() == [tile.shape[0] // 4, tile.shape[1] // 4]


def test_quaternions_are_wxyz():
    raw = [1, 2, 3, 1, 0, 0, 0, 0.25, 4, 5, 6, HALF, 0, 0, HALF, 0.75]
    # The identity, then a quarter turn about z: x moves onto y, and y onto −x.
    model = [1, 2, 3, 1, 0, 0, 0, 1, 0, 0.25, 4, 5, 6, 0, 1, 0, -1, 0, 0, 0.75]
    np.testing.assert_allclose(Aloha("ee").state(raw), model, atol=1e-6)
    np.testing.assert_allclose(Aloha("ee").encode_chunk(None, raw), model, atol=1e-6)
    np.testing.assert_allclose(Aloha("ee").decode_chunk(None, np.array(model)), raw, atol=1e-6)


def test_any_output_becomes_the_rotation_that_keeps_its_first_column():
    outputs = np.random.default_rng(0).normal(size=(8, 4, 20))
    again = Aloha("ee").encode_chunk(None, Aloha("ee").decode_chunk(None, outputs)).reshape(-1, 10)
    first, second = outputs.reshape(-1, 10)[:, 3:6], outputs.reshape(-1, 10)[:, 6:9]
    np.testing.assert_allclose(again[:, 3:6], first / np.linalg.norm(first, axis=1)[:, None], 1e-3)
    assert ((again[:, 6:9] * second).sum(1) > 0).all()


@pytest.mark.parametrize("source", ["older", "newer", "inside the file", "with a BOM"])
def test_only_seen_paraphrases_train(load, tmp_path, source):
    folder = write_folder(tmp_path, layout="newer" if source[0] in "ni" else "older")
    if source == "inside the file":
        shutil.rmtree(folder / "instruction")
    for path in folder.glob("instructions/*") if source == "with a BOM" else ():
        text = json.dumps(json.loads(path.read_text()), ensure_ascii=False, indent=1)
        path.write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    rngs = [np.random.default_rng(seed) for seed in range(12)]
    _, drawn = load(folder).observe([5] * 12, rngs)
    assert set(drawn) == {f"seen {i}: déplace 1" for i in range(3)}


def with_nan(values):
    values[2, 1] = np.nan
    return values


@pytest.mark.parametrize("layout", ["older", "newer"])
@pytest.mark.parametrize(
    ("keys", "change", "complaint"),
    [
        (("endpose/left_endpose", "state/left_ee_poses"), with_nan, "NaN"),
        (("endpose/left_endpose", "action/left_ee_poses"), lambda x: x[:, :6], "16 finite"),
        (("endpose/left_endpose", "state/left_ee_poses"), lambda x: x * 0, "unit quaternion"),
        (("endpose/left_endpose", "state/left_ee_poses"), lambda x: None, "actions=joints"),
        (("observation/left_camera/rgb", "vision/cam_head/colors"), lambda x: x[1:], "frames for"),
        (("observation/left_camera/rgb", "vision/cam_head/colors"), lambda x: None, "it has no"),
        (
            ("observation/left_camera/rgb", "vision/cam_head/colors"),
            lambda x: x.astype("S900"),
            "truncated",
        ),
    ],
)
def test_bad_contents_are_named_by_file_and_episode(
    load, tmp_path, layout, keys, change, complaint
):
    path = sorted(write_folder(tmp_path, layout=layout).glob("data/*"))[1]
    replace(path, keys[layout == "newer"], change)
    with pytest.raises(OctapError, match=complaint) as error:
        load(tmp_path)
    assert f"episode 1 ({path})" in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        (name, cut)
        for name in ("data/episode1.hdf5", "instructions/episode1.json")
        for cut in (0, 1)
    ],
)
def test_a_missing_or_truncated_file_is_named(refusal, tmp_path, name, cut):
    path = write_folder(tmp_path) / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]) if cut else path.unlink()
    said = refusal("inspect", "benchmark=robotwin", f"data.root={tmp_path}")
    assert "episode 1 (" in said and name in said and len(said.splitlines()) == 1


@pytest.mark.parametrize("name", ["episode1 copy.hdf5", "episode0 (1).hdf5", "episode_01.hdf5"])
def test_a_stray_copy_never_takes_an_episodes_place(load, tmp_path, name):
    data = write_folder(tmp_path) / "data"
    shutil.copy(data / "episode0.hdf5", data / name)
    with pytest.raises(OctapError, match="away") as error:
        load(tmp_path)
    assert name in str(error.value)


def test_a_root_gives_its_tasks_and_says_what_it_lacks(tmp_path):
    for task in ("open_laptop", "adjust_bottle"):
        clean, _ = (write_folder(tmp_path, task, kind) for kind in ("clean", "randomized"))
    shutil.copytree(clean, clean.with_name("franka_clean_2"))
    clean.rename(clean.with_name("aloha-agilex_clean_50"))
    full, only_clean = (RoboTwin(scenes).training_data(tmp_path) for scenes in ("all", "clean"))
    assert full.provenance.tasks == ["adjust_bottle", "open_laptop"]
    assert len(full.folders) == 4 and full.provenance.randomised
    names = [folder.name for folder in only_clean.folders]
    assert names == ["adjust_bottle/demo_clean", "open_laptop/demo_clean"]
    assert not only_clean.provenance.randomised
    for note in ("other robots", "2 episodes, not the 50", "2 of the 50 tasks"):
        assert note in " ".join(full.notes)
    shutil.rmtree(tmp_path / "open_laptop/aloha-agilex_randomized_2")
    with pytest.raises(OctapError, match="lacks open_laptop/demo_randomized"):
        RoboTwin().training_data(tmp_path)
    write_folder(tmp_path, layout="newer")
    with pytest.raises(OctapError, match="hold the same scenes"):
        RoboTwin().training_data(tmp_path)


def test_an_lfs_pointer_is_named(tmp_path):
    file = write_folder(tmp_path) / "data/episode0.hdf5"
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(OctapError, match=r"episode0.hdf5 is a Git LFS pointer"):
        RoboTwin().training_data(tmp_path)


def test_randomised_scenes_alone_are_not_taken_for_full(tmp_path):
    write_folder(tmp_path, kind="randomized")
    with pytest.raises(OctapError, match="randomised scenes alone"):
        RoboTwin().training_data(tmp_path)


@pytest.mark.parametrize(
    ("name", "complaint"), [("demo_clean", "lists clutter or textures"), ("mine", "cannot tell")]
)
def test_randomised_scenes_cannot_pass_for_clean_ones(tmp_path, name, complaint):
    folder = write_folder(tmp_path / "robotwin_clean", kind="randomized")
    folder.rename(folder.with_name(name))
    with pytest.raises(OctapError, match=complaint):
        RoboTwin("clean").training_data(tmp_path)
