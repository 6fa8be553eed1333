"""How often the intervals hold the truth, and the tests reject a true tie.

    python benchmarks/simulations/intervals.py

Each cell is a population, a number of test images and a mix of model skills, with or without two
eyes for each patient. The truth is the figure over all labels on 200,000 images. It exits 1 if
a figure's coverage is under 90%, or a test's false rejections are over 7% (5% on a leaderboard).
"""

import argparse
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from populations import FREQUENCIES, Population

from harness.reporting.leaderboard import rank
from harness.reporting.statistics import Sample, differences
from harness.results import Row, Scores

SIZES = 20, 50, 150, 500
SKILLS = 1.0, 2.2
RIVALS = 15
FEWEST_SHOWN = 50
"""An interval that is shown less often than this is judged by its misses among this many."""


@dataclass
class Cell:
    """The outcomes of all trials with one population and number of images."""

    images: int
    score: str
    held: dict[str, list[bool]] = field(default_factory=dict)
    widths: list[float] = field(default_factory=list)
    rejections: list[bool] = field(default_factory=list)
    winners: list[bool] = field(default_factory=list)

    def add(self, equals: list[Scores], true: dict[str, float | None]) -> None:
        for figure, interval in equals[0].interval.items():
            if interval and (value := true[figure]) is not None:
                self.held.setdefault(figure, []).append(interval[0] <= value <= interval[1])
        if interval := equals[0].interval[self.score]:
            self.widths.append(interval[1] - interval[0])
        self.rejections.append(rejects(equals[0], equals[1], self.score))
        if len(equals) == RIVALS:
            self.winners.append(names_a_winner(equals, self.score))

    def coverage(self, figure: str) -> float:
        """Among the intervals that were shown."""
        held = self.held.get(figure)
        return 1 - held.count(False) / max(len(held), FEWEST_SHOWN) if held else np.nan


def scored(
    population: Population, images: int, models: int, rng: np.random.Generator
) -> list[Scores]:
    targets, predictions, patients = population.draw(images, models, rng)
    scorer, sources = population.scorer, np.zeros(images)
    return [scorer.report(targets, one, patients, sources) for one in predictions]


def truth(population: Population) -> dict[str, float | None]:
    targets, [probabilities], _ = population.draw(200_000, 1, np.random.default_rng(0))
    return population.scorer.figures(targets, probabilities)


def rejects(first: Scores, second: Scores, score: str) -> bool:
    if not (first.jackknife and second.jackknife):
        return False
    [gap] = differences([(Sample.of([[first]], score), Sample.of([[second]], score))])
    return not gap.tie


def names_a_winner(rivals: list[Scores], score: str) -> bool:
    """Whether a leaderboard of these puts any of them below its leader by more than a tie."""
    shared = {"fidelity": "", "protocol": "held-out", "version": 1, "fingerprint": "", "seed": 0}
    rows = [Row(**dict(one), name="", score=score, **shared) for one in rivals]
    return any(row.from_leader and not row.from_leader.tie for row in rank("", rows).rows)


def simulate(name: str, trials: int, seed: int) -> list[Cell]:
    kind, frequencies = FREQUENCIES[name]
    mix = [Population(kind, frequencies, *both) for both in product(SKILLS, (1, 2))]
    truths, score = [truth(one) for one in mix], mix[0].scorer.primary
    cells = [Cell(images, score) for images in SIZES]
    for cell in cells:
        rng = np.random.default_rng([seed, cell.images])
        for trial in range(trials):
            lap, turn = divmod(trial, len(mix))
            found = scored(mix[turn], cell.images, 2 if lap % 8 else RIVALS, rng)
            cell.add(found, truths[turn])
    return cells


def main() -> bool:
    """Prints a row for each population. Returns whether all meet the targets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=800, help="For each cell")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="The populations with this in their name")
    options, met = parser.parse_args(), True
    print(f"Figures with slashes are for {' / '.join(map(str, SIZES))} images.\n")
    print("| labels | score shown, % | covered, % | width | least covered figure, % |", end="")
    print(" false rejections, % | false winners, % |\n" + "| --- " * 7 + "|")
    for name in (name for name in FREQUENCIES if options.only in name):
        cells = simulate(name, options.trials, options.seed)
        least, figure = min((c.coverage(figure), figure) for c in cells for figure in c.held)
        rejections = [np.mean(cell.rejections) for cell in cells]
        winners = np.mean([named for cell in cells for named in cell.winners])
        columns = [
            percent(len(cell.widths) / options.trials for cell in cells),
            percent(cell.coverage(cell.score) for cell in cells),
            " / ".join(f"{np.median(c.widths):.2f}" if c.widths else "-" for c in cells),
            f"{100 * least:.1f} `{figure}`",
            percent(rejections, 1),
            percent([winners], 1),
        ]
        print(f"| {name} | {' | '.join(columns)} |", flush=True)
        met &= bool(least >= 0.9 and max(rejections) <= 0.07 and winners <= 0.05)
    return met


def percent(shares: Iterable[float], digits: int = 0) -> str:
    return " / ".join("-" if np.isnan(share) else f"{100 * share:.{digits}f}" for share in shares)


if __name__ == "__main__":
    sys.exit(not main())
