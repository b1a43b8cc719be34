"""Which calls become graphs. A stand-in for CUDA replays one by running it again."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from policy.cuda_graphs import Graph, Replays


class Whole(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.config = nn.Linear(2, 2), SimpleNamespace(euler_steps=1)

    def forward(self, inputs):
        return self.block(inputs["a"] - 2 * inputs["b"]) * self.config.euler_steps


@pytest.mark.parametrize("fault", [None, "fails", "differs"])
def test_blocks_get_graphs_only_if_the_whole_cannot_have_one(fault, monkeypatch, recwarn):
    def record(self, module, run, inputs, output):
        if module is model and fault == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")

        def replay():
            with monkeypatch.context() as patch:
                patch.setattr(self, "within", True)
                patch.setattr(model.config, "euler_steps", steps)
                output.copy_(run() + (module is model and fault == "differs"))

        steps = model.config.euler_steps
        return Graph(SimpleNamespace(replay=replay), inputs, output, [])

    for name in ("Stream", "graph_pool_handle", "device"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: nullcontext())
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(Replays, "_record", record)
    model = Whole().requires_grad_(False)
    replays = Replays([(model, "forward"), (model.block, "forward")], torch.device("cpu"))
    for model.config.euler_steps in (1, 1, 1, 1, 1, 2):
        inputs = {"a": torch.randn(2), "b": torch.randn(2)}
        with replays.active():
            found = model(inputs)
        assert found.equal(model(inputs))
    kept = [key[0] for key, graph in replays.graphs.items() if graph]
    assert kept == [model.block if fault else model]
    assert len(recwarn) == (fault == "fails")
