"""A worker's simulator that looks inside the GR1 adapter, or does without it."""

import gc
from importlib import import_module
from pathlib import Path

import numpy as np

from __main__ import load_package


def make_simulator(package, folder, stock, **options):
    simulator = load_package(Path(folder)).make_simulator(**options, stock=stock)
    if not stock:
        return Probe(package, simulator)
    simulator.scene = lambda: describe(simulator.env.unwrapped.env)
    return simulator


def describe(world):
    """Which models are in the scene, and where every joint is."""
    models = {c["name"]: Path(c["info"]["mjcf_path"]).parts[-4:-1] for c in world.object_cfgs}
    return {"models": models, "joints": world.sim.data.qpos.copy()}


class Probe:
    def __init__(self, package, adapter):
        self.package, self.adapter = package, adapter
        self.reset, self.step = adapter.reset, adapter.step

    @property
    def world(self):
        return self.adapter.env.env

    def scene(self):
        gc.collect()  # an earlier render context, if one were left, would now wreck the images
        return describe(self.world)

    def registered(self):
        return list(import_module("gymnasium").registry)

    def images_drawn_by(self, chunk):
        sim, drawn = self.world.sim, []
        render = sim.render
        sim.render = lambda **options: drawn.append(1) or render(**options)
        self.step(chunk)
        del sim.render
        return len(drawn)

    def succeed_only_at(self, steps):
        world = self.world
        world.reward = lambda action: float(world.timestep in steps)

    def judge_truly(self):
        del self.world.reward

    def put_object_in_target(self):
        """Both go to the table's far side, away from the hands, as success demands."""
        world = self.world
        joints = [world.objects[name].joints[0] for name in ("container", "obj")]
        place = world.sim.data.get_joint_qpos(joints[0]) + [0, 0.1, 0, 0, 0, 0, 0]
        world.sim.data.set_joint_qpos(joints[0], place)
        world.sim.data.set_joint_qpos(joints[1], place + [0, 0, 0.03, 0, 0, 0, 0])

    def baskets(self, split):
        objects = import_module(f"{self.package}.models.objects.kitchen_object_utils")
        options = {"rng": np.random.default_rng(0), "obj_registries": ["sketchfab"], "split": split}
        drawn = [objects.sample_kitchen_object("basket", **options)[1] for _ in range(20)]
        return {Path(info["mjcf_path"]).parent.name for info in drawn}
