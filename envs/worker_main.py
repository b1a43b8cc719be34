"""Runs one simulator for the process that started it: `python worker_main.py FOLDER SOCKET`.

Simulators pin their own Python and NumPy, and some have packages named like ours. So this file
runs on Python 3.10, imports nothing of Octap's, and loads the simulator's folder by path.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

LIBRARIES = ("mujoco", "robosuite", "robocasa", "robocasa_gr1", "robotwin", "sapien", "curobo")
EGL_PLATFORM_DEVICE, EGL_CUDA_DEVICE = 0x313F, 0x323A


def load_package(folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("octap_simulator", folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def guard(socket: int) -> None:
    """Leaves a process behind that kills this whole group once the parent has ended.

    A thread could not: a simulator that hangs in compiled code may hold the interpreter's lock.
    """
    if os.fork() == 0:
        os.close(socket)
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(socket, False)


def egl_device() -> int:
    """EGL's number for the first GPU that CUDA shows, or else for any device that works.

    The two number their devices differently, and a container or a scheduler may hide some.
    """
    pointer, number = ctypes.c_void_p, ctypes.c_int
    find = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    find.restype = pointer

    def call(name: str, result: Any, *arguments: Any) -> Any:
        address = find(name.encode())
        return address and ctypes.CFUNCTYPE(result, *map(type, arguments))(address)(*arguments)

    devices, found = (pointer * 64)(), number()
    call("eglQueryDevicesEXT", number, number(64), ctypes.pointer(devices), ctypes.pointer(found))

    def is_ours(index: int) -> bool:
        cuda = ctypes.c_ssize_t(-1)
        asked = pointer(devices[index]), number(EGL_CUDA_DEVICE), ctypes.pointer(cuda)
        return bool(call("eglQueryDeviceAttribEXT", number, *asked)) and cuda.value == 0

    def works(index: int) -> bool:
        asked = number(EGL_PLATFORM_DEVICE), pointer(devices[index]), pointer()
        display = pointer(call("eglGetPlatformDisplayEXT", pointer, *asked))
        began = display and call("eglInitialize", number, display, pointer(), pointer())
        return bool(began and call("eglTerminate", number, display))

    best = next(filter(works, sorted(range(found.value), key=is_ours, reverse=True)), 0)
    call("eglGetError", number)  # or MuJoCo would take a refused query for a failure of its own
    return best


def aim_mujoco() -> None:
    """Left alone, MuJoCo takes EGL's first device, and robosuite reads CUDA's numbers as EGL's."""
    if os.environ.get("MUJOCO_GL", "egl") == "egl" and "MUJOCO_EGL_DEVICE_ID" not in os.environ:
        with suppress(OSError):  # no EGL, which the simulator will explain
            os.environ["MUJOCO_EGL_DEVICE_ID"] = str(egl_device())
    # Or robosuite asserts that the number is somewhere in this text.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    return {name: str(version) for name, version in loaded.items() if version}


def serve(folder: Path, parent: Connection) -> None:
    options = parent.recv()
    try:
        simulator = load_package(folder).make_simulator(**options)
    except ImportError as error:
        parent.send((False, f"could not start: {error}"))
        return
    parent.send((True, versions() | getattr(simulator, "versions", {})))
    while True:
        method, arguments = parent.recv()
        try:
            reply = True, getattr(simulator, method)(*arguments)
        except Exception:
            reply = False, f"failed:\n{traceback.format_exc()}"
        parent.send(reply)


if __name__ == "__main__":
    guard(int(sys.argv[2]))
    if "egl" in sys.argv[3:]:
        aim_mujoco()
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    try:
        serve(Path(sys.argv[1]), Connection(int(sys.argv[2])))
    except (EOFError, ConnectionError):  # the parent has ended, however that came about
        os._exit(0)
