"""The search as a queue of jobs. Import it only once Ray has started."""

from types import SimpleNamespace
from typing import Any

from harness.benchmark.clock import Clock
from harness.execution.dispatch import Scheduler
from harness.execution.jobs import Job, Update, rung_epochs
from harness.search.director import Director
from harness.search.history import Trial
from harness.search.logger import TrialLogger
from harness.search.selection import useful_fits
from harness.training.trainer import Trainer


class TrialQueue:
    """Hands the director's trials out, and their results to the journal."""

    def __init__(self, director: Director, logger: TrialLogger, trainer: Trainer) -> None:
        self.director, self.logger, self.trainer = director, logger, trainer
        self.history = director.history
        self.asha = Scheduler()
        self.running: dict[int, Clock] = {}
        self.unfinished = [t for t in self.history.trials if t.last.state == "running"]
        self.kept = useful_fits(self.history)
        for trial in self.history.counted("heads"):
            if trial.last.state != "running":
                self._show_to_asha(trial)

    def take(self) -> tuple[int, Job] | None:
        running = [self.history.trials[number] for number in self.running]
        trial = self.unfinished.pop(0) if self.unfinished else self.director.next_trial(running)
        if trial is None:
            return None
        self.director.equip(trial.job)
        self.running[trial.number] = clock = Clock()
        clock.add(trial.seconds)
        return trial.number, trial.job

    def put_back(self, number: int) -> None:
        del self.running[number]
        self.unfinished.append(trial := self.history.trials[number])
        self.logger.say(trial, "its worker was lost, so it goes to another")

    def record(self, number: int, update: Update) -> None:
        trial = self.history.trials[number]
        if update.recipe:  # the worker has settled its epochs, and a resumed trial keeps them
            trial.job.recipe, trial.job.adjustable = update.recipe, []
        trial.last = self.director.outcome(trial.job, update).model_copy(update={"recipe": None})
        trial.seconds = self.running[number].elapsed
        self.logger.log(trial)
        if update.state != "running":
            self._finish(trial)
        elif not trial.job.prunable:
            self.history.save(trial)
        self.logger.show(trial)

    def _finish(self, trial: Trial) -> None:
        del self.running[trial.number]
        self.history.tell(trial)
        if trial.job.recipe:
            self.trainer.checkpoint(trial.job.recipe, trial.job.seed).remove()
        if trial.job.stage == "heads" and not trial.job.prunable:
            self._show_to_asha(trial)
        if trial.last.fit:
            self._discard_weights(trial.job, trial.last.fit)

    def _discard_weights(self, job: Job, latest: str) -> None:
        stored = self.kept | {latest}
        if job.recipe and job.recipe.start_from:  # with a new seed, it trained that head itself
            stored.add(self.trainer.key(job.recipe.start_from, job.seed))
        self.kept = useful_fits(self.history)
        for fit in stored - self.kept:
            self.trainer.fits.discard_weights(fit)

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
