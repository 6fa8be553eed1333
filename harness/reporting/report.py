"""One self-contained HTML page about a benchmark's results and one of its models."""

import base64
from collections.abc import Sequence
from io import BytesIO
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from harness.data.images import UnreadableImageError, read_image
from harness.errors import UserError, unknown_name
from harness.evaluation.evaluation_set import EvaluatedImage, EvaluationSet, targets_of
from harness.evaluation.plots import plain_text, plots
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Array
from harness.reporting import charts
from harness.reporting.history import LoggedTrials
from harness.reporting.lookup import SHORTEST_ID, by_id
from harness.reporting.sheet import TextTable, caveats, figure, number, sheets
from harness.results import Report, Row
from harness.tracking.store import Tracker

MOST_RANKED = 40
WORST_ERRORS = 12
MOST_VALUES = 20
"""A column with more values is split into quartiles if numeric, or has its rare ones merged."""
THUMBNAIL = 256


def render(
    board: Report, tracker: Tracker, run: str | None, by: Sequence[str], patient_data: bool
) -> str:
    if run and len(run) < SHORTEST_ID:
        raise UserError(f"Give at least {SHORTEST_ID} characters of the run's id; got {run!r}.")
    scored = [row for row in (by_id(run, board.rows) if run else board.rows) if row.test]
    if not scored:
        what = f"no run {run}" if run else "no result"
        raise UserError(f"{board.benchmark} has {what} with a test score in this work directory.")
    row, workspace = scored[0], tracker.workspace
    cases = EvaluationSet.load(workspace, row.cases)
    if row.protocol == "published" or not row.predictions:
        raise UserError("A report needs a held-out result whose predictions are in --workdir.")
    test, probabilities = cases.part("test"), cases.read(workspace.predictions(row.run_id))
    outcomes = cases.scorer.outcomes(targets_of(test), probabilities)
    rivals = [r for r in board.rows if r.test and (r.league, r.fold) == (row.league, row.fold)]
    columns = dict.fromkeys([*(["source"] if row.per_source else []), *by])
    with plain_text():
        context = {
            "benchmark": board.benchmark,
            "row": row,
            "sheets": sheets(board),
            "ranking": _data_uri(charts.ranking(rivals[:MOST_RANKED])),
            "scorings": cases.scorings(workspace),
            "figures": _figures(row),
            "labels": _per_label(row, outcomes),
            "plots": {name: _data_uri(plot) for name, plot in plots(outcomes, "")},
            "groups": [_by_column(cases, probabilities, column) for column in columns],
            "errors": _worst_errors(test, outcomes, patient_data),
            "audit": _audit(cases),
            "search": _search(tracker, rivals, row),
        }
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report.html").render(context)


def _data_uri(picture: Figure | Image.Image) -> str:
    buffer = BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format=(kind := "png"), dpi=110)
    else:
        picture.save(buffer, kind := "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _figures(row: Row) -> TextTable:
    notes = [f"Outdated: {row.outdated} since it was run."] * bool(row.outdated) + caveats(row)
    cells = [[name, figure(row, name)] for name in row.test]
    return TextTable("", ["", "test (95%)"], cells, notes)


def _per_label(row: Row, outcomes: Outcomes) -> TextTable:
    cells = [
        [label, *map(number, figures.values()), *(f"{n[0, i]:.0f}" for n in outcomes.counts)]
        for i, (label, figures) in enumerate(row.per_label.items())
    ]
    rule = "the likeliest class" if outcomes.task.exclusive else "a probability of 0.5"
    header = ["label", "AUC", "AP", "F1", "true +", "false +", "false -", "true -"]
    return TextTable("", header, cells, [f"F1 and the counts decide by {rule}."])


def _by_column(cases: EvaluationSet, probabilities: Array, column: str) -> TextTable:
    test = cases.part("test")
    tables = [{"source": case.source} | case.metadata for case in test]
    if column not in (known := {name for table in tables for name in table}):
        raise unknown_name("metadata column", column, known)
    values = _grouped(np.array([table.get(column) or "not given" for table in tables]))
    cells, notes = [], []
    for value in np.unique(values):
        rows = values == value
        scores = cases.figures(probabilities[rows], list(compress(test, rows)))
        cells.append([str(value), str(rows.sum()), figure(scores, cases.score)])
        if why := scores.no_interval.get(cases.score):
            notes.append(f"No interval for {value}: {why}.")
    return TextTable("", [column, "images", f"{cases.score} (95%)"], cells, notes)


def _grouped(values: Array) -> Array:
    if len(set(values)) <= MOST_VALUES:
        return values
    numbers = pd.to_numeric(pd.Series(values), errors="coerce")
    if (numbers.isna() & (values != "not given")).any():
        commonest = pd.Series(values).value_counts().index[:MOST_VALUES]
        return np.where(np.isin(values, commonest), values, "all others")
    quartiles = pd.qcut(numbers, 4, precision=1, duplicates="drop")
    return np.array([str(q) if isinstance(q, pd.Interval) else "not given" for q in quartiles])


def _worst_errors(
    test: Sequence[EvaluatedImage], outcomes: Outcomes, patient_data: bool
) -> list[dict[str, Any]]:
    wrong = np.nan_to_num(np.abs(outcomes.targets - outcomes.probabilities))
    wrong *= outcomes.decisions != outcomes.targets
    labels, errors = np.array(outcomes.task.labels), []
    for row in np.argsort(-wrong.max(axis=1), kind="stable")[:WORST_ERRORS]:
        if wrong[row].any():
            predicted = outcomes.probabilities[row]
            shown = np.flatnonzero((outcomes.targets[row] == 1) | outcomes.decisions[row])
            errors.append(
                {
                    "name": test[row].id if patient_data else "",
                    "picture": _thumbnail(test[row]) if patient_data else "",
                    "true": ", ".join(labels[outcomes.targets[row] == 1]) or "none",
                    "said": ", ".join(f"{labels[i]} {predicted[i]:.2f}" for i in shown),
                }
            )
    return errors


def _thumbnail(case: EvaluatedImage) -> str:
    try:
        picture = Image.fromarray(read_image(case.path, THUMBNAIL))
    except UnreadableImageError as error:
        raise UserError(f"{error} --patient-data needs the data where it was.") from None
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    return _data_uri(picture)


def _audit(cases: EvaluationSet) -> list[TextTable]:
    found = cases.audit
    counts = [("all images", found.counts), *found.sources.items(), *found.labels.items()]
    cells = [[name, *map(str, parts.values())] for name, parts in counts]
    findings = [[what, str(len(items))] for what, items in found.findings().items()]
    return [
        TextTable("", ["finding", "count"], findings, []),
        TextTable("", ["", *found.counts], cells, []),
    ]


def _search(tracker: Tracker, rivals: Sequence[Row], row: Row) -> dict[str, str] | None:
    """Charts of the search that found this model, or else the best-ranked searched model."""
    if not (searched := [one for one in (row, *rivals) if one.search_id]):
        return None
    trials = tracker.trials(searched[0].search_id)
    history = LoggedTrials.of(trials, row.score, tracker.client.get_metric_history)
    if history.trials.empty:
        return None
    shares = history.importance()
    return {
        "name": searched[0].label,
        "history": _data_uri(charts.search_history(history, row.score)),
        "importance": _data_uri(charts.importance(shares, history.epoch)) if shares else "",
    }
