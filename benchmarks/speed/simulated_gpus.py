"""How busy the default strategy keeps 1 and 8 GPUs, on a simulated clock. It needs no GPU.

    python benchmarks/speed/simulated_gpus.py --gpus 1,8 --budgets 10m,8h

The data has MuReD's size, and the costs are about an H100's.
"""

import argparse
from dataclasses import replace
from itertools import product

from harness.config.options import parse_duration
from harness.execution.pool import share_out
from harness.search.forecast import forecast
from harness.search.searches import STARTING_SECONDS
from harness.search.simulation import Machine
from harness.testing import example_candidates, example_state
from harness_plugins.strategies import CostAware

IMAGES = {"train": 1455, "validation": 253, "test": 444}
H100 = Machine(backbone=0.0005, head=0.0002)
"""A training step on 16 images takes 18 ms, which is about 2.4 passes of the backbone."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--gpus", default="1,8")
    parser.add_argument("--budgets", default="10m,8h")
    given = parser.parse_args()
    for budget, gpus in product(given.budgets.split(","), map(int, given.gpus.split(","))):
        state = example_state(example_candidates(), seconds := parse_duration(budget), None)
        pool = share_out([{"CPU": 8 * gpus, "GPU": gpus}], None, None)
        state = replace(state, pool=pool, images=IMAGES, folds=7, elapsed=STARTING_SECONDS)
        plan = forecast(budget, CostAware(), state, H100)
        print(
            f"{gpus} GPU(s) for {budget}: {plan.busy:.1%} busy, {plan.seconds / seconds:.1%} of "
            f"the budget, {len(state.history.trials)} trials, {plan.members} members",
            flush=True,
        )


if __name__ == "__main__":
    main()
