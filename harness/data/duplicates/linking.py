"""Proposes and confirms pairs, in rounds, until no two groups of duplicates can be joined."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from harness.data.duplicates.candidates import turned_pairs, upright_pairs
from harness.data.duplicates.confirm import turned_match, upright_match
from harness.data.duplicates.vessels import Vessels
from harness.interfaces.task import Array

Confirm = Callable[[Vessels, Vessels], str | None]
SEARCHES = (("upright", upright_pairs, upright_match), ("radial", turned_pairs, turned_match))
"""The descriptors that each search uses, what proposes its pairs, and what confirms them."""


def link(
    column: Callable[[str], Array], vessels: Callable[[int], Vessels], pool: Executor
) -> list[tuple[int, int, str]]:
    """The confirmed pairs, each as two indices and a kind.

    `column` gives one field of `Vessels` for all the images, and `vessels` all fields of one.

    An image's own copies are its nearest neighbours and hide other photographs of that eye. So the
    images that found a partner search again, outside their own group.
    """

    def judge(confirm: Confirm, pair: tuple[int, int]) -> str | None:
        return confirm(*map(vessels, pair))

    points, links = column("points"), []
    groups = DisjointSet(range(len(points)))
    for field, propose, confirm in SEARCHES:
        descriptors = column(field)
        judged: set[tuple[int, int]] = set()
        searching = list(range(len(points)))
        while searching:
            roots = np.array([groups[image] for image in searching], np.int32)
            proposed = propose(points[searching], descriptors[searching], roots, pool)
            pairs = sorted({(searching[one], searching[other]) for one, other in proposed} - judged)
            judged.update(pairs)
            kinds = pool.map(partial(judge, confirm), pairs)
            found = [(*pair, kind) for pair, kind in zip(pairs, kinds, strict=True) if kind]
            links += found
            if not sum(groups.merge(one, other) for one, other, _ in found):
                break
            searching = [image for image in searching if groups.subset_size(image) > 1]
    return links
