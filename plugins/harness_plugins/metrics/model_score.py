from harness.plugin import Array, Metric, Outcomes, unknown_name
from harness_plugins.papers import MURED


class ModelScore(Metric):
    """MuReD's figures: averages over the diseases, and the screening label on its own."""

    name = "model-score"
    citation = MURED
    tasks = ("multi-label",)
    example_labels = ("NORMAL",)

    screening: str = "NORMAL"

    def limits(self, figure: str) -> tuple[float, float]:
        return 0, 1

    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        if self.screening not in outcomes.task.labels:
            raise unknown_name("screening label", self.screening, outcomes.task.labels)
        column, apart = outcomes.task.labels.index(self.screening), [self.screening]
        ml_map = outcomes.average("ml_map", outcomes.average_precision, apart)
        ml_auc = outcomes.average("ml_auc", outcomes.auc, apart)
        ml_score = (ml_map + ml_auc) / 2
        return {
            "model_score": (ml_score + outcomes.auc[:, column]) / 2,
            "ml_score": ml_score,
            "ml_map": ml_map,
            "ml_auc": ml_auc,
            "ml_f1": outcomes.average("ml_f1", outcomes.f1, apart),
            "bin_auc": outcomes.auc[:, column],
            "bin_f1": outcomes.f1[:, column],
        }
