"""Builds small folders in the public sets' official layouts.

Each function writes into `folder`, the set's own. `images` is a list of (RGB array, label).
"""

import io
import zipfile

import numpy as np
from PIL import Image

from harness_plugins.datasets.mured import LABELS as MURED_LABELS

MURED_TOP = "Multi-Label Retinal Diseases (MuReD) Dataset"


def swatches(labels, seed=0):
    """A tiny image, unlike the others, for each label."""
    rng = np.random.default_rng(seed)
    return [(rng.integers(0, 256, (8, 8, 3), dtype=np.uint8), label) for label in labels]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_rows(path, rows, encoding="utf-8", delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(delimiter.join(map(str, row)) + "\r\n" for row in rows)
    path.write_bytes(text.encode(encoding))


def zipped(folder, top=""):
    """The bytes of a zip archive of the folder's files, under `top`."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, top + path.relative_to(folder).as_posix())
    return content.getvalue()


def write_aptos(folder, images):
    # Ids such as 0000000001e5 look like numbers.
    rows = [(f"{index:010d}e5", grade) for index, (_, grade) in enumerate(images)]
    for (id, _), (pixels, _) in zip(rows, images, strict=True):
        save(folder / "train_images" / f"{id}.png", pixels)
    write_rows(folder / "train.csv", [("id_code", "diagnosis"), *rows])
    save(folder / "test_images" / "0005cfc8afb6.png", images[0][0][::-1])
    write_rows(folder / "test.csv", [("id_code",), ("0005cfc8afb6",)])


def write_idrid(folder, images):
    """The last fifth of the images, or the last one, is the test part."""
    split = len(images) - max(1, len(images) // 5)
    for letter, word, part in ("a", "Training", images[:split]), ("b", "Testing", images[split:]):
        stray = [""] * (9 if word == "Training" else 0)
        rows = [("Image name", "Retinopathy grade", "Risk of macular edema ", *stray)]
        for number, (pixels, grade) in enumerate(part, 1):
            id = f"IDRiD_{number:03d}"
            save(folder / "1. Original Images" / f"{letter}. {word} Set" / f"{id}.jpg", pixels)
            rows.append((id, grade, 0, *stray))
        table = f"{letter}. IDRiD_Disease Grading_{word} Labels.csv"
        write_rows(folder / "2. Groundtruths" / table, rows)


def write_messidor2(folder, images):
    """Images 0 and 1 are one patient's eyes, and so on. A grade of None is ungradable."""
    rows = [("image_id", "adjudicated_dr_grade", "adjudicated_dme", "adjudicated_gradable")]
    files = []
    for index, (pixels, grade) in enumerate(images):
        old = index // 2 % 2 == 0
        files.append(f"20051020_{index:05d}_0100_PP.png" if old else f"IM{index:06d}.JPG")
        save(folder / "IMAGES" / files[-1], pixels)
        cells = ("", "", 0) if grade is None else (grade, 0, 1)
        rows.append((files[-1].replace(".JPG", ".jpg"), *cells))
    write_rows(folder / "messidor_data.csv", rows)
    pairs = zip(files[::2], files[1::2], strict=False)
    write_rows(folder / "messidor-2.csv", [("left", "right "), *pairs], delimiter=";")


def write_mured(folder, images, kaggle=False):
    """A label is one of MuReD's. The last image is the test part. One more image has no row."""
    home = folder / "images" / "images" if kaggle else folder / "images"
    rows = []
    for index, (pixels, label) in enumerate(images):
        id = ("{}", "im{:04d}", "aria_c_{}_1", "({:04d})aria_d_26")[index % 4].format(index + 1)
        save(home / f"{id}.{'tif' if 'aria' in id else 'png'}", pixels)
        rows.append((id, *(int(name == label) for name in MURED_LABELS)))
    save(home / "im9999.png", images[0][0][::-1])
    header = ("ID", *MURED_LABELS)
    write_rows(folder / "train_data.csv", [header, *rows[:-1]])
    write_rows(folder / ("test_data.csv" if kaggle else "val_data.csv"), [header, rows[-1]])


def write_rfmid(folder, images, layout="kaggle"):
    """A label is DR, MH or None. Images go to the three parts in turn.

    `layout` is `kaggle`, `doubled` (each top folder twice) or `official`.
    """
    parts = (
        ("a", "Training", "Training_Set", "Training"),
        ("b", "Validation", "Evaluation_Set", "Validation"),
        ("c", "Testing", "Test_Set", "Test"),
    )
    for index, (letter, word, top, inner) in enumerate(parts):
        if layout == "official":
            home = folder / "1. Original Images" / f"{letter}. {word} Set"
            table = folder / "2. Groundtruths" / f"{letter}. RFMiD_{word}_Labels.csv"
        else:
            base = folder / top / top if layout == "doubled" else folder / top
            home, table = base / inner, base / f"RFMiD_{word}_Labels.csv"
        rows = [("ID", "Disease_Risk", "DR", "MH")]
        for id, (pixels, label) in enumerate(images[index::3], 1):
            save(home / f"{id}.png", pixels)
            rows.append((id, int(label is not None), int(label == "DR"), int(label == "MH")))
        write_rows(table, rows, "utf-8-sig")


def write_rfmid2(folder, images):
    """A label is WNL or ON. Images go to the three parts in turn."""
    parts = ("Training", "Training_set"), ("Validation", "Validation_set"), ("Testing", "Test_set")
    for index, (word, top) in enumerate(parts):
        rows = [("ID", "WNL", "ON\xa0 ", "")]
        for id, (pixels, label) in enumerate(images[index::3], 1):
            save(folder / top / f"{id}.{'jpg' if id % 2 else 'JPG'}", pixels)
            rows.append((id, int(label == "WNL"), int(label == "ON"), 2 if id == 1 else ""))
        write_rows(folder / top / f"RFMiD_2_{word}_labels.csv", rows, "latin-1")


def write_jsiec(folder, images):
    """A label is a class folder's name."""
    for index, (pixels, label) in enumerate(images):
        name = ("1ffa{}..JPG", "eye#{}..JPG", "1ffa{}.TIF")[index % 3].format(index)
        save(folder / "1000images" / label / name, pixels)
