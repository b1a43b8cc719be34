"""Loaders that, like RoboTwin's, raise nothing for a missing mesh or description."""

import json
from pathlib import Path
from types import SimpleNamespace


class UnStableError(Exception):
    pass


def create_actor(scene, pose, modelname, model_id=0):
    folder = Path("assets/objects", modelname)
    if not (folder / f"base{model_id}.glb").exists():
        return None
    try:
        return SimpleNamespace(
            config=json.loads((folder / f"model_data{model_id}.json").read_text())
        )
    except (OSError, ValueError):
        return SimpleNamespace(config=None)


def create_obj(scene, pose, modelname, model_id=None):
    raise NotImplementedError


create_glb = create_sapien_urdf_obj = create_obj
