"""Leaderboards as tables of text, for the terminal, the report, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from harness.errors import first_few
from harness.evaluation.cells import as_text
from harness.results import RepeatSummary, Report, Row, Scores
from harness.terminal import duration

Format = Literal["markdown", "csv", "latex"]
INFLATED = "These figures are inflated by the papers' protocol, and rank with no others."
LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


class TextTable(NamedTuple):
    """A titled table of text, with footnotes."""

    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str]

    def trimmed(self) -> "TextTable":
        """The table without its empty columns."""
        kept = [i for i in range(len(self.header)) if i == 0 or any(row[i] for row in self.cells)]
        cells = [[row[i] for i in kept] for row in self.cells]
        return self._replace(header=[self.header[i] for i in kept], cells=cells)


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def estimate(value: float | None, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return number(value)
    low, high = interval
    return f"{number(value)} ({low:.3f}{' to ' if low < 0 else '-'}{high:.3f})"


def figure(found: Scores, name: str) -> str:
    return estimate(found.test.get(name), found.interval.get(name))


def caveats(found: Scores) -> list[str]:
    """The warnings and notes to print beneath a table of these figures."""
    lines = [f"Warning: {warning}." for warning in found.warnings]
    for why in dict.fromkeys(found.no_interval.values()):
        names = [name for name, own in found.no_interval.items() if own == why]
        lines.append(f"No interval for {', '.join(names)}: {why}.")
    for name, labels in found.undefined.items():
        lines.append(f"{name} is undefined for, and leaves out: {first_few(labels, 8)}.")
    return lines


def sheets(report: Report) -> list[TextTable]:
    """For each league, a table of its rows and one of their means over seeds and folds.

    A fold's own row is shown only if no mean includes it.
    """
    found, summaries = [], report.over_seeds
    averaged = {run_id for summary in summaries for run_id in summary.run_ids}
    for _, group in groupby(report.rows, lambda row: row.league):
        rows = {row.run_id or row.label: row for row in group}
        if shown := [row for row in rows.values() if not (row.fold and row.run_id in averaged)]:
            found.append(_league_table(report.benchmark, shown))
        if own := [(s, [rows[id] for id in s.run_ids]) for s in summaries if s.run_ids[0] in rows]:
            found.append(_means_table(report.benchmark, own))
    return found


def _means_table(benchmark: str, summaries: Sequence[tuple[RepeatSummary, list[Row]]]) -> TextTable:
    score = summaries[0][0].score
    ordered = sorted(summaries, key=lambda pair: (pair[0].part, -pair[0].mean.get(score, 0)))
    footnotes: dict[str, str] = {}
    cells = [
        [
            summary.name
            + f" ({', '.join(rows[0].changes)})" * bool(rows[0].changes)
            + _marks([], dict.fromkeys(w for row in rows for w in row.warnings), footnotes),
            rows[0].fidelity,
            str(len(summary.seeds)),
            str(summary.folds or ""),
            "folds" if summary.folds and summary.part == "test" else summary.part,
            number(summary.mean.get(score)) + f" ± {summary.std.get(score, 0):.3f}",
        ]
        for summary, rows in ordered
    ]
    header = [score, "fidel.", "seeds", "folds", "scored on", "mean ± s.d."]
    title, notes = _title_and_notes(benchmark, summaries[0][1][0])
    notes = [f"{mark} in one run or more: {note}" for note, mark in footnotes.items()] + notes
    return TextTable(f"{title}: means", header, cells, notes).trimmed()


def _title_and_notes(benchmark: str, row: Row) -> tuple[str, list[str]]:
    """A league's title and notes."""
    title = f"{benchmark} v{row.version}, {row.protocol} protocol, data {row.fingerprint[:8]}"
    title += f", split {row.split}" * bool(row.split)
    notes = [INFLATED] * (row.protocol == "published")
    notes += [f"Outdated: {row.outdated} since these rows were run."] * bool(row.outdated)
    return title + ", outdated" * bool(row.outdated), notes + [f"Note: {n}." for n in row.notes]


