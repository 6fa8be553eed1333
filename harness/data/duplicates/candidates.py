"""The few pairs worth aligning, found without comparing every image with every other."""

from concurrent.futures import Executor

import numpy as np

from harness.data.duplicates.neighbours import nearest_rows
from harness.interfaces.task import Array

PLACE_WEIGHT = 0.4
SHIFT_STEP = 16
LEAST_VOTES = 4
MOST_PER_IMAGE = 8
STAGGER = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def candidate_pairs(
    points: Array, descriptors: Array, groups: Array, pool: Executor
) -> list[tuple[int, int]]:
    """Pairs of images from different groups in which several like landmarks are shifted alike.

    `points` and `descriptors` are [images, landmarks, ...], and `groups` is [images].
    """
    used = descriptors.any(axis=2)
    owners = np.nonzero(used)[0].astype(np.int32)
    if not len(owners):
        return []
    places = points[used].astype(np.int16)
    vectors = np.hstack([descriptors[used], (PLACE_WEIGHT * places).astype(np.int8)])
    nearest = nearest_rows(vectors, groups[owners], pool)
    pairs = set()
    for image, rows in enumerate(np.split(np.arange(len(owners)), used.sum(axis=1).cumsum()[:-1])):
        found = nearest[rows]
        shifts = places[found] - places[rows, None]
        for other in _most_voted(owners[found][found >= 0], shifts[found >= 0]):
            pairs.add((min(image, other), max(image, other)))
    return sorted(pairs)


def _most_voted(images: Array, shifts: Array) -> list[int]:
    """A Hough vote over image and shift, on four staggered grids so that no edge splits a peak."""
    cells = (shifts // SHIFT_STEP + 32)[:, None] + STAGGER  # [matches, 4, 2], each in 0..63
    ballots = (images[:, None].astype(np.int64) * 64 + cells[..., 0]) * 64 + cells[..., 1]
    ballots, votes = np.unique(ballots, return_counts=True)
    ballots, votes = ballots[votes >= LEAST_VOTES], votes[votes >= LEAST_VOTES]
    ranked = ballots[np.argsort(-votes, kind="stable")] // 64**2
    return list(dict.fromkeys(ranked.tolist()))[:MOST_PER_IMAGE]
