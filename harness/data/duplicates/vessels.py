"""What identifies an eye, whatever the colours: a map of its vessels, and landmarks on it."""

from typing import NamedTuple

import cv2
import numpy as np

from harness.data.images import field_of_view
from harness.interfaces.task import Array, Image

SIZE = 256
"""The width of the field of view. All lengths in this package are pixels at this size."""
SMALLEST = 32
"""An image with a shorter side than this shows no vessels."""
RIM = 7
LEVELS = 40
"""The stored value of one unit of contrast."""
LANDMARKS = 160
GRID = np.array([-12, -4, 4, 12])
"""Where a descriptor samples the vessels, on each axis, relative to its landmark."""


class Vessels(NamedTuple):
    """One photograph's map of vessels, and its landmarks with their descriptors."""

    contrast: Array  # int8 [SIZE, SIZE]: positive where darker than the surroundings, 0 outside
    points: Array  # uint8 [LANDMARKS, 2]: x and y, the strongest first; unused rows are 0
    upright: Array  # int8 [LANDMARKS, 48]: descriptors, of length 127; unused rows are 0
    radial: Array  # the same, but facing away from the centre, so a turn leaves them as they are


def trace_vessels(image: Image) -> Vessels:
    green, inside = _retina(image)
    if min(image.shape[:2]) < SMALLEST:
        inside[:] = 0
    contrast = _contrast(green, inside)
    points = np.zeros((LANDMARKS, 2), np.uint8)
    upright, radial = np.zeros((2, LANDMARKS, 3 * len(GRID) ** 2), np.int8)
    ridges = find_ridges(contrast)
    count = min(LANDMARKS, 2 * max(image.shape[:2]) // 3 + 1)  # in a thumbnail the rest are noise
    found = cv2.goodFeaturesToTrack(
        cv2.GaussianBlur(ridges[0], (0, 0), 1), count, 0.02, 6, mask=inside, blockSize=5
    )
    if found is not None:
        points[: len(found)] = found[:, 0]
        smooth = [cv2.GaussianBlur(ridge, (15, 15), 3.2) for ridge in ridges]
        upright[: len(found)] = _describe(smooth, found[:, 0], np.zeros(len(found)))
        radial[: len(found)] = _describe(smooth, found[:, 0], polar(found[:, 0])[1])
    levels = np.copysign(np.clip(np.abs(contrast) * LEVELS, 1, 127), contrast) * inside
    return Vessels(levels.astype(np.int8), points, upright, radial)


def _retina(image: Image) -> tuple[Array, Array]:
    """The centred green channel, and a mask without the rim, the notch and text in the corners."""
    step = max(1, min(image.shape[:2]) // (SIZE // 2))  # alignment forgives a rough crop
    rows, columns = field_of_view(image[::step, ::step])
    crop = image[rows.start * step : rows.stop * step, columns.start * step : columns.stop * step]
    height, width = (max(1, round(side * SIZE / max(crop.shape[:2]))) for side in crop.shape[:2])
    top, left = (SIZE - height) // 2, (SIZE - width) // 2
    square = np.zeros((SIZE, SIZE, 3), np.uint8)
    method = cv2.INTER_AREA if max(crop.shape) > SIZE else cv2.INTER_CUBIC
    square[top : top + height, left : left + width] = cv2.resize(
        crop, (width, height), interpolation=method
    )
    red, green, blue = cv2.split(square)
    brightness = cv2.max(cv2.max(red, green), blue)
    disc = cv2.circle(np.zeros((SIZE, SIZE), np.uint8), (SIZE // 2,) * 2, SIZE // 2 - 1, (1,), -1)
    lit: Array = disc * (brightness > 0.2 * cv2.mean(brightness, disc)[0])
    lit = cv2.morphologyEx(lit, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    inside = cv2.erode(lit, np.ones((2 * RIM - 1,) * 2, np.uint8), borderValue=(0,))
    return green.astype(np.float32), inside


def _contrast(green: Array, inside: Array) -> Array:
    """Detail as wide as a vessel, in units of its local spread."""
    weight = inside.astype(np.float32)
    detail = (cv2.GaussianBlur(green, (13, 13), 3) - cv2.GaussianBlur(green, (7, 7), 1)) * weight
    spread = np.sqrt(cv2.blur(detail**2, (31, 31)).clip(0) / (cv2.blur(weight, (31, 31)) + 1e-3))
    # The floor keeps rounding noise in flat regions from being raised to the level of vessels.
    contrast: Array = detail / (spread + 0.25)
    return contrast


def find_ridges(contrast: Array) -> list[Array]:
    """The strength of dark lines, alone and times the cosine and sine of twice their angle."""
    xx, yy, xy = (cv2.Sobel(contrast, -1, *order, ksize=5) for order in [(2, 0), (0, 2), (1, 1)])
    cosine, sine = xx - yy, 2 * xy
    strength = contrast.clip(0, 2)
    scale = strength / (np.sqrt(cosine**2 + sine**2) + 4)
    return [strength, cosine * scale, sine * scale]


def polar(points: Array) -> tuple[Array, Array]:
    """The distance from the centre, and the angle around it in radians."""
    x, y = np.moveaxis(points - np.float32((SIZE - 1) / 2), -1, 0)
    return np.hypot(x, y), np.arctan2(y, x)


def mirrored(descriptors: Array) -> Array:
    """The descriptors of the same landmarks in the image mirrored top to bottom."""
    grids = descriptors.reshape(-1, 3, len(GRID), len(GRID))[:, :, ::-1]
    signs = np.array([1, 1, -1], np.int8)[:, None, None]
    return (grids * signs).reshape(descriptors.shape)


def slant(descriptors: Array) -> Array:
    """Which way the lines around each landmark lean. A mirror changes its sign."""
    lean: Array = descriptors[:, -(len(GRID) ** 2) :].sum(axis=1)
    return lean


def _describe(ridges: list[Array], points: Array, angles: Array) -> Array:
    """The lines around each landmark, on a grid that is turned by its angle."""
    turns = np.exp(1j * angles).astype(np.complex64)[:, None, None]
    places = (points @ (1, 1j))[:, None, None] + turns * (GRID + 1j * GRID[:, None])
    x, y = (np.rint(axis).astype(int).clip(0, SIZE - 1) for axis in (places.real, places.imag))
    strength, cosine, sine = (ridge[y, x] for ridge in ridges)
    directions = (cosine + 1j * sine) * turns.conj() ** 2
    strength -= strength.mean((1, 2), keepdims=True)
    flat = np.stack([strength, directions.real, directions.imag], 1).reshape(len(points), -1)
    scaled: Array = np.rint(127 * flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-6))
    return scaled
