"""Results as text for a terminal."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel
from rich import box
from rich.console import Console, RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from harness.cli.output import printing
from harness.errors import first_few
from harness.reporting.sheet import TextTable, caveats, estimate, figure, number, sheets
from harness.results import Report, Scored, Scores
from harness.terminal import duration

if TYPE_CHECKING:
    from harness.benchmark.inputs import Downloads
    from harness.catalogue import Catalogue
    from harness.data.findings import Audit
    from harness.inference.thresholds import Rate, Threshold
    from harness.inference.transfer import Transfer
    from harness.reporting.compare import Comparison
    from harness.search.forecast import DryRun
    from harness.storage.cleaning import Space
    from harness.testing import Checked

M = TypeVar("M", bound=BaseModel)
FEW_POSITIVES = 10
Lines = Iterator[RenderableType]


def show(result: M, as_json: bool, render: Callable[[M], Lines]) -> None:
    """Print a command's result: as JSON, or as the lines that `render` makes of it."""
    with printing():
        if as_json:
            print(result.model_dump_json(indent=1))
            return
        console = Console(markup=False, highlight=False, emoji=False)
        for item in render(result):
            console.print(item, soft_wrap=isinstance(item, str))


def results(report: Report) -> Lines:
    yield from _sheets(report)
    if len(report.rows) == 1 and (row := report.rows[0]).status == "finished":
        if row.test:
            yield from scores(row)
            yield f"Predictions: {row.predictions}"
        yield f"Model: {row.title or row.name}. Use it with: harness predict {row.run_id} IMAGES"


def ranking(report: Report) -> Lines:
    if not report.rows:
        yield f"No results for {report.benchmark} in this work directory yet."
        return
    yield from _sheets(report)
    yield f"The leader is run {report.rows[0].run_id}. --json has every id."


def _sheets(report: Report) -> Lines:
    for sheet in sheets(report):
        yield f"\n{sheet.title}"
        yield _table(sheet.header, sheet.cells)
        yield from map(Text, sheet.notes)


def comparison(found: "Comparison") -> Lines:
    cells = [
        [
            one.name,
            str(one.seeds),
            number(one.score),
            estimate(gap.value, gap.interval) if (gap := one.difference) else "",
            f"{gap.p_value:.2g}" if gap else "",
            ("tie" if gap.tie else "worse" if gap.value > 0 else "better") if gap else "",
        ]
        for one in found.contenders
    ]
    where = f"the {found.part} part"
    if found.folds:
        where = "the validation parts of " * (found.part == "validation") + f"{found.folds} folds"
    yield f"{found.benchmark}, on {where}"
    yield _table(["", "seeds", found.score, "first less this (95%)", "p", "this is"], cells)
    yield from (Text(f"Note: {note}.") for note in found.notes)
    if found.part == "validation":
        yield Text("Epochs and trials were chosen on these images, which flatters those with more.")
    for one in found.contenders:
        yield from (Text(f"Warning for {one.name}: {warning}.") for warning in one.warnings)
        if one.form:
            yield Text(f"{one.name} was run in several forms. This is the last: {one.form}.")
    if len(cells) > 2:
        yield f"The p-values are corrected for {len(cells) - 1} comparisons; the intervals are not."
    if any(one.seeds == 1 and one.run_ids for one in found.contenders):
        yield "With one seed, the luck of training is not counted. Run more with --seeds."


def transfer(found: "Transfer") -> Lines:
    pairs = (f"{name}={'+'.join(own)}" for name, own in found.labels.items())
    yield Text(f"Labels: {', '.join(pairs)}")
    yield f"{found.images} images. Left out, as seen in training: {len(found.left_out)}."
    yield from scores(found)


def thresholds(found: Sequence["Threshold"]) -> Lines:
    names = "sensitivity", "specificity", "ppv", "npv"
    cells = []
    for one in found:
        question = one.question + " *" * (one.validation_positives < FEW_POSITIVES)
        rates = (_percent(getattr(one, name)) for name in names)
        cells.append([question, number(one.threshold), *rates])
    yield "Thresholds from the validation part. Rates in % on the test part, with 95% intervals."
    yield _table(["decision", "at", *names], cells)
    if any(one.validation_positives < FEW_POSITIVES for one in found):
        yield f"* Under {FEW_POSITIVES} validation positives, so rough. With none, it is 0.5."


