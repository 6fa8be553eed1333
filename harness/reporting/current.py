"""Stored results, brought up to date with the current scoring rules and labels."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.evaluation.corrections import Corrections
from harness.evaluation.evaluation_set import EvaluationSet, Source
from harness.reporting.rescoring import NOT_REPEATED, rescored
from harness.results import SCORING, Row
from harness.tracking.address import team_uri
from harness.tracking.store import Run, Tracker
from harness.training.manifest import Evidence, Manifest


class Results:
    """A benchmark's stored rows, newest first.

    Rows from an earlier release are scored again. Rows whose labels have changed are marked as
    outdated.
    """

    def __init__(self, tracker: Tracker, rows: Sequence[Row], source: Source | None = None) -> None:
        self.tracker = tracker
        self.corrections = Corrections(tracker.workspace, rows, source)
        records = self.corrections.records
        changes = {key: self.corrections.changes(key) for key in records}
        self.rows = [_up_to_date(row, tracker, records.get(row.cases)) for row in rows]
        for row in self.rows:
            row.outdated = changes.get(row.cases, "")

    def record(self, row: Row) -> EvaluationSet:
        """The record of the row's data. Raises UserError if it is not in this work directory."""
        found = self.corrections.records.get(row.cases)
        return found or EvaluationSet.load(self.tracker.workspace, row.cases)


def _up_to_date(row: Row, tracker: Tracker, record: EvaluationSet | None) -> Row:
    """The row, scored by the current rules. New figures are saved, but not to a team's server."""
    if row.scoring >= SCORING:
        return row
    with model_files(tracker, row.run_id) as folder:
        new = rescored(row, folder, record)
        if team_uri() or NOT_REPEATED in new.no_interval.values():
            return new
        task, shown = Manifest.load(folder).task, "test" if row.test else "validation"
        if record and task.binary and (evidence := Evidence.load(folder, shown)):
            from harness.evaluation.plots import save_plots  # slow to import

            outcomes = record.scorer.outcomes(evidence.targets, evidence.probabilities)
            save_plots(outcomes, f"{row.label}, {shown} part", folder.parent)
    Run(tracker, row.run_id, is_new=False).log_row(new)
    return new


@contextmanager
def model_files(tracker: Tracker, run_id: str) -> Iterator[Path]:
    """A folder with a result's manifest and predictions. It lacks any that can't be found."""
    if not team_uri():
        yield tracker.workspace.run_files(run_id) / "model"
        return
    with tempfile.TemporaryDirectory() as scratch:
        for file in tracker.client.list_artifacts(run_id, "model"):
            if Path(file.path).stem in ("manifest", "validation", "test"):
                tracker.client.download_artifacts(run_id, file.path, scratch)
        yield Path(scratch, "model")
