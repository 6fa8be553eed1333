"""A Ray actor that runs one job after another. It needs no MLflow."""

import os
import pickle
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ray import tune

from harness.execution.artifacts import RemoteOrigin
from harness.execution.context import WorkerContext
from harness.execution.jobs import TableJob, TrainJob, Update, read_job
from harness.execution.nodes import enter_node, this_node
from harness.execution.perform import failure, perform
from harness.heartbeat import watched
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.backbones import forget_backbones
from harness.training.devices import is_unrecoverable
from harness.training.trainer import Trainer


class Worker(tune.Trainable):
    """A Tune trainable whose every step is one update of its job."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], context: WorkerContext, server: Any, gpu: float
    ) -> None:
        """`server` is the `ClusterServer`, on a cluster that we joined."""
        self.context, self.server, self.gpu, self.spoilt = context, server, gpu, False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self.spoilt:  # the job goes to a new worker
            os._exit(1)
        self.updates = self._updates(new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        update = next(self.updates)
        if update.state != "stopped":
            update.worker = f"{hardware.describe()}, node {this_node()[:8]}"
        return {"update": update.model_dump_json(), "done": update.state != "running"}

    @cached_property
    def folder(self) -> Path | None:
        """The scratch folder, on a node that has no work directory."""
        return enter_node(self.server) if self.server else None

    @cached_property
    def trainers(self) -> list[Trainer]:
        self.context.load_plugins(folder := self.folder)
        trainers: list[Trainer] = pickle.loads(self.context.trainers)
        if folder is None:
            return trainers
        scratch = Workspace(folder, folder / "cache", RemoteOrigin(self.server, folder))
        return [replace(trainer, workspace=scratch) for trainer in trainers]

    def _updates(self, job_json: str) -> Generator[Update, None, None]:
        """The job's updates. A fault is one too."""
        large, last = False, Update()
        try:
            hardware.share_gpu(self.gpu)  # here, so that an unusable GPU is reported
            with self.context.using_weights(self.folder):
                trainers = self.trainers  # before the job is read, since that loads plugin files
                job = read_job(job_json)
            large = isinstance(job, TrainJob | TableJob) and not job.recipe.frozen
            hardware.use_threads(job.threads)
            with closing(perform(trainers[job.fold], job)) as updates:
                while True:
                    with watched(self.context.stall_limit), self.context.using_weights(self.folder):
                        last = next(updates)
                    if last.state != "running":
                        break
                    yield last
        except Exception as error:
            self.spoilt, last = is_unrecoverable(error), failure(error)
        finally:  # also when it is pruned, and so closed
            if (large or last.error) and last.state != "stopped" and not self.spoilt:
                forget_backbones()
        yield last
