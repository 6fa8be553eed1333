"""The labels as they are today, for results that were scored before someone corrected them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.errors import one_line
from harness.evaluation.evaluation_set import EvaluationSet, Source, targets_of
from harness.interfaces.dataset import Dataset
from harness.interfaces.task import Array, Task
from harness.registry import build
from harness.results import Row
from harness.storage.keys import file_key
from harness.storage.workspace import Workspace
from harness.terminal import say

NEW_LABELS = "the set of labels has changed"


class _Labels(NamedTuple):
    """The labels of a dataset, as read from one place."""

    task: Task
    ids: list[str]
    targets: Array
    contents: Sequence[Path | str]
    """Each image's file, or its digest."""


class Corrections:
    """Compares the labels that results were scored with to the dataset's current labels.

    A *record* is a result's stored `EvaluationSet`. Current labels are read from up to three
    places: the record's own data folder, the folder of the newest record with the same task and
    dataset settings, and `source`. The last one that lists an image decides. `rows` come newest
    first.
    """

    def __init__(self, workspace: Workspace, rows: Sequence[Row], source: Source | None) -> None:
        self._source, self._read, self._digest = source, cache(_read), cache(_digest)
        # A setting such as dataset.label=dme selects other labels, which is not a correction.
        self._settings = {
            row.cases: [change for change in row.changes if change.startswith("dataset")]
            for row in rows
        }
        found = {key: EvaluationSet.find(workspace, key) for key in self._settings}
        self.records = {key: record for key, record in found.items() if record}
        """The records that this work directory has, as they were stored."""
        if self.records and not (source or any(one.source for one in self.records.values())):
            say("To check these results against today's labels, name the benchmark's file.")

    def changes(self, key: str) -> str:
        """A phrase that says how the labels have changed since this record. Empty if not."""
        record = self.records[key]
        then, now = (_comparable(targets_of(one.cases)) for one in (record, self.now(key)))
        if count := int((then != now).any(axis=1).sum()):
            return f"the labels of {count} image{'s' * (count > 1)} have changed"
        return NEW_LABELS if any(one.task != record.task for one in self._today(key)) else ""

    def now(self, key: str) -> EvaluationSet:
        """The record with today's labels. An image that is no longer listed keeps its own."""
        record = self.records[key]
        task, targets = record.task, targets_of(record.cases)
        for today in self._today(key):
            if set(today.task.labels) <= set(task.labels) or not task.exclusive:
                self._correct(targets, record, today)
        known = np.where(np.isnan(targets), None, targets).tolist()  # type: ignore[call-overload]
        each = zip(record.cases, known, strict=True)
        cases = [case.model_copy(update={"targets": own}) for case, own in each]
        return record.model_copy(update={"cases": cases})

    def _correct(self, targets: Array, record: EvaluationSet, today: _Labels) -> None:
        """Write today's labels into `targets`.

        An id may have been given to another image since. So where the labels under an id differ,
        the image is looked up by its file's digest.
        """
        table = pd.DataFrame(today.targets, today.ids, list(today.task.labels))
        labels = table.reindex(columns=list(record.task.labels), fill_value=0).to_numpy(copy=True)
        labels[np.isnan(today.targets).all(axis=1)] = np.nan
        rows = table.index.get_indexer(pd.Index([case.id for case in record.cases]))
        agree = (rows >= 0) & (_comparable(labels[rows]) == _comparable(targets)).all(axis=1)
        if agree.all():
            return
        unclaimed = np.setdiff1d(np.arange(len(labels)), rows[agree])
        found: dict[object, int] = {}
        for row in unclaimed:
            digest = self._digest(today.contents[row])
            found |= {digest: row, (digest, today.ids[row]): row}
        for place in np.flatnonzero(~agree):
            if (case := record.cases[place]).digest in found:
                targets[place] = labels[found.get((case.digest, case.id), found[case.digest])]

    def _today(self, key: str) -> list[_Labels]:
        """This record's current labels from each place that has them, the deciding one last."""
        record, settings = self.records[key], self._settings[key]
        newest = next(
            other
            for name, other in self.records.items()
            if (other.task, self._settings[name]) == (record.task, settings)
        )
        own, latest, named = (
            source and self._read(source.model_dump_json())
            for source in (record.source, newest.source, None if settings else self._source)
        )
        if not latest and newest is not record:  # its data is gone
            ids, digests = zip(*((case.id, case.digest) for case in newest.cases), strict=True)
            latest = _Labels(newest.task, list(ids), targets_of(newest.cases), digests)
        return [one for one in (own if own is not latest else None, latest, named) if one]


def _comparable(targets: Array) -> Array:
    """Blank labels become -1, since NaN doesn't equal itself."""
    return np.asarray(np.nan_to_num(targets, nan=-1))


def _read(source_json: str) -> _Labels | None:
    """None if the labels can't be read. It takes JSON so that calls can be cached."""
    source = Source.model_validate_json(source_json)
    if not source.folder.is_dir():
        return None
    try:
        listing = build(Dataset, source.dataset).read(source.folder)
    except Exception as error:  # a plugin's reader may fail in any way
        say(f"Can't check whether the labels in {source.folder} have changed. {one_line(error)}")
        return None
    present = [(example, example.path) for example in listing.examples if example.path]
    if not present or len({example.id for example, _ in present}) < len(present):
        return None
    targets = np.array([example.targets for example, _ in present], dtype=np.float32)
    return _Labels(listing.task, [e.id for e, _ in present], targets, [p for _, p in present])


def _digest(content: Path | str) -> str:
    with suppress(OSError):
        return content if isinstance(content, str) else file_key(content)
    return ""
