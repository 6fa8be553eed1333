"""The per-label statistics that metrics are made of.

They equal scikit-learn's with `sample_weight`, but take many weightings at once: a bootstrap
through scikit-learn would cost a minute for each model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harness.interfaces.task import Array, Task

THRESHOLD = 0.5


class Counts(NamedTuple):
    """True and false positives and negatives, each [weightings, labels]."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


def share(part: Array, whole: Array) -> Array:
    """`part / whole`, and NaN where the whole is 0."""
    return np.asarray(part / np.where(whole == 0, np.nan, whole))


def ranking(targets: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """ROC AUC and average precision of one label, for each row of `weights`."""
    known = np.flatnonzero(~np.isnan(targets))
    if not len(known):
        return np.full(len(weights), np.nan), np.full(len(weights), np.nan)
    order = known[np.argsort(-scores[known])]
    thresholds = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # ties share one
    ordered, positive = weights[:, order], targets[order] == 1
    tp = np.cumsum(ordered * positive, axis=1)[:, thresholds]
    fp = np.cumsum(ordered * ~positive, axis=1)[:, thresholds]
    new_tp, new_fp = np.diff(tp, prepend=0), np.diff(fp, prepend=0)
    auc = share((new_fp * (tp - new_tp / 2)).sum(axis=1), tp[:, -1] * fp[:, -1])
    precision = np.nan_to_num(share(tp, tp + fp))
    return auc, share((new_tp * precision).sum(axis=1), tp[:, -1])


@dataclass
class Outcomes:
    task: Task
    targets: Array
    """[images, labels]: 1, 0, or NaN where unknown. Unknown ones count nowhere."""
    probabilities: Array
    weights: Array
    """[weightings, images]: how often each image counts. The first row is the plain sample."""
    undefined: dict[str, list[str]] = field(default_factory=dict)
    """For each average taken, the labels that it had to leave out."""

    @cached_property
    def decisions(self) -> Array:
        if self.task.exclusive:
            return np.asarray(
                self.probabilities.argmax(axis=1)[:, None] == range(self.targets.shape[1])
            )
        return np.asarray(self.probabilities >= THRESHOLD)

    @cached_property
    def counts(self) -> Counts:
        yes, no, said = self.targets == 1, self.targets == 0, self.decisions
        cells = (yes & said, no & said, yes & ~said, no & ~said)
        return Counts(*(self.weights @ cell for cell in cells))

    @cached_property
    def confusion(self) -> Array:
        """[weightings, true class, predicted class]"""
        cells = (self.targets == 1)[:, :, None] & self.decisions[:, None, :]
        return np.tensordot(self.weights, cells, axes=1)

    @property
    def auc(self) -> Array:
        return np.asarray(self._ranking[0])

    @property
    def average_precision(self) -> Array:
        return np.asarray(self._ranking[1])

    @property
    def f1(self) -> Array:
        tp, fp, fn, _ = self.counts
        return share(2 * tp, 2 * tp + fp + fn)

    def average(self, name: str, values: Array, without: Sequence[str] = ()) -> Array:
        """The mean of [weightings, labels] over the labels for which it is defined."""
        labels = np.array(self.task.labels)
        wanted = np.array([label not in without for label in self.task.labels])
        defined = ~np.isnan(values) & wanted
        if left_out := labels[wanted & ~defined[0]].tolist():
            self.undefined[name] = left_out
        return share(np.where(defined, values, 0).sum(axis=1), defined.sum(axis=1))

    @cached_property
    def _ranking(self) -> Array:
        columns = zip(self.targets.T, self.probabilities.T, strict=True)
        return np.stack([ranking(t, p, self.weights) for t, p in columns], axis=-1)
