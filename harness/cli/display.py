"""Results as text for a terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from itertools import groupby
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel
from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from harness.errors import some
from harness.results import Report, Row, Scores
from harness.terminal import duration

if TYPE_CHECKING:
    from harness.catalogue import Catalogue
    from harness.data.audit import Audit

M = TypeVar("M", bound=BaseModel)
Lines = Iterator[RenderableType]


def stdout_kept_clean() -> AbstractContextManager[object]:
    """Whatever a plugin or library prints goes to stderr."""
    return redirect_stdout(sys.stderr)


def show(result: M, as_json: bool, render: Callable[[M], Lines]) -> None:
    if as_json:
        print(result.model_dump_json(indent=1))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for item in render(result):
        console.print(item, soft_wrap=isinstance(item, str))


def results(report: Report) -> Lines:
    yield from _league(report.benchmark, report.rows)
    if len(report.rows) == 1 and report.rows[0].test:
        yield from scores(report.rows[0])
        yield f"Predictions: {report.rows[0].predictions}"
    yield from _over_seeds(report)


def ranking(report: Report) -> Lines:
    if not report.rows:
        yield f"No results for {report.benchmark} in this work directory yet."
    for _, rows in groupby(report.rows, lambda row: row.league):
        yield from _league(report.benchmark, list(rows))
    yield from _over_seeds(report)


def _league(benchmark: str, rows: Sequence[Row]) -> Lines:
    first, score = rows[0], rows[0].score
    yield f"\n{benchmark} v{first.version}, {first.protocol} protocol, data {first.fingerprint[:8]}"
    if first.protocol == "published":
        yield "These figures are inflated by the papers' protocol, and rank with no others."
    footnotes: list[str] = []
    cells = []
    for row in rows:
        notes = [*row.changes, *([f"failed: {row.error}"] if row.error else [])]
        if row.published and score not in row.published:
            notes += [_beside_published(row)]
        footnotes += [note for note in notes if note not in footnotes]
        name = row.name + (f" (seed {row.seed})" if row.seed else "")
        name += "".join(f" [{footnotes.index(note) + 1}]" for note in notes)
        cells.append(
            [
                name + (f"\n  {row.title}" if row.title not in ("", row.name) else ""),
                row.fidelity,
                _number(row.validation.get(score)) if row.validation else row.status,
                _estimate(row, score) if row.test else "",
                _number(row.published[score]) if score in row.published else "",
                duration(row.seconds) if row.status == "finished" else "",
            ]
        )
    yield _table([score, "fidelity", "valid.", "test (95%)", "paper", "time"], cells)
    yield from (f"[{number}] {note}" for number, note in enumerate(footnotes, 1))
    yield from (f"Note: {note}." for note in first.notes)


def _beside_published(row: Row) -> str:
    pairs = (
        f"{name} {_number(row.test.get(name)) if row.test else '-'} (paper {value:.3f})"
        for name, value in row.published.items()
    )
    return f"{row.name}: {', '.join(pairs)}"


def _over_seeds(report: Report) -> Lines:
    if spreads := report.over_seeds:
        cells = [
            [s.name, str(len(s.seeds)), s.part, f"{s.mean[name]:.3f} ± {s.std[name]:.3f}"]
            for s in spreads
            if (name := s.score) in s.mean
        ]
        yield _table(["over seeds", "seeds", "part", "mean ± standard deviation"], cells)


def scores(found: Scores) -> Lines:
    sources = list(found.per_source)
    cells = [
        [name, _estimate(found, name), *(_number(found.per_source[s][name]) for s in sources)]
        for name in found.test
    ]
    yield _table(["", "test (95%)", *sources], cells)
    for name, labels in found.undefined.items():
        yield f"{name} is undefined for, and leaves out: {some(labels, 8)}."


def audit(found: "Audit") -> Lines:
    for title, rows in (
        ("", {"images": found.counts}),
        ("source", found.sources),
        ("label", found.labels),
    ):
        if rows:
            cells = [[name, *map(str, counts.values())] for name, counts in rows.items()]
            yield _table([title, *found.counts], cells)
    findings = {
        "Rows without an image": found.missing,
        "Images without a row": found.unlisted,
        "Unreadable images": found.unreadable,
        "Images with unknown labels": found.unknown_labels,
        "Labels too rare to be in every part": found.rare_labels,
        "Groups of duplicates": [" = ".join(group) for group in found.duplicates],
        "Duplicates whose labels conflict": [" = ".join(group) for group in found.conflicts],
        "Patients in two parts": found.patients_in_two_parts,
        "Dropped, since their eye or patient is also in a later part": found.dropped,
    }
    for what, items in findings.items():
        yield f"{what}: {len(items)}" + (f" ({some(items)})" if items else "")
    if found.contact_sheet:
        yield f"The pairs side by side: {found.contact_sheet}"
    yield "--json lists them all."


def catalogue(found: "Catalogue") -> Lines:
    for kind, listed in groupby(found.components, lambda component: component.kind):
        table = Table(Column(kind, min_width=15), "", box=box.SIMPLE_HEAD, pad_edge=False)
        for component in listed:
            searched = (f"\n  {name}: {values}" for name, values in component.space.items())
            table.add_row(component.name, component.summary + "".join(searched))
        yield table
    yield f"Benchmarks: {', '.join(found.benchmarks)}"
    yield from (f"Failed to load {plugin}: {why}" for plugin, why in found.broken.items())


def _table(header: Sequence[str], cells: Sequence[Sequence[str]]) -> Table:
    """Without the columns that are empty."""
    kept = [i for i in range(len(header)) if i == 0 or any(row[i] for row in cells)]
    header, cells = [header[i] for i in kept], [[row[i] for i in kept] for row in cells]
    figures = (Column(title, justify="right", no_wrap=True) for title in header[1:])
    table = Table(
        Column(header[0], overflow="fold"),
        *figures,
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for row in cells:
        table.add_row(*row)
    return table


def _estimate(found: Scores, name: str) -> str:
    interval = found.interval.get(name)
    return _number(found.test.get(name)) + (
        f" ({interval[0]:.3f}-{interval[1]:.3f})" if interval else ""
    )


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
