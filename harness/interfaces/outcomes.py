"""The per-label statistics that metrics are made of.

They equal scikit-learn's with `sample_weight`, but take many weightings at once: resampling
through scikit-learn would cost a minute for each model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harness.interfaces.task import Array, Task

THRESHOLD = 0.5
SATURATED = 1e-5
"""Within this of 1, `1 - p` is imprecise, so the other classes' probabilities are summed."""


class Counts(NamedTuple):
    """True and false positives and negatives, each [weightings, labels]."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


def safe_ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, and NaN where the whole is 0."""
    return np.asarray(part / np.where(whole == 0, np.nan, whole))


def log_odds(probabilities: Array, classes: Sequence[int]) -> Array:
    """Each image's log-odds of being in one of these classes.

    Unlike probabilities, which round to 1, they still rank very confident predictions.
    """
    exact = probabilities.astype(np.float64)
    inside, outside = exact[:, classes].sum(axis=1), np.delete(exact, classes, axis=1).sum(axis=1)
    outside = np.where(np.maximum(1 - inside, outside) < SATURATED, outside, 1 - inside)
    logs = np.log(np.maximum([inside, outside], np.finfo(np.float64).tiny))
    return np.asarray(logs[0] - logs[1])


def auc_and_precision(
    targets: Array, scores: Array, weights: Array, cautious: float = 0
) -> tuple[Array, Array]:
    """ROC AUC and average precision of one label, for each row of `weights`.

    Average precision counts each positive as a hit at its own threshold, which is optimistic for
    a rare label. For a pessimistic estimate, set `cautious` to the weight of one patient: that
    much is taken off the hits at each threshold. Where nothing is then left, the precision is 1
    if no negative precedes or ties with the next positive, and otherwise 0.5.
    """
    positive, negative = np.flatnonzero(targets == 1), np.flatnonzero(targets == 0)
    if not len(positive):
        return np.full(len(weights), np.nan), np.full(len(weights), np.nan)
    thresholds, level = np.unique(-scores[positive], return_inverse=True)
    new_tp = _sums(weights, positive, level, len(thresholds))
    # Negatives fall above the first threshold, on it, between it and the second, and so on.
    others = -scores[negative]
    place = thresholds.searchsorted(others, "left") + thresholds.searchsorted(others, "right")
    passed = _sums(weights, negative, place, 2 * len(thresholds) + 1).cumsum(axis=1)
    above, fp, all_negatives = passed[:, :-1:2], passed[:, 1::2], passed[:, -1:]
    tp = new_tp.cumsum(axis=1)
    beaten = all_negatives - (above + fp) / 2
    auc = safe_ratio((new_tp * beaten).sum(axis=1), tp[:, -1] * all_negatives[:, 0])
    precision = tp / np.maximum(tp + fp, 1e-300)
    if cautious:
        followed = np.where((fp[:, 1:2] == 0).any(axis=1, keepdims=True), 1, 0.5)
        hits = np.maximum(tp - cautious, 0)
        precision = np.where(hits + fp > 0, safe_ratio(hits, hits + fp), followed)
    return auc, safe_ratio((new_tp * precision).sum(axis=1), tp[:, -1])


def _sums(weights: Array, images: Array, bins: Array, count: int) -> Array:
    """[weightings, count]: the total weight in each bin, where `images[i]` is in `bins[i]`."""
    order = np.argsort(bins, kind="stable")
    filled, starts = np.unique(bins[order], return_index=True)
    sums = np.zeros((len(weights), count))
    sums[:, filled] = np.add.reduceat(weights.take(images[order], axis=1), starts, axis=1)
    return sums


@dataclass
class Outcomes:
    """The input of a metric: targets and probabilities, with per-label statistics of them.

    Every statistic is computed for several weightings of the images at once, such as the
    resamples behind a confidence interval. Its first axis is the weighting.
    """

    task: Task
    targets: Array
    """[images, labels]: 1, 0, or NaN where unknown. Unknown ones count nowhere."""
    probabilities: Array
    """[images, labels]"""
    weights: Array
    """[weightings, images]: how often each image counts. The first row is the plain sample."""
    undefined: dict[str, list[str]] = field(default_factory=dict)
    """Filled by `average`: for each figure, the labels left out because they had no value."""
    cautious: float = 0
    """The weight of one patient, to get pessimistic figures for rare labels; 0 for plain ones."""

    @cached_property
    def scores(self) -> Array:
        """[images, labels]: ranking scores. They are log-odds if the classes are exclusive."""
        if not self.task.exclusive:
            return self.probabilities
        columns = range(len(self.task.labels))
        return np.column_stack([log_odds(self.probabilities, [column]) for column in columns])

    @cached_property
    def decisions(self) -> Array:
        """[images, labels]: True for the likeliest class, or for each label at 0.5 or more."""
        if self.task.exclusive:
            likeliest = self.probabilities.argmax(axis=1)
            return np.asarray(likeliest[:, None] == range(self.targets.shape[1]))
        return np.asarray(self.probabilities >= THRESHOLD)

    @cached_property
    def counts(self) -> Counts:
        """The weighted counts `tp`, `fp`, `fn` and `tn`, each [weightings, labels]."""
        yes, no, predicted = self.targets == 1, self.targets == 0, self.decisions
        cells = (yes & predicted, no & predicted, yes & ~predicted, no & ~predicted)
        return Counts(*(self.weights @ cell for cell in cells))

    @cached_property
    def confusion(self) -> Array:
        """The confusion matrices, [weightings, true class, predicted class]."""
        cells = (self.targets == 1)[:, :, None] & self.decisions[:, None, :]
        return np.tensordot(self.weights, cells, axes=1)

    @property
    def auc(self) -> Array:
        """ROC AUC, [weightings, labels]."""
        return np.asarray(self._ranking[0])

    @property
    def average_precision(self) -> Array:
        """[weightings, labels]"""
        return np.asarray(self._ranking[1])

    @property
    def f1(self) -> Array:
        """[weightings, labels]"""
        tp, fp, fn, _ = self.counts
        return safe_ratio(2 * tp, 2 * tp + fp + fn)

    def average(self, name: str, values: Array, without: Sequence[str] = ()) -> Array:
        """The macro average of `values` [weightings, labels], for the figure called `name`.

        It skips the labels in `without`, and those whose value is NaN. For a task of two classes,
        it is the positive class's value.
        """
        if self.task.binary:
            return values[:, 1]
        labels = np.array(self.task.labels)
        wanted = np.array([label not in without for label in self.task.labels])
        defined = ~np.isnan(values) & wanted
        if left_out := labels[wanted & ~defined[0]].tolist():
            self.undefined[name] = left_out
        if self.cautious and left_out and defined.any():
            # A label without a value is rare, and rare labels score badly: assume a low value.
            low = np.quantile(values[defined], 0.25, method="lower")
            return np.asarray(np.where(defined, values, low)[:, wanted].mean(axis=1))
        return safe_ratio(np.where(defined, values, 0).sum(axis=1), defined.sum(axis=1))

    @cached_property
    def _ranking(self) -> Array:
        columns = zip(self.targets.T, self.scores.T, strict=True)
        return np.stack(
            [auc_and_precision(t, s, self.weights, self.cautious) for t, s in columns], axis=-1
        )
