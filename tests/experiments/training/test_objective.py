"""The loop on an objective that is no policy."""

import signal

import pytest
import torch
from torch import nn

from backbones.tensor_files import read_tensors
from experiments.config.options import Options
from experiments.runtime.distributed import Ranks
from experiments.runtime.signals import Stopped
from experiments.training.loop import fit
from experiments.training.objective import Callback, Loss, Objective
from octap.errors import OctapError
from octap.formats import read_lines


class Line(Objective):
    """Fits y = 3x, on rows of which only every third counts."""

    device, precision = torch.device("cpu"), torch.float32

    def __init__(self):
        super().__init__()
        self.model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(self.model.weight)
        self.load = lambda positions: torch.tensor(positions)

    def forward(self, positions, places):
        x = 1 + positions[positions % 3 == 0, None] % 2.0
        return Loss((self.model(x) - 3 * x).square().sum(), torch.tensor(len(x)))

    def parameter_groups(self):
        return {"lr": self.model}

    def shard_units(self):
        return [self.model]

    def weights(self):
        return self.model.state_dict()

    def load_weights(self, folder):
        self.model.load_state_dict(read_tensors(folder / "model.safetensors"))


class Total(Callback):
    def __init__(self, objective, stop_at):
        self.weight, self.total, self.stop_at = objective.model.weight, torch.zeros(1, 1), stop_at

    def after_update(self, update):
        self.total += self.weight.detach()
        if update == self.stop_at:
            signal.raise_signal(signal.SIGTERM)

    def state(self):
        return {"total": self.total}


def run(out, *options, stop_at=None):
    usual = ["train.updates=40", "train.batch_size=6", "train.lr=0.3", "train.log_every=1"]
    config = Options("demo").jobs([*usual, *options])[0].config.train
    fit(line := Line(), config, 0, Ranks(), out, [total := Total(line, stop_at)])
    return line.model.weight.item(), total.total.item()


def test_the_loss_is_the_mean_over_all_cells_however_they_are_divided(tmp_path):
    whole, parts = run(tmp_path / "a"), run(tmp_path / "b", "train.micro_batch_size=2")
    assert whole == pytest.approx(parts) and whole[0] == pytest.approx(3, abs=0.2)
    first = read_lines(tmp_path / "b" / "metrics.jsonl")[0]
    assert (first["loss"], first["grad_norm"]) == pytest.approx(((9 + 36) / 2, (6 + 24) / 2))


def test_a_weight_that_would_never_be_trained_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Line, "parameter_groups", lambda self: {"lr": nn.Linear(1, 1)})
    with pytest.raises(OctapError, match="in its parameter groups"):
        run(tmp_path)


def test_a_callbacks_state_resumes_with_the_run(tmp_path):
    with pytest.raises(Stopped):
        run(tmp_path / "a", stop_at=7)
    assert run(tmp_path / "a") == run(tmp_path / "b")
