from importlib import import_module
from typing import Any

from pydantic import Field

from harness.plugin import Augmentation
from harness_plugins.papers import FUSION, HYBRID


def _library() -> Any:
    """Imported on first use: it takes a second, and heads on stored features never need it."""
    return import_module("albumentations")


def _flips_and_turn(degrees: float, zoom: float) -> list[Any]:
    a = _library()
    turn = a.Affine(rotate=(-degrees, degrees), scale=(1 - zoom, 1 + zoom), keep_ratio=True, p=1)
    return [a.HorizontalFlip(), a.VerticalFlip(), turn]


class NoAugmentation(Augmentation):
    """Images as they are."""

    name = "none"

    def transforms(self) -> list[Any]:
        return []


class FundusPolicy(Augmentation):
    """Flips, rotation, zoom, and a gain for each colour."""

    name = "fundus"

    degrees: float = Field(30, ge=0, le=180)
    zoom: float = Field(0.1, ge=0, lt=1)
    gain: float = Field(0.15, ge=0, lt=1)

    def transforms(self) -> list[Any]:
        gains = _library().MultiplicativeNoise((1 - self.gain, 1 + self.gain), True, p=1)
        return [*_flips_and_turn(self.degrees, self.zoom), gains]


class CTranPolicy(Augmentation):
    """Flips, rotation by up to 15 degrees, and colour jitter. Section 3.2."""

    name = "ctran"
    citation = HYBRID

    def transforms(self) -> list[Any]:
        jitter = _library().ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, p=1)
        return [*_flips_and_turn(15, zoom=0), jitter]


class FusionPolicy(Augmentation):
    """Flips, zoom by up to 0.2, and rotation by up to 20 degrees. Section 3.3."""

    name = "dr-fusion"
    citation = FUSION

    def transforms(self) -> list[Any]:
        return _flips_and_turn(20, zoom=0.2)
