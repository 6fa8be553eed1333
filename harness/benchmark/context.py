"""All that one `bench` command works with."""

import platform
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from harness.benchmark.clock import Clock
from harness.benchmark.setup import load_data, load_scorer
from harness.config.benchmark import Benchmark
from harness.config.options import Options
from harness.data.audit import audit, require_usable
from harness.data.corpus import Corpus
from harness.data.prepare import Data, fold_of
from harness.errors import UserError
from harness.evaluation.evaluation_set import EvaluationSet, Source
from harness.interfaces.component import Fidelity
from harness.results import Protocol, Row
from harness.storage.workspace import Workspace
from harness.terminal import say
from harness.tracking.store import Tracker
from harness.training import hardware
from harness.training.trainer import Trainer

PUBLISHED_SHARES = (0.1, 0.2)
LIBRARIES = ("fundus-harness", "torch", "timm", "albumentations", "optuna", "ray", "mlflow")


def choose_fidelity(benchmark: Benchmark, asked: Fidelity | None, on_gpu: bool) -> Fidelity:
    return asked or benchmark.fidelity or ("paper" if on_gpu else "quick")


def search_fidelity(benchmark: Benchmark, asked: Fidelity | None) -> Fidelity:
    """Heads always start small, on stored features."""
    return "smoke" if choose_fidelity(benchmark, asked, False) == "smoke" else "quick"


@dataclass(frozen=True)
class BenchmarkContext:
    """A benchmark's audited data, with the trainer and the MLflow experiment for it."""

    benchmark: Benchmark
    options: Options
    clock: Clock
    data: Data
    notes: list[str]
    trainer: Trainer
    tracker: Tracker
    reading_seconds: float
    cases: EvaluationSet
    fingerprint: str
    """Of the whole data, which the folds of a cross-validation share."""
    fold: tuple[int, int] | None = None

    @classmethod
    def open(cls, benchmark: Benchmark, options: Options, clock: Clock) -> "BenchmarkContext":
        """Read and audit the data. Whatever is wrong with it is raised here, before training."""
        if options.validation_only and options.protocol == "published":
            raise UserError("The published protocol reads the test part: drop --validation-only.")
        if options.folds and options.protocol == "published":
            raise UserError("--folds goes with the held-out protocol only.")
        workspace = Workspace.open(options.workdir, options.cache_dir)
        hardware.keep_to_allocation()
        say(f"Reading and auditing {benchmark.name}")
        started = clock.elapsed
        data = load_data(benchmark, options, workspace, clock, lenient=False)
        seconds = clock.elapsed - started
        found = audit(data)
        require_usable(data, found, options.skip_missing_images or benchmark.skip_missing_images)
        notes = ["synthetic images"] * data.dataset.synthetic + found.notes()
        corpus = _corpus(data, benchmark, options.protocol)
        trainer = Trainer(corpus, load_scorer(benchmark, data.task), workspace)
        if options.protocol == "held-out":
            counts = (f"{len(data.rows(part))} {part}" for part in found.counts)
            say(f"Images: {', '.join(counts)}. Labels: {len(data.task.labels)}, {data.task.kind}.")
        for note in notes:
            say(f"Note: {note}.")
        tracker = Tracker(workspace, benchmark.name, options.patient_data)
        source = Source(dataset=data.dataset.spec(), folder=data.folder)
        cases = EvaluationSet.of(data, found, trainer.scorer, source).saved(workspace)
        return cls(
            benchmark,
            options,
            clock,
            data,
            notes,
            trainer,
            tracker,
            seconds,
            cases,
            data.fingerprint,
        )

    def folds(self) -> list["BenchmarkContext"]:
        """Itself, or with --folds a session for each. None of those sees the test part."""
        if not (count := self.options.folds):
            return [self]
        sessions = []
        for number in range(1, count + 1):
            data = fold_of(self.data, number, count, self.benchmark.split)
            require_usable(data, self.cases.audit, skip_missing=True)
            trainer = replace(
                self.trainer, corpus=_corpus(data, self.benchmark, self.options.protocol)
            )
            cases = EvaluationSet.of(data, self.cases.audit, trainer.scorer, self.cases.source)
            cases.saved(trainer.workspace)
            fold = number, count
            sessions.append(replace(self, data=data, trainer=trainer, cases=cases, fold=fold))
        return sessions

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The parameters that every run has."""
        return {
            "benchmark_version": self.benchmark.version,
            "protocol": self.options.protocol,
            "fingerprint": self.fingerprint,
            "fold": self.fold,
            "hardware": hardware.describe(),
            "versions": {"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        }

    def row(self, name: str, fidelity: str, seed: int, **fields: Any) -> Row:
        """A row without figures yet."""
        return Row(
            name=name,
            fidelity=fidelity,
            seed=seed,
            protocol=self.options.protocol,
            version=self.benchmark.version,
            fingerprint=self.fingerprint,
            fold=self.fold,
            split=self.options.split or self.benchmark.split.name or "",
            cases=self.cases.key,
            score=self.trainer.scorer.primary,
            notes=self.notes,
            **fields,
        )


def _corpus(data: Data, benchmark: Benchmark, protocol: Protocol) -> Corpus:
    test = data.rows("test")
    corpus = Corpus(
        data.task,
        data.paths,
        data.digests,
        data.targets,
        data.groups,
        data.rows("train"),
        data.rows("validation"),
        test,
    )
    if protocol == "held-out":
        hidden = data.targets.copy()
        hidden[test] = np.nan
        return replace(corpus, targets=hidden)
    if benchmark.published_protocol == "best-test-epoch":
        return replace(corpus, train=np.flatnonzero(data.parts != "test"), validation=test)
    return replace(corpus, train=np.arange(len(data.ids)), resplit=PUBLISHED_SHARES)
