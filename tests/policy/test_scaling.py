import numpy as np
import pytest
import torch

from policy.scaling import Moments, Scaler

ROWS = np.array([[0, 0.3, 1], [2, 0.3, 1.0001], [10, 0.3, 1]], np.float32)
MOMENTS = Moments.of(ROWS)
both = pytest.mark.parametrize("method", ["min_max", "z_score"])


def test_known_values():
    rows = torch.from_numpy(ROWS)
    assert Scaler(3).fit(MOMENTS, "min_max").normalise(rows)[:, 0].tolist() == pytest.approx(
        [-1, -0.6, 1]
    )
    scores = Scaler(3).fit(MOMENTS, "z_score").normalise(rows)[:, 0]
    assert scores.tolist() == pytest.approx([-0.9258, -0.4629, 1.3887], abs=1e-4)


@both
def test_round_trip(method):
    scaler, rows = Scaler(3).fit(MOMENTS, method), torch.from_numpy(ROWS)
    torch.testing.assert_close(scaler.restore(scaler.normalise(rows)), rows)


@both
def test_a_constant_column_comes_back_whatever_the_model_says(method):
    assert Scaler(3).fit(MOMENTS, method).restore(torch.full((3,), 7.0))[1] == np.float32(0.3)


@both
def test_a_column_that_barely_moved_stays_bounded(method):
    assert Scaler(3).fit(MOMENTS, method).normalise(torch.tensor([5.0, 9, 50])).abs().max() < 3


@pytest.mark.parametrize("seed", range(5))
def test_merged_moments_are_those_of_all_the_rows(seed):
    rng = np.random.default_rng(seed)
    parts = [
        rng.normal(1e4 + rng.normal(), 0.1, (size, 3)) for size in (1, *rng.integers(1, 50, 4))
    ]
    merged, rows = Moments.merge([Moments.of(part) for part in parts]), np.concatenate(parts)
    expected = [[len(rows)] * 3, rows.min(0), rows.max(0), rows.mean(0), rows.var(0)]
    np.testing.assert_allclose(merged, expected, rtol=1e-9)
