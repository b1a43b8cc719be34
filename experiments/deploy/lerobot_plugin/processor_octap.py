"""LeRobot's processors, with no normalisation: the policy holds its own statistics."""

from typing import Any

from lerobot.processor import (
    AddBatchDimensionProcessorStep,
    DeviceProcessorStep,
    RenameObservationsProcessorStep,
)
from lerobot.processor.factory import make_policy_processor_pipelines

from experiments.deploy.lerobot_plugin.configuration_octap import OctapConfig


def make_octap_pre_post_processors(
    config: OctapConfig, preprocessor_overrides: dict[str, Any] | None = None, **_: Any
) -> Any:
    given = preprocessor_overrides or {}
    before = [
        RenameObservationsProcessorStep(**given.get("rename_observations_processor", {})),
        AddBatchDimensionProcessorStep(),
        DeviceProcessorStep(**{"device": config.device} | given.get("device_processor", {})),
    ]
    return make_policy_processor_pipelines(before, [DeviceProcessorStep(device="cpu")])


# So LeRobot looks for no processor files in the policy's folder.
make_octap_pre_post_processors_from_pretrained = make_octap_pre_post_processors
