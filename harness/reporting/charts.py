"""The report's charts that are not about one model's predictions."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from harness.evaluation.plots import new_figure
from harness.reporting.history import LoggedTrials
from harness.results import Row


def ranking(rows: Sequence[Row]) -> Figure:
    score = rows[0].score
    xlabel = f"Test {score} with its 95% interval. Blue: the leader and its ties."
    figure, axes = new_figure(9, 1 + 0.28 * len(rows), xlabel=xlabel)
    for place, row in enumerate(rows):
        colour = "tab:blue" if not place or (row.from_leader and row.from_leader.tie) else "grey"
        if interval := row.interval.get(score):
            axes.hlines(place, *interval, color=colour)
        if (value := row.test[score]) is not None:
            axes.plot(value, place, "o", color=colour)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return figure


def search_history(history: LoggedTrials, score: str) -> Figure:
    figure, axes = new_figure(9, 3.5, xlabel="Trial", ylabel=f"Validation {score}")
    trials = history.trials
    for stage, own in trials.groupby("stage", sort=False):
        axes.plot(own["number"], own["score"], "o", markersize=4, label=stage)
    axes.step(trials["number"], trials["score"].cummax(), where="post", color="grey", zorder=0)
    axes.legend()
    return figure


def importance(shares: Mapping[str, float], epoch: int) -> Figure:
    xlabel = f"Importance for being in the best quarter of head trials at epoch {epoch}"
    figure, axes = new_figure(9, 1 + 0.28 * len(shares), xlabel=xlabel)
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    return figure
