"""What commands return, and print with `--json`. An undefined figure is None."""

from collections import defaultdict
from statistics import fmean, stdev
from typing import Literal

from pydantic import BaseModel, computed_field

Figures = dict[str, float | None]
Protocol = Literal["held-out", "published"]


class Scores(BaseModel):
    """Figures on the test part. All are empty if it was left unscored."""

    test: Figures = {}
    interval: dict[str, tuple[float, float] | None] = {}
    undefined: dict[str, list[str]] = {}
    """For each average, the labels that it leaves out because it is undefined for them."""
    per_label: dict[str, Figures] = {}
    per_source: dict[str, Figures] = {}


class Row(Scores):
    """One finished recipe, or the model that a search chose."""

    name: str
    title: str = ""
    run_id: str = ""
    status: Literal["finished", "failed"] = "finished"
    error: str = ""
    fidelity: str
    protocol: Protocol
    version: int
    fingerprint: str
    seed: int
    method: str = ""
    """A key of the recipe or search, the same for every seed."""
    score: str
    """The name of the figure that ranks."""
    seconds: float = 0.0
    validation: Figures = {}
    train: Figures = {}
    published: dict[str, float] = {}
    predictions: str | None = None
    changes: list[str] = []
    """How this run departs from the benchmark's recipe: settings and substitutes."""
    notes: list[str] = []
    """What the reader must know about the data."""

    @property
    def league(self) -> tuple[str, int, str, str]:
        """Rows are ranked together only if this agrees."""
        return self.protocol, self.version, self.fingerprint, self.score


class Spread(BaseModel):
    """One recipe over several seeds."""

    name: str
    score: str
    seeds: list[int]
    part: Literal["test", "validation"]
    mean: dict[str, float]
    std: dict[str, float]


class Report(BaseModel):
    benchmark: str
    protocol: Protocol
    rows: list[Row]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def over_seeds(self) -> list[Spread]:
        """Mean and standard deviation of the rows that differ only in their seed."""
        repeats: defaultdict[object, dict[int, Row]] = defaultdict(dict)
        for row in self.rows:
            if row.status == "finished":
                same = row.name, row.method, row.league, bool(row.test)
                repeats[same].setdefault(row.seed, row)
        return [_spread(list(rows.values())) for rows in repeats.values() if len(rows) > 1]


def _spread(rows: list[Row]) -> Spread:
    figures = [row.test or row.validation for row in rows]
    columns = {name: [v for f in figures if (v := f.get(name)) is not None] for name in figures[0]}
    defined = {name: values for name, values in columns.items() if len(values) == len(rows)}
    return Spread(
        name=rows[0].name,
        score=rows[0].score,
        seeds=sorted(row.seed for row in rows),
        part="test" if rows[0].test else "validation",
        mean={name: fmean(values) for name, values in defined.items()},
        std={name: stdev(values) for name, values in defined.items()},
    )
