"""Hands tasks to the Hydra launcher that the command line names."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import batched
from pathlib import Path
from secrets import token_hex
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, read_write
from omegaconf.errors import OmegaConfBaseException

from experiments.config.groups import GroupFiles
from experiments.launch.logs import list_tasks
from experiments.launch.task import Runner, Task
from experiments.runtime.cores import usable_cores
from experiments.runtime.signals import interrupted_by_sigterm
from octap.console import counted, say
from octap.errors import OctapError, naming, require, require_extra, require_known

CHOICE = "hydra/launcher"
PLUGINS = {
    "joblib": "hydra_joblib_launcher",
    "submitit_local": "hydra_submitit_launcher",
    "submitit_slurm": "hydra_submitit_launcher",
}
REQUEUES = 100  # Hydra's default is none, for programs that cannot resume
CORES_A_RUN = 4


def is_for_launcher(key: str) -> bool:
    return key in (CHOICE, "processes") or key.startswith("hydra.launcher.")


class Launcher:
    """Checks its options as it is made, so that a mistake comes before any work."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        given, self.is_default = dict(settings), not settings
        processes = given.pop("processes", "1")
        require(processes.isdecimal() and int(processes), "processes must be at least 1")
        self.processes, self.name = int(processes), given.pop(CHOICE, "basic")
        self.submits = self.name.startswith("submitit")
        self.on_slurm = self.name == "submitit_slurm"
        require(
            self.processes == 1 or not self.submits,
            "with submitit, a run is distributed by hydra.launcher.tasks_per_node and .nodes",
        )
        if self.name in PLUGINS:
            require_extra(PLUGINS[self.name], "cluster", self.name)
        with GroupFiles().composed("launch", []):
            installed = GlobalHydra.instance().config_loader().get_group_options(CHOICE)
        require_known(CHOICE, self.name, installed)
        self.overrides = [f"{CHOICE}={self.name}"]
        with self._composed() as plain:
            known = [f"hydra.launcher.{key}" for key in plain.hydra.launcher if key != "_target_"]
        for key in given:
            require(known, f"{key} needs a launcher, such as {CHOICE}=submitit_slurm")
            require_known("option", ".".join(key.split(".")[:3]), known)
        if self.on_slurm:
            given.setdefault("hydra.launcher.max_num_timeout", str(REQUEUES))
        if (gpus := given.get("hydra.launcher.gpus_per_node", "")).isdecimal() and int(gpus):
            given.setdefault("hydra.launcher.tasks_per_node", gpus)  # or all but one would idle
        self.overrides += [f"++{key}={value}" for key, value in given.items()]
        with self._composed() as config:
            options = config.hydra.launcher
            self.nodes = options.nodes if self.submits else 1
            self.ranks = self.nodes * options.tasks_per_node if self.submits else self.processes

    def require_not_queued(self, tasks: list[Task]) -> None:
        if self.on_slurm and tasks:
            from experiments.launch.slurm import require_not_queued  # it needs the extra

            require_not_queued(task.work for task in tasks)

    def run(self, tasks: list[Task], logs: Path, at_once: int = 0) -> dict[str, str]:
        """Waits for all the tasks, and returns the reason for each that failed.

        `at_once` of them share the cores here, in place of the launcher.
        """
        if not tasks:
            return {}
        folder = logs / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{token_hex(4)}"
        folder.mkdir(parents=True)
        list_tasks(folder, tasks)
        if self.on_slurm:
            from experiments.launch.slurm import begin

            begin(folder, [task.work for task in tasks])
        with self._composed() as config, read_write(config.hydra), interrupted_by_sigterm():
            config.hydra.sweep.dir = str(folder.resolve()).replace("${", r"\${")
            slots = self._share_machine(config.hydra.launcher) if self.name == "joblib" else []
            runner = Runner(tasks, folder.resolve(), self.processes, slots, self.submits)
            if self.on_slurm:  # jobs inherit these, and their srun reads them
                os.environ["SLURM_KILL_BAD_EXIT"] = "1"
                os.environ["SRUN_CPUS_PER_TASK"] = str(config.hydra.launcher.cpus_per_task or 1)
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
            launcher = Plugins.instance().instantiate_launcher(context, runner, config)
            say(f"Starting {counted(len(tasks), 'run')}. The logs are in {folder}")
            try:
                with runner.announcing(self.ranks) if self.submits else nullcontext():
                    if at_once:
                        runner.side_by_side(at_once)
                    else:
                        self._launch(launcher, len(tasks), folder)
            except KeyboardInterrupt:
                for job in self._slurm_jobs(folder):
                    job.cancel(check=False)
                raise
        reasons = {task.name: runner.failure(number) for number, task in enumerate(tasks)}
        return {name: reason for name, reason in reasons.items() if reason}

    def _launch(self, launcher: Any, count: int, folder: Path) -> None:
        try:
            launcher.launch([[f"task={number}"] for number in range(count)], 0)
        except RuntimeError as error:
            # A launcher gives up at the first job that is lost. On Slurm, the others go on.
            if not (jobs := self._slurm_jobs(folder)) and not any(folder.glob("*.log")):
                raise OctapError(f"{self.name} could not run the jobs: {error}") from error
            for job in jobs:
                job.wait()

    def _slurm_jobs(self, folder: Path) -> list[Any]:
        if not self.on_slurm:
            return []
        from experiments.launch.slurm import jobs_in

        return jobs_in(folder)

    def _share_machine(self, options: DictConfig) -> list[str]:
        """Gives each of joblib's runs its own GPUs. By default it would start one for each core."""
        import torch

        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        count = torch.cuda.device_count()
        gpus = visible.split(",")[:count] if visible else map(str, range(count))
        shares = [",".join(s) for s in batched(gpus, self.processes) if len(s) == self.processes]
        if options.n_jobs < 1:
            options.n_jobs = len(shares) or max(1, usable_cores() // (CORES_A_RUN * self.processes))
        options.batch_size = "1"
        return [shares[number % len(shares)] for number in range(options.n_jobs if shares else 0)]

    @contextmanager
    def _composed(self) -> Iterator[DictConfig]:
        with (
            naming(f"{CHOICE}={self.name}", (HydraException, OmegaConfBaseException)),
            GroupFiles().composed("launch", self.overrides) as config,
        ):
            yield config
