from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image as Pillow
from pydantic import Field

from harness.plugin import Dataset, Example, Image, Listing, Task, flags, read_table

SIZE = 96
PREVALENCE = {"EXUDATES": 0.3, "HAEMORRHAGES": 0.22, "HAZE": 0.12, "CUPPING": 0.08, "SCARS": 0.05}
SPOTS = {"EXUDATES": (250, 235, 90), "HAEMORRHAGES": (95, 5, 10), "SCARS": (70, 80, 75)}
LABELS = ("NORMAL", *PREVALENCE)


class Demo(Dataset):
    """Drawn fundus-like images with imbalanced lesions. Synthetic: for trying the harness out."""

    name = "demo"
    synthetic = True

    images: int = Field(600, ge=40, le=100_000)

    def fetch(self, folder: Path) -> None:
        rng, rows = np.random.default_rng(0), []
        for number in range(self.images):
            lesions = [name for name, chance in PREVALENCE.items() if rng.random() < chance]
            Pillow.fromarray(draw_eye(lesions, rng)).save(folder / f"{number:05}.png")
            marks = [int(label in (lesions or ["NORMAL"])) for label in LABELS]
            rows.append([f"{number:05}", "test" if number % 4 == 3 else "train", *marks])
        table = pd.DataFrame(rows, columns=["id", "part", *LABELS])
        table.to_csv(folder / "labels.csv", index=False)

    def read(self, folder: Path) -> Listing:
        path = folder / "labels.csv"
        table = read_table(path, ["id", "part", *LABELS])
        rows = zip(table["id"], table["part"], flags(table, LABELS, path).tolist(), strict=True)
        examples = [Example(id, folder / f"{id}.png", tuple(y), part) for id, part, y in rows]
        return Listing(Task("multi-label", LABELS), examples)


def draw_eye(lesions: list[str], rng: np.random.Generator) -> Image:
    centre = SIZE // 2
    tint = np.array([190, 85, 40]) * rng.uniform(0.9, 1.1) * rng.uniform(0.95, 1.05, 3)
    eye = np.full((SIZE, SIZE, 3), tint, dtype=np.uint8)
    disc = (centre + rng.integers([-4, -8], [5, 9]) + [rng.choice([-22, 22]), 0]).tolist()
    for _ in range(8):
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.3, 9))
        path = disc + np.cumsum(6 * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
        vessel = np.vstack([disc, path]).astype(np.int32)
        cv2.polylines(eye, [vessel], False, (150, 50, 30), 1, cv2.LINE_AA)
    cv2.circle(eye, disc, 8, (235, 170, 110), -1, cv2.LINE_AA)
    cv2.circle(eye, disc, 7 if "CUPPING" in lesions else 2, (255, 245, 230), -1, cv2.LINE_AA)
    for lesion in (name for name in lesions if name in SPOTS):
        for spot in rng.integers(20, SIZE - 20, (rng.integers(3, 8), 2)).tolist():
            cv2.circle(eye, spot, int(rng.integers(2, 5)), SPOTS[lesion], -1, cv2.LINE_AA)
    pixels = 0.65 * cv2.blur(eye, (3, 3)) + 0.35 * 170 if "HAZE" in lesions else eye
    from_centre = np.hypot(*(np.indices((SIZE, SIZE)) - centre + 0.5))[:, :, None] / (centre - 2)
    lit = (pixels + rng.normal(0, 3, eye.shape)) * (1 - 0.25 * from_centre**2) * (from_centre < 1)
    return np.asarray(lit.clip(0, 255), dtype=np.uint8)
