"""A Ray actor that runs one job after another. It needs no MLflow."""

import math
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from ray import tune

from harness.errors import FatalError, one_line
from harness.execution.artifacts import RemoteOrigin
from harness.execution.context import WorkerContext
from harness.execution.jobs import Job, Update, perform
from harness.execution.nodes import enter_node, this_node
from harness.heartbeat import watched
from harness.storage.files import needing_room
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.backbones import forget_backbones
from harness.training.devices import is_unrecoverable
from harness.training.trainer import Trainer


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], context: WorkerContext, home: Any, gpu: float) -> None:  # type: ignore[override]
        """`home` is the depot of a cluster that we joined."""
        self.context, self.home, self.gpu, self.spoilt = context, home, gpu, False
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
        judged = update.rung is not None and update.score is not None
        return {
            "update": update.model_dump_json(),
            "score": math.nan if update.score is None else update.score,
            "done": update.state != "running",
            **({"rung": update.rung} if judged else {}),
        }

    @cached_property
    def trainers(self) -> list[Trainer]:
        folder = enter_node(self.home) if self.home else None
        self.context.install(folder)
        trainers: list[Trainer] = pickle.loads(self.context.trainers)
        if folder is None:
            return trainers
        scratch = Workspace(folder, folder / "cache", RemoteOrigin(self.home, folder))
        return [replace(trainer, workspace=scratch) for trainer in trainers]

    def _updates(self, job_json: str) -> Iterator[Update]:
        """The last is the only one that isn't running. A fault is an update too."""
        large = False
        try:
            hardware.share_gpu(self.gpu)  # here, so that an unusable GPU is reported
            trainers = self.trainers  # before the job is read, since that loads the plugin files
            job = Job.model_validate_json(job_json)
            large, trainer = bool(job.recipe and not job.recipe.frozen), trainers[job.fold]
            updates = perform(trainer, job)
            while True:
                with watched(self.context.stall_limit), needing_room(trainer.workspace.root):
                    last = next(updates)
                if last.state != "running":
                    break
                yield last
            updates.close()
        except FatalError as error:
            last = Update(state="stopped", error=one_line(error))
        except Exception as error:
            self.spoilt = is_unrecoverable(error)
            last = Update(state="failed", error=one_line(error))
        if (large or last.error) and last.state != "stopped" and not self.spoilt:
            forget_backbones()
        yield last
