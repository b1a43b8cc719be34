"""Runs one simulator for the process that started it: `python worker_main.py FOLDER SOCKET`.

Simulators pin their own Python and NumPy, and some have packages named like ours. So this file
runs on Python 3.10, imports nothing of Octap's, and loads the simulator's folder by path.
"""

from __future__ import annotations

import importlib.util
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

LIBRARIES = ("mujoco", "robosuite", "robocasa", "robocasa_gr1", "robotwin", "sapien", "curobo")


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
    parent.send((True, versions()))
    while True:
        method, arguments = parent.recv()
        try:
            reply = True, getattr(simulator, method)(*arguments)
        except Exception:
            reply = False, f"failed:\n{traceback.format_exc()}"
        parent.send(reply)


if __name__ == "__main__":
    guard(int(sys.argv[2]))
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    try:
        serve(Path(sys.argv[1]), Connection(int(sys.argv[2])))
    except (EOFError, ConnectionError):  # the parent has ended, however that came about
        os._exit(0)
