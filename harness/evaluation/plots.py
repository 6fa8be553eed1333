"""The plots of a finished model. Draw and save them within `plain_text()`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Array


def plain_text() -> AbstractContextManager[None]:
    """A context in which matplotlib doesn't read dollar signs in a label's name as maths."""
    return rc_context({"text.parse_math": False})


def new_figure(width: float, height: float, **labels: str) -> tuple[Figure, Axes]:
    """A figure of this size in inches, and its axes. `labels` are `title`, `xlabel` or `ylabel`."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def plots(outcomes: Outcomes, title: str) -> Iterator[tuple[str, Figure]]:
    axes = "False positive rate", "True positive rate"
    yield "roc", _curves(outcomes, title, axes, _roc, "AUC", outcomes.auc[0])
    axes, areas = ("Recall", "Precision"), outcomes.average_precision[0]
    yield "precision-recall", _curves(outcomes, title, axes, _precision_recall, "AP", areas)
    yield "calibration", _calibration(outcomes, title)
    if outcomes.task.exclusive:
        yield "confusion", _confusion_matrix(outcomes, title)


def save_plots(outcomes: Outcomes, title: str, folder: Path) -> None:
    with plain_text():
        for name, figure in plots(outcomes, title):
            figure.savefig(folder / f"{name}.png")


def _plotted_columns(outcomes: Outcomes) -> range:
    """Every label's column, or only the positive class's if there are two classes."""
    return range(outcomes.task.binary, len(outcomes.task.labels))


def _roc(targets: Array, probabilities: Array) -> tuple[Array, Array]:
    false, true, _ = roc_curve(targets, probabilities)
    return false, true


def _precision_recall(targets: Array, probabilities: Array) -> tuple[Array, Array]:
    precision, recall, _ = precision_recall_curve(targets, probabilities)
    return recall, precision


def _curves(
    outcomes: Outcomes,
    title: str,
    axis_names: tuple[str, str],
    curve: Callable[[Array, Array], tuple[Array, Array]],
    area_name: str,
    areas: Array,
) -> Figure:
    figure, axes = new_figure(9, 6, title=title, xlabel=axis_names[0], ylabel=axis_names[1])
    axes.set_prop_cycle(color=colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
    lines, names = [], []
    defined = np.isfinite(outcomes.auc[0])
    for column in filter(lambda column: defined[column], _plotted_columns(outcomes)):
        known = ~np.isnan(outcomes.targets[:, column])
        points = curve(outcomes.targets[known, column], outcomes.scores[known, column])
        lines += axes.plot(*points, linewidth=1.2)
        names.append(f"{outcomes.task.labels[column]} ({area_name} {areas[column]:.3f})")
    figure.legend(lines, names, loc="outside right upper", fontsize=8, ncols=1 + len(names) // 30)
    return figure


def _calibration(outcomes: Outcomes, title: str) -> Figure:
    task, columns = outcomes.task, _plotted_columns(outcomes)
    targets, probabilities = outcomes.targets[:, columns], outcomes.probabilities[:, columns]
    known = ~np.isnan(targets)
    true, mean = calibration_curve(targets[known], probabilities[known], pos_label=1, n_bins=10)
    which = f" of {task.labels[1]}" if task.binary else ", over all labels"
    xlabel = f"Predicted probability{which}"
    figure, axes = new_figure(5, 5, title=title, xlabel=xlabel, ylabel="Share positive")
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.plot(mean, true, "o-")
    return figure


def _confusion_matrix(outcomes: Outcomes, title: str) -> Figure:
    counts, labels = outcomes.confusion[0], outcomes.task.labels
    side = 4 + len(labels) / 4
    figure, axes = new_figure(side, side, title=title, xlabel="Predicted", ylabel="True")
    axes.imshow(counts, cmap="Blues")
    axes.set_xticks(range(len(labels)), labels, rotation=90)
    axes.set_yticks(range(len(labels)), labels)
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=colour)
    return figure
