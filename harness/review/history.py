"""What a search tried, and which of its choices mattered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

CHOICES = ("backbone.model", "head", "sampler", "batch_size", "weight_decay")
FEWEST_TRIALS = 8


@dataclass(frozen=True)
class History:
    trials: pd.DataFrame
    """Each scored trial's number, stage and score, with its parameters."""

    @classmethod
    def of(cls, runs: Sequence[Any], score: str) -> "History":
        records = [
            run.data.params | {"number": number, "score": run.data.metrics[f"validation.{score}"]}
            for number, run in enumerate(runs)
            if f"validation.{score}" in run.data.metrics
        ]
        return cls(pd.DataFrame(records))

    def importance(self) -> dict[str, float]:
        """Optuna's PED-ANOVA over the head trials. Empty if there are too few to tell."""
        heads = self.trials[self.trials["stage"] == "heads"].dropna(axis=1, how="all")
        heads = heads.assign(learning_rate=heads["learning_rate"].astype(float)).fillna("none")
        own = [name for name in heads if str(name).startswith("head.")]
        space: dict[str, BaseDistribution] = {
            str(name): CategoricalDistribution(sorted(set(heads[name])))
            for name in (*CHOICES, *own)
            if name in heads and 1 < len(set(heads[name]) - {"none"}) < len(heads) / 2
        }
        if (rates := heads["learning_rate"]).nunique() > 1:
            space["learning_rate"] = FloatDistribution(rates.min(), rates.max(), log=True)
        if len(heads) < FEWEST_TRIALS or not space or heads["score"].nunique() < 2:
            return {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(direction="maximize")
        study.add_trials(
            optuna.trial.create_trial(
                params={name: trial[name] for name in space},
                distributions=space,
                value=trial["score"],
            )
            for trial in heads.to_dict("records")
        )
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
