"""APTOS 2019: the 3662 images whose retinopathy grades are public."""

from pathlib import Path

from harness.plugin import Listing, matching_paths
from harness_plugins.datasets.public import DR_GRADES, DataFolder, PublicDataset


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
        image_folders = matching_paths({file.parent for file in data.files}, "train_images")
        homes = {path.parent for path in image_folders}
        tables = matching_paths(data.files, "train.csv")
        if tables and not (tables := [path for path in tables if path.parent in homes]):
            raise data.lacks("images (train_images/, beside train.csv)")
        path = data.table("train.csv", among=tables)
        examples = data.graded(path, "id_code", "diagnosis", data.images(path, "train_images/*"))
        return data.listing(DR_GRADES, examples, "train_images/<id_code>.png")
