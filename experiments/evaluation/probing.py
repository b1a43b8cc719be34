"""Measures where a policy's resampler looks, and how far its actions follow each tap."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from backbones.families.layout import Layout, layout
from experiments.evaluation.folder import Evaluation
from experiments.runs.probe import PROBE, Probe
from experiments.runs.records import Record
from octap.console import say
from octap.errors import OctapError
from octap.formats import digest
from policy.embodiments.base import stretch
from policy.policy import Observation, Policy

OBSERVATIONS = 8
PICTURES = 3  # of them, which keep their maps
SIDE = 224  # the most pixels that are kept of a picture's longer side


class Look(NamedTuple):
    changes: Tensor  # (tap + 1,)
    attention: Tensor | None  # (tap, length)
    layout: Layout | None


def keep_probe(
    evaluation: Evaluation,
    about: Record,
    sources: Sequence[object],
    measure: Callable[[], Probe],
) -> None:
    """Measures it unless some evaluation of the run has. `sources` name its observations."""
    if evaluation.update is not None or not evaluation.config.videos or len(sources) < 2:
        return
    control = evaluation.config.control
    about = about | {"of": digest([about["weights"], about["precision"], control, sources])}
    for folder in (evaluation.folder, *evaluation.others()):
        with suppress(OctapError):
            if (probe := Probe.read(folder / PROBE)).about.get("of") == about["of"]:
                if folder == evaluation.folder:
                    return
                break
    else:
        try:
            probe = measure()
        except (OctapError, RuntimeError) as error:  # such as no memory; the scores matter more
            say(f"Could not probe the policy's taps: {error}")
            return
    probe.about |= about
    probe.write(evaluation.folder / PROBE)


def probe_taps(policy: Policy, observations: Sequence[Observation]) -> Probe:
    """Each observation's taps are swapped for those of the next one's images.

    Both get the first's instruction, so that their tokens line up, and only the images differ.
    """
    looks = [
        _look(policy, own, {**other, "instruction": own["instruction"]}, seed)
        for seed, (own, other) in enumerate(
            zip(observations, [*observations[1:], observations[0]], strict=True)
        )
    ]
    instructions = [each["instruction"] for each in observations]
    about = {"instructions": instructions, "blocks": policy.backbone.tapped}
    probe = Probe(about, torch.stack([look.changes for look in looks]).numpy())
    maps = [
        (a[:, at.positions], at.pictures) for _, a, at in looks[:PICTURES] if a is not None and at
    ]
    if len(maps) == len(looks[:PICTURES]):
        probe.attention = np.stack([shares.numpy() for shares, _ in maps])
        probe.pictures = np.stack([[_small(view) for view in views] for _, views in maps])
    return probe


@torch.inference_mode()
def _look(policy: Policy, own: Observation, other: Observation, seed: int) -> Look:
    head, resampler = policy.head, policy.head.conditioner.resampler
    with (
        patch.object(policy, "replays", None),  # a CUDA graph would run no hook
        # The policy's own path gives the head's inputs, whatever it does to an observation.
        patch.object(head, "sample", wraps=head.sample) as sample,
        _calls(policy.backbone) as encoded,
        _calls(resampler and resampler.attend) as attended,
    ):
        policy.sample_chunks(
            [{**each, "history": []} for each in (own, other)],
            [np.random.default_rng(seed) for _ in range(2)],
        )
    taps, mask, state, noise = sample.call_args.args[:4]
    count, length = taps.shape[1:3]
    # A row for each tap, then one that swaps them all, and one that swaps none.
    swapped = torch.cat([torch.eye(count), torch.ones(1, count), torch.zeros(1, count)]).to(mask)
    mine, theirs = taps.chunk(2)  # with a history, each is several copies of one observation
    mixed = torch.where(swapped[:, None, :, None, None], theirs, mine).flatten(0, 1)
    mask, state, noise = (torch.cat([x.chunk(2)[0]] * len(swapped)) for x in (mask, state, noise))
    with policy.autocast():
        actions = head.sample(mixed, mask, state, noise).float()
    changes = (actions[:-1] - actions[-1]).square().mean(dim=(1, 2)).cpu()
    if not resampler or len(encoded) != 1:
        return Look(changes, None, None)
    query, key, _, keep = (x[:count] for x in attended[0])
    attention = _attention(query, key, keep, resampler.attend.heads)[:, : len(mine) * length]
    attention = attention.unflatten(1, (len(mine), length)).sum(1).cpu()
    views = len(policy.embodiment.images(own["images"]))
    return Look(changes, attention, layout(policy.backbone, encoded[0][0], views, length))


def _attention(query: Tensor, key: Tensor, keep: Tensor, heads: int) -> Tensor:
    """(tap, length): the mean over heads and queries of the weights, which no kernel returns."""
    q, k = (
        rearrange(x.float(), "tap n (head d) -> tap head n d", head=heads) for x in (query, key)
    )
    logits: Tensor = (
        einsum(q, k, "tap head q d, tap head k d -> tap head q k") * q.shape[-1] ** -0.5
    )
    return logits.masked_fill(~keep[:, None, None], -torch.inf).softmax(-1).mean(dim=(1, 2))


@contextmanager
def _calls(module: nn.Module | None) -> Iterator[list[Any]]:
    """The arguments of each forward pass."""
    calls: list[Any] = []
    with ExitStack() as hooks:
        if module:
            hooks.enter_context(module.register_forward_hook(lambda _, x, __: calls.append(x)))
        yield calls


def _small(picture: Tensor) -> np.ndarray:
    image = (255 * picture).round().clamp(0, 255).byte().numpy()
    scale = min(1, SIDE / max(image.shape[:2]))
    return stretch(image, *(max(1, round(scale * side)) for side in image.shape[:2]))
