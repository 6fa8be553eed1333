"""The training loop that runs every recipe."""

import math
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from harness.evaluation.scoring import Scorer
from harness.interfaces.task import Array
from harness.storage.keys import seed_of
from harness.training import hardware
from harness.training.batches import BatchSource, cut
from harness.training.draws import AugmentedSamples
from harness.training.fits import Checkpoint, Curves
from harness.training.gradients import take_step
from harness.training.loader import Loader
from harness.training.network import Network
from harness.training.optimiser import build_optimiser, rate_factor
from harness.training.resolution import epoch_resolution

SAVING_INTERVAL = 15
"""The least seconds between checkpoints on a GPU, where saving can take as long as an epoch."""


class DivergedError(ArithmeticError):
    """The loss is no longer finite."""


def _finite(loss: float, epoch: int) -> float:
    if not math.isfinite(loss):
        raise DivergedError(f"The loss is not finite in epoch {epoch + 1}.")
    return loss


@dataclass
class Progress:
    """A training's history and best epoch so far. A checkpoint stores it beside the state dicts."""

    curves: Curves = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    waited: float = 0.0
    """The part of `seconds` in which training waited for a batch."""
    epochs: float = 0.0
    """How many epochs' worth of draws it has trained on."""
    shortened: bool = False
    """Whether pacing has left some of an epoch's draws out."""
    merit: float = -math.inf
    """How good the kept epoch is, by the recipe's `keep` rule. Higher is better."""
    weights: dict[str, Tensor] = field(default_factory=dict)
    """The kept epoch's weights."""
    predictions: Tensor | None = None
    """The kept epoch's validation predictions."""
    mean: dict[str, Tensor] = field(default_factory=dict)
    """The running mean of the parameters, if the recipe keeps an average."""


