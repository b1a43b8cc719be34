"""The model card in a policy's folder."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load

from backbones import hub
from backbones.config import BackboneConfig

CONF = Path(__file__).parents[1] / "conf"  # by path: a user's own `conf` may hide the package

CARD = """\
---
{front_matter}---

# An Octap robot policy

It maps camera images, the robot's state and an instruction to the next {horizon} actions.

```python
from octap import Policy

policy = Policy.load("FOLDER or HUB_ID")
actions = policy.act({{"images": {{"CAMERA": rgb}}, "state": state, "instruction": text}})
```

In LeRobot: `--policy.path=FOLDER --policy.discover_packages_path=octap.lerobot`.

## Licence

The backbone's licence: **{licence}**.

The policy runs on that backbone, and may hold its weights, changed or not. The terms of any text
model named below, and of the training data, may apply too.

## Settings

```json
{settings}
```
"""


def write_card(folder: Path, backbone: BackboneConfig, description: dict[str, Any]) -> None:
    licence = _licence(backbone)
    # No `license`: that of the policy's own weights is for its author to choose.
    facts = {
        "library_name": "octap",
        "pipeline_tag": "robotics",
        "tags": ["octap", "lerobot"],
        "base_model": [s.path for s in backbone.sources().values() if not hub.is_local(s)],
        "backbone": backbone.name,
        "backbone_license": licence,
    }
    text = CARD.format(
        front_matter=yaml.safe_dump({k: v for k, v in facts.items() if v}, sort_keys=False),
        horizon=description["head"]["horizon"],
        licence=licence,
        settings=json.dumps(description, indent=2, ensure_ascii=False),
    )
    (folder / "README.md").write_text(text, encoding="utf-8")


def _licence(backbone: BackboneConfig) -> str:
    """Goes by the weights before the name, since any weights can be given any name."""
    known = {}
    for file in CONF.glob("backbone/*.yaml"):
        with suppress(FileNotFoundError, KeyError):  # an entry needs no card
            entry, card = (
                yaml.safe_load(f.read_bytes()) for f in (file, CONF / "card" / file.name)
            )
            known[file.stem] = entry["model"]["path"], card["licence"]
    by_id: dict[str, str] = dict(known.values())
    if not hub.is_local(backbone.model):
        return by_id.get(backbone.model.path, "unknown; see the base model's card")
    with suppress(OSError, ValueError, yaml.YAMLError):
        facts = metadata_load(Path(backbone.model.path) / "README.md") or {}
        stated = facts.get("license_name") or facts.get("license")
        if isinstance(stated, str) and re.fullmatch(r"[\w .-]+", stated):
            return stated
    if backbone.name in known:
        return "{1}, if its files are a copy of {0}".format(*known[backbone.name])
    return "unknown; its folder stated none"
