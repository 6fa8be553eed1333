import numpy as np

from harness.plugin import Array, Metric, Outcomes, safe_ratio
from harness_plugins.papers import FUSION


class Confusion(Metric):
    """The eleven figures of Table 6. All but the first two average one class against the rest.

    Of two classes they are the positive one's, and `balanced_accuracy` is added.
    """

    name = "confusion"
    citation = FUSION
    tasks = ("multi-class", "ordinal")
    lower_is_better = ("misclassification_rate", "fpr", "fnr", "lr_negative")

    def limits(self, figure: str) -> tuple[float, float]:
        return 0, np.inf if figure.startswith("lr_") else 1

    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        tp, fp, fn, tn = outcomes.counts
        accuracy = safe_ratio(tp.sum(axis=1), (tp + fn).sum(axis=1))
        sensitivity, specificity = safe_ratio(tp, tp + fn), safe_ratio(tn, tn + fp)
        with np.errstate(divide="ignore", invalid="ignore"):
            # An infinite ratio stays in its average, which is then reported as undefined.
            positive, negative = sensitivity / (1 - specificity), (1 - sensitivity) / specificity
        by_class = {
            "specificity": specificity,
            "sensitivity": sensitivity,
            "f1": outcomes.f1,
            "ppv": safe_ratio(tp, tp + fp),
            "npv": safe_ratio(tn, tn + fn),
            "fpr": 1 - specificity,
            "fnr": 1 - sensitivity,
            "lr_positive": positive,
            "lr_negative": negative,
        }
        averages = {name: outcomes.average(name, values) for name, values in by_class.items()}
        if outcomes.task.binary:
            averages["balanced_accuracy"] = sensitivity.mean(axis=1)
        return {"accuracy": accuracy, "misclassification_rate": 1 - accuracy, **averages}
