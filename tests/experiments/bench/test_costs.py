import pytest

from experiments.bench.costs import sample_costs, update_costs
from experiments.data.synthetic import made_up_run


def test_both_sides_are_counted_on_fake_tensors():
    options = ["backbone=qwen3_vl_4b", "backbone.taps=2", "policy.blocks=4", "train.batch_size=2"]
    with made_up_run(options, 16, random=True, tiny=True) as job:
        update, sample = update_costs(job.config), sample_costs(job.config)
    for baseline, octap in (update, sample):
        assert octap.flops == pytest.approx(baseline.flops, rel=0.25)
        assert octap.flops < baseline.flops and 0 < octap.calls < baseline.calls
    for trained, acted in zip(update, sample, strict=True):
        assert trained.flops > 2 * acted.flops and trained.peak > 2 * acted.peak > 0
