"""What a GPU's speed depends on, and a CPU can check."""

import os
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tiny_checkpoints import OPTIONS, build
from waits import waits

from backbones.placeholder.inputs import example
from experiments.data.synthetic import made_up_run
from experiments.runtime.distributed import Ranks
from experiments.training.actions.compiling import TUNED_LENGTH, compile_blocks, keep_kernels_in
from experiments.training.actions.objective import instruction_lengths
from experiments.training.memory.footprint import Shapes
from experiments.training.memory.trace import made_up_batch
from experiments.training.schedule import dealt, positions
from experiments.training.train import make_objective, new_policy, read_data
from experiments.training.trainer import Trainer
from policy.embodiments.direct import Direct
from policy.policy import Policy

VLMS = ["qwen3_vl_4b", "rex_omni_3b", "smolvlm_256m", "paligemma_3b"]
VLMS += ["groundingpi", "locate_anything_3b"]


@pytest.fixture(scope="module")
def objective():
    options = ["backbone=qwen3_vl_4b", "train.batch_size=8", "train.micro_batch_size=2"]
    with made_up_run([*options, "train.log_every=1"], 16, random=True, tiny=True) as job:
        data, samples = read_data(job.config)
        policy = new_policy(job.config, job.config.backbone, samples)
        yield make_objective(job.config, policy, data, samples)


@pytest.fixture
def policy_of(entry):
    def make(name, *options):
        head = OPTIONS.jobs(["policy=small", "policy.euler_steps=1", "policy.blocks=4"])[0]
        options += ("backbone.mode=finetune", "backbone.taps=2")
        backbone = build(*entry(name), *options)
        del backbone.blocks()[3:]
        return Policy(backbone, head.config.policy, Direct([], [], ["x"], ["x"]))

    yield make
    torch._dynamo.reset()


def batch_of(policy, tokens):
    return made_up_batch(policy, 2, Shapes((1, 56, 84), (1, 1), tokens), repeats=1)


def test_a_logged_update_waits_for_the_device_once(objective, monkeypatch):
    monkeypatch.setattr(Ranks, "sum", lambda _, *numbers: numbers)  # which stay on the host
    trainer = Trainer(objective, objective.load.train, 0, Ranks())
    batches = [objective.load(part) for part in trainer.parts]
    with waits() as calls:
        *_, seen = trainer.backward(1, batches)
    trainer.optimiser.zero_grad()
    assert calls == ["tolist"]
    assert [type(value) for value in seen.values()] == [float, float]


@pytest.mark.parametrize(
    ("name", "batches"),
    [
        ("qwen3_vl_4b", 16),
        ("paligemma_3b", 8),
        *(pytest.param(name, 200, marks=pytest.mark.slow) for name in VLMS),
    ],
)
def test_blocks_are_whole_graphs_that_no_instruction_recompiles(name, batches, policy_of):
    def count(graph, _inputs):
        nodes = graph.graph.find_nodes(op="placeholder")
        sizes = (node.meta["example_value"] for node in nodes)
        hints.append({size.node.hint for size in sizes if isinstance(size, torch.SymInt)})
        return graph

    def gradient():
        policy.zero_grad()
        torch.manual_seed(0)
        policy(batch_of(policy, 9)).backward()
        return [weight.grad for weight in policy.backbone.blocks().parameters()]

    policy, hints = policy_of(name), []
    if batches < 200:
        del policy.head.dit.blocks[1:3]  # the head's graphs take as long again
    expected = gradient()
    compile_blocks(policy, backend=count, fullgraph=True)
    torch.testing.assert_close(gradient(), expected, rtol=1e-4, atol=1e-6)
    kinds = len(hints)
    assert [found for found in hints if found] == [{TUNED_LENGTH}]  # whichever length came first
    for number in range(batches):
        policy(batch_of(policy, 2 + 7 * number % 50))
    assert len(hints) == kinds
    with torch.inference_mode():
        policy.encode(batch_of(policy, 5).inputs)


def test_a_length_that_the_shared_kernels_do_not_fit_gets_its_own(policy_of):
    def for_long_inputs(graph, inputs):
        shared.append(any(bool(x > 100) for x in inputs if isinstance(x, torch.SymInt)))
        return graph

    policy, shared = policy_of(VLMS[0], "backbone.gradient_checkpointing=true").eval(), []
    del policy.head.dit.blocks[1:3]
    batches = [batch_of(policy, tokens) for tokens in (4, 120)]
    expected = [policy(batch) for batch in batches]
    compile_blocks(policy, backend=for_long_inputs, fullgraph=True)
    assert [policy(batch) for batch in batches * 2] == expected * 2
    policy(batches[1]).backward()  # which recomputes the blocks
    assert shared[-3:] == [True, False, True]


def test_the_head_is_one_graph_in_training_and_in_prediction(policy_of):
    policy = policy_of(VLMS[0])
    batch, whole = batch_of(policy, 4), partial(torch.compile, backend="eager", fullgraph=True)
    with torch.no_grad():
        taps = policy.encode(batch.inputs)
    whole(policy.head)(*taps, batch.state, batch.actions, batch.noise, batch.time).sum().backward()
    with torch.inference_mode():
        whole(policy.head.eval().sample)(*taps, batch.state, batch.actions)


def test_kernels_are_kept_in_the_cache_unless_the_user_named_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv(name := "TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "mine"))
    keep_kernels_in(tmp_path)
    assert os.environ.pop(name) == str(tmp_path / "mine")
    keep_kernels_in(tmp_path)
    assert os.environ[name] == str(tmp_path / "kernels")


def test_dealing_by_length_changes_no_samples_noise_or_dropout(objective):
    def updates(lengths, workers=0):
        twin = deepcopy(objective, {id(objective.load): objective.load})
        twin.lengths, masks = lengths, []
        twin.model.backbone.register_forward_hook(lambda *call: masks.append(call[2].mask))
        trainer = Trainer(twin, replace(twin.load.train, workers=workers), 0, Ranks())
        steps = [x for step in trainer.steps(1, 3) for x in (step.loss, step.norm)]
        return steps, sum(int((~mask).sum()) for mask in masks)

    (expected, before), (found, after) = updates(None), updates(objective.lengths, workers=1)
    assert found == pytest.approx(expected, rel=1e-5) and after < before


def test_padding_is_under_a_twentieth_of_the_papers_batch(objective):
    class Worded:
        def instructions(self, wanted):
            return [texts[position] for position in wanted]

    def padding(parts):
        assert sorted(position for part in parts for position in part) == [*range(1280, 2560)]
        return 1 - tokens[1280:].sum() / sum(len(part) * tokens[part].max() for part in parts)

    words = np.random.default_rng(0).integers(4, 30, 2560)  # as RoboTwin's paraphrases vary
    sentences = example(12, (1, 1, 1), 30)[1]
    texts = [" ".join(sentences[n % 12].split()[:count]) for n, count in enumerate(words)]
    tokens = 64 + np.array([len(text.split()) for text in texts])  # with one small image
    train = replace(objective.load.train, batch_size=1280, micro_batch_size=32)
    ranks, lengths = [Ranks(n, 8) for n in range(8)], partial(instruction_lengths, Worded())
    assert padding([part for rank in ranks for part in dealt(train, rank, lengths, 2)]) < 0.05
    assert padding([part for rank in ranks for part in positions(train, rank, [2])]) > 0.05
