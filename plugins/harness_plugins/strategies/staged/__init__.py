"""The default strategy. `docs/search.md` describes its stages."""

from pydantic import Field

from harness.plugin import Proposal, SearchState, Strategy, Trial, TrialHistory, TrialJob
from harness_plugins.strategies.staged.budget import BudgetAllocator
from harness_plugins.strategies.staged.selection import shortlist
from harness_plugins.strategies.staged.stages import Stages


class Staged(Strategy):
    """Heads on stored features, fine-tuning of the best, ensembles, and a last fit."""

    name = "staged"
    ensembles = True
    trials_per_fine_tuning: int = Field(20, ge=2)
    """With `--trials`, one trial in so many is a fine-tuning."""

    def propose(self, state: SearchState) -> Proposal | None:
        return Stages(state, self.trials_per_fine_tuning).next_trial()

    def allot(self, job: TrialJob, state: SearchState) -> None:
        tuning = job.stage in ("fine-tuning", "last fit")
        job.threads = state.pool.fine_tuning_threads if tuning else state.pool.threads
        BudgetAllocator(state).allow(job)

    def shortlist(self, history: TrialHistory) -> list[Trial]:
        return shortlist(history)

    @property
    def trials_to_fine_tune(self) -> int:
        return self.trials_per_fine_tuning
