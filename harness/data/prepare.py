"""From a benchmark to its examples, hashed, grouped and split."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from harness import allocation
from harness.config.benchmark import Benchmark, SplitSection, as_table
from harness.config.options import DataSelection
from harness.data.duplicates import Pair, UnreadableImagesError, find_duplicates
from harness.data.saved_split import Images, SavedSplit
from harness.data.split import PARTS, link, stratify
from harness.errors import UserError, first_few
from harness.interfaces.dataset import Dataset, Example, Listing
from harness.interfaces.task import Array, Task
from harness.registry import build
from harness.storage.files import atomic
from harness.storage.keys import file_key, key_of, seed_of
from harness.storage.locks import locked
from harness.storage.outputs import seal
from harness.storage.workspace import Workspace


@dataclass(frozen=True)
class Data:
    """A dataset after it has been read, hashed, grouped and split.

    It holds the examples that have a readable image, in order of id. Arrays have a row for each.
    """

    dataset: Dataset
    folder: Path
    """The folder that the dataset was read from, after any archives were extracted."""
    listing: Listing
    examples: Sequence[Example]
    digests: Sequence[str]
    unreadable: Sequence[str]
    duplicates: Sequence[Pair]
    groups: Array
    """The same number for a patient's images and for duplicates."""
    parts: Array = field(default_factory=lambda: np.array([]))
    """Each example's part, before any is dropped. Empty until `prepare` has split the data."""

    @property
    def task(self) -> Task:
        return self.listing.task

    @cached_property
    def paths(self) -> list[Path]:
        return [example.path for example in self.examples if example.path]

    @cached_property
    def ids(self) -> Array:
        return np.array([example.id for example in self.examples])

    @cached_property
    def sources(self) -> Array:
        return np.array([example.source for example in self.examples])

    @cached_property
    def targets(self) -> Array:
        return np.array([example.targets for example in self.examples], dtype=np.float32)

    @cached_property
    def dropped(self) -> Array:
        """Whether each example is left out, since its patient or a duplicate is in a later part.

        The order is train, validation, test.
        """
        rank = np.array([PARTS.index(part) for part in self.parts])
        latest = np.zeros(self.groups.max() + 1, dtype=int)
        np.maximum.at(latest, self.groups, rank)
        return np.asarray(rank < latest[self.groups])

    def rows(self, part: str) -> Array:
        return np.flatnonzero((self.parts == part) & ~self.dropped)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the task, the split, and every image and label."""
        columns = self.ids, self.parts, self.dropped, self.groups, self.targets
        return key_of(self.task.kind, self.task.labels, self.digests, [c.tolist() for c in columns])


def fold_of(data: Data, fold: int, folds: int, shares: SplitSection) -> Data:
    """The data for one fold of cross-validation. The fold stands in for the real test part."""
    rows = np.union1d(data.rows("train"), data.rows("validation"))
    strata, groups, unsettled = _strata(data, rows), data.groups[rows], [""] * len(rows)
    equal = {str(number): 1 / folds for number in range(1, folds + 1)}
    rest = np.array(stratify(strata, groups, equal, unsettled)) != str(fold)
    inner = {"train": 1 - shares.validation, "validation": shares.validation}
    parts = np.full(len(rows), "test", dtype=object)
    parts[rest] = stratify(strata[rest], groups[rest], inner, unsettled[: rest.sum()])
    return replace(
        data,
        examples=[data.examples[row] for row in rows],
        digests=[data.digests[row] for row in rows],
        duplicates=[],
        groups=groups,
        parts=parts.astype(str),
    )


def locate(
    benchmark: Benchmark, options: DataSelection, workspace: Workspace
) -> tuple[Dataset, Path]:
    """The dataset and its folder. Unless the user named the folder, it may still need `fetch`."""
    named = options.settings.get("dataset", benchmark.dataset)
    dataset = build(Dataset, as_table(named) | options.dataset_settings)
    if given := options.data or benchmark.data:
        folder = given.expanduser().resolve()
        if not folder.is_dir():
            raise UserError(f"The data folder {given} doesn't exist, or isn't a folder.")
        return dataset, folder
    # Synthetic images change with the code that generates them. A download doesn't.
    origin = key_of(dataset if dataset.synthetic else dataset.spec())
    return dataset, workspace.downloads / f"{dataset.name}-{origin[:8]}"


def fetch(dataset: Dataset, folder: Path) -> None:
    """Download or generate the data into `folder`, unless that exists."""
    if folder.exists():
        return
    with locked(Path(f"{folder}.lock"), "Waiting for another command's download."):
        if not folder.exists():
            with atomic(folder) as scratch:
                scratch.mkdir()
                dataset.fetch(scratch)


def prepare(
    benchmark: Benchmark, dataset: Dataset, folder: Path, workspace: Workspace, *, lenient: bool
) -> Data:
    """Read the dataset, find its duplicates and split it.

    An unreadable image is an error. With `lenient`, it is listed and left out instead.
    """
    unpacked = _unpacked(dataset, folder, workspace.cache("unpacked"))
    listing = dataset.read(unpacked)
    ordered = sorted(listing.examples, key=lambda example: example.id)
    if repeated := [a.id for a, b in pairwise(ordered) if a.id == b.id]:
        raise UserError(f"The {dataset.title} dataset lists ids twice: {first_few(repeated)}.")
    present = [(example, example.path) for example in ordered if example.path]
    unreadable: list[str] = []
    while True:
        if not present:
            raise UserError(f"None of the {len(ordered)} rows has a readable image in {folder}.")
        examples, paths = zip(*present, strict=True)
        with ThreadPoolExecutor(allocation.cpus()) as pool:
            digests = list(pool.map(_digest, paths))
        try:
            duplicates = find_duplicates(paths, digests, workspace.cache("duplicates"))
            break
        except UnreadableImagesError as error:
            if not lenient:
                raise
            unreadable += [example.id for example, path in present if path in error.paths]
            present = [(example, path) for example, path in present if path not in error.paths]

    same_patient = [pair for rows in patients(examples).values() for pair in pairwise(rows)]
    groups = link(len(examples), same_patient + [(p.first, p.second) for p in duplicates])
    data = Data(dataset, unpacked, listing, examples, digests, unreadable, duplicates, groups)
    with locked(workspace.splits / "splits.lock"):
        return replace(data, parts=_split(data, benchmark, workspace))


def patients(examples: Sequence[Example]) -> dict[str, list[int]]:
    """Each patient's row numbers."""
    rows = defaultdict(list)
    for row, example in enumerate(examples):
        if example.patient:
            rows[example.patient].append(row)
    return rows


