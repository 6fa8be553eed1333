"""The training loop that runs every recipe."""

import math
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from harness.evaluation.scoring import Scorer
from harness.interfaces.task import Array
from harness.stores.files import atomic
from harness.stores.fits import Curves
from harness.stores.keys import seed_of
from harness.training import hardware
from harness.training.draws import Views
from harness.training.feed import Batch, Feed, cut
from harness.training.network import Network
from harness.training.optimiser import build_optimiser, rate_factor


class DivergedError(ArithmeticError):
    pass


@dataclass
class Progress:
    """With the network's and the optimiser's state, this is a checkpoint."""

    curves: Curves = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    merit: float = -math.inf
    weights: dict[str, Tensor] = field(default_factory=dict)
    """Those of the epoch to keep, as are `predictions`."""
    predictions: Tensor | None = None


class Training:
    def __init__(self, feed: Feed, scorer: Scorer, seed: int, checkpoint: Path) -> None:
        self.feed, self.scorer, self.seed, self.checkpoint = feed, scorer, seed, checkpoint
        self.recipe = feed.recipe
        self.schedule = feed.schedule(seed)
        self.network = Network(feed, seed)
        self.optimiser = build_optimiser(self.network)
        self.progress = Progress()

    @property
    def finished(self) -> bool:
        losses, patience = self.progress.losses, self.recipe.patience
        stalled = bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)
        return stalled or len(losses) >= self.recipe.epochs

    def run_epoch(self, deadline: float = math.inf) -> bool:
        """Train, validate and save. Returns False if `deadline` cut the epoch short."""
        started, progress = time.monotonic(), self.progress
        number = len(progress.curves)
        views = self.schedule.epoch(number)
        self.feed.prepare(views)
        with hardware.seeded(seed_of(self.seed, number)):
            loss, whole = self.train_on(views, deadline)
            self.network.head.end_epoch()

        validation = self.schedule.part("validation")
        predictions, validation_loss = self.network.predict(self.feed, validation)
        if not np.isfinite([loss, validation_loss]).all():
            raise DivergedError(f"The loss is not finite in epoch {number + 1}.")
        score = self.scorer.score(validation.targets(self.feed.corpus).round(), predictions)
        progress.losses.append(validation_loss)
        progress.curves.append(
            {
                "train_loss": loss,
                "validation_loss": validation_loss,
                "validation_score": None if math.isnan(score) else score,
            }
        )
        self._keep_if_best(score, validation_loss, predictions)
        progress.seconds += time.monotonic() - started
        if whole and not self.finished:
            self._save()
        return whole

    def train_on(self, views: Views, deadline: float = math.inf) -> tuple[float, bool]:
        """Step through these draws. Returns their mean loss, and whether all were used."""
        steps = [cut(step, self.network.micro_batch) for step in cut(views, self.recipe.batch_size)]
        batches = iter(self.feed.batches([piece for step in steps for piece in step]))
        self.network.train()
        total, seen = torch.zeros((), device=hardware.device()), 0
        for number, step in enumerate(steps):
            factor = rate_factor(self.recipe, self.progress.losses, (number + 0.5) / len(steps))
            for group in self.optimiser.param_groups:
                group["lr"] = group["peak"] * factor
            total += self._step(step, batches)
            seen += sum(map(len, step))
            if time.monotonic() > deadline:
                break
        return float(total) / seen, seen == len(views)

    def _step(self, pieces: list[Views], batches: Iterator[Batch]) -> Tensor:
        size, losses = sum(map(len, pieces)), []
        self.optimiser.zero_grad()
        for _ in pieces:
            batch = next(batches)
            loss = self.network.loss(self.network(batch), batch.targets)
            (loss / size).backward()
            losses.append(loss.detach())
        self.optimiser.step()
        return torch.stack(losses).sum()

    def _keep_if_best(self, score: float, loss: float, predictions: Array) -> None:
        progress = self.progress
        merit = {
            "best-score": -loss if math.isnan(score) else score,
            "best-loss": -loss,
            "last": len(progress.curves),
        }[self.recipe.keep]
        if merit > progress.merit:
            progress.merit, progress.predictions = merit, torch.from_numpy(predictions)
            progress.weights = self.network.learnt_state()

    def resume(self) -> bool:
        """Go on from the checkpoint, if there is a sound one."""
        try:
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            return False
        self.network.restore(saved["network"])
        self.optimiser.load_state_dict(saved["optimiser"])
        self.progress = Progress(**saved["progress"])
        return True

    def _save(self) -> None:
        state = {
            "network": self.network.learnt_state(),
            "optimiser": self.optimiser.state_dict(),
            "progress": vars(self.progress),
        }
        with atomic(self.checkpoint) as path:
            torch.save(state, path)
