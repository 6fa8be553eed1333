"""A recipe's backbones and head as one network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.config.recipe import Recipe
from harness.heartbeat import beat
from harness.interfaces.backbone import BackboneNetwork, Features
from harness.interfaces.head import Branch, FeatureShape, HeadInputs, HeadShapes, as_branches
from harness.interfaces.task import Array, Task
from harness.training import hardware
from harness.training.backbones import blank_features, build_backbone, top_blocks
from harness.training.batches import Batch, BatchSource, cut
from harness.training.draws import AugmentedSamples
from harness.training.reconcile import Reconciler
from harness.training.resolution import EpochResolution

STATISTICS_SAMPLE = 256


class Standardiser(nn.Module):
    """A fixed shift and scale for each channel. Heads learn faster on standardised features."""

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
    """The backbones, the head and the decoding of logits, as one torch module."""

    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        bodies: Sequence[BackboneNetwork],
        example: Sequence[Features],
        prior: Tensor,
    ) -> None:
        """Without `bodies`, it reads stored features. `example` gives the features' shapes."""
        super().__init__()
        self.recipe, self.task, self.bodies = recipe, task, list(bodies)
        self.resolution = EpochResolution(recipe.image_size, 0)
        self.backbones = nn.ModuleList(bodies)
        self.blocks = [top_blocks(body, recipe.unfreeze) for body in bodies]
        for parameter in (p for blocks in self.blocks for block in blocks for p in block):
            parameter.requires_grad_(True)
        shapes = [FeatureShape.of(features) for features in example]
        self.maps = nn.ModuleList(Standardiser(shape.channels, 1, 1) for shape in shapes)
        self.summaries = nn.ModuleList(Standardiser(shape.summary) for shape in shapes)
        self.head = recipe.head.build(HeadShapes(task, shapes, recipe.image_size, prior))
        reconciled = recipe.reconcile and not task.exclusive
        self.reconcile = Reconciler(len(task.labels)) if reconciled else nn.Identity()
        self.to(hardware.device())

        self.micro_batch = recipe.batch_size
        if recipe.micro_batch or not recipe.frozen:
            fitting = hardware.micro_batch(recipe.batch_size, recipe.image_size, len(shapes))
            self.micro_batch = min(recipe.micro_batch or fitting, recipe.batch_size)

    @classmethod
    def for_training(cls, source: BatchSource, seed: int) -> "Network":
        recipe, corpus = source.recipe, source.corpus
        live = () if recipe.frozen else recipe.backbone
        bodies = [build_backbone(backbone, recipe.image_size) for backbone in live]
        source.prepare(first := AugmentedSamples.of(corpus.train[:1]))
        stored = source.batch(first, maps=True).features
        example = stored or blank_features(bodies, recipe.image_size)
        seen = torch.from_numpy(corpus.targets[corpus.train])
        frequency = (seen.nansum(dim=0) + 1) / ((~seen.isnan()).sum(dim=0) + 2)
        prior = frequency.log() if corpus.task.exclusive else frequency.logit()
        with hardware.seeded(seed):
            network = cls(recipe, corpus.task, bodies, example, prior)
        if isinstance(network.reconcile, Reconciler):
            network.reconcile.fit(corpus.targets[corpus.train])
        return network

    def set_resolution(self, resolution: EpochResolution) -> None:
        if resolution != self.resolution:
            hardware.trim_memory()  # the freed blocks don't fit the new tensor sizes
        self.resolution = resolution
        for body in self.bodies:
            if body.drop_tokens is not None:
                body.drop_tokens = resolution.drop_tokens

    def standardise(self, source: BatchSource, training: AugmentedSamples) -> None:
        """Fit the standardisers to stored training features."""
        source.prepare(training)
        keys = source.renderer.keys(training)
        sample = keys[:: max(1, len(keys) // STATISTICS_SAMPLE)]
        for store, maps, summaries in zip(source.stores, self.maps, self.summaries, strict=True):
            assert isinstance(maps, Standardiser) and isinstance(summaries, Standardiser)
            summaries.fit(store.read(keys, maps=False).summary)
            if self.recipe.head.reads_maps:
                maps.fit(store.read(sample, maps=True).map)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        # Batch statistics of micro-batches are poor, and those of frozen blocks must not change.
        if self.micro_batch < self.recipe.batch_size or self.recipe.unfreeze < 1:
            for module in self.backbones.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self

    def forward(self, batch: Batch) -> Sequence[Branch]:
        pixels, stored, known = batch.each(hardware.to_device)
        images, targets = hardware.as_images(pixels), known if self.training else None
        if self.training and self.resolution.size < self.recipe.image_size:
            images = functional.interpolate(
                images, self.resolution.size, mode="bilinear", antialias=True
            )
        with hardware.autocast():
            return self.read(stored or [body(images) for body in self.bodies], images, targets)

    def solve(self, batch: Batch) -> float:
        """Fit a closed-form head to stored features. Returns its mean loss."""
        _, stored, targets = batch.each(hardware.to_device)
        total = self.head.solve(
            self._standardised(stored), targets, lambda logits: self.loss([Branch(logits)], targets)
        )
        return float(total) / len(targets)

    def _standardised(self, found: Sequence[Features]) -> list[Features]:
        each = zip(found, self.maps, self.summaries, strict=True)
        return [Features(maps(f.map), summaries(f.summary)) for f, maps, summaries in each]

    def read(
        self, found: Sequence[Features], images: Tensor, targets: Tensor | None = None
    ) -> Sequence[Branch]:
        """Standardise the backbones' features, and run the head on them."""
        shown = images if self.recipe.head.reads_image else images[:, :, :0, :0]
        return as_branches(self.head(HeadInputs(self._standardised(found), shown, targets)))

    def probabilities(self, branches: Sequence[Branch], precise: bool = False) -> Tensor:
        """The branches' weighted probabilities, [batch, labels].

        `precise` computes in float64 on the CPU. In float32, confident predictions all round to 1.
        """
        decode = self.recipe.loss.probabilities
        logits = (b.logits.cpu().double() if precise else b.logits.float() for b in branches)
        terms = [b.weight * decode(own, self.task) for b, own in zip(branches, logits, strict=True)]
        probabilities: Tensor = self.reconcile(torch.stack(terms).sum(dim=0).clamp(0, 1))
        return probabilities

    def loss(self, branches: Sequence[Branch], targets: Tensor) -> Tensor:
        """The loss summed over images, so that micro-batches add up to the whole batch's loss."""
        targets = hardware.to_device(targets)
        total, known = targets.new_zeros(()), ~targets.isnan()
        for branch in branches:
            terms = self.recipe.loss.terms(branch.logits.float(), targets.nan_to_num(), self.task)
            counted = known if branch.scored is None else known & branch.scored
            total = total + branch.weight * (terms * counted).mean(dim=1).sum()
        return total

    @torch.no_grad()
    def predict(self, source: BatchSource, views: AugmentedSamples) -> tuple[Array, float]:
        """Probabilities [draws, labels], and the mean loss."""
        self.eval()
        source.prepare(views)
        size = hardware.inference_batch(self.recipe.image_size) if self.bodies else 64
        if self.micro_batch < self.recipe.batch_size:  # memory is short
            size = min(size, 4 * self.micro_batch)
        probabilities, losses = [], []
        for batch in source.batches(cut(views, size)):
            branches = self(batch)
            probabilities.append(self.probabilities(branches, precise=True))
            losses.append(self.loss(branches, batch.targets))
            beat()
        loss = float(torch.stack(losses).cpu().double().sum())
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
