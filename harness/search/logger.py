"""Trials as the user sees them: child runs in MLflow, and lines in the terminal."""

from collections.abc import Callable

from harness.benchmark.context import BenchmarkContext
from harness.benchmark.publish import describe
from harness.execution.jobs import CrossValidationJob, EnsembleJob
from harness.interfaces.ensembler import Ensembler
from harness.registry import build
from harness.search.history import Trial, TrialHistory
from harness.search.queue import TrialListener
from harness.storage.keys import key_of
from harness.terminal import duration, say
from harness.tracking.store import Run


def title(trial: Trial) -> str:
    if isinstance(job := trial.job, EnsembleJob):
        return f"{build(Ensembler, job.ensembler).title} of {sum(map(len, job.groups))} models"
    recipe = job.recipe
    shown = f"{recipe.title}, {'' if recipe.frozen else 'fine-tuned '}at {recipe.image_size} px"
    if isinstance(job, CrossValidationJob):
        return f"{shown}, cross-validated"
    return shown + f", without fold {recipe.validation_fold}" * bool(recipe.validation_fold)


class TrialLogger(TrialListener):
    """Logs each trial under the search's run, shows it, and calls `on_end` once it has ended."""

    def __init__(
        self,
        session: BenchmarkContext,
        history: TrialHistory,
        parent: Run,
        on_end: Callable[[Trial], None],
    ) -> None:
        self.session, self.history, self.parent, self._on_end = session, history, parent, on_end
        self._open: dict[int, Run] = {}

    def lost(self, trial: Trial) -> None:
        self.say(trial, "its worker was lost, so it goes to another")

    def updated(self, trial: Trial) -> None:
        last, score_name = trial.last, self.session.trainer.scorer.primary
        run = self._open.get(trial.number) or self._start(trial)
        run.log_curves(last.curves)
        if last.state == "running":
            return
        figures = {f"validation.{score_name}": last.score, "seconds": trial.seconds}
        figures |= {"seconds.computing": last.computing, "seconds.features": last.feature_seconds}
        figures |= {"threads": trial.job.threads, "epochs_trained": last.epochs}
        if last.out_of_fold:
            figures[f"out_of_fold.{score_name}"] = last.out_of_fold[0]
            figures["out_of_fold.images"] = last.images
        run.log(figures)
        tags = {"stage": trial.job.stage, "state": last.state, "worker": last.worker}
        if last.state == "failed":
            run.close("FAILED", error=last.error, **tags)
        else:
            run.close("FINISHED", **tags)
            self.parent.log({f"best_validation.{score_name}": self._best()}, step=trial.number)
        del self._open[trial.number]

    def stored(self, trial: Trial) -> None:
        if (last := trial.last).state != "running":
            self._on_end(trial)
        if last.state == "failed":
            self.say(trial, f"failed. {last.error}")
        elif last.needs:
            self.say(trial, last.error)
        elif last.state != "running":
            news = "done" if last.score is None else f"{last.score:.4f}"
            if last.out_of_fold and last.out_of_fold[0] != last.score:
                news += f", and {last.out_of_fold[0]:.4f} on {last.images} held-out images"
            self.say(trial, news + f" ({last.state})" * (last.state != "finished"))
        elif not trial.recipe.frozen:
            epochs = f"epoch {len(last.curves)} of {trial.recipe.epochs}"
            self.say(trial, epochs + (f", {last.score:.4f}" if last.score else ""))

    def _start(self, trial: Trial) -> Run:
        job = trial.job
        numbers = {t.last.fit: t.number for t in self.history.trials}
        params = (
            {
                "ensembler": job.ensembler,
                "member_trials": [numbers[m] for g in job.groups for m in g],
            }
            if isinstance(job, EnsembleJob)
            else describe([job.recipe], None)
        )
        params |= self.session.provenance | {"seed": job.seed, "stage": job.stage}
        key, name = key_of(self.parent.id, trial.number), f"trial {trial.number:03}: {title(trial)}"
        run = self.session.tracker.open(key, name, "trial", params, self.parent.id)
        self._open[trial.number] = run
        return run

    def _best(self) -> float | None:
        return best.score if (best := self.history.best()) else None

    def say(self, trial: Trial, news: str) -> None:
        best = "-" * 6 if (score := self._best()) is None else f"{score:.4f}"
        when = duration(self.session.clock.elapsed)
        say(f"{when:>8}  best {best}  #{trial.number} {title(trial)}: {news}")
