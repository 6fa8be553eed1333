"""How near a search comes to linear speed-up, when its trials only wait.

    python benchmarks/speed/workers.py --workers 32 --seconds 30

It is a whole `harness bench demo --search`, with Optuna and MLflow. This file is also
its plugin. The workers need about 0.4 GB each, and no core of their own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from harness.plugin import Head, HeadInputs, HeadNetwork, HeadShapes


class WaitingNetwork(HeadNetwork):
    def __init__(self, shapes: HeadShapes) -> None:
        super().__init__()
        self.out = nn.Linear(shapes.features[0].summary, shapes.outputs)

    def forward(self, inputs: HeadInputs) -> Tensor:
        return self.out(inputs.features[0].summary)

    def end_epoch(self) -> None:
        started = time.time()
        time.sleep(float(os.environ["WAIT_SECONDS"]))
        with Path(os.environ["WAIT_LOG"]).open("a") as log:
            print(os.getpid(), started, time.time(), file=log)


class Waiting(Head):
    name = "waiting"
    reads_maps = False

    def build(self, shapes: HeadShapes) -> HeadNetwork:
        return WaitingNetwork(shapes)


BENCHMARK = """
dataset = { name = "demo", images = 100 }
fidelity = "smoke"
[search]
backbones = ["test_resnet"]
heads = ["waiting"]
samplers = ["uniform"]
last_fit = false
recipe = { epochs = 1, unfreeze = 0 }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=6, help="trials for each worker")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "waits.toml").write_text(BENCHMARK)
        command = [sys.executable, "-m", "harness", "bench", "waits.toml", "--search"]
        command += ["--plugin", __file__, "--workers", str(given.workers)]
        command += ["--trials", str(given.workers * given.rounds)]
        waits = {"WAIT_SECONDS": str(given.seconds), "WAIT_LOG": f"{folder}/log"}
        started = time.time()
        subprocess.run(command, cwd=folder, env=os.environ | waits, stdout=sys.stderr, check=True)
        whole = time.time() - started
        # The command itself may train a member again, after the trials.
        worker, start, end = np.loadtxt(waits["WAIT_LOG"])[: given.workers * given.rounds].T
    # From when the last worker has started, until there is no trial left to hand out.
    first, last = max(start[worker == one].min() for one in set(worker)), start.max()
    if last <= first:
        sys.exit("The trials ran out before every worker had started. Give it more --rounds.")
    waited = np.sum(end.clip(first, last) - start.clip(first, last))
    print(f"{len(start)} trials of {given.seconds:g} s on {len(set(worker))} workers")
    print(f"All had started after {first - started:.0f} s, of {whole:.0f} s")
    print(f"Of linear speed-up, from then on: {waited / given.workers / (last - first):.1%}")
    print(f"Over the whole command: {np.sum(end - start) / given.workers / whole:.1%}")


if __name__ == "__main__":
    main()
