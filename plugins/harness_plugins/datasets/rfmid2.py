"""RFMiD 2.0: 860 further images, in tables of RFMiD's form."""

from pathlib import Path

from harness.data.folders import ImageIndex
from harness_plugins.datasets.public import DataFolder
from harness_plugins.datasets.rfmid import Rfmid


class Rfmid2(Rfmid):
    """RFMiD 2.0, multi-label, with its three official parts. `WNL` means normal."""

    name = "rfmid2"
    citation = (
        "Panchal and others (2023), Retinal Fundus Multi-Disease Image Dataset (RFMiD) 2.0. "
        "CC BY 4.0."
    )
    url = "https://zenodo.org/records/7505822/files/RFMiD2_0.zip"
    how_to_get = f"Download RFMiD 2.0 from {url}, unzip it"

    def _table(self, data: DataFolder, word: str) -> Path:
        return data.table(f"RFMiD_2_{word}_labels.csv")

    def _images(self, data: DataFolder, table: Path, word: str) -> ImageIndex:
        return data.images(table, "*")
