"""One row of a table: planning it, and publishing it once its members are trained."""

from dataclasses import dataclass
from pathlib import Path

from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext
from harness.benchmark.publish import curve_prefix, describe, publish, recording
from harness.benchmark.stored import model_key, result_key, reword, stored_row
from harness.config.resolve import Entry
from harness.errors import FatalError, MissingWeightsError, one_line
from harness.results import Row
from harness.storage.files import needing_room
from harness.storage.keys import key_of
from harness.terminal import duration, say
from harness.tracking.store import Run
from harness.training.backbones import forget_backbones
from harness.training.fits import Curves
from harness.training.model import Model

SECONDS_BETWEEN_NEWS = 30


@dataclass
class RecipeRun:
    """One row of a table, for one seed and fold."""

    session: BenchmarkContext
    entry: Entry
    row: Row
    model: str = ""
    """The key of the model and its data."""
    done: bool = False

    @classmethod
    def plan(cls, session: BenchmarkContext, entry: Entry, fidelity: str, seed: int) -> "RecipeRun":
        changes = entry.changes + [c for c in session.options.changes if c.startswith("dataset")]
        shown = {"title": entry.title, "published": entry.published, "changes": changes}
        work = cls(session, entry, session.row(entry.name, fidelity, seed, **shown))
        recipes = [recipe.canonical() for recipe in entry.recipes]
        try:
            fits = [session.trainer.key(recipe, seed) for recipe in recipes]
        except MissingWeightsError as error:
            work.fail(one_line(error))
            return work
        work.row.method = key_of([recipe.key() for recipe in recipes], entry.ensembler)
        # Recipes that the user's changes have made the same share one result.
        name = entry.stands_for if entry.changes else entry.name
        work.model = model_key(session, name, fits, entry.ensembler)
        reword(session, work.model, work.row, "title", "published", "notes")
        work.look_up()
        return work

    @property
    def lock(self) -> Path:
        return self.session.trainer.workspace.studies / f"{self.model}.lock"

    @property
    def parts(self) -> list[str]:
        """Those that it is scored on, but for the test part."""
        return ["validation"] + ["train"] * self.session.benchmark.score_training_part

    def look_up(self) -> bool:
        if stored := stored_row(self.session, self.model):
            self.row, self.done = stored, True
        return self.done

    def open(self) -> Run:
        session, row = self.session, self.row
        params = describe(self.entry.recipes, self.entry.ensembler) | session.provenance
        params |= {"seed": row.seed, "fidelity": row.fidelity, "changes": row.changes or None}
        run = session.tracker.open(result_key(session, self.model), row.label, "result", params)
        row.run_id = run.id
        return run

    def finish(self, run: Run, seconds: float) -> None:
        """Publish members that took `seconds` to train. A fault of its own fails this row alone."""
        try:
            with recording(run), needing_room(self.session.trainer.workspace.root):
                self._publish(run, seconds)
        except FatalError:
            raise
        except Exception as error:
            self.fail(one_line(error))
        if not all(recipe.frozen for recipe in self.entry.recipes):
            forget_backbones()

    def fail(self, error: str) -> None:
        self.row.status, self.row.error, self.done = "failed", error, True
        say(f"  {self.row.label} failed. {error}")

    def _publish(self, run: Run, seconds: float) -> None:
        trainer, entry = self.session.trainer, self.entry
        fits = [trainer.fit(recipe, self.row.seed) for recipe in entry.recipes]
        # Stored members cost what they cost when they were trained.
        self.row.seconds = max(seconds, sum(fit.seconds for fit in fits))
        model = Model.of(trainer, fits, entry.ensembler)
        self.row = row = publish(self.session, run, self.row, model, self.parts)
        self.done, score = True, row.validation[row.score]
        shown = "undefined" if score is None else f"{score:.4f}"
        say(f"  {row.label}: validation {row.score} {shown}, {duration(row.seconds)}")

    def on_epoch(self, run: Run, member: int, since_said: Clock, curves: Curves) -> None:
        run.log_curves(curves, curve_prefix(member, self.entry.ensembler))
        if since_said.elapsed > SECONDS_BETWEEN_NEWS:
            since_said.add(-since_said.elapsed)
            figures = (f"{k} {value:.4f}" for k, value in curves[-1].items() if value is not None)
            say(f"  {self.row.label}, epoch {len(curves)}: {', '.join(figures)}")
