"""Scales samples of more than 8 bits to 8, where a file may not say how many bits it uses."""

from collections.abc import Sequence

import cv2
import numpy as np

from harness.interfaces.task import Array

FULL = 2**16 - 1
UNSTATED = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, FULL)
"""The possible white levels of a 16-bit file: cameras store fewer bits without saying so."""
STATED_16 = (2**8 - 1, 2**10 - 1, 2**12 - 1, FULL)
"""The same, for a file that declares 16 bits: believed unless the image would be nearly black."""
INSPECTED_SIDE = 512
LEAST_LEVELS = 8
"""Fewer distinct values than this may be evenly spaced by chance."""


def to_8_bits(samples: Array, whites: Sequence[int], alpha: Array | None = None) -> Array:
    """Grey or RGB samples as uint8, with `alpha` as a last channel if given.

    `whites` holds the values that may stand for white, in rising order. Anything brighter than the
    one chosen becomes white.
    """
    samples = samples.clip(min=0)
    if alpha is None:
        return _scaled(samples, _white(samples, whites))
    # Alpha may have the colours' depth or the file's.
    opaque = min(white for white in (*whites, FULL) if white >= alpha.max())
    visible = np.atleast_3d(samples) * (alpha > 0)[..., None]
    return np.dstack([_scaled(samples, _white(visible, whites)), _scaled(alpha, opaque)])


def _scaled(samples: Array, white: int) -> Array:
    return cv2.convertScaleAbs(samples, alpha=255 / white)


def _white(samples: Array, whites: Sequence[int]) -> int:
    """The white level: the lowest that fits the image, unless the values' spacing shows another."""
    if len(whites) == 1:
        return whites[0]
    step = max(1, min(samples.shape[:2]) // INSPECTED_SIDE)
    small = np.atleast_3d(samples[::step, ::step]).astype(np.uint16)
    plane = small.max(axis=2)
    flat = cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    brightest = _brightest(plane, flat)
    enough = [white for white in whites if white >= brightest] or [whites[-1]]
    counts = np.bincount(small[~flat].ravel(), minlength=brightest + 1)[: brightest + 1]
    levels = np.flatnonzero(counts[1:]) + 1
    if len(levels) < LEAST_LEVELS:
        return enough[0]

    def spaced_by(gap: float) -> bool:
        on_grid = np.rint(np.rint(levels / gap) * gap) == levels
        return bool(np.average(on_grid, weights=counts[levels]) > 0.85)  # the rest may be text

    # However dark a photograph is, values that were widened from fewer bits show the full scale.
    for white in reversed(enough):
        if white > 255 and spaced_by(white / 255):
            return white
    padding = next(1 << bits for bits in range(8, -1, -1) if spaced_by(2**bits))
    if padding == 256 or (padding > 1 and brightest >= 256 * padding):  # in the high bits
        return whites[-1] + 1 - padding
    return enough[0] + 1 - min(padding, (enough[0] + 1) // 256)


def _brightest(plane: Array, flat: Array) -> int:
    """The brightest smoothly shaded patch. Hot pixels and captions are flat or have hard edges."""
    five = np.ones((5, 5), np.uint8)
    least, most = cv2.erode(plane, five), cv2.dilate(plane, five)
    shaded = (most < 1.25 * least) & (cv2.dilate(flat.view(np.uint8), five) == 0)
    # A picture may be flat or noisy all over, but no caption fills half of what is lit.
    lit = plane[plane > 0]
    return int(least.max(where=shaded, initial=int(np.median(lit)) if lit.size else 0))
