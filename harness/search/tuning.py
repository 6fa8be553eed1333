"""The search in Ray Tune's terms. Import it only once `cluster.connect` has started Ray."""

import pickle
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from harness.registry import registry
from harness.running.clock import Clock
from harness.search.director import Director
from harness.search.jobs import LAST_RUNG, Update, rung_epochs
from harness.search.journal import Trial
from harness.search.logbook import Logbook
from harness.search.worker import Worker
from harness.training.trainer import Trainer

GRACE = 0.04
"""The share of the budget by which a trial may overrun before it is killed."""


class Proposer(Searcher):
    """Hands the director's trials to Tune, and their results to the journal."""

    def __init__(self, director: Director, logbook: Logbook, trainer: Trainer) -> None:
        super().__init__(metric="score", mode="max")
        self.director, self.logbook, self.trainer = director, logbook, trainer
        self.journal = director.journal
        self.asha = ASHAScheduler("rung", "score", "max", LAST_RUNG, reduction_factor=2)
        self.running: dict[str, tuple[Trial, Clock]] = {}
        self.unfinished = [t for t in self.journal.trials if t.last.state == "running"]
        for trial in self.journal.counted("heads"):
            self._show_to_asha(trial)

    def suggest(self, trial_id: str) -> Any:
        running = [trial for trial, _ in self.running.values()]
        if self.unfinished:
            trial = self.unfinished.pop(0) if len(running) < self.director.pool.workers else None
        else:
            trial = self.director.next_trial(running)
        if trial is None:
            return None if running else Searcher.FINISHED
        self.director.equip(trial.job)
        clock = Clock()
        clock.add(trial.seconds)
        self.running[trial_id] = trial, clock
        return {"job": trial.job.model_dump_json()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial = self._record(trial_id, Update.model_validate_json(result["update"]))
        self.logbook.update(trial)
        if not trial.job.prunable:
            self.journal.save(trial)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or not result:
            self.finish(trial_id, Update(state="failed", error="Its worker died. Out of memory?"))
            return
        update = Update.model_validate_json(result["update"])
        if update.state == "running":
            update.state = "pruned"
        self.finish(trial_id, update)

    def finish(self, trial_id: str, update: Update) -> None:
        trial = self._record(trial_id, update)
        del self.running[trial_id]
        self.logbook.update(trial)
        self.journal.tell(trial)
        if trial.job.recipe:
            self.trainer.checkpoint(trial.job.recipe, trial.job.seed).unlink(missing_ok=True)
        if trial.job.stage == "heads" and not trial.job.prunable:
            self._show_to_asha(trial)

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to add to the journal."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        """There is nothing to add to the journal."""

    def _record(self, trial_id: str, update: Update) -> Trial:
        trial, clock = self.running[trial_id]
        if update.recipe:  # the worker has settled its epochs, and a resumed trial keeps them
            trial.job.recipe, trial.job.adjustable = update.recipe, []
        trial.last, trial.seconds = update.model_copy(update={"recipe": None}), clock.elapsed
        self.journal.set_note("spent", self.director.time.clock.elapsed)
        return trial

    def _show_to_asha(self, trial: Trial) -> None:
        """Put the scores of a trial that ASHA didn't watch on its rungs."""
        assert trial.job.recipe
        stand_in: Any = SimpleNamespace(trial_id=f"earlier {trial.number}")
        nobody: Any = None
        self.asha.on_trial_add(nobody, stand_in)
        for epoch, rung in rung_epochs(trial.job.recipe.epochs).items():
            for figures in trial.last.curves[epoch - 1 : epoch]:
                if (score := figures.get("validation_score")) is not None:
                    self.asha.on_trial_result(nobody, stand_in, {"rung": rung, "score": score})


def run_trials(director: Director, logbook: Logbook, trainer: Trainer) -> None:
    proposer, budget = Proposer(director, logbook, trainer), director.time.plan.budget
    limit = budget and max(1, budget * (1 + GRACE) - director.time.clock.elapsed)
    scratch = trainer.workspace.cache("ray")
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as storage, redirect_stdout(StringIO()):
        tune.run(
            tune.with_parameters(Worker, files=registry().files, trainer=pickle.dumps(trainer)),
            name="search",
            search_alg=proposer,
            scheduler=proposer.asha,
            num_samples=-1,
            time_budget_s=limit,
            max_concurrent_trials=director.pool.workers,
            resources_per_trial=tune.PlacementGroupFactory([director.pool.resources]),
            reuse_actors=True,
            storage_path=storage,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    for trial_id in list(proposer.running):
        proposer.finish(trial_id, Update(state="failed", error="It overran the budget."))
