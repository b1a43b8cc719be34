#!/bin/sh
# Installs openpi's client for `pytest -m outside tests/experiments/test_serve.py`.
# It needs NumPy 1, so it gets an environment of its own.
set -eu
home="${OCTAP_OPENPI_ENV:-$(dirname "$0")/../../.venv-openpi}"
uv venv --no-config --allow-existing --python 3.12 "$home"
# The client imports typing-extensions without declaring it.
uv pip install --no-config --python "$home" openpi-client==0.1.2 typing-extensions
