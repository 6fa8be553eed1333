"""Paired differences between methods, over patients and seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from harness.interfaces.task import Array
from harness.results import Difference, Scores

LEVEL = 0.05


class Sample(NamedTuple):
    """A method's score on one set of test images."""

    by_seed: Array
    resampled: Array
    """The mean over seeds, on each bootstrap resample."""

    @classmethod
    def of(cls, by_seed: Sequence[Sequence[Scores]], score: str) -> "Sample":
        """Each seed has one result for each fold, or just one."""
        values = np.array([[one.test[score] for one in folds] for folds in by_seed], dtype=float)
        draws = np.array([[one.resampled for one in folds] for folds in by_seed], dtype=float)
        return cls(values.mean(axis=1), draws.mean(axis=(0, 1)))


def differences(pairs: Sequence[tuple[Sample, Sample]]) -> list[Difference]:
    """Each pair's first less its second. P-values are corrected together, by Holm's method."""
    tests = [_test(*pair) for pair in pairs]
    corrected, highest = [1.0] * len(tests), 0.0
    for rank, place in enumerate(np.argsort([p for _, _, p in tests])):
        highest = corrected[place] = max(highest, min(1.0, (len(tests) - rank) * tests[place][2]))
    return [
        Difference(value=value, interval=(value - reach, value + reach), p_value=p, tie=p >= LEVEL)
        for (value, reach, _), p in zip(tests, corrected, strict=True)
    ]


def _test(first: Sample, second: Sample) -> tuple[float, float, float]:
    """The difference, half its 95% interval, and its p-value.

    The paired bootstrap gives the variance due to patients, and each side's seeds add theirs.
    Welch and Satterthwaite's degrees of freedom allow for how few the seeds are.
    """
    value = float(first.by_seed.mean() - second.by_seed.mean())
    seeds = [(s.var(ddof=1) / len(s), len(s) - 1) for s in (first[0], second[0]) if len(s) > 1]
    variance = float(np.nanvar(first.resampled - second.resampled) + sum(v for v, _ in seeds))
    if variance == 0:
        return value, 0.0, float(value == 0)
    freedom = variance**2 / max(sum(v**2 / count for v, count in seeds), variance**2 / 1e6)
    error = math.sqrt(variance)
    reach = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return value, reach, float(2 * stdtr(freedom, -abs(value) / error))
