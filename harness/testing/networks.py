"""Checks of heads and backbones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from harness.errors import first_few
from harness.interfaces.backbone import Backbone, BackboneNetwork, Features
from harness.interfaces.head import (
    FeatureShape,
    Head,
    HeadInputs,
    HeadNetwork,
    HeadShapes,
    as_branches,
)
from harness.interfaces.task import Task
from harness.testing import samples
from harness.testing.samples import require
from harness.training import hardware

BATCH = 3
HEAD_IMAGE, BACKBONE_IMAGE = 64, 224
MAPS = (FeatureShape(12, 4, 4, 20), FeatureShape(10, 2, 2, 10))
EVERY = slice(None)


@dataclass(frozen=True)
class Subject:
    """A head or backbone under test: how to build its network, and how to run it."""

    make: Callable[[], nn.Module]
    run: Callable[[nn.Module, slice], list[Tensor]]
    """The outputs for those images of the batch. It checks their shapes."""

    def built(self, seed: int = 0) -> nn.Module:
        with hardware.seeded(seed):
            return self.make().eval()


def subjects(component: Head | Backbone) -> Iterator[Subject]:
    if isinstance(component, Backbone):
        yield _backbone(component)
    else:
        yield from (_head(component, task) for task in samples.tasks(component))


def _images(size: int) -> Tensor:
    return torch.from_numpy(samples.pixels(BATCH, size, size)).permute(0, 3, 1, 2) / 255


def _head(head: Head, task: Task) -> Subject:
    maps = [MAPS[number % len(MAPS)] for number in range(head.backbones)]
    shapes = HeadShapes(task, maps, HEAD_IMAGE, torch.zeros(len(task.labels)))
    with hardware.seeded(0):
        found = [(torch.randn(BATCH, *s[:3]), torch.randn(BATCH, s.summary)) for s in maps]
    images = _images(HEAD_IMAGE) if head.reads_image else torch.empty(BATCH, 3, 0, 0)
    targets = torch.from_numpy(samples.targets(task, BATCH))

    def run(network: nn.Module, rows: slice) -> list[Tensor]:
        require(isinstance(network, HeadNetwork), "build() must return a HeadNetwork.")
        kept = EVERY if head.reads_maps else slice(0)
        features = [Features(grid[rows, kept, kept, kept], one[rows]) for grid, one in found]
        shown = targets[rows] if network.training else None
        branches = as_branches(network(HeadInputs(features, images[rows], shown)))
        for branch in branches:
            require(
                (shape := list(branch.logits.shape)) == (wanted := list(targets[rows].shape)),
                f"For a {task.kind} task it gave logits of {shape}, not {wanted}. "
                "Return [batch, shapes.outputs].",
            )
        total = sum(branch.weight for branch in branches)
        require(abs(total - 1) < 1e-6, f"Make the branches' weights sum to 1, not {total:g}.")
        return [branch.logits for branch in branches]

    return Subject(lambda: head.build(shapes), run)


def _backbone(backbone: Backbone) -> Subject:
    images = _images(BACKBONE_IMAGE)

    def run(network: nn.Module, rows: slice) -> list[Tensor]:
        require(isinstance(network, BackboneNetwork), "build() must return a BackboneNetwork.")
        found = network(images[rows])
        require(
            isinstance(found, Features)
            and [tensor.ndim for tensor in found] == [4, 2]
            and {len(tensor) for tensor in found} == {len(images[rows])},
            "Return Features(map [batch, channels, rows, columns], summary [batch, width]).",
        )
        return list(found)

    return Subject(lambda: backbone.build(BACKBONE_IMAGE), run)


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(torch.allclose(a, b, 1e-3, 1e-4) for a, b in zip(first, second, strict=True))


def _train(subject: Subject, network: nn.Module) -> None:
    """Train for two steps, so that a layer which starts at zero lets gradients through."""
    optimiser = torch.optim.SGD(network.train().parameters(), lr=0.01)
    with hardware.seeded(0):
        for _ in range(2):
            optimiser.zero_grad()
            outputs = subject.run(network, EVERY)
            require(
                all(o.requires_grad for o in outputs), "Its output has no gradient: drop detach()."
            )
            torch.stack([(o * torch.randn_like(o)).mean() for o in outputs]).sum().backward()
            optimiser.step()
        if isinstance(network, HeadNetwork):
            network.end_epoch()
    network.eval()


def shapes(subject: Subject) -> None:
    network = subject.built()
    for rows, mixed in (EVERY, False), (slice(1), False), (EVERY, True):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            finite = all(output.isfinite().all() for output in subject.run(network, rows))
        require(finite, "Its output is not finite. Guard logarithms, roots and divisions.")


@torch.no_grad()
def batch_independence(subject: Subject) -> None:
    network = subject.built()
    with hardware.seeded(0):
        together = [output[1:] for output in subject.run(network, EVERY)]
        again = [output[1:] for output in subject.run(network, EVERY)]
    require(
        not _same(together, again) or _same(together, subject.run(network, slice(1, None))),
        "An image's output depends on its batch-mates. Reduce and attend within an image only: "
        "check each `dim`, and `batch_first=True`.",
    )


def gradients(subject: Subject) -> None:
    _train(subject, network := subject.built())
    named = [(name, p.grad) for name, p in network.named_parameters() if p.requires_grad]
    idle = [name for name, gradient in named if gradient is None]
    require(
        not idle, f"No gradient reaches {first_few(idle)}. Use them in forward(), or remove them."
    )
    bad = [name for name, g in named if g is not None and not g.isfinite().all()]
    require(
        not bad, f"The gradient of {first_few(bad)} is not finite. Clamp before roots and logs."
    )
    if isinstance(network, BackboneNetwork):
        listed = sorted(id(parameter) for block in network.blocks() for parameter in block)
        whole = listed == sorted(map(id, network.parameters()))
        require(whole, "blocks() must list every parameter exactly once.")


def repeatability(subject: Subject) -> None:
    first, second = subject.built(), subject.built()
    require(
        _same(subject.run(first, EVERY), subject.run(first, EVERY)),
        "Two predictions for one image differ. Be random only while `self.training`.",
    )
    for network in first, second:
        _train(subject, network)
    require(
        _same(subject.run(first, EVERY), subject.run(second, EVERY)),
        "Two trainings with one seed differ. Draw from torch's generator, not numpy's or Python's.",
    )


def save_and_reload(subject: Subject) -> None:
    _train(subject, trained := subject.built())
    state = {name: value.contiguous().clone() for name, value in trained.state_dict().items()}
    (fresh := subject.built(seed=1)).load_state_dict(load(save(state)))
    with hardware.seeded(0):
        before = subject.run(trained, EVERY)
    with hardware.seeded(0):
        after = subject.run(fresh, EVERY)
    require(
        _same(before, after),
        "It predicts differently after saving and loading. Keep layers in an nn.ModuleList, and "
        "other tensors with register_buffer().",
    )


CHECKS = (shapes, batch_independence, gradients, repeatability, save_and_reload)
