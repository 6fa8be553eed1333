"""Scoring a finished model and logging it. This is the only place where a run meets test labels."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.benchmark.context import BenchmarkContext
from harness.config.recipe import Recipe
from harness.errors import FatalError, one_line
from harness.evaluation.evaluation_set import EvaluatedImage
from harness.evaluation.predictions import write_predictions
from harness.interfaces.ensembler import Ensembler
from harness.reporting.sheet import number
from harness.results import SCORING, Row, Scores
from harness.storage.files import PARTIAL, needing_room
from harness.tracking.store import Run
from harness.training.manifest import Evidence
from harness.training.model import Model


def describe(recipes: Sequence[Recipe], ensembler: Ensembler | None) -> dict[str, Any]:
    """A model's resolved recipe, as run parameters."""
    members = [recipe.model_dump(mode="json") for recipe in recipes]
    return {"member": members, "ensembler": ensembler.spec()} if ensembler else members[0]


@contextmanager
def recording(run: Run) -> Iterator[Run]:
    """Close the run. If the whole command is stopped, `tracking.stranded` does that."""
    try:
        yield run
    except Exception as error:
        if not isinstance(error, FatalError):
            run.close("FAILED", error=one_line(error))
        raise
    run.close("FINISHED")


def publish(
    session: BenchmarkContext, run: Run, row: Row, model: Model, parts: Sequence[str]
) -> Row:
    """The row with the model's figures on `parts`, and on the test part unless it's kept back."""
    trainer, data = session.trainer, session.data
    figures: dict[str, Any] = {"run_id": run.id, "logged_at": time.time(), "scoring": SCORING}
    for place, fit in enumerate(model.members):
        run.log_curves(fit.curves, curve_prefix(place, model.ensembler))
    root = trainer.workspace.root
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=root) as scratch, needing_room(root):
        folder = Path(scratch)
        (folder / "model").mkdir()
        may_identify = session.tracker.may_identify
        shown = "validation" if session.options.validation_only else "test"
        for part in dict.fromkeys([*parts, shown]):
            views, predictions = model.views(part), model.predict(part)
            targets = views.targets(replace(trainer.corpus, targets=data.targets)).round()
            rows = views.draws.index
            ids = data.ids[rows].tolist()
            if trainer.corpus.resplit:  # an image has several draws
                ids = [f"{id}#{draw}" for draw, id in enumerate(ids)]
            shared = ids if may_identify else list(map(str, range(len(ids))))
            write_predictions(folder / f"{part}_predictions.csv", shared, data.task, predictions)
            if part != "train":
                Evidence(targets, predictions, data.groups[rows]).save(folder / "model", part)
            if part == "test":
                scored = [EvaluatedImage.of(data, row) for row in rows]
                scores = session.cases.judge(trainer.workspace, predictions, scored, targets)
                figures |= {name: getattr(scores, name) for name in Scores.model_fields}
                kept = trainer.workspace.predictions(run.id)
                write_predictions(kept, ids, data.task, predictions)
            elif part == shown:
                scores = session.cases.figures(
                    predictions, [EvaluatedImage.of(data, row) for row in rows]
                )
                figures |= {part: scores.test, "warnings": scores.warnings}
                figures["jackknife"] = scores.jackknife
            else:
                figures[part] = trainer.scorer.figures(targets, predictions)
            if part == shown:
                from harness.evaluation.plots import save_plots  # slow to import

                outcomes = trainer.scorer.outcomes(targets, predictions)
                save_plots(outcomes, f"{row.label}, {part} part", folder)
        row = row.model_copy(update=figures | {"notes": row.notes})
        row = model.save(folder / "model", session.benchmark.name, row)
        if may_identify:  # they show a patient's eye
            model.save_pictures(folder)
        run.log_folder(folder)
    run.log_row(row)
    score = (row.test or row.validation)[row.score]
    run.tag({"mlflow.runName": f"{row.label}: {shown} {number(score)}"})
    return session.tracker.located(row)


def curve_prefix(member: int, ensembler: Ensembler | None) -> str:
    return f"member{member}." if ensembler else ""
