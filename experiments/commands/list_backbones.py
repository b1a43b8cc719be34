"""`octap backbones`: each entry's size, counted on its architecture with no weights or network."""

from typing import Any

from backbones.config import BackboneConfig
from backbones.registry import outline
from backbones.taps import tap_blocks
from experiments.config.commands import PrintsTable
from experiments.config.options import Job, Options
from octap.console import print_table


def list_backbones(job: Job[PrintsTable]) -> None:
    options = Options("doctor", job.config_dir)
    names = options.groups["backbone"]
    configs = [options.jobs([f"backbone={name}"])[0].config.backbone for name in names]
    rows = [
        {"name": n, **_facts(c, options.files.card(n))} for n, c in zip(names, configs, strict=True)
    ]
    print_table(rows, job.config.format)


def _facts(config: BackboneConfig, card: dict[str, Any]) -> dict[str, Any]:
    facts: dict[str, Any] = dict.fromkeys(("layers", "width", "taps", "parameters"))
    if found := outline(config, card):
        model, depth, width = found
        groups = tap_blocks(depth, config.taps, config.tap_choice)
        facts = {
            "layers": depth,
            "width": width,
            "taps": [group[-1] for group in groups],
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
        }
    return facts | {"licence": card.get("licence")}
