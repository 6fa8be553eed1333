"""A saved model, ready to predict. It needs no work directory and downloads nothing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from harness.config.recipe import Recipe
from harness.data.images import UnreadableImageError
from harness.errors import UserError
from harness.interfaces.backbone import Features
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.task import Array, Image, Task
from harness.registry import build
from harness.stores.features import as_stored
from harness.stores.images import preprocessed_for
from harness.stores.manifest import Manifest, weights_path
from harness.terminal import progress
from harness.training import hardware
from harness.training.backbones import blank_features, build_backbone
from harness.training.model import combine
from harness.training.network import Network

IMAGES_AT_ONCE = 64


class SavedMember(nn.Module):
    """From preprocessed RGB in 0..1, [batch, 3, size, size], to probabilities."""

    def __init__(self, recipe: Recipe, task: Task, weights: Path) -> None:
        super().__init__()
        self.recipe, size = recipe, recipe.image_size
        bodies = [build_backbone(backbone.blank(), size) for backbone in recipe.backbone]
        prior = torch.zeros(len(task.labels))
        self.network = Network(recipe, task, bodies, blank_features(bodies, size), prior)
        try:
            self.network.load_state_dict(load_file(weights))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{weights} is damaged, or its plugins have changed: {str(error)[:300]}"
            ) from None
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        if self.recipe.flip_at_test:
            return (self.one_view(images) + self.one_view(images.flip(3))) / 2
        return self.one_view(images)

    def one_view(self, images: Tensor) -> Tensor:
        return self._read([body(images) for body in self.network.bodies], images)

    def predict(self, pixels: Array, shared: dict[object, Features]) -> Array:
        """`shared` holds what other members' frozen backbones have made of the same files."""
        recipe, images = self.recipe, hardware.as_images(torch.from_numpy(pixels))
        if not recipe.frozen or recipe.flip_at_test:
            return np.asarray(self(images).cpu())
        keys = [repr([one, recipe.preprocess, recipe.image_size]) for one in recipe.backbone]
        for key, body in zip(keys, self.network.bodies, strict=True):
            if key not in shared:
                shared[key] = body(images)
        return np.asarray(self._read([shared[key] for key in keys], images).cpu())

    def _read(self, found: Sequence[Features], images: Tensor) -> Tensor:
        if self.recipe.frozen and torch.is_inference_mode_enabled():  # rounded as in its run
            found = [Features(as_stored(f.map), f.summary.float()) for f in found]
        return self.network.probabilities(self.network.read(found, images))


class SavedModel:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, Manifest.load(folder)
        self.task = self.manifest.task
        self.recipes = [Recipe.parse(member.recipe) for member in self.manifest.members]
        spec = self.manifest.ensembler
        self.ensembler = build(Ensembler, spec) if spec else None

    @cached_property
    def members(self) -> list[SavedMember]:
        with hardware.seeded(0):
            return [
                SavedMember(recipe, self.task, weights_path(self.folder, number))
                for number, recipe in enumerate(self.recipes)
            ]

    def see(self, path: Path) -> list[Image]:
        """The image as each member takes it."""
        return preprocessed_for(path, [(r.preprocess, r.image_size) for r in self.recipes])

    def predict(self, paths: Sequence[Path]) -> tuple[Array, dict[Path, str]]:
        """Probabilities for the images that can be read, and why the others can't."""
        unreadable: dict[Path, str] = {}

        def attempt(path: Path) -> list[Image] | None:
            try:
                return self.see(path)
            except UnreadableImageError as error:
                unreadable[path] = str(error)
                return None

        results = [np.empty((0, len(self.task.labels)))]
        size = hardware.inference_batch(max(recipe.image_size for recipe in self.recipes))
        starts = range(0, len(paths), IMAGES_AT_ONCE)
        with ThreadPoolExecutor(hardware.threads()) as pool:
            for start in progress(starts, "Predicting", len(starts)):
                seen = list(filter(None, pool.map(attempt, paths[start:][:IMAGES_AT_ONCE])))
                results += [self._batch(seen[at : at + size]) for at in range(0, len(seen), size)]
        return np.concatenate(results), unreadable

    def _batch(self, seen: Sequence[list[Image]]) -> Array:
        each = zip(self.members, zip(*seen, strict=True), strict=True)
        shared: dict[object, Features] = {}
        with torch.inference_mode(), hardware.autocast():
            found = np.stack([member.predict(np.stack(own), shared) for member, own in each])
        return combine(found, self.ensembler, self.manifest.state)
