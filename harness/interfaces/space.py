"""The values that a search may give to a parameter."""

from dataclasses import dataclass

Value = bool | int | float | str


class Choice:
    """A categorical search dimension: the parameter takes one of the given values."""

    def __init__(self, *values: Value) -> None:
        self.values = values

    def __repr__(self) -> str:
        return " | ".join(map(str, self.values))


@dataclass(frozen=True)
class Range:
    """A numeric search dimension from `low` to `high`. It gives integers if both ends are."""

    low: float
    high: float
    log: bool = False

    def __repr__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (" (log)" if self.log else "")


Space = dict[str, Choice | Range]
"""A search space: the values that each parameter may take, by the parameter's name."""
