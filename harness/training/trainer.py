"""Trains recipes and predicts with them, doing only what isn't stored yet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import numpy as np

from harness.config.recipe import Recipe
from harness.data.corpus import Corpus
from harness.evaluation.scoring import Scorer
from harness.interfaces.task import Array
from harness.storage.files import LocalFiles
from harness.storage.keys import key_of, source_key
from harness.storage.workspace import Workspace
from harness.training.batches import BatchSource
from harness.training.draws import AugmentedSamples
from harness.training.fits import Checkpoint, Curves, Fit, FitStore
from harness.training.loop import Training
from harness.training.network import Network


@cache
def training_code() -> dict[str, str]:
    """The code versions that weights depend on.

    torch's build tag is left out, since a cluster's login node may have the CPU build.
    """
    return {"fundus-harness": source_key(__name__), "torch": version("torch").partition("+")[0]}


@dataclass(frozen=True)
class Trainer:
    """Trains and predicts on one corpus, through the work directory's stores."""

    corpus: Corpus
    scorer: Scorer
    workspace: Workspace

    @property
    def fits(self) -> FitStore:
        return FitStore(self.workspace.origin or LocalFiles(self.workspace.fits))

    def source(self, recipe: Recipe) -> BatchSource:
        return BatchSource(recipe, self.corpus, self.workspace)

    def key(self, recipe: Recipe, seed: int) -> str:
        scoring = self.scorer.metrics, self.scorer.primary
        corpus = self.corpus.holding_out(recipe.validation_fold)
        return key_of(recipe.key(), seed, corpus.key, scoring, training_code())

    def checkpoint(self, recipe: Recipe, seed: int) -> Checkpoint:
        return self.fits.checkpoint(self.key(recipe, seed))

    def stored(self, recipe: Recipe, seed: int) -> Fit | None:
        """The recipe's stored fit, or None if it isn't trained or its weights are gone."""
        fit = self.fits.find(self.key(recipe, seed))
        return fit if fit and self.fits.has_weights(fit) else None

    def with_weights(self, fit: Fit) -> Fit:
        """The same fit, or a retrained one if its weights were discarded or damaged."""
        return fit if self.fits.has_weights(fit) else self.fit(fit.recipe, fit.seed)

    def fit(
        self, recipe: Recipe, seed: int, on_epoch: Callable[[Curves], None] = lambda _: None
    ) -> Fit:
        if stored := self.stored(recipe, seed):
            return stored
        training = self.start(recipe, seed)
        while not training.finished:
            training.run_epoch()
            on_epoch(training.progress.curves)
        return self.finish(training, whole=True)

    def start(self, recipe: Recipe, seed: int) -> Training:
        """Set up a training, resumed from its checkpoint if there is one."""
        source = self.source(recipe)
        training = Training(source, self.scorer, seed, self.checkpoint(recipe, seed))
        if training.resume():
            return training
        if recipe.start_from:
            training.network.restore(self.fits.weights(self.fit(recipe.start_from, seed)))
        elif recipe.frozen:
            training.network.standardise(source, training.schedule.training())
        return training

    def finish(self, training: Training, whole: bool) -> Fit:
        """Store the kept epoch. Unless `whole`, it gets its own id, so it isn't reused as done."""
        recipe, progress = training.recipe, training.progress
        key = self.key(recipe, training.seed)
        fit = Fit(
            id=key if whole and not progress.shortened else key_of(key, progress.curves),
            recipe=recipe,
            seed=training.seed,
            curves=progress.curves,
            seconds=progress.seconds,
            micro_batch=training.network.micro_batch,
        )
        if progress.predictions is not None:
            validation = training.schedule.part("validation")
            name = self._predictions_key(fit, training.source, validation)
            self.fits.predictions(name, progress.predictions.numpy)
        self.fits.save(fit, progress.weights)
        training.checkpoint.remove()
        return fit

    def views(self, fit: Fit, part: str) -> AugmentedSamples:
        return self.source(fit.recipe).schedule(fit.seed).part(part)

    def predict(self, fit: Fit, part: str) -> Array:
        """Probabilities for a part, averaged over the recipe's test-time views."""
        if part == "validation" and fit.recipe.with_validation:
            return self.predict(next(self._stand_ins(fit)), part)
        source = self.source(fit.recipe)
        plain = source.schedule(fit.seed).part(part)
        seen = [plain, plain.flipped()] if fit.recipe.flip_at_test else [plain]
        network = cache(lambda: self.network(fit, source))

        def stored(views: AugmentedSamples) -> Array:
            key = self._predictions_key(fit, source, views)
            return self.fits.predictions(key, lambda: network().predict(source, views)[0])

        return np.asarray(np.mean([stored(views) for views in seen], axis=0))

    def out_of_fold(self, fit: Fit) -> Array:
        """[all images, labels]: each prediction is from a network that didn't train on the image.

        Images that have no such prediction get NaN.
        """
        found = np.full(self.corpus.targets.shape, np.nan)
        for one in self._stand_ins(fit) if fit.recipe.with_validation else [fit]:
            found[self.views(one, "validation").draws.index] = self.predict(one, "validation")
        return found

    def _stand_ins(self, fit: Fit) -> Iterator[Fit]:
        """For a network that held nothing out: those that did, whose predictions count for it."""
        recipe = fit.recipe
        for one in [recipe.start_from] if recipe.start_from else self.by_fold(recipe):
            yield self.fits.find(self.key(one, fit.seed)) or self.fit(one, fit.seed)

    def by_fold(self, recipe: Recipe) -> list[Recipe]:
        """The recipe with each fold held out in turn."""
        folds = range(len(self.corpus.folds))
        return [recipe.but(with_validation=False, validation_fold=fold) for fold in folds]

    def network(self, fit: Fit, source: BatchSource) -> Network:
        network = Network.for_training(source, fit.seed)
        network.restore(self.fits.weights(self.with_weights(fit)))
        network.micro_batch = fit.micro_batch
        return network.eval()

    def targets(self, fit: Fit, part: str) -> Array:
        return self.views(fit, part).targets(self.corpus).round()

    @staticmethod
    def _predictions_key(fit: Fit, source: BatchSource, views: AugmentedSamples) -> str:
        return key_of(fit.stamp, source.renderer.keys(views))