def _unpacked(dataset: Dataset, folder: Path, cache: Path) -> Path:
    """The folder to read. `harness clean` may later remove what the dataset adds to `cache`."""
    before = set(cache.glob("[!.]*"))
    unpacked = dataset.unpack(folder, cache)
    for path in set(cache.glob("[!.]*")) - before:
        seal(path)
    return unpacked


def _digest(path: Path) -> str:
    try:
        return file_key(path)
    except OSError as error:
        raise UserError(f"Can't read the image {path}: {error.strerror}.") from None


def _held_out(examples: Sequence[Example]) -> list[str]:
    """The sources that have only test images. Each choice of them has its own saved split."""
    trained = {example.source for example in examples if example.part != "test"}
    return sorted({example.source for example in examples} - trained)


def _strata(data: Data, rows: Array) -> Array:
    """[rows, labels + sources] of booleans: what a split should balance."""
    sources = data.sources[rows, None] == np.unique(data.sources[rows])
    return np.column_stack([data.targets[rows] == 1, sources])


def _split(data: Data, benchmark: Benchmark, workspace: Workspace) -> Array:
    """Each example's part. The dataset's own parts are kept; others are drawn once and saved."""
    split = benchmark.split
    official = np.array([example.part or "" for example in data.examples], dtype=object)
    rows: Array = np.flatnonzero(np.isin(official, ["", "train"]))
    if not len(rows):
        raise UserError("The dataset has no training images.")
    shares = {part: getattr(split, part) for part in PARTS[1:] if part not in official}
    shares = {"train": 1 - sum(shares.values()), **shares}

    held_out = _held_out(data.examples)
    asked = split.model_dump(exclude={"name"})
    layout = key_of(data.dataset.name, asked, sorted(set(official)), held_out)[:8]
    saved = SavedSplit(workspace.splits, benchmark, layout, alone=bool(held_out))
    paths = [str(workspace.portable(path)) for path in data.paths]
    images = Images(data.ids.tolist(), data.digests, paths)
    known, open_to_validation = saved.parts(images, official)
    if "test" not in shares:
        _require_untouched(data, official, saved.carved_test(images))
        known[known == "test"] = ""
    if "validation" not in shares:
        known[known == "validation"] = "train"

    seed = seed_of(split.name) if split.name else 0
    parts = np.where(known == "test", known, official)
    strata, groups = _strata(data, rows), data.groups[rows]
    parts[rows] = stratify(strata, groups, shares, known[rows].tolist(), seed)
    if "validation" in shares and open_to_validation[rows].any():
        rest = parts[rows] != "test"
        share = split.validation / rest.mean()
        settled = np.where(open_to_validation, "", known)[rows][rest].tolist()
        inner = {"train": 1 - share, "validation": share}
        parts[rows[rest]] = stratify(strata[rest], groups[rest], inner, settled, seed)
    saved.save(images, parts, official)
    return parts.astype(str)


def _require_untouched(data: Data, official: Array, saved_test: Array) -> None:
    """Refuse a new official test part if images of the saved test part would then be trained on."""
    tested = np.isin(data.groups, data.groups[official == "test"])
    if leaving := data.ids[saved_test & ~tested].tolist():
        raise UserError(
            f"The data now names a test part of its own, without {len(leaving)} images of the "
            f"saved one: {first_few(leaving)}. To start a new split, name it: pass --split NAME, "
            'or put name = "NAME" under [split] in the benchmark file.'
        )
