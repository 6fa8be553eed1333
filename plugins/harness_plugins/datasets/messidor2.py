"""Messidor-2: both eyes of 874 examinations, with adjudicated retinopathy grades."""

from dataclasses import replace
from pathlib import Path

from harness.plugin import Listing, matching_paths, read_table, say
from harness_plugins.datasets.public import DR_GRADES, DataFolder, PublicDataset

PAIRS = "messidor-2.csv"
# The grades come apart from the images, so these are known by name, wherever they are.
IMAGE_NAMES = ("[0-9]" * 8 + "_*_PP.*", "IM" + "[0-9]" * 6 + ".*")


class Messidor2(PublicDataset):
    """Messidor-2, retinopathy grades 0 to 4. An examination's two eyes are one patient."""

    name = "messidor2"
    citation = (
        "Images: Decencière and others (2014) and Abràmoff and others (2013), provided by the "
        "Messidor program partners. Grades: Krause and others (2018). "
        "Under ADCIS's terms; not to be redistributed."
    )
    tasks = ("ordinal",)
    how_to_get = (
        f"Request Messidor-2's images and {PAIRS} at "
        "https://www.adcis.net/en/third-party/messidor2/, download messidor_data.csv from "
        "https://www.kaggle.com/datasets/google-brain/messidor2-dr-grades, unzip all in one folder"
    )

    def read(self, folder: Path) -> Listing:
        data = DataFolder(self, folder)
        path = data.table("messidor_data.csv")
        if "id_code" in read_table(path).columns.str.lower():
            image, grade = "id_code", "diagnosis"
        else:
            image, grade = "image_id", "adjudicated_dr_grade"
        patients = _patients(data)
        examples = data.graded(path, image, grade, data.images(path, *IMAGE_NAMES, up=None))
        examples = [replace(one, patient=patients.get(_stem(one.id))) for one in examples]
        return data.listing(DR_GRADES, examples, "IMAGES/")


def _patients(data: DataFolder) -> dict[str, str]:
    """Each image's examination, named after its first eye."""
    if not matching_paths(data.files, PAIRS):
        say(f"Without {PAIRS}, the two eyes of a Messidor-2 patient may fall in different parts.")
        return {}
    pairs = read_table(data.table(PAIRS), ["left", "right"])
    return {
        _stem(eye): _stem(left or right)
        for left, right in zip(pairs["left"], pairs["right"], strict=True)
        for eye in (left, right)
    }


def _stem(name: str) -> str:
    return Path(name).stem.upper()
