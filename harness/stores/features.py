"""A frozen backbone's features, keyed by draw, so that training a head takes seconds."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from harness.interfaces.backbone import Backbone, Features
from harness.interfaces.task import Array
from harness.stores.keys import key_of, source_key
from harness.stores.rows import RowStore
from harness.training import hardware
from harness.training.backbones import frozen_backbone

HALF_MAX = float(np.finfo(np.float16).max)


def as_stored(maps: torch.Tensor) -> torch.Tensor:
    return maps.half().clamp(-HALF_MAX, HALF_MAX)


class FeatureStore:
    def __init__(self, cache: Path, backbone: Backbone, image_size: int, images_key: str) -> None:
        self.backbone, self.image_size = backbone, image_size
        self.key = key_of(backbone, backbone.weights_key(), images_key, source_key(__name__))
        self._rows = RowStore(cache / self.key)

    def missing(self, keys: Sequence[str]) -> int:
        return len(self._rows.missing(keys))

    def fill(self, keys: Sequence[str], render: Callable[[Sequence[str]], Array]) -> None:
        def compute(missing: Sequence[str]) -> dict[str, Array]:
            network = frozen_backbone(self.backbone, self.backbone.weights_key(), self.image_size)
            pixels = torch.from_numpy(render(missing))
            with torch.inference_mode(), hardware.autocast():
                batches = [
                    network(hardware.as_images(batch))
                    for batch in pixels.split(hardware.inference_batch())
                ]
            maps, summaries = (torch.cat(column).cpu() for column in zip(*batches, strict=True))
            return {
                # Channels last, which is how heads read them.
                "map": as_stored(maps).permute(0, 2, 3, 1).numpy(),
                "summary": summaries.float().numpy(),
            }

        self._rows.fill(keys, compute, f"Features of {self.backbone.title}")

    def read(self, keys: Sequence[str], maps: bool) -> Features:
        summary = torch.from_numpy(self._rows.read(keys, "summary"))
        if not maps:
            return Features(torch.empty(len(keys), 0, 0, 0), summary)
        return Features(torch.from_numpy(self._rows.read(keys, "map")).permute(0, 3, 1, 2), summary)
