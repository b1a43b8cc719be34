"""NVIDIA's five real GR1 episodes, as they are published."""

import json
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.nn.functional import interpolate

from octap.formats import read_lines

SAMPLE = Path(__file__).parents[4] / "shared" / "data" / "gr1_sample"
pytestmark = pytest.mark.skipif(
    not SAMPLE.is_dir(),
    reason=f"needs a copy of Isaac-GR00T's demo_data/robot_sim.PickNPlace at {SAMPLE}",
)
OPTIONS = ["benchmark=robocasa_gr1", f"data.root={SAMPLE}"]


def test_it_trains_and_the_loss_falls(tiny, octap, tmp_path):
    head = ["backbone.taps=1", "policy.blocks=2", "policy.width=64", "policy.tokens_per_tap=4"]
    schedule = ["train.updates=150", "train.batch_size=16", "train.log_every=30"]
    octap("train", *tiny, *OPTIONS, *head, *schedule, "data.percent=40", f"out={tmp_path}")
    losses = [row["loss"] for row in read_lines(tmp_path / "metrics.jsonl")]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(("episode", "frame"), [(1, 249), (4, 320)])
def test_a_sample_is_what_the_raw_files_give(octap, tmp_path, episode, frame):
    octap("inspect", *OPTIONS, f"episode={episode}", f"frame={frame}", f"dump={tmp_path}/a.npz")
    sample, name = np.load(tmp_path / "a.npz"), f"episode_{episode:06d}"

    table = pq.read_table(SAMPLE / f"data/chunk-000/{name}.parquet").to_pydict()
    state, actions = np.array(table["observation.state"][frame]), np.array(table["action"])
    groups = [np.r_[0:7], np.r_[22:29], np.r_[7:13], np.r_[29:35], np.r_[41:44]]
    angles = np.concatenate([np.r_[np.sin(state[g]), np.cos(state[g])] for g in groups])
    chunk = actions.take(range(frame, frame + 16), axis=0, mode="clip")[:, np.concatenate(groups)]
    np.testing.assert_allclose(sample["state"], angles, atol=1e-6)
    np.testing.assert_allclose(sample["actions"], chunk, atol=1e-6)

    listed = json.loads((SAMPLE / "meta/episodes.jsonl").read_text().splitlines()[episode])
    assert sample["instruction"] == "unlocked_waist: " + listed["tasks"][0]

    with av.open(SAMPLE / f"videos/chunk-000/observation.images.ego_view/{name}.mp4") as video:
        played = list(video.decode(video=0))
    distances = []
    for near in played[frame - 1 : frame + 2]:
        crop = torch.from_numpy(near.to_ndarray(format="rgb24")[43:211][4:163, 6:249])
        view = interpolate(
            crop.permute(2, 0, 1)[None].float(), 224, mode="bilinear", antialias=True
        )
        distances.append(np.abs(view.permute(0, 2, 3, 1).numpy() - sample["images"]).max())
    assert distances[1] <= 1.01 and min(distances[0], distances[2]) > 3
