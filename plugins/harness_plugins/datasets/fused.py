"""Several datasets with one task, as one dataset."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import Field, field_serializer, field_validator, model_validator

from harness.plugin import (
    Dataset,
    Example,
    Listing,
    Part,
    UserError,
    atomic,
    build,
    first_few,
    key_of,
    unknown_name,
)
from harness_plugins.datasets.public import PublicDataset

T = TypeVar("T")

UNPACKED = "fused-sources.json"
"""The file that records each source's folder, written if any source had to be extracted."""


class Fused(Dataset):
    """Any number of datasets with the same task, side by side in one folder."""

    name = "fused"
    citation = "Credit each source, under its own licence."

    sources: tuple[Dataset, ...] = Field(
        default=("aptos", "idrid", "messidor2"), min_length=1, validate_default=True
    )
    hold_out: str | None = None
    """The source that is the test part. Without one, the harness splits the pooled examples."""

    @field_validator("sources", mode="before")
    @classmethod
    def _build(cls, specs: object) -> list[Dataset]:
        if not isinstance(specs, list | tuple):
            raise ValueError('give a list of datasets, such as ["aptos", "idrid"]')
        return [build(Dataset, spec) for spec in specs]

    @field_serializer("sources")
    def _specs(self, sources: tuple[Dataset, ...]) -> list[dict[str, Any]]:
        return [source.spec() for source in sources]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, source in enumerate(self.sources):
            if source in self.sources[:index]:
                raise ValueError(f"sources lists {source.name} twice")
        if self.hold_out is not None:
            if self.hold_out not in self.named:
                raise unknown_name("source to hold out", self.hold_out, self.named)
            if len(self.sources) == 1:
                raise ValueError("hold_out needs another source to train on")
        return self

    @property
    def named(self) -> dict[str, Dataset]:
        """The sources by name. The second of a kind is `table-2`, and so on."""
        seen: Counter[str] = Counter()
        named = {}
        for source in self.sources:
            seen[source.name] += 1
            count = seen[source.name]
            named[source.name if count == 1 else f"{source.name}-{count}"] = source
        return named

    @property
    def synthetic(self) -> bool:  # type: ignore[override]
        return any(source.synthetic for source in self.sources)

    def read(self, folder: Path) -> Listing:
        homes = self._homes(folder)
        listings = self._each(lambda name, source: source.read(homes[name]))
        first, task = next((name, listing.task) for name, listing in listings.items())
        examples = []
        owners: dict[Path, str] = {}
        for name, listing in listings.items():
            if listing.task != task:
                raise UserError(
                    f"Fused sources need the same task and labels, in the same order. {first} is "
                    f"{task.kind} ({first_few(task.labels)}), but {name} is {listing.task.kind} "
                    f"({first_few(listing.task.labels)})."
                )
            for example in listing.examples:
                if example.path and (owner := owners.setdefault(example.path, name)) != name:
                    raise UserError(
                        f"Both {owner} and {name} list {example.path}. "
                        f"Put each in a folder of its own name, in {folder}."
                    )
                examples.append(self._adopt(example, name))
        unlisted = {path for listing in listings.values() for path in listing.unlisted}
        return Listing(task, examples, sorted(unlisted - owners.keys()))

    def unpack(self, folder: Path, cache: Path) -> Path:
        homes = self._homes(folder)
        unpacked = self._each(lambda name, source: source.unpack(homes[name], cache))
        if unpacked == homes:
            return folder
        places = {name: str(home.absolute()) for name, home in unpacked.items()}
        note = cache / f"fused-{key_of(places)}" / UNPACKED
        with atomic(note) as scratch:
            scratch.write_text(json.dumps(places))
        return note.parent

    def addresses(self) -> list[str]:
        if any(map(_needs_login, self.sources)):
            return []  # `fetch` will refuse before it downloads anything
        return [address for source in self.sources for address in source.addresses()]

    def fetch(self, folder: Path) -> None:
        def fetch(name: str, source: Dataset) -> None:
            (folder / name).mkdir(parents=True)
            source.fetch(folder / name)

        # A source that needs a login raises an error, before gigabytes are downloaded in vain.
        self._each(lambda _, source: source.fetch(folder) if _needs_login(source) else None)
        self._each(fetch)

    def _homes(self, folder: Path) -> dict[str, Path]:
        """Each source's folder: the subfolder of its name, if any. Public sets get `folder`."""
        if (folder / UNPACKED).exists():
            return {k: Path(v) for k, v in json.loads((folder / UNPACKED).read_text()).items()}
        return {
            name: folder / name
            if (folder / name).is_dir() and not isinstance(source, PublicDataset)
            else folder
            for name, source in self.named.items()
        }

    def _each(self, action: Callable[[str, Dataset], T]) -> dict[str, T]:
        """The result for every source, or one error that names all those that fail."""
        results, problems = {}, []
        for name, source in self.named.items():
            try:
                results[name] = action(name, source)
            except UserError as error:
                problems.append(f"{name}: {error}")
        if problems:
            rule = f"The fused data needs all of {', '.join(self.named)}, in one folder."
            raise UserError("\n".join([rule, *problems]))
        return results

    def _adopt(self, example: Example, source: str) -> Example:
        """The example with its source prefixed to its id and patient, and its part in the whole."""
        part: Part | None = None
        if self.hold_out is not None:
            part = "test" if source == self.hold_out else "train"
        patient = None if example.patient is None else f"{source}/{example.patient}"
        id = f"{source}/{example.id}"
        return replace(example, id=id, part=part, patient=patient, source=source)


def _needs_login(source: Dataset) -> bool:
    return isinstance(source, PublicDataset) and source.url is None
