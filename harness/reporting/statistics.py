"""Paired differences between methods, over patients and seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from harness.evaluation.intervals import LEVEL, MOST_BLOCKS
from harness.interfaces.task import Array
from harness.results import Difference, Row, Scores


class Sample(NamedTuple):
    """A method's score on one set of images, with what a paired test needs to know of it."""

    by_seed: Array
    influences: Array
    """How much each block of patients adds to the error of the mean over seeds."""
    step: float
    """How far one more wrong image would lower that mean."""

    @classmethod
    def of(cls, by_seed: Sequence[Sequence[Scores]], score: str) -> "Sample":
        """`by_seed` has each seed's results, one for each fold. Each must have a jackknife."""
        values = [[score_of(one, score) for one in folds] for folds in by_seed]
        errors = [[one.jackknife for one in folds if one.jackknife] for folds in by_seed]
        influences = np.zeros((len(errors), len(by_seed[0]), MOST_BLOCKS))
        for seed, folds in enumerate(errors):
            for fold, one in enumerate(folds):
                influences[seed, fold, : len(one.influences)] = one.influences
        steps = [one.step for folds in errors for one in folds]
        count = len(by_seed[0])
        return cls(
            np.array(values, dtype=float).mean(axis=1),
            influences.mean(axis=0).ravel() / count,
            sum(steps) / len(steps) / count,
        )


def score_of(found: Scores, score: str) -> float | None:
    """The score on the test part, or on the validation part if the test part wasn't scored."""
    return (found.test or (found.validation if isinstance(found, Row) else {})).get(score)


def differences(pairs: Sequence[tuple[Sample, Sample]], family: int = 0) -> list[Difference]:
    """Test the difference, first minus second, of each pair. P-values get Holm's correction.

    `family` is the number of comparisons from which these were picked, if there were more.
    """
    tests, family = [_test(*pair) for pair in pairs], family or len(pairs)
    corrected, highest = [1.0] * len(tests), 0.0
    for rank, place in enumerate(np.argsort([p for _, _, p in tests])):
        highest = corrected[place] = max(highest, min(1.0, (family - rank) * tests[place][2]))
    return [
        Difference(value=gap, interval=(gap - margin, gap + margin), p_value=p, tie=p >= LEVEL)
        for (gap, margin, _), p in zip(tests, corrected, strict=True)
    ]


def _test(first: Sample, second: Sample) -> tuple[float, float, float]:
    """The difference, half its 95% interval, and its p-value.

    The paired jackknife gives the variance due to patients, and each side's seeds add theirs.
    Satterthwaite's degrees of freedom allow for how few the seeds are, and for a variance that
    comes from a few patients.
    """
    value = float(first.by_seed.mean() - second.by_seed.mean())
    squares = (first.influences - second.influences) ** 2
    # Models that agree on these images may still differ on the next.
    unseen = max(min(first.step, second.step) ** 2 - squares.sum(), 0)
    variance_error = (squares @ squares + unseen**2) / 2
    variance = float(squares.sum() + unseen)
    for scores in first.by_seed, second.by_seed:
        if (count := len(scores)) > 1:
            variance += (own := float(scores.var(ddof=1)) / count)
            variance_error += own**2 / (count - 1)
    if variance == 0:
        return value, 0.0, float(value == 0)
    freedom, error = variance**2 / variance_error, math.sqrt(variance)
    margin = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return value, margin, float(2 * stdtr(freedom, -abs(value) / error))
