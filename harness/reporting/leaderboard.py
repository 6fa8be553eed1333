"""Ranking finished results."""

import math
from collections.abc import Sequence
from itertools import groupby

from harness.reporting.statistics import Sample, differences
from harness.results import Report, Row


def rank(benchmark: str, rows: Sequence[Row], keep: str | None = None) -> Report:
    """Sort rows by league and then by score, and test each one against its league's leader.

    `rows` come newest first, and the latest held-out league is put first. A model that was logged
    several times shows once, but the run whose id starts with `keep` always shows.
    """
    shown = _distinct(rows)
    rows = [row for row in rows if id(row) in shown or (keep and row.run_id.startswith(keep))]
    latest = dict.fromkeys(row.league for row in sorted(rows, key=lambda row: bool(row.outdated)))
    leagues = sorted(latest, key=lambda league: (league.protocol, bool(league.folds)))

    def place(row: Row) -> tuple[object, ...]:
        value = (row.test or row.validation).get(row.score)
        return leagues.index(row.league), row.fold, not row.test, value is None, -(value or 0)

    ranked = sorted(rows, key=place)
    scored = (row for row in ranked if row.test.get(row.score) is not None)
    for _, rivals in groupby(scored, lambda row: (row.league, row.fold)):
        leader, *others = rivals
        if not leader.jackknife:
            continue
        others = [row for row in others if row.jackknife]
        best = Sample.of([[leader]], leader.score)
        pairs = [(Sample.of([[row]], row.score), best) for row in others]
        # Any of them might have led, so every pair of them counts as compared.
        gaps = differences(pairs, math.comb(len(others) + 1, 2))
        for row, gap in zip(others, gaps, strict=True):
            row.from_leader = gap
    protocol = ranked[0].protocol if ranked else "held-out"
    return Report(benchmark=benchmark, protocol=protocol, rows=ranked)


def _distinct(rows: Sequence[Row]) -> set[int]:
    """The `id` of one row for each model: its newest, preferring one with a test score.

    A new release trains the same recipe under a new key, so repeats are found by equal figures.
    """
    shown, seen = set[int](), set[object]()
    for row in sorted(rows, key=lambda row: not row.test):
        model = row.name, row.seed, row.fold, row.league, row.fidelity, row.parameters, *row.changes
        validation, test = (
            tuple(value and round(value, 6) for value in figures.values())
            for figures in (row.validation, row.test)
        )
        if not validation or (model, validation, test) not in seen:
            shown.add(id(row))
        seen |= {(model, validation, test), (model, validation, ())}
    return shown