class Training:
    """One network's training, which its caller advances an epoch at a time."""

    def __init__(
        self, source: BatchSource, scorer: Scorer, seed: int, checkpoint: Checkpoint
    ) -> None:
        self.source, self.scorer, self.seed, self.checkpoint = source, scorer, seed, checkpoint
        self.recipe = source.recipe
        self.epochs = 1 if self.recipe.solved else self.recipe.epochs
        self.schedule = source.schedule(seed)
        self.network = Network.for_training(source, seed)
        self.optimiser = build_optimiser(self.network)
        # In fp16, small gradients would round to zero unless the loss is scaled up.
        self.scaler = torch.GradScaler(hardware.device().type, enabled=hardware.uses_fp16())
        self._loader = Loader(source)
        self.progress = Progress()
        self._saved_at = time.monotonic()

    @property
    def finished(self) -> bool:
        losses, patience = self.progress.losses, self.recipe.patience
        stalled = bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)
        return stalled or len(self.progress.curves) >= self.epochs

    def run_epoch(self, deadline: float = math.inf, paced: bool = False) -> bool:
        """Train, validate and save. Returns False if `deadline` cut the training short.

        A `paced` training is never cut short. Each epoch gets its share of the time until the
        deadline, and goes through its learning rates within that, leaving draws out if need be.
        """
        started, progress = time.monotonic(), self.progress
        number = len(progress.curves)
        with hardware.seeded(seed_of(self.seed, number)):
            loss, done = (self._solve(), 1.0) if self.recipe.solved else self._step(deadline, paced)
            self.network.head.end_epoch()
        progress.curves.append({"train_loss": _finite(loss, number)})
        progress.epochs += done
        progress.shortened |= paced and done < 1
        whole = paced or done == 1
        last = not whole or number + 1 == self.epochs
        if self.recipe.keep == "average" and not self.recipe.solved:
            self._average(number, last)
        if self.recipe.with_validation:
            progress.weights = self.network.learnt_state() if last else {}
        elif last or (number + 1) % self.recipe.validate_every == 0:
            self._validate(number)
        progress.seconds += time.monotonic() - started
        due = not hardware.on_gpu() or time.monotonic() > self._saved_at + SAVING_INTERVAL
        if whole and due and not self.finished:
            self._save()
        return whole

    def _solve(self) -> float:
        self.source.prepare(views := self.schedule.training())
        return self.network.solve(self.source.batch(views, self.recipe.head.reads_maps))

    def _step(self, deadline: float, paced: bool) -> tuple[float, float]:
        recipe, number = self.recipe, len(self.progress.curves)
        views = self.schedule.epoch(number)
        views = views[: max(2, round(recipe.epoch_share * len(views)))]
        self.source.prepare(views)
        ahead = [
            epoch_resolution(recipe, self.network.bodies, n) for n in range(number, self.epochs)
        ]
        self.network.set_resolution(ahead[0])
        if paced:
            now, share = time.monotonic(), ahead[0].pixels / sum(one.pixels for one in ahead)
            deadline = now + share * (deadline - now)
        return self.train_on(views, deadline, paced)

    def train_on(
        self, views: AugmentedSamples, deadline: float = math.inf, paced: bool = False
    ) -> tuple[float, float]:
        """Step through these draws. Returns their mean loss, and the share that was used."""
        started = time.monotonic()
        steps = cut(views, self.recipe.batch_size)
        batches = self._loader.batches(steps)
        self.network.train()
        total, seen = torch.zeros((), device=hardware.device()), 0
        for number, step in enumerate(steps):
            done = (number + 0.5) / len(steps)
            if paced and deadline > started:
                done = max(done, min(1, (time.monotonic() - started) / (deadline - started)))
            factor = rate_factor(
                self.recipe, self.progress.losses, len(self.progress.curves) + done
            )
            for group in self.optimiser.param_groups:
                group["lr"] = group["peak"] * factor
            asked = time.monotonic()
            batch = next(batches)
            self.progress.waited += time.monotonic() - asked
            total += take_step(self.network, self.optimiser, self.scaler, batch)
            seen += len(step)
            if time.monotonic() > deadline:
                break
        return float(total) / seen, seen / len(views)

    def _average(self, number: int, last: bool) -> None:
        count, mean = number + 1 - self.recipe.epochs // 2, self.progress.mean
        if count < 1:
            return
        for name, value in self.network.named_parameters():
            if value.requires_grad:
                now = value.detach().to("cpu", copy=True)
                mean[name] = mean.get(name, now).lerp(now, 1 / count)
        if last:
            self.network.restore(mean)

    def _validate(self, number: int) -> None:
        validation = self.schedule.part("validation")
        predictions, loss = self.network.predict(self.source, validation)
        self.progress.losses.append(_finite(loss, number))
        score = self.scorer.score(validation.targets(self.source.corpus).round(), predictions)
        self.progress.curves[-1] |= {
            "validation_loss": loss,
            "validation_score": None if math.isnan(score) else score,
        }
        self._keep_if_best(score, loss, predictions)

    def _keep_if_best(self, score: float, loss: float, predictions: Array) -> None:
        progress = self.progress
        best = {"best-score": -loss if math.isnan(score) else score, "best-loss": -loss}
        merit = best.get(self.recipe.keep, len(progress.curves))
        if merit > progress.merit:
            progress.merit, progress.predictions = merit, torch.from_numpy(predictions)
            progress.weights = self.network.learnt_state()

    def resume(self) -> bool:
        """Restore the checkpoint. Returns False if it is missing or damaged."""
        if not (saved := self.checkpoint.load()):
            return False
        self.network.restore(saved["network"])
        self.optimiser.load_state_dict(saved["optimiser"])
        if saved.get("scaler"):  # only a training in fp16 has one
            self.scaler.load_state_dict(saved["scaler"])
        self.progress = Progress(**saved["progress"])
        return True

    def _save(self) -> None:
        state = {
            "network": self.network.learnt_state(),
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "progress": vars(self.progress),
        }
        self.checkpoint.save(state)
        self._saved_at = time.monotonic()
