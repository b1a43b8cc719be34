"""A Hugging Face cache filled by hand, with the network switched off."""

import shutil
import socket
from pathlib import Path

import pytest
from huggingface_hub import constants

COMMIT = "1234567890" * 4


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """Also moves to an empty folder, where no hub id is a path."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it went online"))
    monkeypatch.chdir(tmp_path)


def publish(folder, name, commit=COMMIT, branch="main"):
    home = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    snapshot = shutil.copytree(folder, home / "snapshots" / commit)
    (home / "refs").mkdir(exist_ok=True)
    (home / "refs" / branch).write_text(commit)
    return snapshot
