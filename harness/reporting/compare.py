"""Paired tests of whether one method beats others on the same images."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from harness.errors import UserError
from harness.evaluation.corrections import NEW_LABELS
from harness.evaluation.evaluation_set import EvaluatedImage, EvaluationSet, Source
from harness.interfaces.task import Array
from harness.reporting import lookup
from harness.reporting.current import Results, model_files
from harness.reporting.statistics import Sample, differences, score_of
from harness.results import Difference, Row, Scores
from harness.storage.workspace import Workspace
from harness.tracking.store import Tracker
from harness.training.manifest import Evidence

Part = Literal["test", "validation"]


class Contender(BaseModel):
    """One method in a comparison, and its difference from the first."""

    name: str
    score: float
    """The mean over its seeds and folds."""
    seeds: int
    run_ids: list[str]
    form: str
    """If this name was run with several settings: those of the latest, which is the one used."""
    warnings: list[str] = []
    difference: Difference | None = None
    """The first contender's score less this one's."""


class Comparison(BaseModel):
    """Paired tests of one method against others, on the same images."""

    benchmark: str
    score: str
    folds: int
    part: Part = "test"
    contenders: list[Contender]
    notes: list[str] = []
    """What the reader must know about the images and labels that were used."""


class _Predictions(NamedTuple):
    """Some images, and one model's probabilities for them."""

    cases: list[EvaluatedImage]
    probabilities: Array

    def at(self, wanted: Sequence[EvaluatedImage]) -> Array:
        """The probabilities for these images, matched by digest, and among duplicates by id."""
        rows: dict[object, int] = {case.digest: row for row, case in enumerate(self.cases)}
        rows |= {(case.digest, case.id): row for row, case in enumerate(self.cases)}
        return self.probabilities[[rows.get((c.digest, c.id), rows[c.digest]) for c in wanted]]


def compare(
    names: Sequence[str],
    stored: Mapping[str, Sequence[Row]],
    workspace: Workspace,
    source: Source | None,
    cases: Callable[[], EvaluationSet] | None,
) -> Comparison:
    """Test the first of these recipes, runs or prediction files against each of the others.

    `stored` holds each benchmark's rows, newest first. `cases` loads the data, which only
    prediction files need.
    """
    if len(names) < 2:
        raise UserError("Name at least two recipes, runs or prediction files to compare.")
    files = [name for name in dict.fromkeys(names) if Path(name).is_file()]
    runs = [name for name in names if name not in files]
    benchmark = lookup.benchmark_of(runs, stored)
    rows = [row for row in stored.get(benchmark, []) if not (files and row.fold)]
    if files and not runs:
        rows = [row for row in rows if row.protocol == "held-out"]
    if not rows and runs:
        raise lookup.unlike(names)
    if not rows or (source and not runs):
        if not cases:
            raise UserError("Name the benchmark of these files with --benchmark, and its --data.")
        data = cases()
        judged = {n: [[data.judge(workspace, data.read(Path(n)))]] for n in files}
        contenders, notes = _contenders(names, data.score, judged, {}, {}), data.audit.notes()
        return Comparison(
            benchmark=benchmark, score=data.score, folds=0, contenders=contenders, notes=notes
        )

    results = Results(Tracker(workspace, benchmark), rows, source)
    chosen = lookup.comparable(runs, results.rows)
    forms = {name: _form(own) for name, own in chosen.items()}
    chosen = {name: [r for r in own if r.method == own[0].method] for name, own in chosen.items()}
    untested = [name for name, own in chosen.items() if not any(row.test for row in own)]
    if untested and files:
        raise UserError(
            f"{untested[0]} has no test score to set beside a file of test predictions."
        )
    part: Part = "validation" if untested else "test"
    seeds = {
        n: lookup.by_seed(n, [r for r in own if untested or r.test]) for n, own in chosen.items()
    }
    used = [row for each in seeds.values() for folds in each for row in folds]
    newest = max(used or results.rows, key=lambda row: row.logged_at)
    notes = []
    found: Mapping[str, Sequence[Sequence[Scores]]] = seeds
    read = {n: _read_file(Path(n), results, newest, cases if source else None) for n in files}
    if files or not all(_can_use_stored(row, newest, part) for row in used):
        found, notes = _scored_again(results, seeds, read, newest, part)
    return Comparison(
        benchmark=benchmark,
        score=newest.score,
        folds=newest.league.folds,
        part=part,
        contenders=_contenders(names, newest.score, found, seeds, forms),
        notes=notes + [f"the split is {newest.split}"] * bool(newest.split) + newest.notes,
    )


