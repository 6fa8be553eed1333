"""What the readers of the public sets share."""

import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

import pandas as pd

from harness.plugin import (
    Dataset,
    Example,
    ImageIndex,
    Listing,
    Task,
    UserError,
    archive_checksums,
    atomic,
    download_archive,
    extract_archive,
    file_key,
    files_under,
    is_image,
    is_unknown,
    key_of,
    locked,
    matching_paths,
    read_table,
    say,
    single_file,
    without_decimals,
)

DR_GRADES = Task("ordinal", ("0", "1", "2", "3", "4"))


class AbsentError(UserError):
    """The error for data that isn't there. The message says how to get it."""


class PublicDataset(Dataset):
    """The base of the public datasets. Each finds its files anywhere under the data folder."""

    how_to_get: ClassVar[str]
    """The instructions for getting the data by hand, without a final full stop."""
    url: ClassVar[str | None] = None
    """The address of the zip archive, or None if the download needs a login."""
    archive_hash: ClassVar[str | None] = None

    def addresses(self) -> list[str]:
        return [self.url] if self.url else []

    def fetch(self, folder: Path) -> None:
        if self.url is None:
            raise self.absent(f"The {self.name} data can't be downloaded without a login.")
        try:
            download_archive(self.url, folder, self.archive_hash)
            self.verify(folder)
        except AbsentError:
            raise
        except UserError as error:
            raise self.absent(str(error)) from None

    def verify(self, folder: Path) -> None:
        """Raise an error if a fresh download is not this dataset, so that it is not kept."""
        self.read(folder)

    def extracted(self, archives: Sequence[Path], tables: Sequence[Path], cache: Path) -> Path:
        """A folder in `cache` with each archive's content under its name, beside the tables."""
        key = key_of(*map(archive_checksums, archives), [file_key(path) for path in tables])
        unpacked = cache / f"{self.name}-{key}"
        with locked(unpacked.with_suffix(".lock")):
            if not unpacked.exists():
                with atomic(unpacked) as scratch:
                    for archive in archives:
                        say(f"Extracting {archive} into {unpacked}, once.")
                        extract_archive(archive, scratch / archive.stem.lower(), what=str(archive))
                    for path in tables:
                        shutil.copyfile(path, scratch / path.name)
        return unpacked

    def absent(self, problem: str) -> AbsentError:
        return AbsentError(f"{problem}\n{self.how_to_get}, and pass the folder with --data DIR.")


class DataFolder:
    """A finder of one public dataset's tables and images in a folder.

    Patterns are shell patterns, matched without regard to case.
    """

    def __init__(self, dataset: PublicDataset, folder: Path) -> None:
        self.dataset = dataset
        self.folder = folder
        self.files = files_under(folder)
        self._indexes: list[ImageIndex] = []

    def table(self, *patterns: str, among: Sequence[Path] | None = None) -> Path:
        """The table that matches a pattern. Earlier patterns are tried first."""
        for pattern in patterns:
            if found := matching_paths(self.files if among is None else among, pattern):
                return single_file(found, f"The {self.dataset.name} table {pattern}")
        raise self.lacks(f"table {' or '.join(patterns)}")

    def images(self, table: Path, *patterns: str, up: int | None = 0) -> ImageIndex:
        """The images that match a pattern, under the nearest parent folder of `table` that has any.

        The search goes at most `up` levels above the table's folder, or with None up to the data
        folder. A pattern is matched against the end of an image's path.
        """
        around = table.parents[: len(table.parts) - len(self.folder.parts)]
        found: list[Path] = []
        for folder in around if up is None else around[: up + 1]:
            if found := [path for path in self.files if _matches(path, folder, patterns)]:
                break
        self._indexes.append(ImageIndex(table.parent, found))
        return self._indexes[-1]

    def graded(self, path: Path, id: str, grade: str, images: ImageIndex) -> list[Example]:
        """An example for each row of the table at `path`. `id` and `grade` name its columns."""
        table = read_table(path, [id, grade])
        rows = zip(ids(table, id, path), _grades(table, grade, path), strict=True)
        return [Example(name, images.find(name), y, source=self.dataset.name) for name, y in rows]

    def listing(self, task: Task, examples: Sequence[Example], images: str) -> Listing:
        """The listing. `images` says where images belong, for the error if none is found."""
        if not any(example.path for example in examples):
            raise self.lacks(f"images ({images})")
        return Listing(task, examples, [path for index in self._indexes for path in index.unused()])

    def lacks(self, what: str) -> UserError:
        return self.dataset.absent(f"Found no {self.dataset.name} {what} under {self.folder}.")


def _matches(path: Path, folder: Path, patterns: Sequence[str]) -> bool:
    depth = len(folder.parts)
    if path.parts[:depth] != folder.parts or not is_image(path):
        return False
    tail = "/" + "/".join(path.parts[depth:]).lower()
    return any(fnmatchcase(tail, f"*/{pattern.lower()}") for pattern in patterns)


def ids(table: pd.DataFrame, column: str, path: Path) -> list[str]:
    """The ids in a column, checked to be present and unique."""
    if table.empty:
        raise UserError(f"{path} has a header but no rows. Download it again.")
    lines: dict[str, object] = {}
    for line, id in table[column].items():
        if not id:
            raise UserError(f"{path}, line {line}: {column} is empty. Name the row's image.")
        if (first := lines.setdefault(id, line)) != line:
            raise UserError(f"{path}: lines {first} and {line} both have the id {id}. Keep one.")
    return list(lines)


def _grades(table: pd.DataFrame, column: str, path: Path) -> Iterator[tuple[float, ...]]:
    """The targets for a column of retinopathy grades."""
    for line, cell in table[column].items():
        grade = None if is_unknown(cell) else without_decimals(cell)
        if grade not in (None, *DR_GRADES.labels):
            raise UserError(
                f"{path}, line {line}: {column} is {cell!r}. Write 0 to 4, or nothing if unknown."
            )
        yield DR_GRADES.one_hot(grade)
