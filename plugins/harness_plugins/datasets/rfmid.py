"""RFMiD: 3200 images with 45 disease labels and an overall disease risk."""

from pathlib import Path

from harness.plugin import Example, ImageIndex, Listing, Part, Task, flags, read_table
from harness_plugins.datasets.public import DataFolder, PublicDataset, ids

PARTS: dict[Part, str] = {"train": "Training", "validation": "Validation", "test": "Testing"}


class Rfmid(PublicDataset):
    """RFMiD, multi-label, with its three official parts. `Disease_Risk` is one of the labels."""

    name = "rfmid"
    citation = (
        "Pachade and others (2021), Retinal Fundus Multi-Disease Image Dataset (RFMiD). "
        "CC BY-SA 4.0 (Kaggle copy)."
    )
    tasks = ("multi-label",)
    how_to_get = (
        "Log in and download RFMiD from IEEE DataPort or from "
        "https://www.kaggle.com/datasets/andrewmvd/retinal-disease-classification, unzip it"
    )

    def read(self, folder: Path) -> Listing:
        data = DataFolder(self, folder)
        tables = {part: self._table(data, word) for part, word in PARTS.items()}
        labels = tuple(read_table(tables["train"], ["ID"]).columns.drop("ID"))
        examples = []
        for part, path in tables.items():
            table = read_table(path, ["ID", *labels])
            images = self._images(data, path, PARTS[part])
            examples += [
                Example(f"{part}/{id}", images.find(id), tuple(row.tolist()), part, None, self.name)
                for id, row in zip(ids(table, "ID", path), flags(table, labels, path), strict=True)
            ]
        return data.listing(Task("multi-label", labels), examples, "one folder for each part")

    def _table(self, data: DataFolder, word: str) -> Path:
        return data.table(f"*RFMiD_{word}_Labels.csv")

    def _images(self, data: DataFolder, table: Path, word: str) -> ImageIndex:
        kaggle = "Test" if word == "Testing" else word
        return data.images(table, f"{kaggle}/[0-9]*", f"*Original?Images/*{word}?Set/[0-9]*", up=1)
