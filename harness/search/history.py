"""A search's trials, in Optuna's storage. It is the one source from which a search resumes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.storages import BaseStorage
from optuna.trial import TrialState
from pydantic import BaseModel, field_validator

from harness.config.recipe import Recipe
from harness.execution.jobs import EnsembleJob, Stage, TrainJob, TrialJob, Update
from harness.storage.keys import seed_of

RANDOM_TRIALS = 4
STATES = {"pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class Proposal:
    """A trial to run. Optuna's TPE chooses each value that `define` asks its trial for."""

    study: str
    """TPE learns from the earlier trials of this name. Their choices must be the same."""
    define: Callable[[optuna.Trial], TrialJob]
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Values that are given, in place of TPE's."""


class Trial(BaseModel):
    """One job of a search, and how it went."""

    number: int
    study: str
    number_in_study: int
    fixed: dict[str, Any] = {}
    """The values that its proposal gave."""
    job: TrialJob
    last: Update = Update()
    seconds: float = 0.0

    @field_validator("job", mode="before")
    @classmethod
    def _with_kind(cls, job: Any) -> Any:
        """Release 0.1.0 stored one form of job, with a stage in place of a kind."""
        if not isinstance(job, dict) or "kind" in job:
            return job
        groups = [[member] for member in job["members"]]
        return job | {"kind": "train" if job["recipe"] else "ensemble", "groups": groups}

    @property
    def recipe(self) -> Recipe:
        """What it trains. An ensemble's trial has none."""
        if isinstance(self.job, EnsembleJob):
            raise TypeError(f"Trial {self.number} is an ensemble, and has no recipe.")
        return self.job.recipe

    @property
    def members(self) -> list[str]:
        """The ids of the trained models that make up what it found. None unless it found one."""
        if self.last.state not in ("finished", "cut short"):
            return []
        if isinstance(self.job, EnsembleJob):
            return [member for group in self.job.groups for member in group]
        return [self.last.fit] if self.last.fit else []

    @property
    def score(self) -> float:
        """On the validation part."""
        return float("-inf") if self.last.score is None else self.last.score


class TrialHistory:
    """The trials of a search, over all the commands that ran it. A strategy only reads it."""

    def __init__(self, storage: BaseStorage, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.seed, self._storage = seed, storage
        self._studies: dict[str, optuna.Study] = {}
        self._notes = self._study("notes")
        stored = self._notes.user_attrs
        records = sorted(key for key in stored if key.startswith("trial "))
        self.trials = [Trial.model_validate(stored[key]) for key in records]
        self._forgiven = {t.number for t in self.trials if t.last.state == "failed" or t.last.needs}

    def note(self, key: str) -> Any:
        return self._notes.user_attrs.get(key)

    def set_note(self, key: str, value: Any) -> None:
        self._notes.set_user_attr(key, value)

    def counted(self, *stages: Stage) -> list[Trial]:
        """These stages' trials, less those that failed or lacked time in an earlier command."""
        trials = [trial for trial in self.trials if trial.job.stage in stages]
        return [trial for trial in trials if trial.number not in self._forgiven]

    def found(self, *stages: Stage) -> list[Trial]:
        """These stages' trials that found a model."""
        return [trial for trial in self.trials if trial.job.stage in stages and trial.members]

    def failing(self, count: int, *stages: Stage) -> bool:
        """Whether the latest `count` trials of these stages that ended all failed."""
        ended = [t.last.state for t in self.counted(*stages) if t.last.state != "running"]
        return ended[-count:] == ["failed"] * count

    def best(self, only_fine_tunings: bool = False) -> Trial | None:
        """The ensemble with the best score, or if there is none, the trained model with it."""
        heads = [] if only_fine_tunings else self.found("heads")
        tunings = [t for t in self.found("fine-tuning") if t.recipe.validation_fold == 0]
        found = self.found("ensemble") or heads + tunings
        return max(found, key=lambda trial: trial.score, default=None)

    def maker(self, fit: str) -> Trial:
        """The trial that trained the model with that id."""
        return next(trial for trial in self.trials if trial.last.fit == fit)

    def count(self, study: str) -> int:
        """How many of a study's trials count."""
        return sum(t.study == study and t.number not in self._forgiven for t in self.trials)

    def trails(self, trial: Trial, update: Update) -> bool:
        """Asynchronous successive halving: whether it is at a rung, and below the median there.

        The rungs are read from the stored curves, so a resumed search prunes as an unbroken one.
        """
        job = trial.job
        rung = job.rungs.get(len(update.curves)) if isinstance(job, TrainJob) else None
        if rung is None or update.score is None:
            return False
        scores = [
            score
            for other in self.counted(job.stage)
            if other is not trial and isinstance(other.job, TrainJob)
            for epoch, quarter in other.job.rungs.items()
            for curve in other.last.curves[epoch - 1 : epoch]
            if quarter == rung and (score := curve.get("validation_score")) is not None
        ]
        return bool(scores) and update.score < float(np.median(scores))

    def ask(self, proposal: Proposal) -> Trial:
        """Add a trial."""
        study, fixed = self._study(proposal.study), proposal.fixed
        # Seeded per trial, so that a resumed search proposes what an unbroken one would.
        study.sampler = optuna.samplers.TPESampler(
            seed=seed_of(self.seed, len(self.trials)), n_startup_trials=RANDOM_TRIALS
        )
        if fixed and not study.get_trials(False, [TrialState.WAITING]):  # a kill may leave one
            study.enqueue_trial(dict(fixed))
        asked = study.ask()
        trial = Trial(
            number=len(self.trials),
            study=proposal.study,
            number_in_study=asked.number,
            fixed=dict(fixed),
            job=proposal.define(asked),
        )
        self.trials.append(trial)
        self.save(trial)
        return trial

    def save(self, trial: Trial) -> None:
        self.set_note(f"trial {trial.number:06}", trial.model_dump(mode="json"))

    def tell(self, trial: Trial) -> None:
        state = STATES.get(trial.last.state, TrialState.COMPLETE)
        value = (trial.last.score or 0) if state == TrialState.COMPLETE else None
        self._study(trial.study).tell(trial.number_in_study, value, state, skip_if_finished=True)
        self.save(trial)

    def _study(self, name: str) -> optuna.Study:
        if name not in self._studies:
            self._studies[name] = optuna.create_study(
                storage=self._storage, study_name=name, direction="maximize", load_if_exists=True
            )
        return self._studies[name]
