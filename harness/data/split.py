"""Stratified, grouped splits."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from harness.interfaces.task import Array

PARTS = ("train", "validation", "test")


def link(count: int, pairs: Iterable[tuple[int, int]]) -> Array:
    """A group number for each of `count` items, the same for all that the pairs connect."""
    first, second = np.array(list(pairs), dtype=int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def stratify(
    strata: Array,
    groups: Array,
    shares: Mapping[str, float],
    settled: Sequence[str],
    seed: int = 0,
) -> list[str]:
    """A part for each example. One with a part in `settled` keeps it; others follow their group.

    This is iterative stratification (Sechidis, Tsoumakas and Vlahavas 2011) over whole groups: the
    rarest stratum goes first, each of its groups to the part that lacks most of it. A stratum's
    first group therefore goes to the largest part, so a label too rare to split is still learnt.
    """
    names = list(shares)
    _, group_of = np.unique(groups, return_inverse=True)
    # A last stratum holds everyone. It keeps the sizes right and places unlabelled examples.
    columns = np.column_stack([strata, np.ones(len(strata))])
    holds = np.zeros((group_of.max() + 1, columns.shape[1]))
    np.add.at(holds, group_of, columns)
    part_of = np.full(len(holds), -1)
    for index, name in enumerate(names):  # the last wins, so nothing related to test data trains
        part_of[group_of[np.array(settled) == name]] = index
    lacks = np.outer(list(shares.values()), holds.sum(axis=0))
    np.subtract.at(lacks, part_of[part_of >= 0], holds[part_of >= 0])

    order = np.random.default_rng(seed).permutation(len(holds))
    order = order[np.argsort(-holds[order, -1], kind="stable")]  # large groups are hardest to fit
    while (waiting := part_of < 0).any():
        left = holds[waiting].sum(axis=0)
        stratum = np.where(left > 0, left, np.inf).argmin()
        for group in order[(waiting & (holds[:, stratum] > 0))[order]]:
            part_of[group] = np.lexsort((lacks[:, -1], lacks[:, stratum].round(6)))[-1]
            lacks[part_of[group]] -= holds[group]
    return [old or names[part] for old, part in zip(settled, part_of[group_of], strict=True)]
