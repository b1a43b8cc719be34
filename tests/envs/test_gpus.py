"""Which GPU each simulator gets, with placeholders for the driver's tool and its EGL library."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from envs import gpus
from envs.benchmark import Installation
from envs.tabletop.benchmark import Tabletop
from envs.workers import SimulatorSpec, start_workers

UUIDS = [f"GPU-{letter * 8}" for letter in "abcd"]
REPORTER = "import os\nclass make_simulator:\n    variable = staticmethod(os.environ.get)\n"
ROBOSUITE = """
import os
os.environ["MUJOCO_GL"] = "egl"
class make_simulator:
    def draw(self):
        import mujoco
        from robosuite.utils.binding_utils import MjRenderContextOffscreen, MjSim
        scene = '<camera name="a" pos="0 0 2"/><light pos="0 0 2"/><geom size="1" rgba="1 0 0 1"/>'
        sim = MjSim.from_xml_string(f"<mujoco><worldbody>{scene}</worldbody></mujoco>")
        self.context = MjRenderContextOffscreen(sim, device_id=-1)
        return sim.render(8, 8, camera_name="a")[4, 4].tolist()
"""
# Four GPUs in the opposite order to CUDA's. As in NVIDIA's, a hidden one refuses the query.
EGL = """
#include <stdlib.h>
#include <string.h>
int devices(int most, long *all, int *count) {
    for (*count = 0; *count < 4; ++*count) all[*count] = 'd' - *count;
    return 1;
}
int attribute(long device, int name, long *value) {
    *value = 0;
    return name == 0x323A && getenv("CUDA_VISIBLE_DEVICES")[4] == device;
}
int yes() { return 1; }
void *eglGetProcAddress(char *name) {
    if (!strcmp(name, "eglQueryDevicesEXT")) return devices;
    return strcmp(name, "eglQueryDeviceAttribEXT") ? (void *)yes : (void *)attribute;
}
"""


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A machine with four GPUs. Returns a simulator that tells its variables."""
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {' '.join(UUIDS)}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(gpus, "installed", gpus.installed.__wrapped__)
    for name in (gpus.VISIBLE, "MUJOCO_EGL_DEVICE_ID", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "__init__.py").write_text(REPORTER)
    return SimulatorSpec(tmp_path, {})


def seen(workers, name=gpus.VISIBLE):
    return [worker.call("variable", name) for worker in workers]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, UUIDS[:3]),
        ("3, 1", ["3", "1", "3"]),
        ("2,3,4,0", ["2", "3", "2"]),
        (f"{UUIDS[2]},MIG-e/1/0", [UUIDS[2], "MIG-e/1/0", UUIDS[2]]),
        ("", [""] * 3),
        ("-1", ["-1"] * 3),
    ],
)
def test_workers_take_the_visible_gpus_in_turn(given, expected, node, monkeypatch):
    if given is not None:
        monkeypatch.setenv(gpus.VISIBLE, given)
    with start_workers(node, 3) as workers:
        assert seen(workers) == expected


def test_ranks_and_shards_fill_each_others_gaps(node):
    with start_workers(node, 3) as first:
        with start_workers(node, 2) as second:
            first[1].restart()
            assert seen(first + second) == [*UUIDS, UUIDS[0]]
        with start_workers(node, 1) as third:
            assert seen(third) == UUIDS[3:]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_mujoco_gets_egls_number_for_its_gpu(node, monkeypatch):
    line = ["cc", "-shared", "-fPIC", "-o", node.folder / "libEGL.so.1", "-xc", "-"]
    subprocess.run(line, input=EGL, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(node.folder))
    with start_workers(replace(node, egl=True), 4) as workers:
        assert seen(workers, "MUJOCO_EGL_DEVICE_ID") == ["3", "2", "1", "0"]


@pytest.mark.parametrize("given", ["", ",".join(UUIDS), "3"])
def test_robosuite_draws_whatever_cuda_shows(given, node, monkeypatch):
    monkeypatch.setenv(gpus.VISIBLE, given)
    (node.folder / "__init__.py").write_text(ROBOSUITE)
    usual = Tabletop().simulator(Tabletop().embodiment(32), Installation())
    with start_workers(replace(usual, folder=node.folder, options={}), 1) as [worker]:
        red, green, blue = worker.call("draw")
    assert red > 100 > max(green, blue)
