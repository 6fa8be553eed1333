"""IDRiD's disease grading part: 516 images with retinopathy grades."""

from pathlib import Path

from harness.plugin import Example, Listing, Part, read_table
from harness_plugins.datasets.public import DR_GRADES, DataFolder, PublicDataset, grades, ids

PARTS: dict[Part, str] = {"train": "Training", "test": "Testing"}
ID, GRADE = "Image name", "Retinopathy grade"


class Idrid(PublicDataset):
    """IDRiD, retinopathy grades 0 to 4, with its official test part."""

    name = "idrid"
    citation = (
        "Porwal, Pachade, Kokare and others (2018), Indian Diabetic Retinopathy Image Dataset "
        "(IDRiD). CC BY 4.0."
    )
    tasks = ("ordinal",)
    url = "https://zenodo.org/records/17219542/files/B.%20Disease%20Grading.zip"
    archive_hash = "md5:b9239a4b956021a1cf0225522f11f58f"
    how_to_get = f"Download IDRiD from {url}, unzip it"

    def read(self, folder: Path) -> Listing:
        data = DataFolder(self, folder)
        examples = []
        for part, word in PARTS.items():
            path = data.table(f"*IDRiD_Disease?Grading_{word}?Labels.csv")
            table = read_table(path, [ID, GRADE])
            # The same names stand for other images in the other part and in IDRiD's other tasks.
            images = data.images(path, f"*{word}?Set/IDRiD_*", up=1)
            rows = zip(ids(table, ID, path), grades(table, GRADE, path), strict=True)
            examples += [
                Example(f"{part}/{id}", images.find(id), targets, part, source=self.name)
                for id, targets in rows
            ]
        return data.listing(DR_GRADES, examples, "1. Original Images/a. Training Set/")
