"""The samples that each training epoch uses, and those on which each part is scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from harness.data.corpus import Corpus
from harness.errors import UserError
from harness.interfaces.sampler import Draws, Sampler, TrainingSet
from harness.interfaces.task import Array

PLAIN, FLIPPED = 0, -1


@dataclass(frozen=True)
class AugmentedSamples:
    """Draws of corpus rows, each with a view: the version of its image to use.

    A view is PLAIN, FLIPPED, or a positive number that seeds the augmentation.
    """

    draws: Draws
    view: Array

    @classmethod
    def of(cls, rows: Array, view: int = PLAIN) -> "AugmentedSamples":
        return cls(Draws.of(rows), np.full(len(rows), view))

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, rows: Array | slice) -> "AugmentedSamples":
        return AugmentedSamples(self.draws[rows], self.view[rows])

    def flipped(self) -> "AugmentedSamples":
        """A copy with the plain views mirrored. Augmented ones stay as they are."""
        return replace(self, view=np.where(self.view == PLAIN, FLIPPED, self.view))

    def targets(self, corpus: Corpus) -> Array:
        own, other = corpus.targets[self.draws.index], corpus.targets[self.draws.partner]
        return np.asarray(own + self.draws.ratio[:, None] * (other - own), dtype=np.float32)


class EpochPlan:
    """The samples of each epoch and each part, for one seed."""

    def __init__(
        self,
        corpus: Corpus,
        sampler: Sampler,
        thumbnails: Callable[[Array], Array],
        views: int | None,
        seed: int,
        with_validation: bool = False,
    ) -> None:
        """`views` limits how many different views an image has. None sets no limit."""
        self.corpus, self.sampler, self.views, self.seed = corpus, sampler, views, seed
        if with_validation and not corpus.held_out:
            raise UserError("Under the published protocol, with_validation would train on tests.")
        rows = np.union1d(corpus.train, corpus.validation) if with_validation else corpus.train
        self._pool = rows[~np.isnan(corpus.targets[rows]).all(axis=1)]
        self._data = TrainingSet(
            corpus.task, corpus.targets[self._pool], cache(lambda: thumbnails(self._pool))
        )

    def epoch(self, number: int) -> AugmentedSamples:
        rng = np.random.default_rng([self.seed, number])
        if self.corpus.resplit:
            chosen = self.part("train")
        else:
            draws = self._draw(rng) if self.sampler.redraws else self._fixed_draws
            view = rng.integers(0 if self.views else 1, self.views or 2**31, len(draws))
            chosen = AugmentedSamples(draws, view)
        return chosen[rng.permutation(len(chosen))]

    def training(self) -> AugmentedSamples:
        """Each labelled image that training draws from, once."""
        return self.part("train") if self.corpus.resplit else AugmentedSamples.of(self._pool)

    def part(self, name: str) -> AugmentedSamples:
        """The samples on which that part (train, validation or test) is scored."""
        if self.corpus.resplit:
            return self._resplit[name]
        return AugmentedSamples.of(getattr(self.corpus, name))

    @cached_property
    def _fixed_draws(self) -> Draws:
        # If the split is made from the draws, they must not depend on the seed.
        return self._draw(np.random.default_rng(0 if self.corpus.resplit else self.seed))

    @cached_property
    def _resplit(self) -> dict[str, AugmentedSamples]:
        """The `split-after-sampling` protocol: sample, add an augmented copy of each, and split."""
        assert self.corpus.resplit
        count = len(self._fixed_draws)
        doubled = AugmentedSamples(
            self._fixed_draws[np.tile(np.arange(count), 2)], np.repeat([0, 1], count)
        )
        order = np.random.default_rng(0).permutation(len(doubled))
        pieces = np.split(order, np.round(np.cumsum(self.corpus.resplit) * len(order)).astype(int))
        names = "validation", "test", "train"
        return {name: doubled[piece] for name, piece in zip(names, pieces, strict=True)}

    def _draw(self, rng: np.random.Generator) -> Draws:
        draws = self.sampler.draw(self._data, rng)
        rows = np.concatenate([draws.index, draws.partner])
        if not len(rows) or rows.min() < 0 or rows.max() >= len(self._pool):
            raise UserError(
                f"The {self.sampler.name} sampler must draw from the {len(self._pool)} training "
                "examples, counted from 0."
            )
        return Draws(self._pool[draws.index], self._pool[draws.partner], draws.ratio)
