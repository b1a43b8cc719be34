from collections import Counter
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from backbones import hardware
from experiments.config.options import Options
from policy.heads.flow import FlowHead, draw_times
from policy.heads.layers import plain_norm

GOLDEN = load_file(Path(__file__).parents[1] / "data" / "action_head_golden.safetensors")
TAPS, MASK = plain_norm(GOLDEN["input.taps"]), GOLDEN["input.mask"]
STATE, NOISE = GOLDEN["input.state"], GOLDEN["input.noise"]


def shipped(name):
    arguments = [f"policy={name}", "backbone=dinov2_small", "data.root=d", "out=o"]
    return Options("train").jobs(arguments)[0].config.policy


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture(scope="module")
def head():
    """`policy=paper`, narrowed, with the reference's weights."""
    sources = {
        "conditioner.projector": ["projector"],
        "conditioner.resampler.query": ["resampler.q"],
        "conditioner.resampler.key_value": ["resampler.k", "resampler.v"],
        "conditioner.resampler.out": ["resampler.out"],
        "conditioner.resampler.norm": ["resampler.norm"],
        "dit.modulation": [f"blocks.{b}.modulation" for b in range(16)],
        "dit.action_in": ["action_encoder.0"],
        "dit.action_encoder.0": ["action_encoder.1"],
        "dit.action_encoder.2": ["action_encoder.2"],
    }
    for part in ("time", "state_encoder", "decoder"):
        sources |= {f"dit.{part}.0": [f"{part}.0"], f"dit.{part}.2": [f"{part}.1"]}
    block = {"query": "q", "key_value": "k v", "out": "out", "expand": "ffn.0", "contract": "ffn.1"}
    for b in range(16):
        for ours, theirs in block.items():
            sources[f"dit.blocks.{b}.{ours}"] = [f"blocks.{b}.{name}" for name in theirs.split()]
    weights = {
        f"{ours}.{kind}": torch.cat([GOLDEN[f"param.{name}.{kind}"] for name in theirs])
        for ours, theirs in sources.items()
        for kind in ("weight", "bias")
    }
    weights |= {
        "conditioner.resampler.depth_embedding": GOLDEN["param.depth_embedding"],
        "conditioner.resampler.queries": GOLDEN["param.resampler.queries"],
        "dit.planning": GOLDEN["param.planning"],
        "dit.positions": GOLDEN["param.positions"],
    }
    config = replace(shipped("paper"), width=32, heads=2, ffn_width=128, max_positions=16)
    head = FlowHead(config, 8, 24, 6, 5)
    head.load_state_dict(weights)
    return head.eval().requires_grad_(False)


def test_matches_the_authors_outputs(head):
    assert (head.conditioner(TAPS, MASK)[0] - GOLDEN["expected.conditions"]).abs().max() < 1e-4
    assert (head.sample(TAPS, MASK, STATE, NOISE) - GOLDEN["expected.actions"]).abs().max() < 1e-4


def test_bfloat16_stays_within_two_percent(head):
    with torch.autocast("cpu", torch.bfloat16):
        actions = head.sample(TAPS.bfloat16(), MASK, STATE, NOISE)
    expected = GOLDEN["expected.actions"]
    assert 0 < (actions - expected).norm() / expected.norm() < 0.02


@pytest.mark.parametrize("trained", [False, True])
def test_bfloat16_moves_a_reach_across_a_metre_by_a_fraction_of_a_millimetre(head, trained):
    cpu, reaching = torch.device("cpu"), deepcopy(head).requires_grad_(trained)
    # As after training, most of the velocity is a steady one and the blocks correct it.
    reaching.dit.decoder[2].bias.data = torch.linspace(-0.93, 0.97, 5)
    reaching.dit.decoder[2].weight.data *= 0.01
    exact = reaching.sample(TAPS, MASK, STATE, NOISE)
    with hardware.autocast(cpu, torch.bfloat16):
        found = hardware.place(reaching, cpu, torch.bfloat16).sample(TAPS, MASK, STATE, NOISE)
    millimetres = 500 * (found - exact).abs().max()  # [−1, 1] spans the metre
    assert 0 < millimetres < 0.3  # with the decoder in bfloat16, 1.4


def test_states_actions_and_velocities_are_never_rounded(head):
    cpu, rows = torch.device("cpu"), torch.linspace(-1, 1, 32 * 7).view(7, 32)
    placed = hardware.place(deepcopy(head), cpu, torch.bfloat16).dit
    for name, width in (("state_encoder.0", 6), ("action_in", 5), ("decoder", 32)):
        with hardware.autocast(cpu, torch.bfloat16):
            found = placed.get_submodule(name)(rows[:, :width])
        assert found.equal(head.dit.get_submodule(name)(rows[:, :width]))


@pytest.mark.parametrize(
    ("tap_width", "action", "state", "conditioner", "dit"),
    [
        (2048, 20, 20, 6_372_352, 242_765_844),
        (2560, 29, 58, 6_896_640, 242_823_197),
        (3072, 20, 0, 7_420_928, 242_704_384 + 2049 * 20 - 1_050_624),
    ],
)
def test_parameter_counts(tap_width, action, state, conditioner, dit):
    with torch.device("meta"):
        head = FlowHead(shipped("paper"), 8, tap_width, state, action)
    assert (count(head.conditioner), count(head.dit)) == (conditioner, dit)


