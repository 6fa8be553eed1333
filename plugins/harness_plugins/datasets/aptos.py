"""APTOS 2019: the 3662 images whose retinopathy grades are public."""

from pathlib import Path

from harness.plugin import Example, Listing, matching_paths, read_table
from harness_plugins.datasets.public import DR_GRADES, DataFolder, PublicDataset, grades, ids

ID, GRADE = "id_code", "diagnosis"


class Aptos(PublicDataset):
    """APTOS 2019, retinopathy grades 0 to 4. Its unlabelled test images are left out."""

    name = "aptos"
    citation = (
        "Asia Pacific Tele-Ophthalmology Society (2019), APTOS 2019 Blindness Detection. "
        "Under the Kaggle competition's rules; not to be redistributed."
    )
    tasks = ("ordinal",)
    how_to_get = (
        "Log in to Kaggle, accept the rules and download APTOS 2019 from "
        "https://www.kaggle.com/c/aptos2019-blindness-detection/data, unzip it"
    )

    def read(self, folder: Path) -> Listing:
        data = DataFolder(self, folder)
        # Many sets have a train.csv. This one's has the images beside it.
        homes = {
            p.parent for p in matching_paths({file.parent for file in data.files}, "train_images")
        }
        tables = matching_paths(data.files, "train.csv")
        if tables and not (tables := [path for path in tables if path.parent in homes]):
            raise data.lacks("images (train_images/, beside train.csv)")
        path = data.table("train.csv", among=tables)
        table = read_table(path, [ID, GRADE])
        images = data.images(path, "train_images/*")
        examples = [
            Example(id, images.find(id), targets, source=self.name)
            for id, targets in zip(ids(table, ID, path), grades(table, GRADE, path), strict=True)
        ]
        return data.listing(DR_GRADES, examples, "train_images/<id_code>.png")
