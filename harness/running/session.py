"""All that one `bench` command works with."""

import platform
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from harness.config.benchmark import Benchmark
from harness.config.options import Options
from harness.data.audit import audit, require_usable
from harness.data.corpus import Corpus
from harness.data.prepare import Data
from harness.errors import UserError
from harness.interfaces.component import Fidelity
from harness.results import Row
from harness.running.clock import Clock
from harness.running.setup import load_data, load_scorer
from harness.terminal import say
from harness.tracking.store import Tracker
from harness.training import hardware
from harness.training.trainer import Trainer
from harness.workspace import Workspace

PUBLISHED_SHARES = (0.1, 0.2)
LIBRARIES = ("fundus-harness", "torch", "timm", "albumentations", "optuna", "ray", "mlflow")


def choose_fidelity(benchmark: Benchmark, options: Options) -> Fidelity:
    return options.fidelity or benchmark.fidelity or ("paper" if hardware.on_gpu() else "quick")


@dataclass(frozen=True)
class Session:
    benchmark: Benchmark
    options: Options
    clock: Clock
    data: Data
    notes: list[str]
    trainer: Trainer
    tracker: Tracker

    @classmethod
    def open(cls, benchmark: Benchmark, options: Options, clock: Clock) -> "Session":
        """Read and audit the data. Whatever is wrong with it is raised here, before training."""
        if options.validation_only and options.protocol == "published":
            raise UserError("The published protocol reads the test part: drop --validation-only.")
        workspace = Workspace.open(options.workdir)
        say(f"Reading and auditing {benchmark.name}")
        data = load_data(benchmark, options, workspace, clock, lenient=False)
        found = audit(data)
        require_usable(data, found, options.skip_missing_images or benchmark.skip_missing_images)
        notes = ["synthetic images"] * data.dataset.synthetic + found.notes()
        corpus = _corpus(data, benchmark, options)
        trainer = Trainer(corpus, load_scorer(benchmark, data.task), workspace)
        if options.protocol == "held-out":
            counts = (f"{len(data.rows(part))} {part}" for part in found.counts)
            say(f"Images: {', '.join(counts)}. Labels: {len(data.task.labels)}, {data.task.kind}.")
        for note in notes:
            say(f"Note: {note}.")
        tracker = Tracker(workspace, benchmark.name)
        return cls(benchmark, options, clock, data, notes, trainer, tracker)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The parameters that every run has."""
        return {
            "benchmark_version": self.benchmark.version,
            "protocol": self.options.protocol,
            "fingerprint": self.data.fingerprint,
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
            fingerprint=self.data.fingerprint,
            score=self.trainer.scorer.primary,
            notes=self.notes,
            **fields,
        )


def _corpus(data: Data, benchmark: Benchmark, options: Options) -> Corpus:
    test = data.rows("test")
    corpus = Corpus(
        data.task,
        data.paths,
        data.digests,
        data.targets,
        data.rows("train"),
        data.rows("validation"),
        test,
    )
    if options.protocol == "held-out":
        hidden = data.targets.copy()
        hidden[test] = np.nan
        return replace(corpus, targets=hidden)
    if benchmark.published_protocol == "best-test-epoch":
        return replace(corpus, train=np.flatnonzero(data.parts != "test"), validation=test)
    return replace(corpus, train=np.arange(len(data.ids)), resplit=PUBLISHED_SHARES)