def test_small_keeps_the_shape_of_the_paper_head():
    head = FlowHead(shipped("small"), 8, 24, 6, 5)
    assert head.conditioner(TAPS, MASK)[0].shape[1:3] == (8, 64)
    assert len(head.dit.blocks) == 16


def test_loss_is_the_velocity_error_of_each_repeat_taken_alone(head):
    torch.manual_seed(0)
    actions, noise = torch.randn(2, 16, 5), torch.randn(2, 3, 16, 5)
    time = torch.tensor([[0.25, 0.5006, -0.0005], [0.75, 0.125, 0.9995]])
    buckets = [[250, 500, 0], [750, 125, 999]]
    expected = torch.zeros(2, 16)
    for i, r in np.ndindex(2, 3):
        context = head.dit.read(*head.conditioner(TAPS[[i]], MASK[[i]]), STATE[[i]])
        noisy = (1 - time[i, r]) * noise[i, r] + time[i, r] * actions[i]
        embedded = head.dit.embed_time(torch.tensor([[buckets[i][r]]]))
        velocity = head.dit(noisy[None, None], context, embedded)[0, 0]
        expected[i] += (velocity - (actions[i] - noise[i, r])).square().mean(dim=1) / 3
    found = head(TAPS, MASK, STATE, actions, noise, time)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_sampling_computes_what_is_shared_once(head):
    calls = Counter()
    names = ["conditioner", "dit.modulation", "dit.blocks.0.key_value", "dit.blocks.1.key_value"]
    hooks = [
        head.get_submodule(name).register_forward_hook(lambda *_, name=name: calls.update([name]))
        for name in names
    ]
    head.sample(TAPS, MASK, STATE, NOISE)
    for hook in hooks:
        hook.remove()
    assert [calls[name] for name in names] == [1, 1, 1, 4]


def test_a_guide_wraps_the_velocity_at_each_step_and_can_take_its_gradient(head):
    times = []

    def guide(velocity, actions, time):
        times.append(time)
        actions = actions.detach().requires_grad_()
        [slope] = torch.autograd.grad((found := velocity(actions)).sum(), actions)
        assert slope.any()
        return found

    plain = head.sample(TAPS, MASK, STATE, NOISE)
    torch.testing.assert_close(head.sample(TAPS, MASK, STATE, NOISE, guide), plain)
    assert times == [0, 0.25, 0.5, 0.75]
    torch.testing.assert_close(head.sample(TAPS, MASK, STATE, NOISE, lambda *_: 2), NOISE + 2)


def test_flow_times_lean_towards_noise():
    times = draw_times(np.random.default_rng(0), 200_000)
    assert times.mean() == pytest.approx(0.3994, abs=0.002)
    assert (times < 0).mean() == pytest.approx(0.0015, abs=0.0004)


def test_a_seed_starts_all_but_the_projector_the_same_for_every_backbone():
    weights = []
    for tap_width in (24, 96):
        torch.manual_seed(3)
        weights.append(FlowHead(shipped("small"), 8, tap_width, 6, 5).state_dict())
    differing = {name for name, value in weights[0].items() if not value.equal(weights[1][name])}
    assert differing == {"conditioner.projector.weight", "conditioner.projector.bias"}


def test_sharp_queries_start_out_reading_different_things():
    def variety(start):
        torch.manual_seed(0)
        conditioner = FlowHead(
            replace(shipped("small"), resampler_init=start), 8, 24, 6, 5
        ).conditioner
        read = []
        conditioner.resampler.out.register_forward_pre_hook(
            lambda _, inputs: read.append(inputs[0])
        )
        conditioner(TAPS, MASK)
        return read[0].std(dim=1).mean()

    assert variety("sharp") > 50 * variety("flat")


def test_the_projector_pathway_reads_every_token_but_the_padding():
    torch.manual_seed(0)
    head = FlowHead(replace(shipped("small"), pathway="projector"), 8, 24, 6, 5)
    assert count(head.conditioner) == 24 * 32 + 32
    actions = head.sample(TAPS, MASK, STATE, NOISE[:, :8])
    assert not MASK.all()
    garbled = torch.where(MASK[:, None, :, None], TAPS, 9)
    torch.testing.assert_close(head.sample(garbled, MASK, STATE, NOISE[:, :8]), actions)


@pytest.mark.parametrize("taps", [1, 3, 8])
def test_every_tap_is_read_by_the_same_sixteen_blocks(taps):
    head, states = (
        FlowHead(shipped("small"), taps, 24, 6, 5),
        TAPS[:, :taps].clone().requires_grad_(),
    )
    head.sample(states, MASK, STATE, NOISE[:, :8]).sum().backward()
    assert len(head.dit.blocks) == 16 and states.grad.abs().sum(dim=(0, 2, 3)).all()


def test_the_affine_tap_norm_adds_two_vectors():
    plain, affine = (
        FlowHead(replace(shipped("small"), tap_norm=n), 8, 24, 6, 5) for n in ("plain", "affine")
    )
    assert count(affine) - count(plain) == 2 * 24
