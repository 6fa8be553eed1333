"""RFMiD 2.0: 860 further images, in tables of RFMiD's form."""

from pathlib import Path

from harness.plugin import ImageIndex, archive_checksums, files_under, matching_paths
from harness_plugins.datasets.public import DataFolder
from harness_plugins.datasets.rfmid import Rfmid

PART_ARCHIVES = ("Training_set.zip", "Validation_set.zip", "Test_set.zip")


class Rfmid2(Rfmid):
    """RFMiD 2.0, multi-label, with its three official parts. `WNL` means normal."""

    name = "rfmid2"
    citation = (
        "Panchal and others (2023), Retinal Fundus Multi-Disease Image Dataset (RFMiD) 2.0. "
        "CC BY 4.0."
    )
    url = "https://zenodo.org/records/7505822/files/RFMiD2_0.zip"
    archive_hash = "md5:f9fe268dd74825fd89a9e212c1e48624"
    how_to_get = f"Download RFMiD 2.0 from {url}, unzip it"

    def unpack(self, folder: Path, cache: Path) -> Path:
        """The published archive holds a further zip for each part."""
        files = files_under(folder)
        if len(matching_paths(files, "RFMiD_2_*_labels.csv")) >= len(PART_ARCHIVES):
            return folder
        for training in matching_paths(files, PART_ARCHIVES[0]):
            # RFMiD's own archives have similar names, so look inside.
            if matching_paths(map(Path, archive_checksums(training)), "RFMiD_2_*_labels.csv"):
                beside = [file for file in files if file.parent == training.parent]
                return self.extracted(matching_paths(beside, *PART_ARCHIVES), [], cache)
        return folder

    def _table(self, data: DataFolder, word: str) -> Path:
        return data.table(f"RFMiD_2_{word}_labels.csv")

    def _images(self, data: DataFolder, table: Path, word: str) -> ImageIndex:
        return data.images(table, "*")
