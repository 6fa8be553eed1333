"""The values that a search may give to a parameter."""

from dataclasses import dataclass

Value = bool | int | float | str


class Choice:
    """One of a few values."""

    def __init__(self, *values: Value) -> None:
        self.values = values

    def __repr__(self) -> str:
        return " | ".join(map(str, self.values))


@dataclass(frozen=True)
class Range:
    """Any number from `low` to `high`; whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False

    def __repr__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (" (log)" if self.log else "")


Space = dict[str, Choice | Range]
