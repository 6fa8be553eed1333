"""Whether two images show one eye: align them by landmarks, then compare all that overlaps."""

from typing import NamedTuple

import cv2
import numpy as np

from harness.data.duplicates.neighbours import inner_products
from harness.data.duplicates.vessels import LEVELS, SIZE, Vessels, find_ridges, mirrored
from harness.interfaces.task import Array

LEAST_SIMILARITY = 0.6 * 127**2
LEAST_MATCHES = 8
MOST_ZOOM = 2
LEAST_OVERLAP = 0.1 * SIZE**2
LEAST_DETAIL = 0.22
LEAST_LINES = 0.52
LINE_FLOOR = 0.003
"""Keeps the faint lines of two hazy images from agreeing as well as vessels do."""
COPY_DETAIL = 0.9


class _View(NamedTuple):
    """An image's vessels, with the descriptors that a comparison uses."""

    contrast: Array
    points: Array
    descriptors: Array


def upright_match(first: Vessels, second: Vessels) -> str | None:
    """Either "copy" or "same eye", or None for different eyes."""
    return _match(*(_View(v.contrast, v.points, v.upright) for v in (first, second)))


def turned_match(first: Vessels, second: Vessels) -> str | None:
    """As `upright_match`, for images that may be turned by any angle, and mirrored."""
    one, other = (_View(v.contrast, v.points, v.radial) for v in (first, second))
    points = one.points * (1, -1) + (0, SIZE - 1)
    mirror = _View(one.contrast[::-1], points, mirrored(one.descriptors))
    return _match(one, other) or _match(mirror, other)


def _match(first: _View, second: _View) -> str | None:
    # With few landmarks in common, the fit can fail in one direction and hold in the other.
    return _compare(first, second) or _compare(second, first)


def _compare(first: _View, second: _View) -> str | None:
    """Align the first image to the second. Both their fine detail and their lines must then agree.

    Dust on one lens makes the detail of different eyes agree, but it is round. Vessels run in
    similar directions in all eyes, but not in the same places.
    """
    if (transform := _align(first, second)) is None:
        return None
    moved = cv2.warpAffine(first.contrast.astype(np.float32), transform, (SIZE, SIZE))
    covered = cv2.warpAffine((first.contrast != 0).view(np.uint8), transform, (SIZE, SIZE))
    overlap = covered & (second.contrast != 0)
    if (area := np.count_nonzero(overlap)) < LEAST_OVERLAP:
        return None
    weight = overlap / np.float32(LEVELS)
    one, other = moved * weight, second.contrast * weight
    if (detail := _agreement(one, other, floor=1)) < LEAST_DETAIL:
        return None
    if _agreement(_lines(one), _lines(other), floor=LINE_FLOOR * area) < LEAST_LINES:
        return None
    return "copy" if detail >= COPY_DETAIL else "same eye"


def _align(first: _View, second: _View) -> Array | None:
    """The affine map from the first image to the second, if enough landmarks agree on one."""
    similarity = inner_products(first.descriptors, second.descriptors)
    best = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[best] == np.arange(len(best))
    matched = mutual & (similarity.max(axis=1) > LEAST_SIMILARITY)
    if matched.sum() < LEAST_MATCHES:
        return None
    here = first.points[matched].astype(np.float32)
    there = second.points[best[matched]].astype(np.float32)

    # A rigid fit is found among many wrong matches; an affine one then follows the eye's curve.
    rigid, agreeing = cv2.estimateAffinePartial2D(
        here, there, ransacReprojThreshold=6, maxIters=300
    )
    if agreeing.sum() < LEAST_MATCHES:
        return None
    near = np.linalg.norm(here @ rigid[:, :2].T + rigid[:, 2] - there, axis=1) < 12
    affine, agreeing = cv2.estimateAffine2D(
        here[near], there[near], ransacReprojThreshold=3, maxIters=100
    )
    if agreeing.sum() < LEAST_MATCHES:
        return None
    most, least = np.linalg.svd(affine[:, :2], compute_uv=False)
    return affine if 1 / MOST_ZOOM < least <= most < MOST_ZOOM else None


def _lines(contrast: Array) -> Array:
    """The direction of long lines. The directions around a spot cancel out."""
    return np.stack([cv2.GaussianBlur(ridge, (17, 17), 3) for ridge in find_ridges(contrast)[1:]])


def _agreement(one: Array, other: Array, floor: float) -> float:
    return float((one * other).sum() / (np.sqrt((one**2).sum() * (other**2).sum()) + floor))
