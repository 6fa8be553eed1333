"""A batch's gradients, in as few passes as the memory allows."""

import math
from functools import partial

import torch
from torch import Tensor

from harness.heartbeat import beat
from harness.terminal import say
from harness.training import hardware
from harness.training.feed import Batch, spans
from harness.training.network import Network
from harness.training.pace import Pace
from harness.training.replay import Replay, can_replay


class Gradients:
    def __init__(self, network: Network, optimiser: torch.optim.Optimizer) -> None:
        self.network, self.optimiser = network, optimiser
        self._replay = Replay() if can_replay(network.recipe) else None

    def set_pace(self, pace: Pace) -> None:
        if pace == self.network.pace:
            return
        self.network.set_pace(pace)
        self._replay = self._replay and Replay()
        hardware.trim_memory()  # what was freed has the wrong sizes now

    def compute(self, batch: Batch) -> Tensor:
        """Returns the batch's summed loss."""
        while True:
            try:
                return self._accumulate(batch)
            except torch.OutOfMemoryError:
                if not self._replay and self.network.micro_batch == 1:
                    raise
            self._economise()  # only now has the error let go of the activations

    def _accumulate(self, batch: Batch) -> Tensor:
        network, size, losses = self.network, len(batch.targets), []
        self.optimiser.zero_grad(set_to_none=not self._replay)
        run = partial(self._pass, size)
        for rows in spans(size, network.micro_batch):
            piece = batch.rows(rows)
            usual = (size, len(piece.targets)) == (network.recipe.batch_size, network.micro_batch)
            losses.append(self._replay(run, piece) if self._replay and usual else run(piece))
            beat()
        return torch.stack(losses).sum()

    def _pass(self, size: int, piece: Batch) -> Tensor:
        loss = self.network.loss(self.network(piece), piece.targets)
        (loss / size).backward()
        return loss.detach()

    def _economise(self) -> None:
        """A graph keeps memory of its own, so it goes before the passes shrink."""
        if self._replay:
            self._replay = None
        else:
            self.network.micro_batch = math.ceil(self.network.micro_batch / 2)
            self.network.train()
            say(f"Out of GPU memory. Each batch now goes in passes of {self.network.micro_batch}.")
        self.optimiser.zero_grad()
        hardware.release_memory()
