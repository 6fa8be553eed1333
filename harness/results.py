"""What commands return, and print with `--json`. An undefined figure is None."""

from collections import defaultdict
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, computed_field

Figures = dict[str, float | None]
Protocol = Literal["held-out", "published"]
SCORING = 2
"""Raise it when a figure's meaning changes. Stored results are then scored again."""


class Jackknife(BaseModel):
    """A score's jackknife over patients, which a paired test between models needs."""

    influences: list[float]
    """How much each block of patients adds to the score's error. All models get the same blocks."""
    step: float
    """How far one more wrongly predicted image would lower the score."""


class Scores(BaseModel):
    """A model's figures on the test part, with intervals. Empty if that part wasn't scored."""

    test: Figures = {}
    interval: dict[str, tuple[float, float] | None] = {}
    no_interval: dict[str, str] = {}
    """For each figure that has a value but no interval, the reason."""
    undefined: dict[str, list[str]] = {}
    """For each average over labels, the labels that are left out because it is undefined there."""
    per_label: dict[str, Figures] = {}
    per_source: dict[str, Figures] = {}
    warnings: list[str] = []
    """What the reader must know about the model, such as that it is no better than chance."""
    notes: list[str] = []
    """What the reader must know about the data."""
    jackknife: Jackknife | None = Field(None, exclude=True, repr=False)
    """If the test part wasn't scored, this and `warnings` describe the validation part."""


class Scored(Scores):
    """Figures for predictions that were made elsewhere."""

    images: int = 0
    """The number of test images that have a label, and so count in the figures."""
    unlabelled: list[str] = []
    """The ids of test images that have a blank label. Blank labels count in no figure."""


class Difference(BaseModel):
    """The difference between two scores on the same images, with its 95% interval."""

    value: float
    interval: tuple[float, float]
    p_value: float
    """Corrected for the number of comparisons that were made with it."""
    tie: bool
    """Whether chance explains it: `p_value` is 0.05 or more."""


class League(NamedTuple):
    """A group of results that can be ranked together, because they share all of these fields."""

    protocol: Protocol
    folds: int
    version: int
    data: str
    """The data's fingerprint."""
    score: str


class Row(Scores):
    """One result on a leaderboard: a recipe's model, or the model that a search chose."""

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
    """In cross-validation, the fold's number and the number of folds. It acts as the test part."""
    split: str = ""
    """The split's name, if it has one."""
    cases: str = ""
    """The key under which the work directory stores this result's `EvaluationSet`."""
    search_id: str = ""
    seed: int
    method: str = ""
    """A key of the recipe or search, the same for every seed."""
    score: str
    """The name of the figure by which results are ranked."""
    logged_at: float = 0.0
    seconds: float = 0.0
    parameters: int = 0
    validation: Figures = {}
    train: Figures = {}
    published: dict[str, float] = {}
    predictions: str | None = None
    changes: list[str] = []
    """How this run departs from the benchmark's recipe: settings and substitutes."""
    scoring: int = 1
    """The version of the rules by which its figures were computed."""
    outdated: str = ""
    """On a leaderboard: how the data has changed since."""
    from_leader: Difference | None = None
    """On a leaderboard: its score less the leader's."""

    @property
    def label(self) -> str:
        fold = f", fold {self.fold[0]} of {self.fold[1]}" if self.fold else ""
        return self.name + f", seed {self.seed}" * bool(self.seed) + fold

    @property
    def league(self) -> League:
        folds = self.fold[1] if self.fold else 0
        return League(self.protocol, folds, self.version, self.fingerprint, self.score)


class RepeatSummary(BaseModel):
    """The mean and standard deviation of one recipe's figures over several seeds or folds."""

    name: str
    run_ids: list[str]
    score: str
    seeds: list[int]
    folds: int
    part: Literal["test", "validation"]
    mean: dict[str, float]
    std: dict[str, float]


class Report(BaseModel):
    """A benchmark's rows, and their means over seeds and folds."""

    benchmark: str
    protocol: Protocol
    rows: list[Row]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def over_seeds(self) -> list[RepeatSummary]:
        """Mean and standard deviation of the rows that differ only in seed or fold."""
        repeats: defaultdict[object, dict[object, Row]] = defaultdict(dict)
        for row in sorted(self.rows, key=lambda row: -row.logged_at):  # a repeat's newest counts
            if row.status == "finished":
                same = row.name, row.method, row.league, bool(row.test)
                repeats[same].setdefault((row.seed, row.fold), row)
        return [_summarise(list(rows.values())) for rows in repeats.values() if len(rows) > 1]


def _summarise(rows: list[Row]) -> RepeatSummary:
    figures = [row.test or row.validation for row in rows]
    columns = {name: [v for f in figures if (v := f.get(name)) is not None] for name in figures[0]}
    defined = {name: values for name, values in columns.items() if len(values) == len(rows)}
    return RepeatSummary(
        name=rows[0].name,
        run_ids=[row.run_id for row in rows],
        score=rows[0].score,
        seeds=sorted({row.seed for row in rows}),
        folds=len({row.fold for row in rows if row.fold}),
        part="test" if rows[0].test else "validation",
        mean={name: fmean(values) for name, values in defined.items()},
        std={name: stdev(values) for name, values in defined.items()},
    )
