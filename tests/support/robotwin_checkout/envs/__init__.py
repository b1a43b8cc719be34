"""A mock of RoboTwin's top-level package, which has the same name as one of Octap's."""

from .utils import *  # noqa: F403
