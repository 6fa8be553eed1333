"""Proposes and confirms pairs, in rounds, until no two groups of duplicates can be joined."""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from harness.data.duplicates.candidates import candidate_pairs
from harness.interfaces.task import Array

Judge = Callable[[int, int], str | None]
"""The kind of match between two images, if any."""


def link(
    points: Array, descriptors: Array, judge: Judge, pool: Executor
) -> list[tuple[int, int, str]]:
    """Two images and a kind for each confirmed pair.

    An image's own copies are its nearest neighbours and hide other photographs of that eye. So
    the images that found a partner search again, outside their own group.
    """
    verdicts: dict[tuple[int, int], str | None] = {}
    groups = DisjointSet(range(len(points)))
    searching = list(range(len(points)))
    while searching:
        roots = np.array([groups[image] for image in searching], np.int32)
        proposed = candidate_pairs(points[searching], descriptors[searching], roots, pool)
        pairs = sorted(
            {(searching[one], searching[other]) for one, other in proposed} - verdicts.keys()
        )
        verdicts.update(zip(pairs, pool.map(lambda pair: judge(*pair), pairs), strict=True))
        if not sum(groups.merge(*pair) for pair in pairs if verdicts[pair]):
            break
        searching = [image for image in searching if groups.subset_size(image) > 1]
    return [(*pair, kind) for pair, kind in verdicts.items() if kind]
