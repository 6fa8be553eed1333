"""A benchmark's metrics, with their intervals."""

from dataclasses import dataclass

import numpy as np

from harness.errors import UserError, unknown_name
from harness.evaluation.intervals import Estimate, estimates
from harness.evaluation.usefulness import warnings_of
from harness.interfaces.metric import Metric
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Array, Task
from harness.results import Figures, Jackknife, Scores

MOST_LEFT_OUT = 1 / 3
"""An average that is undefined for more than this share of the labels gets no interval."""


@dataclass(frozen=True)
class Scorer:
    """A benchmark's metrics, applied to predictions for its task."""

    task: Task
    metrics: tuple[Metric, ...]
    primary: str
    """The name of the figure by which models are chosen and ranked."""

    def __post_init__(self) -> None:
        targets = np.eye(len(self.task.labels))
        if self.primary not in (names := self.figures(targets, targets)):
            raise unknown_name("score", self.primary, names)
        if any(self.primary in metric.lower_is_better for metric in self.metrics):
            raise UserError(f"The score must be higher for better models, unlike {self.primary}.")

    def score(self, targets: Array, probabilities: Array) -> float:
        """The primary figure; NaN if it is undefined."""
        return float(self._compute(self.outcomes(targets, probabilities))[self.primary][0])

    def resampled(self, targets: Array, probabilities: Array, groups: Array, count: int) -> Array:
        """The primary figure, followed by its value on `count` bootstrap resamples of groups."""
        outcomes = Outcomes(self.task, targets, probabilities, resamples(groups, count))
        return self._compute(outcomes)[self.primary]

    def figures(self, targets: Array, probabilities: Array) -> Figures:
        values = self._compute(self.outcomes(targets, probabilities))
        return {name: _figure(value[0]) for name, value in values.items()}

    def report(self, targets: Array, probabilities: Array, groups: Array, sources: Array) -> Scores:
        """Every figure with its 95% interval. `groups` has a number for each image's patient."""
        outcomes = self.outcomes(targets, probabilities)
        found = estimates(self._compute, outcomes, groups)
        limits = {name: one.limits(name) for one in self.metrics for name in one.compute(outcomes)}
        figures = {name: _figure(estimate.value[0]) for name, estimate in found.items()}
        intervals = {name: estimate.interval(limits[name]) for name, estimate in found.items()}
        reasons = {name: "too few patients decide it" for name in found if not intervals[name]}
        for name, absent in outcomes.undefined.items():
            if len(absent) > MOST_LEFT_OUT * len(self.task.labels):
                reasons[name] = "it is undefined for over a third of the labels"
        reasons |= {name: "" for name, value in figures.items() if value is None}
        by_label = {"auc": outcomes.auc, "ap": outcomes.average_precision, "f1": outcomes.f1}
        names = np.unique(sources).tolist()
        return Scores(
            test=figures,
            interval={name: None if name in reasons else intervals[name] for name in found},
            no_interval={name: why for name, why in reasons.items() if why},
            warnings=warnings_of(outcomes, groups),
            jackknife=_jackknife(found[self.primary]),
            undefined=outcomes.undefined,
            per_label={
                label: {name: _figure(value[0, column]) for name, value in by_label.items()}
                for column, label in enumerate(self.task.labels)
            },
            per_source={
                name: self.figures(targets[sources == name], probabilities[sources == name])
                for name in (names if len(names) > 1 else [])
            },
        )

    def outcomes(self, targets: Array, probabilities: Array) -> Outcomes:
        return Outcomes(self.task, targets, probabilities, np.ones((1, len(targets))))

    def _compute(self, outcomes: Outcomes) -> dict[str, Array]:
        return {k: v for metric in self.metrics for k, v in metric.compute(outcomes).items()}


def resamples(groups: Array, times: int) -> Array:
    """Image weights: all ones, then a row for each bootstrap resample. The seed is fixed."""
    distinct, member_of = np.unique(groups, return_inverse=True)
    count = len(distinct)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), times)
    return np.vstack([np.ones(len(groups)), drawn[:, member_of]])


def _figure(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _jackknife(score: Estimate) -> Jackknife | None:
    if len(score.left_out) < 2 or not np.isfinite(score.influences).all():
        return None
    rounded = [float(f"{value:.4g}") for value in score.influences]  # they are stored as text
    return Jackknife(influences=rounded, step=score.step)
