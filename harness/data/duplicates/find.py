"""From files to the pairs among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from harness.errors import UserError, some


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    kind: str


class UnreadableImagesError(UserError):
    def __init__(self, causes: dict[Path, str]) -> None:
        super().__init__(some(list(causes.values())))
        self.paths = list(causes)


def find_duplicates(paths: Sequence[Path], digests: Sequence[str], cache: Path) -> list[Pair]:
    places: dict[str, list[int]] = {}
    for index, digest in enumerate(digests):
        places.setdefault(digest, []).append(index)
    pairs = sorted(pair for group in places.values() for pair in combinations(group, 2))
    return [Pair(first, second, "identical") for first, second in pairs]
