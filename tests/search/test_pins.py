"""What the user pins holds in every stage of a search, and what is left open is tuned."""

import sys

import pytest
from optuna.storages import InMemoryStorage

import toys
from harness import api
from harness.config.recipe import FINE_TUNING_ONLY, Recipe
from harness.errors import UserError
from harness.hooks import hookimpl
from harness.interfaces.space import Choice, Range
from harness.registry import Registry, registry
from harness.search.history import TrialHistory
from harness_plugins.augmentations.policies import FundusPolicy
from harness_plugins.losses.focal import Focal
from harness_plugins.preprocessors.steps import Clahe
from harness_plugins.strategies import CostAware
from harness_plugins.strategies.cost_aware import selection
from playing import candidates, play, stored_history

NUMBERS = {
    "image_size": 48,
    "unfreeze": 0.3,
    "views": 3,
    "first_scale": 0.75,
    "drop_tokens": 0.25,
    "epochs": 3,
    "epoch_share": 0.5,
    "batch_size": 24,
    "micro_batch": 6,
    "optimizer": "adam",
    "learning_rate": 0.007,
    "backbone_learning_rate": 0.0006,
    "layer_decay": 0.6,
    "weight_decay": 0.3,
    "schedule": "restarts",
    "plateau_factor": 0.4,
    "plateau_patience": 5,
    "keep": "average",
    "validate_every": 2,
    "flip_at_test": False,
    "reconcile": False,
}
COMPONENTS = {
    "preprocess": "clahe",
    "sampler": "lp-ros",
    "augmentation": "ctran",
    "backbone": "toy-patches",
    "head": "ctran",
    "loss": "focal",
}
ONE_FOLD = {"patience": 2, "with_validation": False, "keep": "best-loss", "schedule": "plateau"}


class OpenLoss(Focal):
    name = "open"
    space = {"gamma": Choice(2.0, 3.0)}


class OpenAugmentation(FundusPolicy):
    name = "open"
    space = {"zoom": Range(0.05, 0.3)}


class OpenPreprocessor(Clahe):
    name = "open"
    space = {"tiles": Choice(8, 4)}


class OpenBackbone(toys.Patches):
    name = "open"
    space = {"channels": Range(8, 24)}


@hookimpl
def harness_components():
    return [OpenLoss, OpenAugmentation, OpenPreprocessor, OpenBackbone]


@pytest.fixture
def plugins(monkeypatch):
    own = Registry()
    own.register(toys, "toys")
    own.register(sys.modules[__name__], "open")
    monkeypatch.setattr(registry(), "components", own.components)


@pytest.fixture
def jobs(trainer):
    """The jobs that train, of a search with 16 heads and 4 fine-tunings."""
    strategy = CostAware(trials_per_fine_tuning=5)

    def played(budget=None, **options):
        history = TrialHistory(InMemoryStorage(), 0)
        play(trainer, history, budget, 20, strategy=strategy, **options)
        return [trial.job for trial in history.trials if trial.job.stage != "ensemble"]

    return played


def stages(jobs):
    return {job.stage for job in jobs}


def assert_holds(jobs, key, value):
    for job in jobs:
        if not (job.recipe.frozen and key in FINE_TUNING_ONLY):
            found = getattr(job.recipe, key)
            if key in COMPONENTS:
                [found] = {one.name for one in (found if isinstance(found, tuple) else [found])}
            assert (job.stage, key, found) == (job.stage, key, value)


def test_every_setting_has_a_case():
    refused = "start_from", "validation_fold"
    assert {*NUMBERS, *COMPONENTS, *ONE_FOLD, *refused} == set(Recipe.model_fields)


@pytest.mark.parametrize("key, value", (NUMBERS | COMPONENTS).items())
def test_a_setting_holds_in_every_stage(jobs, key, value):
    made = jobs(settings={key: value})
    assert stages(made) == {"heads", "cross-validation", "fine-tuning"}
    assert_holds(made, key, value)


