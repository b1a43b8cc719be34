"""Importing this registers the policy type `octap` with LeRobot, which wants a package here."""

from octap.packages import import_own

import_own(
    "experiments.deploy.lerobot_plugin.configuration_octap", ("backbones", "experiments", "policy")
)
