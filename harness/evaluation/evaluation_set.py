"""A record of the data behind a result, so that reviewing it needs no data folder."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel

from harness.data.findings import Audit
from harness.errors import UserError
from harness.evaluation.predictions import read_predictions
from harness.evaluation.scoring import Scorer
from harness.interfaces.metric import Metric
from harness.interfaces.task import Array, Task
from harness.registry import build
from harness.results import Scored
from harness.storage.files import atomic
from harness.storage.keys import key_of
from harness.storage.workspace import Workspace

if TYPE_CHECKING:
    from harness.data.prepare import Data


class EvaluatedImage(BaseModel):
    """One image of an `EvaluationSet`: its file, part, group and labels."""

    id: str
    path: Path
    digest: str
    part: str
    group: int
    source: str
    metadata: dict[str, str]
    targets: list[float | None]

    @classmethod
    def of(cls, data: "Data", row: int) -> Self:
        example = data.examples[row]
        return cls(
            id=example.id,
            path=data.paths[row],
            digest=data.digests[row],
            part=data.parts[row],
            group=data.groups[row],
            source=example.source,
            metadata=dict(example.metadata),
            targets=[None if np.isnan(target) else target for target in example.targets],
        )


class Source(BaseModel):
    """A dataset and its folder, from which the labels can be read again."""

    dataset: dict[str, Any]
    folder: Path


class EvaluationSet(BaseModel):
    """The images, labels and metrics with which a result was scored.

    It names patients' files, so it stays in the work directory and never goes to MLflow.
    """

    fingerprint: str
    task: Task
    metrics: list[dict[str, Any]]
    score: str
    audit: Audit
    cases: list[EvaluatedImage]
    source: Source | None = None

    @classmethod
    def of(cls, data: "Data", audit: Audit, scorer: Scorer, source: Source | None = None) -> Self:
        return cls(
            fingerprint=data.fingerprint,
            task=data.task,
            metrics=[metric.spec() for metric in scorer.metrics],
            score=scorer.primary,
            audit=audit,
            cases=[EvaluatedImage.of(data, row) for row in np.flatnonzero(~data.dropped).tolist()],
            source=source,
        )

    @classmethod
    def find(cls, workspace: Workspace, key: str) -> Self | None:
        """The record with this key, or None if the work directory doesn't have it."""
        if not (path := workspace.cases(key)).exists():
            return None
        return cls.model_validate_json(path.read_bytes())._with_paths(workspace.root.joinpath)

    @classmethod
    def load(cls, workspace: Workspace, key: str) -> Self:
        """The record with this key. Raises UserError if the work directory doesn't have it."""
        if found := cls.find(workspace, key):
            return found
        raise UserError(
            f"This needs the work directory in which the model was trained, and that is not "
            f"{workspace.root}. Pass it with --workdir."
        )

    def _with_paths(self, change: Callable[[Path], Path]) -> Self:
        cases = [case.model_copy(update={"path": change(case.path)}) for case in self.cases]
        source = self.source and self.source.model_copy(
            update={"folder": change(self.source.folder)}
        )
        return self.model_copy(update={"cases": cases, "source": source})

    @cached_property
    def key(self) -> str:
        return key_of(
            self.fingerprint, self.metrics, self.score, [case.source for case in self.cases]
        )

    def saved(self, workspace: Workspace) -> Self:
        portable = self._with_paths(workspace.portable)
        with atomic(workspace.cases(self.key)) as path:
            path.write_text(portable.model_dump_json(), encoding="utf-8")
        return self

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.task, tuple(build(Metric, spec) for spec in self.metrics), self.score)

    def part(self, name: str) -> list[EvaluatedImage]:
        return [case for case in self.cases if case.part == name]

    def read(self, path: Path) -> Array:
        """Read a predictions file for the test part."""
        return read_predictions(path, [case.id for case in self.part("test")], self.task)

    def judge(
        self,
        workspace: Workspace,
        probabilities: Array,
        scored: Sequence[EvaluatedImage] = (),
        targets: Array | None = None,
    ) -> Scored:
        """Score predictions for `scored`, by default the test part, and record the scoring.

        The report says how often the test part was scored. The same predictions count once.
        """
        scored = scored or self.part("test")
        (folder := self._scorings_folder(workspace)).mkdir(parents=True, exist_ok=True)
        (folder / key_of(probabilities.astype(np.float32).tolist())).touch()
        return self.figures(probabilities, scored, targets)

    def figures(
        self, probabilities: Array, scored: Sequence[EvaluatedImage], targets: Array | None = None
    ) -> Scored:
        """Score predictions for these images, without recording a scoring of the test part."""
        groups, sources = np.array([c.group for c in scored]), np.array([c.source for c in scored])
        targets = targets_of(scored) if targets is None else targets
        scores = self.scorer.report(targets, probabilities, groups, sources)
        return Scored(
            **dict(scores) | {"notes": self.audit.notes()},
            images=int(np.isfinite(targets).any(axis=1).sum()),
            unlabelled=[case.id for case in scored if None in case.targets],
        )

    def scorings(self, workspace: Workspace) -> int:
        """How many different sets of predictions have been scored on this test part."""
        return len(list(self._scorings_folder(workspace).glob("*")))

    def _scorings_folder(self, workspace: Workspace) -> Path:
        return workspace.scorings / key_of(sorted(case.digest for case in self.part("test")))


def targets_of(cases: Sequence[EvaluatedImage]) -> Array:
    return np.array([case.targets for case in cases], dtype=np.float32)
