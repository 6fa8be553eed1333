"""What a search chooses among, and the recipes that it makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna

from harness.config.benchmark import Table
from harness.config.recipe import Recipe
from harness.errors import MissingWeightsError, UserError
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.interfaces.sampler import Sampler
from harness.interfaces.space import Choice, Range, Space
from harness.search.space import Option, choose, labels, opening, suggest, without
from harness.terminal import say

BATCH_SIZES = (32, 16, 64)
HEAD_TRAINING: Space = {
    "batch_size": Choice(*BATCH_SIZES),
    "learning_rate": Range(2e-4, 5e-3, log=True),
    "weight_decay": Choice(0.05, 0.5, 2.0),
}


@dataclass(frozen=True)
class Candidates:
    base: Recipe
    """A head trial, before anything is chosen."""
    fine_tuning: Table
    """The settings that turn a head trial into a fine-tuning."""
    backbones: Sequence[Backbone]
    heads: Sequence[Option[Head]]
    samplers: Sequence[Option[Sampler]]
    ensemblers: Sequence[Option[Ensembler]]
    pinned: Sequence[str]
    """The settings that the user fixed."""
    one_recipe: bool
    """Whether the backbones stay together, as those of the one recipe that is tuned."""

    def narrowed(self, backbones: Sequence[Backbone], image_size: int) -> "Candidates":
        heads = [head for head in self.heads if head.component.backbones <= len(backbones)]
        if image_size < self.base.image_size:  # heads with patches of their own may not fit it
            heads = [head for head in heads if not head.component.reads_image] or heads
        if not heads:
            raise UserError(f"The {self.heads[0].title} head needs more backbones than there are.")
        base = self.base.but(
            backbone=[backbones[0]] * self.base.head.backbones,
            sampler=self.samplers[0].component,
            image_size=image_size,
        )
        return replace(self, base=base, backbones=backbones, heads=heads)

    def with_weights(self) -> "Candidates":
        """Download the backbones, and go on without any that can't be had."""
        available: list[Backbone] = []
        for backbone in self.backbones:
            try:
                backbone.weights_key()
                available.append(backbone)
            except MissingWeightsError as error:
                if self.one_recipe or (not available and backbone is self.backbones[-1]):
                    raise
                say(f"Searching without {backbone.title}. {error}")
        return self.narrowed(available, self.base.image_size)

    @property
    def _options(self) -> list[Option[Any]]:
        return [*self.heads, *self.samplers, *self.ensemblers]

    def components(self) -> Iterator[Component]:
        """One of each that a trial may use."""
        yield from (*self.base.components(), *self.backbones)
        yield from (option.component for option in self._options)

    def identity(self) -> object:
        """What a key must cover."""
        options = [[option.component, list(option.space)] for option in self._options]
        backbones = [[backbone, backbone.weights_key()] for backbone in self.backbones]
        return self.base.key(), self.fine_tuning, backbones, options, self.pinned, self.one_recipe

    def propose(self, trial: optuna.Trial) -> Recipe:
        head, backbones = choose(trial, "head", self.heads), list(self.backbones)
        if not self.one_recipe:
            names = labels(backbones)
            first = names.index(trial.suggest_categorical("backbone", names))
            backbones = (backbones[first:] + backbones[:first])[: head.backbones]
        return self.base.but(
            backbone=backbones,
            head=head,
            sampler=choose(trial, "sampler", self.samplers),
            **suggest(trial, without(HEAD_TRAINING, self.pinned)),
        )

    def openings(self) -> list[Table]:
        """The first trials: the first head on each backbone, the other heads, the first with each
        sampler and batch size, and every head in a second form."""
        [backbone, *backbones], [sampler, *samplers] = labels(self.backbones), labels(self.samplers)
        usual = {"backbone": backbone, "sampler": sampler, **opening(HEAD_TRAINING, self.base, 0)}
        heads = list(zip(labels(self.heads), self.heads, strict=True))
        [first, *others], again = (
            [usual | head.opening(turn) | {"head": name} for name, head in heads] for turn in (0, 1)
        )
        anchors = [first | {"backbone": name} for name in backbones if not self.one_recipe]
        varied = [first | {"sampler": name} for name in samplers]
        if "batch_size" not in self.pinned:
            varied += [first | {"batch_size": size} for size in BATCH_SIZES[1:]]
        return [first, *anchors, *others, *varied, *again]