def _league_table(benchmark: str, rows: Sequence[Row]) -> TextTable:
    first, score = rows[0], rows[0].score
    ranked = any(row.from_leader for row in rows)
    footnotes: dict[str, str] = {}
    cells = []
    for row in rows:
        notes = [*row.changes, *([f"failed: {row.error}"] if row.error else [])]
        notes += [_beside_published(row)] if row.published and score not in row.published else []
        notes += [f"no interval: {why}"] if (why := row.no_interval.get(score)) else []
        marks = _marks(notes, row.warnings, footnotes)
        validation = number(row.validation.get(score)) if row.validation else row.status
        cells.append(
            [
                row.label + marks,
                "" if ranked else validation,
                figure(row, score) if row.test else f"valid. {validation}" * ranked,
                _gap(row),
                number(row.published[score]) if score in row.published else "",
                duration(row.seconds).replace(" min", "m").replace(" ", "") * bool(row.validation),
                f"{row.parameters / 1e6:.{int(row.parameters < 1e7)}f}M" * bool(row.parameters),
                row.fidelity,
            ]
        )
    header = [score, "valid.", "test (95%)", "vs leader", "paper", "time", "size", "fidel."]
    notes = [f"{mark} {note}" for note, mark in footnotes.items()]
    notes += ["= marks a tie with the leader: chance can explain the gap."] * ranked
    title, general = _title_and_notes(benchmark, first)
    return TextTable(title, header, cells, notes + general).trimmed()


def _marks(notes: Sequence[str], warnings: Iterable[str], footnotes: dict[str, str]) -> str:
    """The marks, such as ` [1] [2!]`, for these texts. New ones are added to `footnotes`."""
    signed = [(note, "") for note in notes] + [(warning, "!") for warning in warnings]
    return "".join(
        " " + footnotes.setdefault(text, f"[{len(footnotes) + 1}{sign}]") for text, sign in signed
    )


def _gap(row: Row) -> str:
    if not (gap := row.from_leader):
        return ""
    text = re.sub(r"\b0\.", ".", f"{gap.value:+.3f}±{gap.interval[1] - gap.value:.3f}")
    return "= " * gap.tie + text


def _beside_published(row: Row) -> str:
    pairs = (
        f"{name} {number(row.test.get(name)) if row.test else '-'} (paper {value:.3f})"
        for name, value in row.published.items()
    )
    return f"{row.name}: {', '.join(pairs)}"


def document(report: Report, format: Format) -> str:
    if format == "csv":
        return _csv(report)
    return "\n".join(map(_markdown if format == "markdown" else _latex, sheets(report)))


def markdown_text(cell: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(cell.split()))


def _markdown(sheet: TextTable) -> str:
    text = markdown_text
    lines = [f"| {' | '.join(map(text, row))} |" for row in (sheet.header, *sheet.cells)]
    lines.insert(1, "| --- |" + " ---: |" * (len(sheet.header) - 1))
    return "\n\n".join([text(sheet.title), "\n".join(lines), *map(text, sheet.notes)]) + "\n"


def _latex(sheet: TextTable) -> str:
    def text(cell: str) -> str:
        return " ".join(cell.split()).translate(str.maketrans(LATEX))

    header, *body = (" & ".join(map(text, row)) + r" \\" for row in (sheet.header, *sheet.cells))
    lines = [r"\begin{table}", rf"\caption{{{text(sheet.title)}}}"]
    lines.append(rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}")
    lines += [r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    lines += [rf"\par {text(note)}" for note in sheet.notes]
    return "\n".join([*lines, r"\end{table}", ""])


def _csv(report: Report) -> str:
    """Every row, folds included, with unrounded numbers."""
    plain = "name", "run_id", "protocol", "version", "fingerprint", "seed", "fidelity", "score"
    header = [*plain, "fold", "validation", "test", "low", "high", "published", "seconds"]
    header += ["parameters", "difference", "difference_low", "difference_high", "p_value", "tie"]
    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow([*header, "changes", "warnings", "outdated", "notes"])
    for row in report.rows:
        score, gap = row.score, row.from_leader
        values = [*(getattr(row, name) for name in plain), row.fold and row.fold[0]]
        values += [row.validation.get(score), row.test.get(score)]
        values += [*(row.interval.get(score) or (None, None)), row.published.get(score)]
        values += [row.seconds, row.parameters]
        values += [gap.value, *gap.interval, gap.p_value, gap.tie] if gap else [None] * 5
        values += ["; ".join(row.changes), "; ".join(row.warnings), row.outdated]
        values.append("; ".join(row.notes))
        writer.writerow(as_text(value) if isinstance(value, str) else value for value in values)
    return out.getvalue()
