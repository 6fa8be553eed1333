import pytest
from pydantic import BaseModel, ValidationError

from harness.config.benchmark import load_benchmark
from harness.config.options import Options, parse_duration, parse_value
from harness.config.recipe import Recipe
from harness.config.resolve import resolve_entries
from harness.errors import UserError
from harness.interfaces.parameters import Parameters
from harness.registry import KINDS, registry


def one(name, fidelity="paper", benchmark="mured", **options):
    [entry] = resolve_entries(load_benchmark(benchmark), Options(only=[name], **options), fidelity)
    return entry


@pytest.mark.parametrize("fidelity", ["paper", "quick", "smoke"])
@pytest.mark.parametrize("name", registry().benchmarks())
def test_every_recipe_resolves_and_survives_json(name, fidelity):
    for entry in resolve_entries(load_benchmark(name), Options(), fidelity):
        for recipe in entry.recipes:
            assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
            assert recipe.frozen == (fidelity == "quick")
            assert all(b.pretrained == (fidelity != "smoke") for b in recipe.backbone)


@pytest.mark.parametrize(
    "name, layers, heads, batch",
    [
        ("ctran-baseline", 3, 4, 32),
        ("ctran-densenet201", 6, 4, 32),
        ("ev1-strong-resnet", 6, 4, 16),
        ("ev2", 6, 8, 12),
        ("ievit-dpd", 12, 4, 16),
        ("iecte", 6, 8, 16),
        ("ieect", 12, 8, 32),
    ],
)
def test_recipes_have_the_published_sizes(name, layers, heads, batch):
    [paper], [quick] = one(name).recipes, one(name, "quick").recipes
    assert (paper.head.layers, paper.head.heads, paper.batch_size) == (layers, heads, batch)
    assert (paper.image_size, paper.epochs, quick.head.layers) == (384, 200, layers)


def test_the_users_settings_beat_the_fidelity():
    settings = {"epochs": 3, "image_size": 96, "head.width": 48, "backbone": "resnet18"}
    [recipe] = one("ev2", "smoke", settings=settings).recipes
    assert (recipe.epochs, recipe.image_size, recipe.head.width) == (3, 96, 48)
    assert [backbone.title for backbone in recipe.backbone] == ["resnet18"] * 2


def test_a_head_from_the_settings_is_narrowed_by_the_fidelity():
    [recipe] = one("densenet121", "quick", settings={"head": "ctran", "head.layers": 2}).recipes
    assert (recipe.head.name, recipe.head.width, recipe.head.layers) == ("ctran", 128, 2)


def test_a_substitute_shows_only_where_it_is_used():
    substitutes = {"resnet152d": "resnet50.a1_in1k"}
    entry = one("ev2", substitutes=substitutes)
    assert [b.title for b in entry.recipes[0].backbone] == ["densenet201", "resnet50"]
    assert entry.substituted == ("resnet50.a1_in1k in place of resnet152d",)
    assert one("ievit", substitutes=substitutes).substituted == ()


@pytest.mark.parametrize(
    "name, options, title",
    [
        ("densenet121", {"settings": {"backbone": "resnet18"}}, "linear on resnet18"),
        ("densenet121", {"settings": {"head": "attention"}}, "attention on densenet121"),
        ("densenet121", {"settings": {"weights": "/a/b.pt"}}, "linear on densenet121 (b.pt)"),
        ("resnet152d", {"substitutes": {"resnet152d": "resnet18"}}, "linear on resnet18"),
        ("ev1-strong-resnet", {"settings": {"head.a": 0.9}}, "ev1 on densenet201 + resnet152d"),
    ],
)
def test_another_model_has_its_own_title_and_no_published_figure(name, options, title):
    entry = one(name, **options)
    assert (entry.name, entry.title, entry.published) == (name, title, {})
    assert len(entry.changes) == 1


def test_another_ensembler_changes_only_the_ensembles_row():
    benchmark, options = load_benchmark("dr-fusion"), Options(settings={"ensembler": "greedy"})
    *members, ensemble = resolve_entries(benchmark, options, "paper")
    assert members == resolve_entries(benchmark, Options(), "paper")[:-1]
    assert ensemble.title.startswith("greedy of linear on ") and not ensemble.published


def test_the_same_model_keeps_its_title_and_lists_only_real_changes():
    settings = {"epochs": 3, "batch_size": 32, "backbone": "densenet121.ra_in1k", "views": 5}
    entry, written = one("densenet121", settings=settings), one("densenet121")
    assert (entry.title, entry.published) == (written.title, written.published)
    assert entry.changes == ["epochs=3"]


