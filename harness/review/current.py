"""A benchmark's stored results as they stand today."""

from collections.abc import Sequence

from harness.evaluation.cases import Source
from harness.evaluation.corrections import Corrections
from harness.results import Row
from harness.review.rescoring import up_to_date
from harness.tracking.store import Tracker


class Results:
    """Rows, newest first, with today's figures. Those whose labels have changed say so."""

    def __init__(self, tracker: Tracker, rows: Sequence[Row], source: Source | None = None) -> None:
        self.tracker = tracker
        self.corrections = Corrections(tracker.workspace, [row.cases for row in rows], source)
        records = self.corrections.records
        changes = {key: self.corrections.changes(key) for key in records}
        self.rows = [up_to_date(row, tracker, records.get(row.cases)) for row in rows]
        for row in self.rows:
            row.outdated = changes.get(row.cases, "")
