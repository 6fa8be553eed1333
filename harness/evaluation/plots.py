"""The plots of a finished model."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from harness.evaluation.outcomes import Outcomes


def save_plots(outcomes: Outcomes, title: str, folder: Path) -> None:
    with rc_context({"text.parse_math": False}):  # a label with dollar signs is still text
        _roc_curves(outcomes, title).savefig(folder / "roc.png")
        if outcomes.task.exclusive:
            _confusion_matrix(outcomes, title).savefig(folder / "confusion.png")


def _roc_curves(outcomes: Outcomes, title: str) -> Figure:
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel="False positive rate", ylabel="True positive rate")
    axes.set_prop_cycle(color=colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
    lines, names = [], []
    for column, label in enumerate(outcomes.task.labels):
        if not np.isnan(auc := outcomes.auc[0, column]):
            known = ~np.isnan(outcomes.targets[:, column])
            curve = roc_curve(
                outcomes.targets[known, column], outcomes.probabilities[known, column]
            )
            lines += axes.plot(*curve[:2], linewidth=1.2)
            names.append(f"{label} (AUC {auc:.3f})")
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    figure.legend(lines, names, loc="outside right upper", fontsize=8, ncols=1 + len(names) // 30)
    return figure


def _confusion_matrix(outcomes: Outcomes, title: str) -> Figure:
    counts, labels = outcomes.confusion[0], outcomes.task.labels
    side = 4 + len(labels) / 4
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(counts, cmap="Blues")
    axes.set(title=title, xlabel="Predicted", ylabel="True")
    axes.set_xticks(range(len(labels)), labels, rotation=90)
    axes.set_yticks(range(len(labels)), labels)
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=colour)
    return figure
