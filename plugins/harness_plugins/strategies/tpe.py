"""The baseline: one TPE study of whole recipes, pruned by successive halving."""

import optuna

from harness.plugin import Proposal, SearchState, Strategy, TrainJob


class Tpe(Strategy):
    """TPE chooses whole recipes, frozen or fine-tuned, and weak ones stop early."""

    name = "tpe"

    def propose(self, state: SearchState) -> Proposal | None:
        if not state.may_train:
            return None
        candidates, study = state.candidates, f"recipes {state.candidates.choices_key}"

        def define(trial: optuna.Trial) -> TrainJob:
            changes = candidates.propose(trial)
            if candidates.fine_tunes and trial.suggest_categorical("fine_tune", [False, True]):
                changes = candidates.fine_tuning | changes | {"validate_every": 1}
            return state.train_job(candidates.base, changes, prunable=True)

        # It opens with the usual recipe, frozen and then fine-tuned.
        count = state.history.count(study)
        fixed = candidates.usual() | {"fine_tune": count == 1} if count < 2 else {}
        if sum(not trial.recipe.frozen for trial in state.running) >= state.pool.fine_tunings:
            fixed["fine_tune"] = False  # no memory for another
        return Proposal(study, define, fixed)
