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
from harness.data.image_store import preprocessed_for
from harness.data.images import UnreadableImageError
from harness.errors import UserError, first_few
from harness.interfaces.backbone import Features
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.task import Array, Image, Task
from harness.registry import build
from harness.terminal import progress, say
from harness.training import hardware
from harness.training.backbones import blank_features, build_backbone
from harness.training.features import as_stored
from harness.training.manifest import Manifest, load_reference, weights_path
from harness.training.model import combine
from harness.training.network import Network
from harness.training.reference import Checker, Reference, changed, trace_ensembler, trace_member

IMAGES_AT_ONCE = 64


class SavedMember(nn.Module):
    """One network of a saved model.

    It maps preprocessed RGB in 0..1, [batch, 3, size, size], to probabilities.
    """

    def __init__(self, recipe: Recipe, task: Task, weights: Path) -> None:
        super().__init__()
        self.recipe, size = recipe, recipe.image_size
        bodies = [build_backbone(backbone.blank(), size) for backbone in recipe.backbone]
        prior = torch.zeros(len(task.labels))
        self.network = Network(recipe, task, bodies, blank_features(bodies, size), prior)
        try:
            state = load_file(weights)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{weights} is damaged: {error}") from None
        self._load(state)
        self.requires_grad_(False).eval()

    def _load(self, state: dict[str, Tensor]) -> None:
        try:
            self.network.load_state_dict(state)
        except RuntimeError:
            ours, theirs = (
                {(key, value.shape) for key, value in one.items()}
                for one in (self.network.state_dict(), state)
            )
            keys = sorted({key for key, _ in ours ^ theirs})
            part, *rest = keys[0].split(".") if keys else ["head"]
            what = f"the {self.recipe.head.name} head"
            if part in ("backbones", "maps", "summaries"):
                place = min(int(rest[0]), len(self.recipe.backbone) - 1)
                what = f"the {self.recipe.backbone[place].title} backbone"
            raise changed(what, f"no longer fits its weights ({first_few(keys, 3)})") from None

    def forward(self, images: Tensor, precise: bool = False) -> Tensor:
        """With `precise`, the probabilities are float64 and on the CPU."""
        found = self.one_view(images, precise)
        if self.recipe.flip_at_test:
            return (found + self.one_view(images.flip(3), precise)) / 2
        return found

    def one_view(self, images: Tensor, precise: bool) -> Tensor:
        """Probabilities without test-time flipping."""
        return self._probabilities([body(images) for body in self.network.bodies], images, precise)

    def predict(self, pixels: Array, shared: dict[object, Features]) -> Array:
        """`shared` caches frozen backbones' features of this batch, for other members to reuse."""
        recipe, images = self.recipe, hardware.as_images(torch.from_numpy(pixels))
        if not recipe.frozen or recipe.flip_at_test:
            return np.asarray(self(images, precise=True))
        keys = [repr([one, recipe.preprocess, recipe.image_size]) for one in recipe.backbone]
        for key, body in zip(keys, self.network.bodies, strict=True):
            if key not in shared:
                shared[key] = body(images)
        return np.asarray(self._probabilities([shared[key] for key in keys], images, precise=True))

    def _probabilities(self, found: Sequence[Features], images: Tensor, precise: bool) -> Tensor:
        if self.recipe.frozen and torch.is_inference_mode_enabled():  # round as training did
            found = [Features(as_stored(f.map), f.summary.float()) for f in found]
        return self.network.probabilities(self.network.read(found, images), precise)


class SavedModel:
    """A trained model loaded from its folder: its member networks, and their ensembler if any."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, Manifest.load(folder)
        self.task = self.manifest.task
        self.recipes = [Recipe.parse(member.recipe) for member in self.manifest.members]
        spec = self.manifest.ensembler
        self.ensembler = build(Ensembler, spec) if spec else None

    @cached_property
    def members(self) -> list[SavedMember]:
        """The networks. Raises UserError if a component's outputs have changed since saving."""
        with hardware.seeded(0):
            members = [
                SavedMember(recipe, self.task, weights_path(self.folder, number))
                for number, recipe in enumerate(self.recipes)
            ]
        if (arrays := load_reference(self.folder)) is not None:
            self.trace(Checker(arrays), members)
        else:
            say(
                "This model has no reference outputs, so a change to its components' code since "
                "it was trained would go unnoticed. Exporting it records them from now on."
            )
        return members

    def trace(self, reference: Reference, members: Sequence[SavedMember]) -> None:
        """Run the components on fixed inputs, for `reference` to record or check the outputs."""
        for number, member in enumerate(members):
            trace_member(reference, number, member.network)
        groups = len(set(self.manifest.groups))
        trace_ensembler(reference, self.ensembler, self.manifest.state, self.task, groups)

    def see(self, path: Path) -> list[Image]:
        """The image, preprocessed for each member."""
        return preprocessed_for(path, [(r.preprocess, r.image_size) for r in self.recipes])

    def predict(self, paths: Sequence[Path]) -> tuple[Array, dict[Path, str]]:
        """Probabilities for the images that can be read, and why the others can't."""
        members = self.members  # this checks the components, before any image is read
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
                images = list(filter(None, pool.map(attempt, paths[start:][:IMAGES_AT_ONCE])))
                for at in range(0, len(images), size):
                    results.append(self._predict_batch(members, images[at : at + size]))
        return np.concatenate(results), unreadable

    def _predict_batch(self, members: Sequence[SavedMember], batch: list[list[Image]]) -> Array:
        each = zip(members, zip(*batch, strict=True), strict=True)
        shared: dict[object, Features] = {}
        with torch.inference_mode(), hardware.autocast():
            found = np.stack([member.predict(np.stack(own), shared) for member, own in each])
        return combine(found, self.manifest.groups, self.ensembler, self.manifest.state)
