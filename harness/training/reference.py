"""Reference outputs: each component's output for a synthetic image, to detect changed code.

`trace_member` and `trace_ensembler` run the components one by one: with a `Recorder` when a model
is saved, and with a `Checker` when it is loaded. Each component starts from the stored output of
the one before it. Rounding therefore doesn't add up, and a difference names its component.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.image_store import resize
from harness.errors import UserError, one_line
from harness.interfaces.backbone import Features
from harness.interfaces.ensembler import Ensembler, State
from harness.interfaces.head import Branch, HeadInputs, as_branches
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.task import Array, Image, Task
from harness.terminal import say
from harness.training import hardware
from harness.training.network import Network

TOLERANCE = 2e-4
"""How far a number may move, as a share of its own size plus its array's mean size."""
DEEP_TOLERANCE = 1e-2
"""The same for a backbone. Another CPU moved ResNet50's map by 3e-4, and a head by 2e-6."""

Compute = Callable[[], Sequence[Array]]


class Reference(ABC):
    """A model's stored inputs and outputs, by the key of the step that made them."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays

    def stored(self, key: str) -> list[Array]:
        found: list[Array] = []
        while (name := f"{key}/{len(found)}") in self.arrays:
            found.append(self.arrays[name].copy())  # a component may write to its input
        return found

    def given(self, key: str, make: Compute) -> list[Array]:
        """A stored input. Only a `Recorder` calls `make`, to create it."""
        return self.stored(key)

    @abstractmethod
    def step(self, key: str, what: str, compute: Compute, *, deep: bool = False) -> list[Array]:
        """Run one component. Returns its stored outputs: none if they could not be recorded.

        A `deep` one gathers more rounding error, and is too costly to run twice.
        """


class Recorder(Reference):
    """A `Reference` that records what the components compute now."""

    def __init__(self) -> None:
        super().__init__({})

    def given(self, key: str, make: Compute) -> list[Array]:
        self.arrays |= {f"{key}/{i}": np.array(one, order="C") for i, one in enumerate(make())}
        return self.stored(key)

    def step(self, key: str, what: str, compute: Compute, *, deep: bool = False) -> list[Array]:
        try:
            found = _run(compute)
            if deep or _agree(_run(compute), found, TOLERANCE):
                return self.given(key, lambda: found)
            why = "It gives another output each time."
        except Exception as error:  # a plugin may need a real eye, and its model must not be lost
            why = one_line(error)
        say(f"The saved model won't notice a change to {what}, which failed its trial run. {why}")
        return []


class Checker(Reference):
    """A `Reference` that raises UserError at the first component whose output has changed."""

    def step(self, key: str, what: str, compute: Compute, *, deep: bool = False) -> list[Array]:
        if expected := self.stored(key):
            try:
                agree = _agree(_run(compute), expected, DEEP_TOLERANCE if deep else TOLERANCE)
            except Exception as error:
                raise changed(what, f"now fails ({one_line(error)})") from None
            if not agree:
                raise changed(what, "gives another output for the model's stored test input")
        return expected


def changed(what: str, symptom: str) -> UserError:
    return UserError(
        f"This model can't be used: {what} has changed since it was saved, and {symptom}. "
        "Go back to the code and library versions that trained it, or train it again."
    )


def trace_member(reference: Reference, number: int, network: Network) -> None:
    """The network must hold its backbones, even if it was trained on stored features."""
    recipe, size = network.recipe, network.recipe.image_size
    image = eye = reference.given(f"{number}/image", lambda: [_synthetic_eye(size)])
    if not eye:
        raise UserError(f"This model's reference outputs lack member {number}: they are another's.")
    for place, step in enumerate(recipe.preprocess):
        key, what = f"{number}/preprocess/{place}", f"the {step.name} preprocessor"
        image = reference.step(key, what, partial(_preprocess, step, image[0], size)) or image
    [pixels] = reference.step(
        f"{number}/stretch", "the harness's final resizing", lambda: [resize(image[0], size, size)]
    ) or [resize(eye[0], size, size)]
    images = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2) / 255
    with _on_cpu(network):
        features, pairs = [], zip(recipe.backbone, network.backbones, strict=True)
        for place, (backbone, body) in enumerate(pairs):
            key, what = f"{number}/backbone/{place}", f"the {backbone.title} backbone"
            features.append(reference.step(key, what, partial(_extract, body, images), deep=True))
        if all(features):
            read = partial(_read, network, features, images)
            reference.step(f"{number}/head", f"the {recipe.head.name} head", read)
        # A head's own logits may be saturated, and would then hide a change in what follows.
        logits = torch.from_numpy(2 * _noise(8, len(network.task.labels)))
        reference.step(
            f"{number}/loss",
            f"the {recipe.loss.name} loss",
            lambda: [recipe.loss.probabilities(logits.clone(), network.task).numpy()],
        )
        branches = [Branch(logits / 2, 0.75), Branch(logits.flip(0) / 2, 0.25)]
        reference.step(
            f"{number}/probabilities",
            "the harness's weighting and reconciling of probabilities",
            lambda: [network.probabilities(branches).numpy()],
        )


def trace_ensembler(
    reference: Reference, ensembler: Ensembler | None, state: State, task: Task, members: int
) -> None:
    if ensembler is None:
        return
    logits = torch.from_numpy(2 * _noise(members, 8, len(task.labels)))
    predictions = (logits.softmax(dim=2) if task.exclusive else logits.sigmoid()).numpy()
    what = f"the {ensembler.name} ensembler"
    reference.step("ensembler", what, lambda: [ensembler.combine(predictions.copy(), state)])


def _preprocess(step: Preprocessor, image: Image, size: int) -> list[Array]:
    return [step.apply(image.copy(), size)]


def _extract(body: nn.Module, images: Tensor) -> list[Array]:
    return [part.float().numpy() for part in body(images.clone())]


def _read(network: Network, features: Sequence[Sequence[Array]], images: Tensor) -> list[Array]:
    """Each branch's weight and logits: for the image, and for noise as large as real features.

    The image is unlike any that the head was trained on, and may leave its units dead.
    """

    def with_noise(values: Array, standardiser: nn.Module) -> Tensor:
        # In float64, since a nearly constant feature's scale magnifies rounding.
        standard = standardiser(torch.from_numpy(values).double()).float()
        return torch.cat([standard, torch.from_numpy(_noise(*values.shape))])

    each = zip(features, network.maps, network.summaries, strict=True)
    found = [Features(with_noise(f[0], a), with_noise(f[1], b)) for f, a, b in each]
    both = torch.cat([images, images.flip(2)])
    shown = both if network.recipe.head.reads_image else both[:, :, :0, :0]
    branches = as_branches(network.head(HeadInputs(found, shown)))
    weights = np.array([float(branch.weight) for branch in branches])
    return [weights, *(row.float().numpy() for branch in branches for row in branch.logits)]


def _run(compute: Compute) -> list[Array]:
    with torch.no_grad(), torch.autocast("cpu", enabled=False), hardware.seeded(0):
        return [np.asarray(output) for output in compute()]


@contextmanager
def _on_cpu(network: Network) -> Iterator[None]:
    """Run on the CPU without oneDNN, where machines agree. GPUs and oneDNN may use fewer bits."""
    was_enabled = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        network.cpu().eval()
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled
        network.to(hardware.device())


def _agree(found: Sequence[Array], expected: Sequence[Array], tolerance: float) -> bool:
    shapes_agree = [one.shape for one in found] == [one.shape for one in expected]
    return shapes_agree and all(map(partial(_close, tolerance), found, expected))


def _close(tolerance: float, found: Array, expected: Array) -> bool:
    if expected.dtype == np.uint8:  # OpenCV's code for each kind of CPU rounds in its own way
        gap = np.abs(found.astype(np.float32) - expected)
        return bool(gap.mean() <= 0.3 and (gap > 2).mean() <= 0.001)
    usual = float(np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean(dtype=np.float64))
    return bool(np.allclose(found, expected, tolerance, tolerance * usual, equal_nan=True))


def _noise(*shape: int) -> Array:
    """Fixed normal noise. It needn't be stored, since NumPy keeps `RandomState`'s stream stable."""
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


def _synthetic_eye(size: int) -> Image:
    """A grainy orange circle, off centre on black, with a bright disc and dark vessels."""
    height = min(size, 256) * 5 // 4
    y, x = np.mgrid[:height, : height * 6 // 5] / height
    radius, disc = np.hypot(y - 0.52, x - 0.57), np.hypot(y - 0.45, x - 0.75)
    vessels = np.sin(7 * np.arctan2(y - 0.45, x - 0.75) + 6 * disc) > 0.96
    light = 1 - radius + 1.5 * np.exp(-((disc / 0.07) ** 2)) - 0.3 * vessels
    colours = light[..., None] * (210, 110, 50) + 8 * _noise(*light.shape, 3)
    return np.asarray((colours * (radius < 0.46)[..., None]).clip(0, 255), dtype=np.uint8)
