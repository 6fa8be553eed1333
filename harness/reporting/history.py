"""What a search tried, and which of its choices mattered."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

CHOICES = ("batch_size", "weight_decay", "learning_rate")
COMPONENTS = ("backbone", "head", "sampler", "loss", "augmentation", "preprocess")
TRAINING_PLAN = ("epochs", "epoch_share", "image_size")
"""Only trials that agree in these settings can be compared epoch by epoch."""
MIN_EPOCH_SHARE = 0.25
"""A trial is compared only if it ran this share of its epochs. No trial is pruned earlier."""
MIN_TRIALS = 8

Curve = dict[int, float]
"""The validation score after each whole epoch that has one."""


@dataclass(frozen=True)
class LoggedTrials:
    """A search's trials, as MLflow has them."""

    trials: pd.DataFrame
    """Each scored trial's number, stage and last score, with its parameters."""
    heads: pd.DataFrame
    """The parameters of the head trials that can be compared, and their score at `epoch`."""
    epoch: int
    """The last epoch that all of `heads` reached. Later scores exist only for unpruned trials."""

    @classmethod
    def of(
        cls, runs: Sequence[Any], score: str, metric_history: Callable[[str, str], Sequence[Any]]
    ) -> "LoggedTrials":
        """`metric_history` is the MLflow client's `get_metric_history`."""
        records = [
            run.data.params | {"number": number, "score": run.data.metrics[f"validation.{score}"]}
            for number, run in enumerate(runs)
            if f"validation.{score}" in run.data.metrics
        ]
        plans: dict[object, list[tuple[Any, Curve]]] = {}
        for run in (runs[record["number"]] for record in records if record["stage"] == "heads"):
            curve = {m.step: m.value for m in metric_history(run.info.run_id, "validation_score")}
            if curve and run.data.tags.get("harness.state") == "cut short":
                del curve[max(curve)]  # the last score is from an unfinished epoch
            if max(curve, default=0) >= math.ceil(MIN_EPOCH_SHARE * int(run.data.params["epochs"])):
                plan = tuple(map(run.data.params.get, TRAINING_PLAN))
                plans.setdefault(plan, []).append((run.data.params, curve))
        alike = max(plans.values(), key=len, default=[])
        epoch = min((max(curve) for _, curve in alike), default=0)
        heads = [params | {"score": curve[epoch]} for params, curve in alike if epoch in curve]
        return cls(pd.DataFrame(records), pd.DataFrame(heads), epoch)

    def importance(self) -> dict[str, float]:
        """Optuna's PED-ANOVA over the head trials. Empty if there are too few to tell."""
        space = {
            name: domain
            for name in map(str, self.heads)
            if name in CHOICES or name.partition(".")[0] in COMPONENTS
            if not self._implied(name)
            if (domain := _distribution(name, self.heads[name].dropna()))
        }
        if len(self.heads) < MIN_TRIALS or not space or self.heads["score"].nunique() < 2:
            return {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(direction="maximize")
        for trial in self.heads.to_dict("records"):
            # A head's parameter is judged among the heads that have it.
            own = {name: domain for name, domain in space.items() if pd.notna(trial[name])}
            params = {
                name: float(trial[name]) if isinstance(domain, FloatDistribution) else trial[name]
                for name, domain in own.items()
            }
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=own, value=trial["score"])
            )
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Some regimes|Target and region")
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _implied(self, name: str) -> bool:
        """Whether this parameter's value follows from the choice of its component."""
        component = name.rpartition(".")[0]
        owners = [c for c in (component, f"{component}.model") if c in self.heads and c != name]
        return bool(owners) and not (self.heads.groupby(owners)[name].nunique() > 1).any()


def _distribution(name: str, values: "pd.Series[str]") -> BaseDistribution | None:
    """An Optuna distribution that covers the values. None if they are unfit for importance.

    That is when they are all equal, or when they mostly differ but are too few or not numbers.
    """
    if values.nunique() < 2:
        return None
    if name != "learning_rate" and values.nunique() < len(values) / 2:
        return CategoricalDistribution(sorted(set(values)))
    numbers = pd.to_numeric(values, errors="coerce")
    if len(values) < MIN_TRIALS or numbers.isna().any() or numbers.nunique() < 2:
        return None
    exact = [float(value) for value in values]
    return FloatDistribution(min(exact), max(exact), log=min(exact) > 0)
