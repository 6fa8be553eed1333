"""A Ray actor that runs one trial after another. It needs no MLflow."""

import math
import pickle
from pathlib import Path
from typing import Any

from ray import tune

from harness.registry import registry
from harness.search.jobs import perform


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], files: list[Path], trainer: bytes) -> None:  # type: ignore[override]
        for file in files:  # first, since the trainer may hold a metric of theirs
            registry().load_file(file)
        self.trainer = pickle.loads(trainer)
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
