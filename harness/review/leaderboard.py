"""Ranking finished results."""

from collections.abc import Sequence
from itertools import groupby

from harness.results import Report, Row
from harness.review.statistics import Sample, differences


def rank(benchmark: str, rows: Sequence[Row]) -> Report:
    """`rows` come newest first. The latest held-out league leads, and each has its best first."""
    latest = dict.fromkeys(row.league for row in rows)
    leagues = sorted(latest, key=lambda league: (league[0], bool(league[1])))

    def place(row: Row) -> tuple[object, ...]:
        value = (row.test or row.validation).get(row.score)
        return leagues.index(row.league), row.fold, not row.test, value is None, -(value or 0)

    ranked = sorted(rows, key=place)
    scored = (row for row in ranked if row.test.get(row.score) is not None)
    for _, rivals in groupby(scored, lambda row: (row.league, row.fold)):
        leader, *others = rivals
        best = Sample.of([[leader]], leader.score)
        gaps = differences([(Sample.of([[row]], row.score), best) for row in others])
        for row, gap in zip(others, gaps, strict=True):
            row.from_leader = gap
    protocol = ranked[0].protocol if ranked else "held-out"
    return Report(benchmark=benchmark, protocol=protocol, rows=ranked)
