"""Images sorted into one folder for each class."""

from collections import Counter
from collections.abc import Mapping
from os.path import relpath
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from harness.plugin import Example, Listing, Part, UserError, files_under, is_image, part_named
from harness_plugins.datasets.own.cells import Values, meets
from harness_plugins.datasets.own.described import Described, with_test_part


class ClassFolders(Described):
    """Your own images, in a folder for each class; these may be under train, val and test."""

    name = "folders"
    drop: Values = ()
    """Class folders to leave out."""

    def read(self, folder: Path) -> Listing:
        found: list[tuple[Path, Part | None, str, str]] = []
        unlisted = []
        for root, part in self._roots(folder).items():
            for path in filter(is_image, files_under(root)):
                label, _, rest = normalize("NFC", path.relative_to(root).as_posix()).partition("/")
                if rest:
                    found.append((path, part, label.strip(), rest))
                else:
                    unlisted.append(path)
        if not found:
            raise UserError(f"{folder} has no class folders with images in them.")
        cells = pd.Series([row[2] for row in found], [str(row[0]) for row in found], name="folder")
        if self.drop:
            kept = ~meets(cells, self.drop)
            found, cells = [row for row, keep in zip(found, kept, strict=True) if keep], cells[kept]
        task, targets = self.targets(self.marks(cells))
        # An id without its class stays the same when the image is moved to correct its label.
        uses = Counter(rest for *_, rest in found)
        examples = [
            Example(
                id=rest if uses[rest] == 1 else Path(relpath(path, folder)).as_posix(),
                path=path,
                targets=tuple(row),
                part=part,
                patient=self.patient_in(rest),
                metadata={"folder": label},
            )
            for (path, part, label, rest), row in zip(found, targets.values.tolist(), strict=True)
        ]
        return Listing(task, with_test_part(examples), unlisted)

    def _roots(self, folder: Path) -> Mapping[Path, Part | None]:
        """The folders that hold the class folders."""
        if isinstance(self.images, dict):
            return {self.image_folder(folder, part): part for part in self.images}
        root = self.image_folder(folder, None)
        below = (path.relative_to(root) for path in files_under(root) if is_image(path))
        parts = {root / p.parts[0]: part_named(p.parts[0]) for p in below if p.parent.parts}
        if "train" not in parts.values():
            return {root: None}
        for path in (path for path, part in parts.items() if part is None):
            raise UserError(
                f"{path} is beside a training folder, but is no part. Name each part's folder:"
                ' images = { train = "...", test = "..." }.'
            )
        return parts