def _can_use_stored(row: Row, newest: Row, part: Part) -> bool:
    """Whether the row's figures are for the images and labels that this comparison needs."""
    return row.league == newest.league and not row.outdated and bool(row.test) == (part == "test")


def _scored_again(
    results: Results,
    seeds: Mapping[str, list[list[Row]]],
    files: Mapping[str, _Predictions],
    newest: Row,
    part: Part,
) -> tuple[dict[str, list[list[Scores]]], list[str]]:
    """Score every method again, on the images that they all share and with today's labels.

    Returns each method's scores by seed and fold, and notes for the reader.
    """
    found: dict[str, list[list[Scores]]] = {n: [[] for _ in each] for n, each in seeds.items()}
    workspace, shared, every = results.tracker.workspace, 0, 0
    for fold in range(newest.league.folds or 1):
        rows = [folds[fold] for each in seeds.values() for folds in each]
        predicted = {row.run_id: _stored_predictions(results, row, part) for row in rows}
        latest = max(rows or [newest], key=lambda row: row.logged_at)
        data = results.corrections.now(latest.cases)
        digests = [
            {case.digest for case in one.cases} for one in (*predicted.values(), *files.values())
        ]
        images = [case for case in data.part(part) if all(case.digest in own for own in digests)]
        tasks = {results.record(row).task for row in rows}
        if not images or len(tasks) > 1:
            raise lookup.unlike([*seeds, *files])
        shared += len(images)
        every += len(images) + len(set().union(*digests) - {case.digest for case in images})
        for name, each in seeds.items():
            for own, folds in zip(found[name], each, strict=True):
                own.append(data.figures(predicted[folds[fold].run_id].at(images), images))
        for name, whole in files.items():
            found[name] = [[data.judge(workspace, whole.at(images), images)]]
    notes = [f"compared on the {shared} {part} images that they share, of {every}"]
    notes *= shared < every
    used = [row for each in seeds.values() for folds in each for row in folds] or [newest]
    if changed := next((row.outdated for row in used if row.outdated), ""):
        which = "the earlier ones" if changed == NEW_LABELS else "today's labels"
        notes.append(f"{changed} since training, and {which} are used")
    return found, notes


def _read_file(
    file: Path, results: Results, newest: Row, today: Callable[[], EvaluationSet] | None
) -> _Predictions:
    """Read a file for the test part of the newest result, an older one, or today's data."""
    own = results.record(newest)
    try:
        return _Predictions(own.part("test"), own.read(file))
    except UserError:
        keys = dict.fromkeys(row.cases for row in results.rows if not row.fold)
        stored = filter(None, map(results.corrections.records.get, keys))
        for data in chain(stored, (read() for read in [today] if read)):
            with suppress(UserError):
                if data.task == own.task:
                    return _Predictions(data.part("test"), data.read(file))
        raise


def _stored_predictions(results: Results, row: Row, part: Part) -> _Predictions:
    cases = results.record(row).part(part)
    with model_files(results.tracker, row.run_id) as folder:
        evidence = Evidence.load(folder, part)
    if not evidence or len(evidence.probabilities) != len(cases):
        raise UserError(
            f"{row.label} has no stored prediction for each {part} image. Run it again."
        )
    return _Predictions(cases, np.asarray(evidence.probabilities))


def _contenders(
    names: Sequence[str],
    score: str,
    found: Mapping[str, Sequence[Sequence[Scores]]],
    runs: Mapping[str, list[list[Row]]],
    forms: Mapping[str, str],
) -> list[Contender]:
    """Test the first name against the others. `found` has their scores by seed and fold."""
    for name, seeds in found.items():
        for one in chain.from_iterable(seeds):
            if score_of(one, score) is None:
                raise UserError(f"The {score} of {name} is undefined, so it can't be compared.")
            if not one.jackknife:
                why = one.no_interval.get(score, "too few patients decide it")
                raise UserError(f"The {score} of {name} can't be compared: {why}.")
    first, *others = samples = [Sample.of(found[name], score) for name in names]
    gaps = [None, *differences([(first, other) for other in others])]
    return [
        Contender(
            name=name,
            score=sample.by_seed.mean(),
            seeds=len(sample.by_seed),
            run_ids=[row.run_id for folds in runs.get(name, []) for row in folds],
            form=forms.get(name, ""),
            warnings=list({w: 0 for folds in found[name] for one in folds for w in one.warnings}),
            difference=gap,
        )
        for name, sample, gap in zip(names, samples, gaps, strict=True)
    ]


def _form(rows: Sequence[Row]) -> str:
    """The newest row's fidelity and changes, if the rows have different settings."""
    several = len({row.method for row in rows}) > 1
    return ", ".join([rows[0].fidelity, *rows[0].changes]) if several else ""
