"""JSIEC: 1000 images in 39 class folders."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from harness.plugin import Example, Listing, Task, is_image, matching_paths, single_file
from harness_plugins.datasets.public import DataFolder, PublicDataset

FIRST_CLASS = "0.0.Normal"
CLASS_NUMBER = re.compile(r"(\d+)\.(?:(\d+)\.)?")


class Jsiec(PublicDataset):
    """JSIEC, multi-class. A class is named as its folder is."""

    name = "jsiec"
    citation = (
        "Cen and others (2021), 1000 fundus images with 39 categories, Joint Shantou International "
        "Eye Centre. The licence is unclear: ask the authors before redistributing."
    )
    tasks = ("multi-class",)
    url = "https://zenodo.org/records/3477553/files/1000images.zip"
    how_to_get = f"Download JSIEC from {url}, unzip it"

    def read(self, folder: Path) -> Listing:
        data = DataFolder(self, folder)
        images = list(filter(is_image, data.files))
        first_classes = matching_paths({path.parent for path in images}, FIRST_CLASS)
        homes = {path.parent for path in first_classes}
        if not homes:
            raise data.lacks(f"class folder {FIRST_CLASS}")
        numbers: dict[str, tuple[int, ...]] = {}
        copies: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in images:
            label = path.parent.name
            if path.parent.parent in homes and (number := CLASS_NUMBER.match(label)):
                numbers[label] = tuple(map(int, number.groups("0")))
                copies[label, unicodedata.normalize("NFC", path.name)].append(path)
        task = Task("multi-class", tuple(sorted(numbers, key=numbers.__getitem__)))
        examples = [
            Example(
                f"{label}/{name}", single_file(paths, name), task.one_hot(label), source=self.name
            )
            for (label, name), paths in sorted(copies.items())
        ]
        return Listing(task, examples)
