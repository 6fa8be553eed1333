"""What commands return, and print with `--json`. An undefined figure is None."""

from collections import defaultdict
from statistics import fmean, stdev
from typing import Literal

from pydantic import BaseModel, Field, computed_field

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
    resampled: list[float | None] = Field([], exclude=True, repr=False)
    """The score on each bootstrap resample. All models get the same ones, so these pair up."""


class Difference(BaseModel):
    """One score less another, on the same test images."""

    value: float
    interval: tuple[float, float]
    p_value: float
    """Corrected for the number of comparisons that were made with it."""
    tie: bool
    """Whether chance explains it: `p_value` is 0.05 or more."""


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
    fold: tuple[int, int] | None = None
    """Which of how many. The fold then stands in for the test part."""
    cases: str = ""
    """The key of the work directory's record of the data."""
    search_id: str = ""
    seed: int
    method: str = ""
    """A key of the recipe or search, the same for every seed."""
    score: str
    """The name of the figure that ranks."""
    logged_at: float = 0.0
    seconds: float = 0.0
    parameters: int = 0
    validation: Figures = {}
    train: Figures = {}
    published: dict[str, float] = {}
    predictions: str | None = None
    changes: list[str] = []
    """How this run departs from the benchmark's recipe: settings and substitutes."""
    notes: list[str] = []
    """What the reader must know about the data."""
    from_leader: Difference | None = None
    """On a leaderboard: its score less the leader's."""

    @property
    def label(self) -> str:
        fold = f", fold {self.fold[0]} of {self.fold[1]}" if self.fold else ""
        return self.name + f", seed {self.seed}" * bool(self.seed) + fold

    @property
    def league(self) -> tuple[str, int, int, str, str]:
        """Rows are compared only if this agrees."""
        return (
            self.protocol,
            self.fold[1] if self.fold else 0,
            self.version,
            self.fingerprint,
            self.score,
        )


class Spread(BaseModel):
    """One recipe over several seeds or folds."""

    name: str
    run_ids: list[str]
    score: str
    seeds: list[int]
    folds: int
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
        """Mean and standard deviation of the rows that differ only in seed or fold."""
        repeats: defaultdict[object, dict[object, Row]] = defaultdict(dict)
        for row in sorted(self.rows, key=lambda row: -row.logged_at):  # a repeat's newest counts
            if row.status == "finished":
                same = row.name, row.method, row.league, bool(row.test)
                repeats[same].setdefault((row.seed, row.fold), row)
        return [_spread(list(rows.values())) for rows in repeats.values() if len(rows) > 1]


def _spread(rows: list[Row]) -> Spread:
    figures = [row.test or row.validation for row in rows]
    columns = {name: [v for f in figures if (v := f.get(name)) is not None] for name in figures[0]}
    defined = {name: values for name, values in columns.items() if len(values) == len(rows)}
    return Spread(
        name=rows[0].name,
        run_ids=[row.run_id for row in rows],
        score=rows[0].score,
        seeds=sorted({row.seed for row in rows}),
        folds=len({row.fold for row in rows if row.fold}),
        part="test" if rows[0].test else "validation",
        mean={name: fmean(values) for name, values in defined.items()},
        std={name: stdev(values) for name, values in defined.items()},
    )
