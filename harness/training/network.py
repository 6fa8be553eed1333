"""A recipe's backbones and head as one network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harness.interfaces.backbone import BackboneNetwork, Features
from harness.interfaces.head import Branch, FeatureShape, HeadInputs, HeadShapes
from harness.interfaces.task import Array
from harness.training import hardware
from harness.training.backbones import build_backbone, top_blocks
from harness.training.draws import Views
from harness.training.feed import Batch, Feed, cut

STATISTICS_SAMPLE = 256


class Standardiser(nn.Module):
    """A fixed shift and scale for each channel, with which heads learn stored features faster."""

    shift: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def fit(self, values: Tensor) -> None:
        variance, mean = torch.var_mean(values.float(), [0, *range(2, values.ndim)], correction=0)
        floor = 0.1 * variance.median() + 1e-12  # or a nearly dead channel would be blown up
        self.scale.copy_((variance + floor).rsqrt().view_as(self.scale))
        self.shift.copy_(-mean.view_as(self.shift).to(self.scale.device) * self.scale)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.shift, values, self.scale) if values.numel() else values


class Network(nn.Module):
    def __init__(self, feed: Feed, seed: int) -> None:
        super().__init__()
        self.recipe = recipe = feed.recipe
        self.task = feed.corpus.task
        live = [] if recipe.frozen else recipe.backbone
        self.bodies: list[BackboneNetwork] = [build_backbone(b, recipe.image_size) for b in live]
        self.backbones = nn.ModuleList(self.bodies)
        self.blocks = [top_blocks(body, recipe.unfreeze) for body in self.bodies]
        for parameter in (p for blocks in self.blocks for block in blocks for p in block):
            parameter.requires_grad_(True)

        example = Views.of(feed.corpus.train[:1])
        feed.prepare(example)
        with torch.no_grad(), hardware.autocast():
            features = self._features(feed.batch(example, maps=True))
        shapes = [FeatureShape(*f.map.shape[1:], f.summary.shape[1]) for f in features]  # type: ignore[call-arg]
        self.maps = nn.ModuleList(Standardiser(shape.channels, 1, 1) for shape in shapes)
        self.summaries = nn.ModuleList(Standardiser(shape.summary) for shape in shapes)
        seen = torch.from_numpy(feed.corpus.targets[feed.corpus.train])
        frequency = (seen.nansum(dim=0) + 1) / ((~seen.isnan()).sum(dim=0) + 2)
        prior = frequency.log() if self.task.exclusive else frequency.logit()
        with hardware.seeded(seed):
            self.head = recipe.head.build(HeadShapes(self.task, shapes, recipe.image_size, prior))
        self.to(hardware.device())

        self.micro_batch = recipe.batch_size
        if recipe.micro_batch or not recipe.frozen:
            fitting = hardware.micro_batch(recipe.batch_size, recipe.image_size, len(shapes))
            self.micro_batch = min(recipe.micro_batch or fitting, recipe.batch_size)

    def standardise(self, feed: Feed, training: Views) -> None:
        """Fit the standardisers to stored training features."""
        feed.prepare(training)
        keys = feed.renderer.keys(training)
        sample = keys[:: max(1, len(keys) // STATISTICS_SAMPLE)]
        for store, maps, summaries in zip(feed.stores, self.maps, self.summaries, strict=True):
            assert isinstance(maps, Standardiser) and isinstance(summaries, Standardiser)
            summaries.fit(store.read(keys, maps=False).summary)
            if self.recipe.head.reads_maps:
                maps.fit(store.read(sample, maps=True).map)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        # Statistics from small passes are poor, and frozen blocks must not drift.
        if self.micro_batch < self.recipe.batch_size or self.recipe.unfreeze < 1:
            for module in self.backbones.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self

    def forward(self, batch: Batch) -> Sequence[Branch]:
        with hardware.autocast():
            found = zip(self._features(batch), self.maps, self.summaries, strict=True)
            features = [Features(maps(f.map), summaries(f.summary)) for f, maps, summaries in found]
            pixels = batch.pixels if self.recipe.head.reads_image else batch.pixels[:, :0, :0]
            targets = batch.targets.to(hardware.device()) if self.training else None
            output = self.head(HeadInputs(features, hardware.as_images(pixels), targets))
        return [Branch(output)] if isinstance(output, Tensor) else list(output)

    def loss(self, branches: Sequence[Branch], targets: Tensor) -> Tensor:
        """The sum over images, so that passes add up to exactly the whole batch's loss."""
        targets = targets.to(hardware.device())
        total = targets.new_zeros(())
        for branch in branches:
            terms = self.recipe.loss.terms(branch.logits.float(), targets.nan_to_num(), self.task)
            counted = (
                ~targets.isnan() if branch.scored is None else ~targets.isnan() & branch.scored
            )
            total = total + branch.weight * (terms * counted).mean(dim=1).sum()
        return total

    @torch.no_grad()
    def predict(self, feed: Feed, views: Views) -> tuple[Array, float]:
        """Probabilities [draws, labels], and the mean loss."""
        self.eval()
        feed.prepare(views)
        size = hardware.inference_batch() if self.bodies else 64
        probabilities, loss = [], 0.0
        for batch in feed.batches(cut(views, size)):
            branches = self(batch)
            decode = self.recipe.loss.probabilities
            terms = [b.weight * decode(b.logits.float(), self.task) for b in branches]
            probabilities.append(torch.stack(terms).sum(dim=0).clamp(0, 1).cpu())
            loss += float(self.loss(branches, batch.targets))
        return torch.cat(probabilities).numpy(), loss / len(views)

    def learnt_state(self) -> dict[str, Tensor]:
        """A copy of the state, less the parameters that never change."""
        state = self.state_dict(keep_vars=True)
        return {
            name: value.detach().to("cpu", copy=True).contiguous()
            for name, value in state.items()
            if value.requires_grad or not isinstance(value, nn.Parameter)
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict(self.state_dict() | state)

    def _features(self, batch: Batch) -> list[Features]:
        if not self.bodies:
            return [Features(*(t.to(hardware.device()) for t in f)) for f in batch.features]
        images = hardware.as_images(batch.pixels)
        return [body(images) for body in self.bodies]
