"""What a search chooses among, and the recipes that it makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna

from harness.config.benchmark import Table
from harness.config.recipe import FINE_TUNING_ONLY, Recipe
from harness.errors import MissingWeightsError, UserError
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.interfaces.loss import Loss
from harness.interfaces.sampler import Sampler
from harness.interfaces.space import Choice, Range, Space
from harness.search.space import Option, choose, labels, opening, suggest, without
from harness.storage.keys import key_of
from harness.terminal import say

BATCH_SIZES = (32, 16, 64)
HEAD_TRAINING: Space = {
    "batch_size": Choice(*BATCH_SIZES),
    "learning_rate": Range(2e-4, 5e-3, log=True),
    "weight_decay": Choice(0.05, 0.5, 2.0),
}


@dataclass(frozen=True)
class Candidates:
    """The components and settings that a search chooses among."""

    base: Recipe
    """A head trial, before anything is chosen."""
    fine_tuning: Table
    """The settings that turn a head trial into a fine-tuning."""
    backbones: Sequence[Backbone]
    heads: Sequence[Option[Head]]
    samplers: Sequence[Option[Sampler]]
    ensemblers: Sequence[Option[Ensembler]]
    loss: Option[Loss]
    variants: Sequence[Table]
    """Changes to `base` that each need stored features of their own. The first is no change."""
    pinned: Table
    """The settings that the user fixed. A component's parameters are left out of its space."""
    one_recipe: bool
    """Whether the backbones stay together, as those of the one recipe that is tuned."""
    usual_size: int
    """The image size of `base`, before a short budget has made it smaller."""

    def held(self, recipe: Recipe, changes: Table) -> Recipe:
        """The recipe with a stage's changes, and the pinned settings in place of any of those."""
        frozen = changes.get("unfreeze", recipe.unfreeze) == 0
        pinned = {k: v for k, v in self.pinned.items() if not (frozen and k in FINE_TUNING_ONLY)}
        return recipe.but(**changes | pinned)

    @property
    def pinned_epochs(self) -> float | None:
        """If the epochs are pinned: how many passes over the training part they come to."""
        return self.base.epochs * self.base.epoch_share if "epochs" in self.pinned else None

    @property
    def fine_tunes(self) -> bool:
        return not self.held(self.base, self.fine_tuning).frozen

    @property
    def may_use_validation(self) -> bool:
        """Whether a model may train on the validation part. Not if a pinned setting needs it."""
        try:
            return self.held(self.base, {"with_validation": True}).with_validation
        except UserError:
            return False

    def narrowed(self, backbones: Sequence[Backbone]) -> "Candidates":
        """With just these backbones, and the heads for which they are enough."""
        if not (heads := [h for h in self.heads if h.component.backbones <= len(backbones)]):
            raise UserError(f"The {self.heads[0].title} head needs more backbones than there are.")
        own = list(backbones) if self.one_recipe else [backbones[0]] * self.base.head.backbones
        base = self.base.but(backbone=own, sampler=self.samplers[0].component)
        return replace(self, base=base, backbones=backbones, heads=heads)

    def at_most(self, image_size: int) -> "Candidates":
        """With images no larger than that."""
        if image_size >= self.base.image_size:
            return self
        # Heads with patches of their own may not fit another size.
        heads = [head for head in self.heads if not head.component.reads_image] or self.heads
        return replace(self, base=self.base.but(image_size=image_size), heads=heads)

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
        return self.narrowed(available)

    @property
    def _options(self) -> list[Option[Any]]:
        return [*self.heads, *self.samplers, *self.ensemblers, self.loss]

    def components(self) -> Iterator[Component]:
        """One of each that a trial may use."""
        yield from self.backbones
        yield from (c for variant in self.variants for c in self.base.but(**variant).components())
        yield from (option.component for option in self._options)

    def identity(self) -> object:
        """What a key must cover."""
        options = [[option.component, list(option.space)] for option in self._options]
        backbones = [[backbone, backbone.weights_key()] for backbone in self.backbones]
        bases = [self.base.but(**variant).key() for variant in self.variants]
        return bases, self.fine_tuning, backbones, options, self.pinned, self.one_recipe

    @property
    def choices_key(self) -> str:
        """For the name of a study that uses `propose`: a larger budget may add choices."""
        return key_of(
            labels(self.backbones), labels(self.heads), self.variants, self.base.image_size
        )

    def propose(self, trial: optuna.Trial) -> Table:
        """A head trial's changes to `base`."""
        head, backbones = choose(trial, "head", self.heads), list(self.backbones)
        if not self.one_recipe:
            names = labels(backbones)
            first = names.index(trial.suggest_categorical("backbone", names))
            backbones = (backbones[first:] + backbones[:first])[: head.backbones]
        return {
            "backbone": backbones,
            "head": head,
            "sampler": choose(trial, "sampler", self.samplers),
            "loss": self.loss.tuned(trial),
            **self.variants[trial.suggest_categorical("variant", range(len(self.variants)))],
            **suggest(trial, without(HEAD_TRAINING, self.pinned)),
        }

    def usual(self, head: Option[Head] | None = None, turn: int = 0) -> Table:
        """Values for `propose`: the first of every choice, but for this head in its nth form."""
        head = head or self.heads[0]
        return {
            "backbone": labels(self.backbones)[0],
            "sampler": labels(self.samplers)[0],
            "variant": 0,
            "head": labels(self.heads)[self.heads.index(head)],
            **opening(HEAD_TRAINING, self.base, 0),
            **self.loss.opening(0),
            **head.opening(turn),
        }
