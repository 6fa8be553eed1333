"""MuReD: 2208 images with 20 labels, drawn from RFMiD, STARE and ARIA."""

from pathlib import Path
from typing import ClassVar

from harness.plugin import (
    Example,
    Listing,
    Part,
    Task,
    UserError,
    archive_checksums,
    check_hash,
    flags,
    is_hidden,
    is_image,
    matching_paths,
    read_table,
)
from harness_plugins.datasets.public import DataFolder, PublicDataset, ids

LABELS = (
    *("DR", "NORMAL", "MH", "ODC", "TSLN", "ARMD", "DN", "MYA", "BRVO", "ODP"),
    *("CRVO", "CNV", "RS", "ODE", "LS", "CSR", "HTR", "ASR", "CRS", "OTHER"),
)


class Mured(PublicDataset):
    """MuReD, multi-label. Its official validation table is the test part."""

    name = "mured"
    citation = (
        "Rodriguez, AlMarzouqi and Liatsis (2022), Multi-Label Retinal Diseases (MuReD) Dataset. "
        "CC BY 4.0."
    )
    tasks = ("multi-label",)
    url = "https://data.mendeley.com/public-api/zip/pc4mb3h8hz/download/1"
    how_to_get = f"Download MuReD from {url}, unzip it"
    table_hashes: ClassVar[dict[Part, str]] = {
        "train": "sha256:a40f340cba6dd7141a3194214434b51484186dec8903e25d096853b995a5a7ee",
        "test": "sha256:d7967f05e7f422002e071cdd5288cf822185ac86ad9f237fe698b29915223fb7",
    }

    def read(self, folder: Path) -> Listing:
        data = DataFolder(self, folder)
        tables = _tables(data)
        images = data.images(tables["train"], "*")
        examples: dict[str, Example] = {}
        for part, path in tables.items():
            table = read_table(path, ["ID", *LABELS])
            for id, row in zip(ids(table, "ID", path), flags(table, LABELS, path), strict=True):
                if id in examples:
                    raise UserError(f"{id} is in both {tables['train']} and {path}. Keep one row.")
                targets = tuple(row.tolist())
                examples[id] = Example(id, images.find(id), targets, part, source=_source(id))
        where = "images/ or images.zip, beside the tables"
        return data.listing(Task("multi-label", LABELS), list(examples.values()), where)

    def unpack(self, folder: Path, cache: Path) -> Path:
        data = DataFolder(self, folder)
        tables = _tables(data)
        archives = matching_paths(_beside(data, tables["train"]), "images.zip")
        if not archives:
            return folder
        zipped = {path.name for path in map(Path, archive_checksums(archives[0])) if is_image(path)}
        present = {path.name for path in data.images(tables["train"], "*").paths}
        if all(map(is_hidden, zipped - present)):
            return folder
        return self.extracted(archives[:1], list(tables.values()), cache)

    def verify(self, folder: Path) -> None:
        for part, path in _tables(DataFolder(self, folder)).items():
            check_hash(path, self.table_hashes[part], what=f"The downloaded {path.name}")
        super().verify(folder)


def _tables(data: DataFolder) -> dict[Part, Path]:
    train = data.table("train_data.csv")
    test = data.table("val_data.csv", "test_data.csv", among=_beside(data, train))
    return {"train": train, "test": test}


def _beside(data: DataFolder, table: Path) -> list[Path]:
    return [path for path in data.files if path.parent == table.parent]


def _source(id: str) -> str:
    return "rfmid" if id.isdigit() else "aria" if "aria" in id.lower() else "stare"
