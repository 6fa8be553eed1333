"""The checks that every recipe setting and component parameter gets."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidatorFunctionWrapHandler, field_validator

LARGEST = 2**63
"""Numbers must be smaller than this, to fit a 64-bit integer."""


class Parameters(BaseModel):
    """The base of recipes and components: an immutable pydantic model that rejects unknown keys.

    It accepts 1 for 1.0 and a list for a tuple, but not a bool for a number, or the reverse.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # pydantic's strict mode would also refuse a list for a tuple, and text for a path.
    @field_validator("*", mode="wrap")
    @classmethod
    def _check_bools_and_size(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        parsed = handler(value)
        for given, found in _numbers(value, parsed):
            if isinstance(given, bool) and not isinstance(found, bool):
                raise ValueError("Input should be a number, not true or false")
            if isinstance(found, bool) and not isinstance(given, bool):
                raise ValueError("Input should be true or false, not a number")
            if abs(found) >= LARGEST:
                raise ValueError("Input is too large")
        return parsed


def _numbers(given: Any, parsed: Any) -> Iterator[tuple[float, float]]:
    """Each number or bool that was given, at any depth, with what it was parsed as."""
    if isinstance(given, int | float) and isinstance(parsed, int | float):
        yield given, parsed
    elif isinstance(given, list | tuple) and isinstance(parsed, list | tuple):
        for pair in zip(given, parsed, strict=False):
            yield from _numbers(*pair)
    elif isinstance(given, Mapping) and isinstance(parsed, Mapping | BaseModel):
        for key, found in dict(parsed).items():
            yield from _numbers(given.get(key), found)
