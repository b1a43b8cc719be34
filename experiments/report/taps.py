"""Figures of where a resampler looks, and of how far actions follow each tap."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from experiments.analysis.sections import Section
from experiments.report.charts import SEED, SEED_LINE, WIDTH, Styles, legend, line_style
from experiments.report.figures import STYLE, wrap
from experiments.runs.probe import Probe

SPAN = 8  # the colours run from an even spread over the image, to this many times that

# A PDF stands without the page, so each figure says its method.
RELIANCE = (
    "One tap is swapped for that of another test image, with the same instruction, state and "
    "noise. Shown is the root-mean-square change in the normalised actions, in percent of that "
    "from swapping all taps. Taps overlap, so the shares need not add up to 100."
)
ATTENTION = (
    "The resampler's attention on each image token at an episode's start, averaged over its heads "
    "and queries. Under each map is the share on the image; the rest is on words and special "
    "tokens. A token is drawn at its own place, though the backbone mixes in others."
)


@rc_context(STYLE)
def plot_reliance(section: Section, probes: Mapping[str, Sequence[Probe]]) -> Figure:
    """By name, a probe for each seed. Each has a reliance."""
    figure = Figure(figsize=(WIDTH, 3.2))
    axes = figure.subplots()
    keys: Styles = {}
    for number, (name, own) in enumerate(probes.items()):
        style = keys[name] = line_style(number) | {"ms": 4}
        seeds = np.array([probe.reliance for probe in own])
        taps = np.arange(seeds.shape[1]) + 1
        if own[1:]:
            axes.plot(taps, seeds.T, **SEED_LINE | {"color": style["color"]})
        axes.plot(taps, seeds.mean(0), zorder=3, **style)
    axes.set(xlabel="tap, from the shallowest", ylabel="change in actions (%)", ylim=(0, None))
    splits = dict.fromkeys(probe.about["split"] for own in probes.values() for probe in own)
    axes.set_title(wrap(" and ".join(map(section.shown, splits)), 72))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e6e9ed")
    legend(figure, keys | ({SEED: SEED_LINE} if any(own[1:] for own in probes.values()) else {}))
    return figure


@rc_context(STYLE)
def plot_attention(section: Section, name: str, probe: Probe) -> Figure:
    """A row for each view of each picture, and a column for each tap."""
    assert probe.attention is not None and probe.pictures is not None
    count, taps, views = probe.attention.shape[:3]
    height, width = probe.pictures.shape[2:4]
    side = min(1.3, (WIDTH - 0.7) / (taps + 1))
    size = side * (taps + 1) + 0.7, count * views * (side * height / width + 0.25) + 0.6
    figure = Figure(figsize=size, layout="compressed")
    levels = np.linspace(0, 1, 256)
    colours = ListedColormap(colormaps["plasma_r"](levels, alpha=0.85 * levels**0.5))
    grid = figure.subplots(count * views, taps + 1, squeeze=False)
    for (number, view), (first, *others) in zip(np.ndindex(count, views), grid, strict=True):
        picture = probe.pictures[number, view]
        first.imshow(picture)
        first.set_xlabel(wrap(probe.about["instructions"][number], round(20 * side)), size=6)
        for axes, shares in zip(others, probe.attention[number], strict=True):
            relative = (shares[view] / max(shares.mean(), 1e-12)).clip(1, SPAN)
            axes.imshow(picture.mean(-1), cmap="gray", vmin=-60, vmax=255)
            image = axes.imshow(
                relative,
                cmap=colours,
                norm=LogNorm(1, SPAN),
                extent=(-0.5, width - 0.5, height - 0.5, -0.5),
                interpolation="nearest",
            )
            axes.set_xlabel(f"{shares[view].sum():.0%}", size=6, labelpad=2)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for tap, blocks in enumerate(probe.about["blocks"], 1):
        span = "–".join(dict.fromkeys(str(block + 1) for block in (blocks[0], blocks[-1])))
        grid[0, tap].set_title(f"tap {tap}\nblock {span}", size=7)
    key = figure.colorbar(image, ax=grid, shrink=0.7, aspect=25)
    key.set_ticks([1, 2, 4, SPAN], labels=["≤1", "2", "4", f"≥{SPAN}"], size=7)
    key.minorticks_off()
    key.set_label("attention ÷ its mean over the image", size=7)
    split = section.shown(probe.about["split"])
    figure.supxlabel(wrap(f"{name}, seed {probe.about['seed']}, on {split}", 100), size=8)
    return figure