@pytest.mark.parametrize("fidelity", ["paper", "smoke"])
def test_a_change_that_gives_another_of_the_benchmarks_recipes_is_that_recipe(fidelity):
    settings = {"head": "ctran"}
    assert one("densenet201", fidelity, settings=settings) == one("ctran-densenet201", fidelity)
    assert one("densenet121", fidelity, settings=settings).name == "densenet121"


def test_no_field_takes_a_bool_for_a_number_or_a_number_for_a_bool():
    classes = [Recipe, *(cls for kind in KINDS for cls in registry().components(kind).values())]
    wrong = {int: True, float: True, int | None: True, float | None: True, bool: 1}
    fields = [
        (c, n, f) for c in classes for n, f in c.model_fields.items() if f.annotation in wrong
    ]
    assert len(fields) > 80
    for cls, name, field in fields:
        with pytest.raises(ValidationError) as raised:
            cls.model_validate({name: wrong[field.annotation]})
        assert (name,) in [error["loc"] for error in raised.value.errors()]


def test_nested_values_are_checked_and_sensible_forms_load():
    class Inner(BaseModel):
        size: int

    class Mine(Parameters):
        rate: float = 0.5
        sizes: tuple[int, ...] = ()
        inner: dict[str, Inner] = {}

    assert Mine(rate=1, sizes=[2.0, "3"]) == Mine(rate=1.0, sizes=(2, 3))
    for bad in {"sizes": [1, True]}, {"inner": {"a": {"size": True}}}:
        with pytest.raises(ValidationError, match="not true or false"):
            Mine(**bad)


def test_a_stored_recipe_loads_whatever_its_magnitudes():
    stored = one("densenet121").recipes[0].model_dump(mode="json") | {"learning_rate": 50}
    assert Recipe.parse(stored).learning_rate == 50


def test_borrowed_recipes_come_without_their_published_figures():
    assert one("resnet50", benchmark="dr-fusion").published["accuracy"] == 0.9495
    assert one("resnet50", benchmark="idrid").published == {}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"settings": {"epoch": 3}}, "Did you mean epochs"),
        ({"settings": {"epochs": 0}}, r"epochs: .* 1 \(got 0\)"),
        ({"settings": {"epochs": True}}, r"epochs: .* not true or false \(got True\)"),
        ({"settings": {"head.layers": True}}, "layers: .* not true or false"),
        ({"settings": {"flip_at_test": 1}}, "true or false, not a number"),
        ({"settings": {"epochs": 1e9}}, "epochs can be 100000 at most"),
        ({"settings": {"learning_rate": 1e4}}, "learning_rate can be 10 at most"),
        ({"settings": {"patience": 10**30}}, "too large"),
        ({"settings": {"head.width": 10**9}}, "width: .* less than or equal"),
        ({"settings": {"head.layer": 3}}, "Did you mean layers"),
        ({"settings": {"head.width": 30}}, "multiple of heads"),
        ({"settings": {"head": "ev2"}}, "reads 2 backbone"),
        ({"settings": {"epochs.x": 1}}, "no parameters"),
        ({"settings": {"backbone": "resnet_50"}}, "Did you mean resnet50"),
        ({"settings": {"backbone": "resnet50.nothing"}}, "Unknown backbone"),
        ({"settings": {"backbone": "/a/b.pt"}}, "Unknown backbone"),
        ({"substitutes": {"resnet152": "resnet50"}}, "Did you mean resnet152d"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(UserError, match=message):
        one("ctran-densenet201", **options)


@pytest.mark.parametrize(
    "text, message",
    [("dataset = ", "not TOML"), ("datset = 'demo'", "Did you mean dataset"), ("", "dataset")],
)
def test_a_bad_benchmark_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig")
    with pytest.raises(UserError, match=message):
        load_benchmark(tmp_path / "mine.toml")


def test_values_and_durations():
    texts = ["3", "1e-4", "true", "resnet50.a1_in1k", "a,b"]
    assert list(map(parse_value, texts)) == [3, 1e-4, True, "resnet50.a1_in1k", ["a", "b"]]
    assert list(map(parse_duration, ["90s", "15m", "1h30m", "0.5H"])) == [90, 900, 5400, 1800]
    for text, rule in ("15", "unit"), ("0m", "over 0"), ("-1m", "unit"), ("soon", "unit"):
        with pytest.raises(UserError, match=rule):
            parse_duration(text)


def test_a_recipe_in_a_benchmark_file_may_name_its_weights(tmp_path):
    (path := tmp_path / "own.toml").write_text(
        'dataset = "demo"\n[recipes.mine]\nbackbone = "resnet18.a1_in1k"\nweights = "mine.pt"'
    )
    assert one("mine", benchmark=path).backbones[0].weights.name == "mine.pt"
    assert not one("mine", benchmark=path, settings={"backbone": "resnet50"}).backbones[0].weights
