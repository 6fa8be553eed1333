"""A search's whole state, in Optuna's storage. It is the one source from which a search resumes."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState
from pydantic import BaseModel

from harness.benchmark.clock import Clock
from harness.errors import FatalError
from harness.execution.jobs import Job, Stage, Update
from harness.storage.files import atomic
from harness.storage.keys import seed_of

RANDOM_TRIALS = 4
TICK = 2
STATES = {"pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Trial(BaseModel):
    number: int
    study: str
    number_in_study: int
    job: Job
    last: Update = Update()
    seconds: float = 0.0

    @property
    def members(self) -> list[str]:
        """The stored fits of the model that it found, if it found one."""
        if self.last.state not in ("finished", "cut short"):
            return []
        return [self.last.fit] if self.last.fit else self.job.members

    @property
    def score(self) -> float:
        return float("-inf") if self.last.score is None else self.last.score


class TrialHistory:
    """One study for each stage and set of candidates, since a study's choices can't change."""

    def __init__(self, path: Path, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.seed, self._spent = seed, path.with_suffix(".spent")
        _drop_torn_end(path)
        self._storage = JournalStorage(JournalFileBackend(str(path), _Unlocked(str(path))))
        self._studies: dict[str, optuna.Study] = {}
        self._notes = self._study("notes")
        stored = self._notes.user_attrs
        records = sorted(key for key in stored if key.startswith("trial "))
        self.trials = [Trial.model_validate(stored[key]) for key in records]
        self._forgiven = {
            t.number
            for t in self.trials
            if t.last.state == "failed" or (t.job.stage, t.last.state) == ("last fit", "cut short")
        }

    @property
    def spent(self) -> float:
        """The seconds that the search has taken, over all the commands that ran it."""
        try:
            return float(self._spent.read_text())
        except (FileNotFoundError, ValueError):
            return 0

    @spent.setter
    def spent(self, seconds: float) -> None:
        with atomic(self._spent) as scratch:
            scratch.write_text(f"{seconds:.1f}\n")

    @contextmanager
    def timed(self, clock: Clock) -> Iterator[None]:
        """Add the earlier commands' time to the clock. It is stored often, in case of a kill."""
        clock.add(self.spent)
        ended = threading.Event()

        def tick() -> None:
            last = False
            while not last:
                last = ended.wait(TICK)
                with suppress(FatalError):
                    self.spent = clock.elapsed

        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            ticker.join()

    def note(self, key: str) -> Any:
        return self._notes.user_attrs.get(key)

    def set_note(self, key: str, value: Any) -> None:
        self._notes.set_user_attr(key, value)

    def counted(self, stage: Stage) -> list[Trial]:
        """A stage's trials, less an earlier command's failures, whose cause may be gone."""
        trials = [trial for trial in self.trials if trial.job.stage == stage]
        return [trial for trial in trials if trial.number not in self._forgiven]

    def found(self, stage: Stage) -> list[Trial]:
        """A stage's trials that found a model."""
        return [trial for trial in self.trials if trial.job.stage == stage and trial.members]

    def maker(self, fit: str) -> Trial:
        return next(trial for trial in self.trials if trial.last.fit == fit)

    def count(self, study: str) -> int:
        return sum(t.study == study and t.number not in self._forgiven for t in self.trials)

    def ask(
        self, name: str, propose: Callable[[optuna.Trial], Job], fixed: Mapping[str, Any]
    ) -> Trial:
        """A new trial. Optuna chooses every parameter that isn't `fixed`."""
        study = self._study(name)
        # Seeded per trial, so that a resumed search proposes what an unbroken one would.
        study.sampler = optuna.samplers.TPESampler(
            seed=seed_of(self.seed, len(self.trials)), n_startup_trials=RANDOM_TRIALS
        )
        if fixed and not study.get_trials(False, [TrialState.WAITING]):  # a kill may leave one
            study.enqueue_trial(dict(fixed))
        asked = study.ask()
        trial = Trial(
            number=len(self.trials), study=name, number_in_study=asked.number, job=propose(asked)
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


def _drop_torn_end(path: Path) -> None:
    """A kill or a full disk may have cut a line short, which Optuna would then append to."""
    sound = 0
    with suppress(FileNotFoundError):
        with path.open("rb") as file, suppress(ValueError):
            for line in file:
                json.loads(line[:-1])
                sound += len(line)
        os.truncate(path, sound)


class _Unlocked(JournalFileOpenLock):
    """The search holds its own lock. Optuna's lock file would outlive a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
