"""The options of a command, and the parsing of their values."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from harness.errors import UserError
from harness.interfaces.component import Fidelity
from harness.results import Protocol
from harness.storage.workspace import DEFAULT_WORKDIR

SPLIT_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
"""The pattern of a split's name, which is also used as a folder's name."""
MOST_SEEDS = 1000
LARGEST_SEED = 2**63 - 1
"""torch takes seeds below 2**64, which leaves room for --seeds."""
LONGEST_HOURS = 24 * 365
Word = Annotated[str, Field(min_length=1)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    settings: dict[str, Any] = {}
    """From `--set`. A dotted key is a parameter of a component, or of the dataset."""


class DataSelection(_Settings):
    """The options that say where the data is, how it is split, and where results are stored."""

    data: Path | None = None
    workdir: Path = DEFAULT_WORKDIR
    cache_dir: Path | None = None
    split: str | None = Field(None, pattern=f"^{SPLIT_NAME}$")

    @field_validator("data", "workdir", "cache_dir", mode="before")
    @classmethod
    def _not_empty(cls, path: object) -> object:
        if path == "":  # it would stand for the current directory
            raise ValueError("name a folder")
        return path

    @property
    def dataset_settings(self) -> dict[str, Any]:
        return {
            key.removeprefix("dataset."): value
            for key, value in self.settings.items()
            if key.startswith("dataset.")
        }


class RecipeSelection(_Settings):
    """The options that choose a benchmark's recipes, and change them."""

    only: list[Word] = []
    substitutes: dict[str, str] = {}
    vary: dict[str, list[Any]] = Field({}, max_length=1)
    """From `--vary`: one setting, and the values to compare. A search tunes each value equally."""

    @field_validator("vary")
    @classmethod
    def _has_values(cls, vary: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if any(not values or "" in values for values in vary.values()):
            raise ValueError("list the values, as in head=linear,attention")
        return vary

    @property
    def recipe_settings(self) -> dict[str, Any]:
        """The settings that aren't the dataset's. `weights` is short for `backbone.weights`."""
        return {
            "backbone.weights" if key == "weights" else key: value
            for key, value in self.settings.items()
            if key.partition(".")[0] != "dataset"
        }

    @property
    def changes(self) -> list[str]:
        return [f"{key}={value}" for key, value in sorted(self.settings.items())]


class Options(DataSelection, RecipeSelection):
    """All the command line's options, by the same names. Only `bench` needs them all."""

    plugins: list[Path] = []
    fidelity: Fidelity | None = None
    protocol: Protocol = "held-out"
    seed: int = Field(0, ge=0, le=LARGEST_SEED)
    seeds: int = Field(1, ge=1, le=MOST_SEEDS)
    folds: int | None = Field(None, ge=2, le=20)
    validation_only: bool = False
    skip_missing_images: bool = False
    patient_data: bool = False
    """Whether ids and images may go to a team's MLflow server."""

    strategy: Word | None = None
    budget: str | None = None
    trials: int | None = Field(None, ge=1, le=1_000_000)
    workers: int | None = Field(None, ge=1, le=1024)
    ray_address: Word | None = None
    stall_limit: str | None = None

    @field_validator("budget", "stall_limit")
    @classmethod
    def _is_a_time(cls, text: str | None) -> str | None:
        if text is not None:
            parse_duration(text)
        return text


def parse_pairs(option: str, pairs: Iterable[str]) -> dict[str, str]:
    parsed = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise UserError(f"{option} takes KEY=VALUE; got {pair!r}.")
        parsed[key] = value
    return parsed


def split_commas(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def parse_value(text: str) -> Any:
    """A TOML value, or else a bare word or a list of words with commas."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return split_commas(text) if "," in text else text


def parse_duration(text: str) -> float:
    """Seconds, from text such as 90s, 15m or 1h30m."""
    units = {"s": 1, "m": 60, "min": 60, "h": 3600}
    term = r"(\d+(?:\.\d+)?)\s*(s|min|m|h)\s*"
    if re.fullmatch(f"(?:{term})+", text.lower()):
        seconds = sum(float(n) * units[unit] for n, unit in re.findall(term, text.lower()))
        if not 0 < seconds <= LONGEST_HOURS * 3600:
            raise UserError(f"A time must be over 0 and at most {LONGEST_HOURS}h; got {text!r}.")
        return seconds
    raise UserError(f"A time needs its unit, as in 90s, 15m or 1h30m; got {text!r}.")