def _percent(rate: "Rate | None") -> str:
    shown = "{:.0%} ({:.0%}-{:.0%})".format(rate.value, *rate.interval) if rate else ""
    return shown.replace("%", "")


def forecasts(found: "DryRun") -> Lines:
    for one in found.searches:
        yield f"{one.name}: {duration(one.seconds)} on {one.workers}, {one.busy:.0%} busy."
        cells = [[f"{s.stage} {s.what}", str(s.trials), duration(s.seconds)] for s in one.steps]
        yield _table(["", "trials", "workers' time"], cells)
        yield f"The winner would have {one.members} network(s)."
    yield "This is simulated with made-up scores. Real ones decide which backbones and sizes go on."


def checks(found: "Checked") -> Lines:
    for (kind, name), group in groupby(found.findings, lambda one: (one.kind, one.name)):
        findings = list(group)
        passed = [one.check for one in findings if one.status == "passed"]
        yield f"{kind} {name}: {len(passed)} of {len(findings)} passed"
        yield from (f"  {f.status} {f.check}: {f.advice}" for f in findings if f.advice)
    yield from _broken(found.broken)


def scores(found: Scores) -> Lines:
    sources = list(found.per_source)
    cells = [
        [name, figure(found, name), *(number(found.per_source[s][name]) for s in sources)]
        for name in found.test
    ]
    yield _table(["", "test (95%)", *sources], cells)
    yield from map(Text, caveats(found))
    if isinstance(found, Scored):
        if ids := found.unlabelled:
            yield Text(
                f"{len(ids)} test images have a blank label, left out: {first_few(ids, 20)}."
            )
        yield from (Text(f"Note: {note}.") for note in found.notes)


def audit(found: "Audit") -> Lines:
    for title, rows in (
        ("", {"images": found.counts}),
        ("source", found.sources),
        ("label", found.labels),
    ):
        if rows:
            cells = [[name, *map(str, counts.values())] for name, counts in rows.items()]
            yield _table([title, *found.counts], cells)
    for what, items in found.findings().items():
        yield f"{what}: {len(items)}" + (f" ({first_few(items)})" if items else "")
    if found.contact_sheet:
        yield f"The pairs side by side: {found.contact_sheet}"
    yield "--json lists them all."


def downloads(found: "Downloads") -> Lines:
    if found.data:
        yield f"Data: {found.data}"
    yield from (f"Weights: {name}" for name in found.weights)
    yield from (f"Missing: {what}. {why}" for what, why in found.missing.items())
    yield f"Copy {found.workdir} to the other machine, and pass it as --workdir there."


def space(found: "Space") -> Lines:
    for title, sizes in ("freed", found.freed), ("could be freed", found.kept):
        if sizes:
            rows = {**sizes, "all": sum(sizes.values())}
            yield _table([title, "size"], [[name, decimal(size)] for name, size in rows.items()])
    if not (found.freed or found.kept):
        yield "There is nothing to free."


def catalogue(found: "Catalogue") -> Lines:
    for kind, listed in groupby(found.components, lambda component: component.kind):
        table = Table(Column(kind, min_width=15), "", box=box.SIMPLE_HEAD, pad_edge=False)
        for component in listed:
            searched = (f"\n  {name}: {values}" for name, values in component.space.items())
            table.add_row(component.name, component.summary + "".join(searched))
        yield table
    yield f"Benchmarks: {', '.join(found.benchmarks)}"
    yield from _broken(found.broken)


def _broken(plugins: dict[str, str]) -> Lines:
    yield from (f"Failed to load {plugin}: {why}" for plugin, why in plugins.items())


def _table(header: list[str], cells: list[list[str]]) -> Table:
    _, header, cells, _ = TextTable("", header, cells, []).trimmed()
    figures = (Column(title, justify="right", no_wrap=True) for title in header[1:])
    table = Table(
        Column(header[0], overflow="fold"),
        *figures,
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        padding=0,
    )
    for row in cells:
        table.add_row(*row)
    return table
