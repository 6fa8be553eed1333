"""95% intervals for any figure, from the jackknife over patients.

A bootstrap fails where it matters most: it calls ten out of ten certain, and it never varies the
only positive of a rare label. benchmarks/simulations measures how often these intervals hold.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Array

LEVEL = 0.05
MOST_BLOCKS = 200
"""With more patients than this, the jackknife leaves out several at a time."""


class Estimate(NamedTuple):
    """A figure's value, and its values on slightly changed samples, which give its interval."""

    value: Array
    cautious: Array
    """The value computed so as to err low where labels are rare or absent."""
    extended: Array
    """The values with one image added: one for each way in which it could be right or wrong."""
    left_out: Array
    """The values with each block of patients left out in turn."""

    @property
    def influences(self) -> Array:
        """Each block's contribution to the error. Their squares sum to the jackknife variance."""
        count = len(self.left_out)
        return np.asarray((self.left_out.mean() - self.left_out) * math.sqrt(1 - 1 / count))

    @property
    def step(self) -> float:
        """How far one more wrongly predicted image typically lowers the figure."""
        falls = self.value - self.extended
        return float(np.median(falls[falls > 1e-12])) if (falls > 1e-12).any() else 0.0

    def interval(self, limits: tuple[float, float]) -> tuple[float, float] | None:
        """The 95% interval. None if it is unbounded, or if a left-out value is undefined.

        Each end is a quantile of the beta distribution with the mean and variance that the figure
        has after adding the image that moves it furthest that way. For a plain proportion, that is
        close to the Clopper-Pearson interval.
        """
        scale = _Scale(*limits)
        scaled = Estimate(*map(scale.to_share, self))
        [value], [cautious], extended, left_out = scaled
        if not np.isfinite([value, *left_out]).all():
            return None
        student = stdtrit(len(left_out) - 1, LEVEL / 2) / ndtri(LEVEL / 2)
        variance = float(np.sum(scaled.influences**2) * student**2)
        ends = []
        for pick, tail in (np.nanmin, LEVEL / 2), (np.nanmax, 1 - LEVEL / 2):
            moved = pick([value, *extended])
            end = scale.quantile(pick([moved, cautious]), variance + (moved - value) ** 2, tail)
            ends.append(scale.from_share(pick([end, value])))
        return (ends[0], ends[1]) if math.isfinite(ends[1]) else None


def estimates(
    compute: Callable[[Outcomes], dict[str, Array]], plain: Outcomes, groups: Array
) -> dict[str, Estimate]:
    """An `Estimate` of each figure that `compute` gives. `groups` numbers each image's patient."""
    labelled = np.asarray(~np.isnan(plain.targets).all(axis=1))
    patients, patient_of = np.unique(groups[labelled], return_inverse=True)
    images_each = len(patient_of) / len(patients) if len(patients) else 1
    each = [
        compute(plain),
        compute(replace(plain, cautious=images_each, undefined={})),
        compute(_extended(plain, images_each)),
        compute(replace(plain, weights=_without_blocks(labelled, patient_of), undefined={})),
    ]
    return {name: Estimate(*(values[name] for values in each)) for name in each[0]}


def _without_blocks(labelled: Array, patient_of: Array) -> Array:
    """Image weights [blocks, images]. Every model gets the same ones, so their values pair up."""
    blocks = np.zeros(len(labelled), dtype=int)
    blocks[labelled] = patient_of % MOST_BLOCKS
    return np.asarray(blocks != np.arange(blocks.max() + 1)[:, None], dtype=float)


def _extended(plain: Outcomes, weight: float) -> Outcomes:
    """The outcomes with made-up images added, both rightly and wrongly predicted.

    Each row of the weights includes one of them, with the weight of an average patient.
    """
    one_hot = np.eye(len(plain.task.labels))
    # An image of an absent label would bring that label into the averages.
    present = np.flatnonzero((plain.targets == 1).any(axis=0))
    if plain.task.binary or not len(present):
        present = np.arange(len(one_hot))
    own = one_hot[present]
    if plain.task.exclusive:
        rivals = present if len(present) > 1 else np.arange(len(one_hot))
        farthest = one_hot[[rivals[np.abs(rivals - label).argmax()] for label in present]]
        pairs = [(own, own), (own, farthest), (farthest, own)]
    else:
        yes, no = (np.where(own == 1, target, np.nan) for target in (1, 0))
        pairs = [(yes, own), (yes, 0 * own), (no, own)]
    targets, probabilities = map(np.vstack, zip(*pairs, strict=True))
    added = weight * np.eye(len(targets))
    return replace(
        plain,
        targets=np.vstack([plain.targets, targets]),
        probabilities=np.vstack([plain.probabilities, probabilities]),
        weights=np.hstack([plain.weights.repeat(len(targets), axis=0), added]),
        undefined={},
    )


class _Scale(NamedTuple):
    """A mapping of a figure's range onto 0..1. A figure with no lower limit is left as it is."""

    low: float
    high: float

    def to_share(self, values: Array) -> Array:
        if math.isinf(self.low):
            return values
        if math.isinf(self.high):
            return np.asarray(1 - 1 / (1 + values - self.low))
        return (values - self.low) / (self.high - self.low)

    def from_share(self, share: float) -> float:
        if math.isinf(self.low):
            return float(min(share, self.high))
        if math.isinf(self.high):
            return float(self.low + share / (1 - share)) if share < 1 else math.inf
        return float(self.low + share * (self.high - self.low))

    def quantile(self, mean: float, variance: float, tail: float) -> float:
        if math.isinf(self.low) or not variance:
            return float(mean + ndtri(tail) * math.sqrt(variance))
        size = mean * (1 - mean) / variance - 1
        if size <= 0:
            return float(round(tail))
        return float(betaincinv(mean * size, (1 - mean) * size, tail))
