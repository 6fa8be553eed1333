"""IDRiD's disease grading part: 516 images with retinopathy grades."""

from dataclasses import replace
from pathlib import Path

from harness.plugin import Listing, Part
from harness_plugins.datasets.public import DR_GRADES, DataFolder, PublicDataset

PARTS: dict[Part, str] = {"train": "Training", "test": "Testing"}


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
            # The same names stand for other images in the other part and in IDRiD's other tasks.
            images = data.images(path, f"*{word}?Set/IDRiD_*", up=1)
            for example in data.graded(path, "Image name", "Retinopathy grade", images):
                examples.append(replace(example, id=f"{part}/{example.id}", part=part))
        return data.listing(DR_GRADES, examples, "1. Original Images/a. Training Set/")
