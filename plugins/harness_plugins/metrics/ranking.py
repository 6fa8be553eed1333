from harness.plugin import Array, Metric, Outcomes


class Ranking(Metric):
    """AUC, average precision and F1, each averaged over labels; and the mean of the first two."""

    name = "ranking"

    def limits(self, figure: str) -> tuple[float, float]:
        return 0, 1

    def compute(self, outcomes: Outcomes) -> dict[str, Array]:
        auc = outcomes.average("macro_auc", outcomes.auc)
        precision = outcomes.average("macro_map", outcomes.average_precision)
        return {
            "macro_score": (auc + precision) / 2,
            "macro_auc": auc,
            "macro_map": precision,
            "macro_f1": outcomes.average("macro_f1", outcomes.f1),
        }
