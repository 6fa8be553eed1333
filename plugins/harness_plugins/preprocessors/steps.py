"""The first four steps of the fusion paper's section 3.2. The fifth, SMOTE, is a sampler."""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from harness.plugin import Image, Preprocessor, field_of_view, resize
from harness_plugins.papers import FUSION


class Crop(Preprocessor):
    """Cut away the border around the field of view."""

    name = "crop"
    citation = FUSION

    def apply(self, image: Image, size: int) -> Image:
        return np.ascontiguousarray(image[field_of_view(image)])


class Denoise(Preprocessor):
    """Gaussian blur."""

    name = "denoise"
    citation = FUSION

    kernel: Literal[3, 5, 7, 9] = 3

    def apply(self, image: Image, size: int) -> Image:
        return np.asarray(cv2.GaussianBlur(image, (self.kernel, self.kernel), 0), dtype=np.uint8)


class Clahe(Preprocessor):
    """Contrast-limited adaptive histogram equalisation of the lightness."""

    name = "clahe"
    citation = FUSION

    clip: float = Field(2.0, gt=0)
    tiles: int = Field(8, ge=1, le=2048)

    def apply(self, image: Image, size: int) -> Image:
        lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
        lab[:, :, 0] = cv2.createCLAHE(self.clip, (self.tiles, self.tiles)).apply(lab[:, :, 0])
        return np.asarray(cv2.cvtColor(lab, cv2.COLOR_LAB2RGB), dtype=np.uint8)


class Resize(Preprocessor):
    """Bring the image to the recipe's size now, by stretching or by padding with black."""

    name = "resize"
    citation = FUSION

    mode: Literal["stretch", "pad"] = "stretch"

    def apply(self, image: Image, size: int) -> Image:
        if self.mode == "pad":
            lacks = [max(image.shape[:2]) - extent for extent in image.shape[:2]]
            image = np.pad(image, [*((lack // 2, lack - lack // 2) for lack in lacks), (0, 0)])
        return resize(image, size, size)
