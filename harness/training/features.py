"""A frozen backbone's features, keyed by draw, so that training a head takes seconds."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from harness.heartbeat import beat
from harness.interfaces.backbone import Backbone, Features
from harness.interfaces.task import Array
from harness.storage.keys import key_of, source_key
from harness.storage.rows import RowStore
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.backbones import frozen_backbone

HALF_MAX = float(np.finfo(np.float16).max)


def as_stored(maps: torch.Tensor) -> torch.Tensor:
    """Feature maps as the cache holds them: in fp16, clamped to its range."""
    return maps.half().clamp(-HALF_MAX, HALF_MAX)


class FeatureStore:
    """The stored features of one frozen backbone, at one size and preprocessing."""

    def __init__(
        self, workspace: Workspace, backbone: Backbone, image_size: int, images_key: str
    ) -> None:
        self.backbone, self.image_size, self._origin = backbone, image_size, workspace.origin
        self.key = key_of(backbone, backbone.weights_key(), images_key, source_key(__name__))
        self._rows = RowStore(workspace.cache("features") / self.key)

    def missing(self, keys: Sequence[str]) -> int:
        return len(self._rows.missing(keys))

    def fill(self, keys: Sequence[str], render: Callable[[Sequence[str]], Array]) -> None:
        def compute(missing: Sequence[str]) -> dict[str, Array]:
            network = frozen_backbone(self.backbone, self.backbone.weights_key(), self.image_size)
            pixels, batches = torch.from_numpy(render(missing)), []
            for batch in pixels.split(hardware.inference_batch(self.image_size)):
                batches.append(hardware.extract_features(network, batch))
                beat()
            maps, summaries = (torch.cat(column).cpu() for column in zip(*batches, strict=True))
            return {
                # Channels last, which is how heads read them.
                "map": as_stored(maps).permute(0, 2, 3, 1).numpy(),
                "summary": summaries.float().numpy(),
            }

        title = f"Features of {self.backbone.title}"
        if self._origin and (absent := self._rows.missing(keys)):
            stored = self._origin.stored_features(self.key, absent)
            self._rows.fill(stored, partial(self._origin.features, self.key), title)
        self._rows.fill(keys, compute, title)

    def read(self, keys: Sequence[str], maps: bool) -> Features:
        summary = torch.from_numpy(self._rows.read(keys, "summary"))
        if not maps:
            return Features(torch.empty(len(keys), 0, 0, 0), summary)
        return Features(torch.from_numpy(self._rows.read(keys, "map")).permute(0, 3, 1, 2), summary)
