"""Results that an earlier release stored, scored again from their predictions by today's rules."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from harness.data.findings import MAY_LEAK
from harness.errors import UserError
from harness.evaluation.evaluation_set import EvaluationSet, targets_of
from harness.evaluation.predictions import read_predictions
from harness.evaluation.scoring import Scorer
from harness.interfaces.metric import Metric
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Task
from harness.registry import build, registry
from harness.results import SCORING, Figures, Row
from harness.training.manifest import Evidence, Manifest

NOT_REPEATED = "it is from an earlier release, and its metric is not at hand"


def rescored(row: Row, model: Path, record: EvaluationSet | None) -> Row:
    """The row, scored again from the predictions in its saved model's folder.

    `record` describes its data, if the work directory has that. A current row is returned as it is.
    """
    if row.scoring >= SCORING:
        return row
    unsure = dict.fromkeys(row.test or row.validation, NOT_REPEATED)
    new = row.model_copy(update={"interval": dict.fromkeys(row.test), "no_interval": unsure})
    with suppress(UserError):  # its files are gone
        task = Manifest.load(model).task
        for part in "validation", "test":
            if evidence := Evidence.load(model, part):
                new = _with_part(new, part, task, evidence, record)
        if task.binary and row.train:
            new.train = dict.fromkeys(row.train)
            if record:
                train = record.part("train")
                file = model.parent / "train_predictions.csv"
                predictions = read_predictions(file, [case.id for case in train], task)
                new.train = record.scorer.figures(targets_of(train), predictions)
    if record and not _knows_patients(record):
        new.notes = [*row.notes, f"no two images are known to be one patient's, {MAY_LEAK}"]
    return new


def _with_part(
    row: Row, part: str, task: Task, evidence: Evidence, record: EvaluationSet | None
) -> Row:
    """The row with one part's figures computed again, as far as their metrics are available."""
    stored: Figures = getattr(row, part)
    if not (found := list(_metrics(stored, task, evidence, record))):
        return row
    metrics, names = tuple(m for m, _ in found), [name for _, own in found for name in own]
    score = row.score if row.score in names else "accuracy" if "accuracy" in names else names[0]
    sources = np.array([case.source for case in record.part(part)] if record else [])
    if len(sources) != len(evidence.groups):
        sources = np.zeros(len(evidence.groups))
    scores = Scorer(task, metrics, score).report(*evidence, sources)
    changed = {k: v for k, v in scores.test.items() if k not in stored or not _close(v, stored[k])}
    unsure = {name: NOT_REPEATED for name in stored if name not in names}
    update: dict[str, object] = {
        part: stored | changed,
        "scoring": SCORING,
        "warnings": scores.warnings,
        "jackknife": scores.jackknife if score == row.score else None,
        "no_interval": unsure,
    }
    if part == "test":
        update["no_interval"] = scores.no_interval | unsure
        update["interval"] = row.interval | scores.interval
        update["per_label"] = scores.per_label
        update["undefined"] = scores.undefined | {
            name: labels for name, labels in row.undefined.items() if name not in names
        }
        update["per_source"] = {
            name: (dict.fromkeys(figures) if task.binary else figures)
            | scores.per_source.get(name, {})
            for name, figures in row.per_source.items()
        }
    return row.model_copy(update=update)


def _metrics(
    stored: Figures, task: Task, evidence: Evidence, record: EvaluationSet | None
) -> Iterator[tuple[Metric, list[str]]]:
    """The metrics that produced the stored figures, each with the names of its figures."""
    outcomes = Outcomes(
        task, evidence.targets, evidence.probabilities, np.ones((1, len(evidence.groups)))
    )
    for spec in record.metrics if record else registry().components("metric"):
        with suppress(UserError):  # it is a plugin's that isn't loaded, or needs parameters
            if task.kind in (metric := build(Metric, spec)).tasks:
                values = {name: value[0] for name, value in metric.compute(outcomes).items()}
                # Without a record its parameters are unknown, so see if the defaults reproduce it.
                defined = [name for name, value in values.items() if not np.isnan(value)]
                repeats = all(_close(values[name], stored.get(name)) for name in defined)
                if (record or task.exclusive or repeats) and values.keys() & stored.keys():
                    yield metric, list(values)


def _close(first: float | None, second: float | None) -> bool:
    return first == second if first is None or second is None else math.isclose(first, second)


def _knows_patients(record: EvaluationSet) -> bool:
    """Whether the data named patients. Older records show that only through their groups.

    It did if some group holds images that are not duplicates of each other.
    """
    eye = {id: same[0] for same in record.audit.duplicates for id in same}
    eyes = {eye.get(case.id, case.id) for case in record.cases}
    return len(eyes) > len({case.group for case in record.cases})
