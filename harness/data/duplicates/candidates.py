"""The few pairs worth aligning, found without comparing every image with every other.

In both searches, `points` and `descriptors` are [images, landmarks, ...] and `groups` is [images].
They give pairs of images from different groups.
"""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from harness.data.duplicates.neighbours import nearest_rows
from harness.data.duplicates.vessels import mirrored, polar, slant
from harness.interfaces.task import Array

PLACE_WEIGHT = 0.4
SHIFT_STEP = 16
MOST_PER_IMAGE = 8
CELLS = 32
"""The number of bins on each axis of the Hough vote. They wrap around, as angles do."""
STAGGER = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
TURNED_LANDMARKS = 100
"""Copies share far more landmarks than two photographs do, so the strongest are enough."""
LEAST_RADIUS = 30
"""Nearer the centre, a slightly different crop turns a radial descriptor a long way."""


def upright_pairs(
    points: Array, descriptors: Array, groups: Array, pool: Executor
) -> set[tuple[int, int]]:
    """Pairs of images in which several similar landmarks have the same shift."""
    used = descriptors.any(axis=2)
    owners = np.nonzero(used)[0].astype(np.int32)
    places = points[used].astype(np.int16)
    vectors = np.hstack([descriptors[used], (PLACE_WEIGHT * places).astype(np.int8)])

    def shift(here: Array, there: Array) -> tuple[Array, Array]:
        return np.zeros(len(here), bool), (places[there] - places[here]) // SHIFT_STEP

    return _vote(owners, nearest_rows(vectors, groups[owners], 10, pool), shift, least_votes=4)


def turned_pairs(
    points: Array, descriptors: Array, groups: Array, pool: Executor
) -> set[tuple[int, int]]:
    """Pairs in which several similar landmarks have the same rotation or mirroring.

    `descriptors` must be the radial ones.
    """
    radii, angles = polar(points)
    used = descriptors.any(axis=2) & (radii > LEAST_RADIUS)
    used &= used.cumsum(axis=1) <= TURNED_LANDMARKS
    owners = np.nonzero(used)[0].astype(np.int32)
    radii, angles, descriptors = radii[used], angles[used], descriptors[used]
    # With every landmark mirrored to slant one way, one search finds mirror images too.
    flipped = slant(descriptors) < 0
    descriptors[flipped] = mirrored(descriptors[flipped])
    vectors = np.hstack([descriptors, (PLACE_WEIGHT * radii[:, None]).astype(np.int8)])

    def turn(here: Array, there: Array) -> tuple[Array, Array]:
        mirror = flipped[here] != flipped[there]
        angle = angles[there] - np.where(mirror, -angles[here], angles[here])
        steps = angle / (2 * np.pi) * CELLS, (radii[there] - radii[here]) / SHIFT_STEP
        return mirror, np.floor(np.stack(steps, axis=1)).astype(int)

    return _vote(owners, nearest_rows(vectors, groups[owners], 6, pool), turn, least_votes=3)


def _vote(
    owners: Array,
    nearest: Array,
    movement: Callable[[Array, Array], tuple[Array, Array]],
    least_votes: int,
) -> set[tuple[int, int]]:
    """A Hough vote over image and movement, on four staggered grids so that no edge splits a peak.

    For matched landmarks, `movement` gives whether each is mirrored, and its cell on two axes.
    """
    pairs: set[tuple[int, int]] = set()
    images, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    for image, start, count in zip(images.tolist(), starts, counts, strict=True):
        found = nearest[start : start + count]
        here, there = start + np.nonzero(found >= 0)[0], found[found >= 0]
        mirror, cells = movement(here, there)
        cells = (cells[:, None] + STAGGER) % CELLS  # [matches, 4, 2]
        views = 2 * owners[there, None].astype(np.int64) + mirror[:, None]
        ballots = (views * CELLS + cells[..., 0]) * CELLS + cells[..., 1]
        ballots, votes = np.unique(ballots, return_counts=True)
        ballots, votes = ballots[votes >= least_votes], votes[votes >= least_votes]
        ranked = ballots[np.argsort(-votes, kind="stable")] // (2 * CELLS**2)
        others = list(dict.fromkeys(ranked.tolist()))[:MOST_PER_IMAGE]
        pairs.update((min(image, other), max(image, other)) for other in others)
    return pairs
