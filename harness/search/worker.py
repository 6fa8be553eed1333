"""A Ray actor that runs one trial after another. It needs no MLflow."""

import math
from typing import Any

from ray import tune

from harness.search.jobs import perform
from harness.training.trainer import Trainer


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], trainer: Trainer) -> None:  # type: ignore[override]
        self.trainer = trainer
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.updates = perform(self.trainer, new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        update = next(self.updates)
        judged = update.rung is not None and update.score is not None
        return {
            "update": update.model_dump_json(),
            "score": math.nan if update.score is None else update.score,
            "done": update.state != "running",
            **({"rung": update.rung} if judged else {}),
        }
