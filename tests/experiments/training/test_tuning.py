import pytest
import torch

from backbones.hardware import repeatable
from experiments.data.synthetic import made_up_run
from experiments.runtime.distributed import Ranks
from experiments.training.actions.compiling import compile_blocks
from experiments.training.train import make_objective, new_policy, read_data
from experiments.training.trainer import Trainer
from policy.cuda_graphs import describe


def test_a_stacks_blocks_share_one_whole_graph_and_give_the_eager_gradient():
    options = ["backbone=groundingpi", "train.batch_size=8"]
    with made_up_run(options, 16, random=True, tiny=True) as job:
        data, samples = read_data(job.config)
        policy = new_policy(job.config, job.config.backbone, samples)
        objective = make_objective(job.config, policy, data, samples)
        first, second = objective.load(range(8)), objective.load(range(8, 16))
    trainer, graphs = Trainer(objective, job.config.train, 0, Ranks()), []
    expected = trainer.backward(2, [second])[:2]
    compile_blocks(policy, backend=lambda graph, _: graphs.append(graph) or graph)
    trainer.backward(1, [first])
    trainer.optimiser.zero_grad()
    with objective.watching() as watched:
        assert trainer.backward(2, [second])[:2] == pytest.approx(expected, rel=1e-5)
    assert len(graphs) == 4  # the tower's, the decoder's, and the head's two kinds
    assert len(watched) == 2


def test_deterministic_kernels_are_asked_for_only_while_a_gpu_trains():
    for name, expected in (("cpu", False), ("cuda", True)):
        with repeatable(torch.device(name)):
            assert torch.are_deterministic_algorithms_enabled() == expected
        assert not torch.are_deterministic_algorithms_enabled()


def test_a_graph_is_replayed_only_for_arguments_that_it_can_follow():
    x, tensors = torch.empty(2, 3, device="meta"), []
    key = describe((x, (x.T, None), 4), tensors)
    assert [tensor.shape for tensor in tensors] == [(2, 3), (3, 2)]
    assert key == describe((x + 1, (x.T, None), 4), [])
    for other in ((x, (x.T, None), 5), (x, (x, None), 4), (x.half(), (x.T, None), 4)):
        assert key != describe(other, [])
    assert describe({"a": x, "b": x}, []) != describe({"b": x, "a": x}, [])
    for value in ([], torch.zeros(1), object()):
        with pytest.raises(TypeError):
            describe((x, value), [])