@pytest.mark.parametrize("only", [[], ["densenet121"]])
def test_the_benchmarks_recipe_holds_too_and_set_wins_over_it(jobs, only):
    made = jobs(in_file=NUMBERS | COMPONENTS, settings={"epochs": 2}, only=only)
    assert stages(made) == {"heads", "cross-validation", "fine-tuning"}
    for key, value in (NUMBERS | COMPONENTS | {"epochs": 2}).items():
        assert_holds(made, key, value)


def test_a_parameter_in_the_benchmarks_recipe_holds(jobs):
    assert {job.recipe.head.layers for job in jobs(in_file={"head": {"layers": 5}})} == {5}


@pytest.mark.parametrize("key, value", ONE_FOLD.items())
def test_a_setting_that_needs_the_validation_part_holds_and_keeps_it_apart(jobs, key, value):
    made = jobs(settings={key: value})
    assert stages(made) == {"heads", "fine-tuning"}
    assert {job.recipe.validation_fold for job in made} == {0}
    assert_holds(made, key, value)


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"settings": {"with_validation": True}}, "chosen on that part"),
        ({"settings": {"start_from": "x"}}, "starts from the one before"),
        ({"settings": {"validation_fold": 1}}, "validation_fold"),
        ({"settings": {"layer_decay": 0.5}, "trials": 19}, "--trials 20"),
        ({"settings": {"layer_decay": 0.5, "unfreeze": 0}}, "unfreeze=0 rules out"),
        ({"settings": {"views": 1}, "vary": {"augmentation": ["none", "ctran"]}}, "--trials 20"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(tmp_path, options, reason):
    with pytest.raises(UserError, match=reason):
        api.bench("demo", search=True, workdir=tmp_path / "work", **options)


@pytest.mark.parametrize("epochs, tuned", [(2, True), (30, False)])
def test_pinned_epochs_are_begun_only_if_they_fit(jobs, epochs, tuned):
    made = jobs(budget=900, settings={"epochs": epochs})
    assert ("fine-tuning" in stages(made)) == tuned
    assert not [job for job in made if getattr(job, "paced", False)]


@pytest.mark.parametrize("settings", [{}, {"epochs": 50}])
def test_a_trial_that_is_cut_short_of_its_pinned_epochs_never_wins(trainer, tmp_path, settings):
    play(
        trainer, history := stored_history(tmp_path / "j"), None, 4, "cut short", settings=settings
    )
    assert (not selection.shortlist(history)) == bool(settings)
    assert ("larger --budget" in history.trials[0].last.error) == bool(settings)


def test_what_is_varied_acts_in_the_trial_that_is_chosen(trainer, tmp_path):
    def varying(key, value):
        return {"settings": {key: value}, "vary": {key: [value]}}

    assert candidates(trainer, **varying("augmentation", "ctran")).base.views == 2
    [option] = candidates(trainer, **varying("ensembler.a", 0.3)).ensemblers
    assert option.component.a == 0.3
    play(trainer, history := stored_history(tmp_path / "j"), None, 20, **varying("unfreeze", 0.3))
    assert history.best(only_fine_tunings=True).job.recipe.unfreeze == 0.3


SPACES = [
    ("loss", "gamma", {2, 3}),
    ("augmentation", "zoom", {0.1, 0.3, 0.05}),
    ("preprocess", "tiles", {8, 4}),
    ("backbone", "channels", {16, 24, 8}),
]


def values(jobs, field, parameter):
    found = (getattr(job.recipe, field) for job in jobs)
    return {getattr(one[0] if isinstance(one, tuple) else one, parameter) for one in found}


@pytest.mark.parametrize("only", [[], ["densenet121"]])
@pytest.mark.parametrize("field, parameter, expected", SPACES)
def test_every_kinds_space_is_searched(plugins, jobs, field, parameter, expected, only):
    made = jobs(settings={field: "open"}, only=only)
    assert values(made, field, parameter) == expected
    assert field != "augmentation" or all(job.recipe.views > 1 for job in made)


@pytest.mark.parametrize("field, parameter, expected", SPACES)
def test_a_pinned_parameter_leaves_its_space(plugins, jobs, field, parameter, expected):
    spec = {"name": "open", parameter: max(expected)}
    made = jobs(settings={field: spec}, only=["densenet121"])
    assert values(made, field, parameter) == {max(expected)}
