"""Whether one method really beats another."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from harness.errors import UserError, some, unknown
from harness.evaluation.cases import Cases
from harness.results import Difference, Row, Scores
from harness.review.statistics import Sample, differences
from harness.workspace import Workspace

SHORTEST_ID = 6


class Contender(BaseModel):
    name: str
    score: float
    """The mean over its seeds and folds."""
    seeds: int
    run_ids: list[str]
    form: str
    """If its name was run in several forms: the last one's fidelity and changes, which count."""
    difference: Difference | None = None
    """The first contender's score less this one's."""


class Comparison(BaseModel):
    benchmark: str
    score: str
    folds: int
    contenders: list[Contender]


def compare(
    names: Sequence[str],
    results: Mapping[str, Sequence[Row]],
    workspace: Workspace,
    cases: Callable[[], Cases] | None,
) -> Comparison:
    """`results` holds each benchmark's rows, newest first. `cases` reads the data, for files."""
    if len(names) < 2:
        raise UserError("Name at least two recipes, runs or prediction files to compare.")
    files = [name for name in names if Path(name).is_file()]
    stored = [name for name in names if name not in files]
    benchmark, rows = _common_league(stored, results, whole_only=bool(files))
    if files and not (rows or cases):
        raise UserError("Name the benchmark of these files with --benchmark, and its --data.")
    found: dict[str, list[list[Scores]]] = {}
    if files:
        data = Cases.load(workspace, rows[0].cases) if rows or cases is None else cases()
        found = {name: [[data.judge(workspace, data.read(Path(name)))]] for name in files}
    found |= {name: _by_seed(name, _named(name, rows)) for name in stored}
    score = rows[0].score if rows else data.score
    for name, seeds in found.items():
        if any(one.test.get(score) is None for folds in seeds for one in folds):
            raise UserError(f"The {score} of {name} is undefined, so it can't be compared.")
    first, *others = samples = [Sample.of(found[name], score) for name in names]
    gaps = [None, *differences([(first, other) for other in others])]
    contenders = [
        Contender(
            name=name,
            score=sample.by_seed.mean(),
            seeds=len(sample.by_seed),
            run_ids=[r.run_id for folds in found[name] for r in folds if isinstance(r, Row)],
            form=_form(_named(name, rows)),
            difference=gap,
        )
        for name, sample, gap in zip(names, samples, gaps, strict=True)
    ]
    folds = rows[0].league[1] if rows else 0
    return Comparison(benchmark=benchmark, score=score, folds=folds, contenders=contenders)


def _named(name: str, rows: Sequence[Row]) -> list[Row]:
    """A recipe's rows, or a run with the other folds of its cross-validation."""
    by_id = [row for row in rows if len(name) >= SHORTEST_ID and row.run_id.startswith(name)]
    runs = {(row.name, row.method, row.seed) for row in by_id}
    same = [row for row in rows if row.fold and (row.name, row.method, row.seed) in runs]
    return [row for row in rows if row.name == name] or same or by_id


def _common_league(
    names: Sequence[str], results: Mapping[str, Sequence[Row]], whole_only: bool
) -> tuple[str, list[Row]]:
    """The latest league in which all have a test score."""
    everything = [row for rows in results.values() for row in rows]
    for name in names:
        if not (rows := _named(name, everything)):
            raise unknown("recipe, run or file", name, {row.name for row in everything})
        if not any(row.test for row in rows):
            raise UserError(f"{name} has no test score. Run it without --validation-only.")
    fitting: dict[str, list[Row]] = {}
    for benchmark, newest_first in results.items():
        scored = [row for row in newest_first if row.test and not (whole_only and row.fold)]
        for league in sorted(dict.fromkeys(row.league for row in scored), key=lambda key: key[0]):
            rows = [row for row in scored if row.league == league]
            if all(_named(name, rows) for name in names):
                fitting.setdefault(benchmark, rows)
    if len(fitting) > 1:
        raise UserError(f"These could be from {some(list(fitting))}. Choose with --benchmark.")
    if names and not fitting:
        raise UserError(
            f"{some(names)} were not scored on the same images under the same protocol, so their "
            "difference would mean nothing."
        )
    return next(iter(fitting.items()), (next(iter(results), ""), []))


def _form(rows: Sequence[Row]) -> str:
    several = len({row.method for row in rows}) > 1
    return ", ".join([rows[0].fidelity, *rows[0].changes]) if several else ""


def _by_seed(name: str, rows: Sequence[Row]) -> list[list[Scores]]:
    """The seeds that have every fold, of the form that was run last."""
    rows = [row for row in rows if row.method == rows[0].method]
    count = rows[0].league[1] or 1
    seeds: dict[int, dict[int, Scores]] = {}
    for row in rows:
        seeds.setdefault(row.seed, {}).setdefault(row.fold[0] if row.fold else 0, row)
    whole = [[folds[k] for k in sorted(folds)] for folds in seeds.values() if len(folds) == count]
    if not whole:
        raise UserError(f"{name} has results for only some of its {count} folds.")
    return whole
