"""Stratified, grouped splits that stay put."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from harness.interfaces.task import Array
from harness.stores.files import atomic

PARTS = ("train", "validation", "test")


def link(count: int, pairs: Iterable[tuple[int, int]]) -> Array:
    """A group number for each of `count` items, the same for all that the pairs connect."""
    first, second = np.array(list(pairs), dtype=int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def stratify(
    strata: Array, groups: Array, shares: Mapping[str, float], settled: Sequence[str]
) -> list[str]:
    """A part for each example: its `settled` one, or else that of the rest of its group.

    Iterative stratification (Sechidis, Tsoumakas and Vlahavas 2011) over whole groups: the rarest
    stratum goes first, each of its groups to the part that lacks most of it. The first of a
    stratum therefore goes to the largest part, so a label too rare to split is still learnt.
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

    order = np.random.default_rng(0).permutation(len(holds))
    order = order[np.argsort(-holds[order, -1], kind="stable")]  # large groups are hardest to fit
    while (waiting := part_of < 0).any():
        left = holds[waiting].sum(axis=0)
        stratum = np.where(left > 0, left, np.inf).argmin()
        for group in order[(waiting & (holds[:, stratum] > 0))[order]]:
            part_of[group] = np.lexsort((lacks[:, -1], lacks[:, stratum].round(6)))[-1]
            lacks[part_of[group]] -= holds[group]
    return [old or names[part] for old, part in zip(settled, part_of[group_of], strict=True)]


class SavedSplit:
    """The parts given out so far. An image is known by its content, or else by its path."""

    COLUMNS = ("id", "part", "digest", "path")

    def __init__(self, file: Path) -> None:
        self.file = file
        self.table = pd.DataFrame(columns=list(self.COLUMNS), dtype=str)
        if file.exists():
            self.table = pd.read_csv(file, dtype=str, keep_default_na=False)

    def parts(self, digests: Iterable[str], paths: Iterable[str]) -> list[str]:
        """Empty for an image that is new."""
        by_digest = dict(zip(self.table["digest"], self.table["part"], strict=True))
        by_path = dict(zip(self.table["path"], self.table["part"], strict=True))
        return [by_digest.get(d) or by_path.get(p, "") for d, p in zip(digests, paths, strict=True)]

    def add(self, *columns: Sequence[str] | Array) -> None:
        rows = pd.DataFrame(dict(zip(self.COLUMNS, columns, strict=True)))
        table = pd.concat([self.table, rows]).drop_duplicates()
        if len(table) > len(self.table):
            with atomic(self.file) as scratch:
                table.to_csv(scratch, index=False)
