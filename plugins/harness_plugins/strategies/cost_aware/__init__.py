"""The default strategy. `docs/search.md` describes what it buys, and in which order."""

from pydantic import Field

from harness.plugin import Proposal, SearchState, Strategy, TrainJob, Trial, TrialHistory
from harness_plugins.strategies.cost_aware import ensembles, exploration, fine_tuning, probes
from harness_plugins.strategies.cost_aware.budget import Budget
from harness_plugins.strategies.cost_aware.selection import shortlist


class CostAware(Strategy):
    """Probes, heads and fine-tunings as far as measured costs allow, joined out of fold."""

    name = "cost-aware"
    ensembles = True
    trials_per_fine_tuning: int = Field(20, ge=2)
    """With `--trials`, one trial in so many is a fine-tuning."""

    def propose(self, state: SearchState) -> Proposal | None:
        budget = Budget(state, self.trials_per_fine_tuning)
        if not state.history.found("heads"):  # all else builds on a first model
            if state.running or not state.may_train:
                return None
            return probes.next_probe(budget) or exploration.next_trial(budget)
        if budget.free_threads < state.pool.threads:
            return None
        found = probes.next_cross_validation(budget) or probes.next_probe(budget)
        found = found or (exploration.is_due(budget) and exploration.next_trial(budget)) or None
        if not found and (lanes := fine_tuning.lanes(budget)):
            if state.pool.threads_for(lanes) > budget.free_threads:
                return None  # it waits for the whole machine
            found = fine_tuning.next_trial(budget, lanes)
        # Time in which no fine-tuning fits goes to more heads.
        found = found or exploration.next_trial(budget)
        return found or ensembles.next_trial(budget)

    def seconds_for(self, job: TrainJob, state: SearchState) -> float:
        budget = Budget(state, self.trials_per_fine_tuning)
        return budget.left if job.recipe.frozen else budget.for_fine_tuning(job.recipe, job.threads)

    def shortlist(self, history: TrialHistory) -> list[Trial]:
        return shortlist(history)

    @property
    def trials_to_fine_tune(self) -> int:
        return self.trials_per_fine_tuning
