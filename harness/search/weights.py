"""Keeping only the trained weights that a search may still want."""

from collections.abc import Callable

from harness.execution.jobs import CrossValidationJob, EnsembleJob
from harness.search.history import Trial, TrialHistory
from harness.training.trainer import Trainer


class WeightCleaner:
    """Deletes weights that leave the shortlist. A model that comes back is trained again."""

    def __init__(
        self,
        shortlist: Callable[[TrialHistory], list[Trial]],
        history: TrialHistory,
        trainer: Trainer,
    ) -> None:
        self._shortlist, self._history, self._trainer = shortlist, history, trainer
        self._kept = self._wanted()

    def after(self, trial: Trial) -> None:
        """Call it for each trial that has ended."""
        job, stored = trial.job, self._kept.copy()
        if isinstance(job, CrossValidationJob):  # it may have trained the first fold itself
            stored.add(self._trainer.key(job.recipe, job.seed))
        if not isinstance(job, EnsembleJob):
            self._trainer.checkpoint(job.recipe, job.seed).remove()
            if trial.last.fit:
                stored.add(trial.last.fit)
                if job.recipe.start_from:  # with a new seed, it trained that head itself
                    stored.add(self._trainer.key(job.recipe.start_from, job.seed))
        self._kept = self._wanted()
        for fit in stored - self._kept:
            self._trainer.fits.discard_weights(fit)

    def _wanted(self) -> set[str]:
        return {fit for trial in self._shortlist(self._history) for fit in trial.members}
