"""Where in an image each member finds a label: Grad-CAM and Shapley values, by captum."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from captum.attr import LayerGradCam, ShapleyValueSampling
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from harness.errors import UserError, unknown_name
from harness.evaluation.plots import plain_text
from harness.inference.saved import SavedMember, SavedModel
from harness.interfaces.task import Array, Image
from harness.storage.files import writing
from harness.training import hardware

REGIONS = 6
"""For Shapley values, the image is cut into this many regions along each side."""
ORDERS = 4
"""The number of random orders of the regions over which Shapley values are averaged."""


@dataclass(frozen=True)
class Maps:
    """One member's attribution maps, each [size, size], and the preprocessed image they cover."""

    title: str
    image: Image
    grad_cam: Array | None
    """None if no backbone has a `cam_layer`."""
    shapley: Array
    """What each region adds to the label's log-odds, compared with a blurred copy of it."""


@dataclass(frozen=True)
class Explanation:
    """The attribution maps of one image and label, for each member of a model."""

    label: str
    probability: float
    members: list[Maps]

    def save(self, path: Path, *, force: bool = False) -> None:
        if path.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
            raise UserError(f"Name the picture .png, .jpg, .pdf or .svg, unlike {path}.")
        figure = Figure(figsize=(10, 0.4 + 3.5 * len(self.members)), layout="constrained")
        with plain_text(), writing(path, force=force) as scratch:
            figure.suptitle(f"{self.label}: {self.probability:.3f}")
            rows = figure.subplots(len(self.members), 3, squeeze=False)
            for maps, row in zip(self.members, rows, strict=True):
                titles = maps.title, "Grad-CAM", "Shapley: red speaks for it"
                for axes, title in zip(row, titles, strict=True):
                    axes.imshow(maps.image if axes is row[0] else maps.image[..., 1], cmap="gray")
                    axes.set_title(title, fontsize=9)
                    axes.set_axis_off()
                if maps.grad_cam is not None:
                    row[1].imshow(maps.grad_cam, cmap="inferno", alpha=0.55)
                reach = np.abs(maps.shapley).max()
                row[2].imshow(maps.shapley, cmap="bwr", alpha=0.45, vmin=-reach, vmax=reach)
            figure.savefig(scratch)


def explain(model: SavedModel, path: Path, label: str | None) -> Explanation:
    """Explain the model's probability for `label`, or by default for its likeliest label."""
    labels = model.task.labels
    if label is not None and label not in labels:
        raise unknown_name("label", label, labels)
    probabilities, unreadable = model.predict([path])
    if unreadable:
        raise UserError(unreadable[path])
    column = int(probabilities.argmax()) if label is None else labels.index(label)
    members = zip(model.members, model.see(path), strict=True)
    maps = [_maps(member, image, column) for member, image in members]
    return Explanation(labels[column], float(probabilities[0, column]), maps)


def _maps(member: SavedMember, image: Image, column: int) -> Maps:
    def log_odds(images: Tensor) -> Tensor:
        return member.one_view(images, precise=True).logit(eps=1e-15).float().to(images.device)

    size = len(image)
    # A median wipes lesions out and keeps the fundus's edge. A mean would only smear them.
    blurred = cv2.medianBlur(image, min(2 * size // REGIONS, 255) | 1)
    sharp, baseline = hardware.as_images(torch.from_numpy(np.stack([image, blurred]))).split(1)
    cams = [
        LayerGradCam(log_odds, layer).attribute(
            sharp.clone().requires_grad_(), column, relu_attributions=True
        )
        for body in member.network.bodies
        if (layer := body.cam_layer()) is not None
    ]
    enlarged = [functional.interpolate(cam, size, mode="bilinear")[0, 0] for cam in cams]
    grad_cam = torch.stack(enlarged).mean(dim=0).detach().cpu().numpy() if cams else None

    band = torch.arange(size, device=sharp.device) * REGIONS // size
    regions = (band[:, None] * REGIONS + band)[None, None]
    with hardware.seeded(0), hardware.autocast(), torch.no_grad():
        shapley = ShapleyValueSampling(log_odds).attribute(
            sharp,
            baseline,
            column,
            feature_mask=regions,
            n_samples=ORDERS,
            perturbations_per_eval=REGIONS,
        )
    return Maps(member.recipe.title, image, grad_cam, shapley[0, 0].cpu().numpy())
