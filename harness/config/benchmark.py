"""A benchmark file: data, metrics, recipes, published figures and what to search."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from harness.config.options import SPLIT_NAME
from harness.errors import UserError, unknown_name
from harness.interfaces.component import Fidelity
from harness.registry import registry, validate

Table = dict[str, Any]
"""A TOML table, such as a recipe's settings."""
Spec = str | Table
DEFAULTS = tomllib.loads((Path(__file__).parent / "defaults.toml").read_text())


class Section(BaseModel):
    """A table of a benchmark file. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class SplitSection(Section):
    """The `[split]` table: the fractions of images to hold out, if the dataset has no such part."""

    name: str = Field("", pattern=f"^({SPLIT_NAME})?$")
    """Each name has a test part of its own."""
    validation: float = Field(0.15, gt=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)

    @model_validator(mode="after")
    def _leave_training_data(self) -> "SplitSection":
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        return self


class SearchSection(Section):
    """The `[search]` table: a search's budget, strategy and candidate components.

    An empty list stands for the installed components that suit the task.
    """

    budget: str = DEFAULTS["search"]["budget"]
    strategy: Spec = DEFAULTS["search"]["strategy"]
    backbones: list[Spec] = []
    heads: list[Spec] = []
    samplers: list[Spec] = []
    ensemblers: list[Spec] = []
    last_fit: bool = True
    """Whether models may train on the validation part. If so, the search cross-validates."""
    recipe: Table = {}
    """Settings that every trial starts from."""


class Benchmark(Section):
    """The contents of a benchmark file."""

    name: str = Field(pattern=r"^[^/\\:]+$")
    """It is part of file names in the work directory, so it can't be a path."""
    title: str = ""
    version: int = 1
    """Increase it when the training data or the metrics change, to rank old results separately."""
    data: Path | None = None
    dataset: Spec
    skip_missing_images: bool = False
    split: SplitSection = SplitSection()
    metrics: list[Spec] = []
    score: str = ""
    score_training_part: bool = False
    published_protocol: Literal["best-test-epoch", "split-after-sampling"] = "best-test-epoch"
    fidelity: Fidelity | None = None
    """The default fidelity, if it should not follow the hardware."""
    recipes_from: str | None = None
    """A registered benchmark from which this one inherits recipes and their defaults."""
    defaults: Table = {}
    recipes: dict[str, Table] = DEFAULTS["recipes"]
    search: SearchSection = SearchSection()


def load_benchmark(name: str | Path) -> Benchmark:
    """Load a benchmark by its registered name, or from a TOML file."""
    path = Path(name)
    if path.suffix.lower() != ".toml":
        known = registry().benchmarks()
        if str(name) not in known:
            raise unknown_name("benchmark", str(name), known)
        path = known[str(name)]
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from None
    for key in table.keys() - Benchmark.model_fields.keys():
        raise unknown_name(f"key in {path}", key, Benchmark.model_fields)
    if isinstance(table.get("data"), str):
        table["data"] = path.parent / Path(table["data"]).expanduser()
    benchmark = validate(Benchmark, {"name": path.stem, **table}, str(path))
    if not benchmark.recipes_from:
        return benchmark
    if benchmark.recipes_from not in (others := registry().benchmarks().keys() - {str(name)}):
        raise unknown_name("benchmark to take recipes from", benchmark.recipes_from, others)
    origin = load_benchmark(benchmark.recipes_from)
    unpublished: Table = {"published": {}}
    borrowed = {key: recipe | unpublished for key, recipe in origin.recipes.items()}
    recipes, defaults = borrowed | table.get("recipes", {}), origin.defaults | benchmark.defaults
    return benchmark.model_copy(update={"recipes": recipes, "defaults": defaults})


def as_table(spec: object) -> Table:
    """A component's spec as a table. A bare name becomes `{"name": name}`."""
    return dict(spec) if isinstance(spec, Mapping) else {"name": spec}
