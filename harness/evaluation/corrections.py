"""The labels as they are today, for results that were scored before someone corrected them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.config.benchmark import Benchmark
from harness.config.options import Options
from harness.data.prepare import locate
from harness.errors import UserError, cause
from harness.evaluation.cases import Cases, Source, targets_of
from harness.interfaces.dataset import Dataset
from harness.interfaces.task import Array, Task
from harness.registry import build
from harness.stores.keys import file_key
from harness.terminal import say
from harness.workspace import Workspace


def source_of(benchmark: Benchmark, options: Options, workspace: Workspace) -> Source:
    dataset, folder = locate(benchmark, options, workspace)
    return Source(
        dataset=dataset.spec(), folder=dataset.unpack(folder, workspace.cache("unpacked"))
    )


class _Labels(NamedTuple):
    task: Task
    ids: list[str]
    targets: Array
    contents: Sequence[Path | str]
    """Each image's file, or its digest."""


class Corrections:
    """A benchmark's records of its data, set against today's labels.

    Those are read from where each record's were, or else from `source`. If there is neither, the
    newest record has them. `keys` name the records, newest first.
    """

    def __init__(
        self, workspace: Workspace, keys: Sequence[str], source: Source | None = None
    ) -> None:
        self._source = source
        self._read: dict[str, _Labels | None] = {}
        self.records: dict[str, Cases] = {}
        """Those that are in this work directory, as they were stored."""
        for key in dict.fromkeys(keys):
            with suppress(UserError):
                self.records[key] = Cases.load(workspace, key)

    def changes(self, key: str) -> str:
        """How the labels have changed since that record, or nothing."""
        if not (record := self.records.get(key)):
            return ""
        if self._today(record).task != record.task:
            return "the set of labels has changed"
        then, now = (np.nan_to_num(targets_of(r.cases), nan=-1) for r in (record, self.now(key)))
        count = int((then != now).any(axis=1).sum())
        return f"the labels of {count} image{'s' * (count > 1)} have changed" * bool(count)

    def now(self, key: str) -> Cases:
        """The record with today's labels. An image that is no longer listed keeps its own."""
        record = self.records[key]
        today, labels = self._today(record), record.task.labels
        if record.task.exclusive and not set(today.task.labels) <= set(labels):
            raise UserError("The data has new classes since these results. Run them again.")
        rows = {id: row for row, id in enumerate(today.ids)}
        moved: dict[str, int] = {}
        if not rows.keys() >= (ids := {case.id for case in record.cases}):
            # Moving a file to another class's folder corrects its label, and changes its id.
            moved = {_digest(today.contents[row]): row for id, row in rows.items() if id not in ids}
        cases = []
        for case in record.cases:
            if (row := rows.get(case.id, moved.get(case.digest))) is not None:
                given = dict(zip(today.task.labels, today.targets[row].tolist(), strict=True))
                absent = np.nan if np.isnan(today.targets[row]).all() else 0
                targets = (given.get(label, absent) for label in labels)
                case = case.model_copy(update={"targets": [t if t == t else None for t in targets]})
            cases.append(case)
        return record.model_copy(update={"cases": cases})

    def _today(self, record: Cases) -> _Labels:
        alike = [other for other in self.records.values() if other.task == record.task]
        if record.source:
            alike = [other for other in alike if other.source == record.source]
        for source in filter(None, (alike[0].source, self._source)):
            if (key := source.model_dump_json()) not in self._read:
                self._read[key] = _read(source)
            if found := self._read[key]:
                return found
        cases = alike[0].cases
        return _Labels(
            record.task, [c.id for c in cases], targets_of(cases), [c.digest for c in cases]
        )


def _read(source: Source) -> _Labels | None:
    if not source.folder.is_dir():
        return None
    try:
        listing = build(Dataset, source.dataset).read(source.folder)
    except Exception as error:  # a plugin's reader may fail in any way
        say(f"Can't check whether the labels in {source.folder} have changed. {cause(error)}")
        return None
    present = [(example, example.path) for example in listing.examples if example.path]
    targets = np.array([example.targets for example, _ in present])
    return _Labels(listing.task, [e.id for e, _ in present], targets, [p for _, p in present])


def _digest(content: Path | str) -> str:
    with suppress(OSError):
        return content if isinstance(content, str) else file_key(content)
    return ""
