"""How the duplicate search's time and recall change with the number of images.

    python benchmarks/speed/audit_scaling.py mured/images --sizes 2208 22080

A set larger than the folder is filled with mirrored and turned photographs, which count as other
eyes. Each set includes altered copies, to measure recall.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image

from harness.data.duplicates import find_duplicates
from harness.data.images import IMAGE_SUFFIXES, read_image
from harness.interfaces.task import Array
from harness.stores.keys import file_key

TURNS = 5
WIDTH = 448


def moved(image: Array, degrees: float, shift: float = 0) -> Array:
    height, width = image.shape[:2]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    transform[:, 2] += shift * width
    return cv2.warpAffine(image, transform, (width, height))


def recoloured(image: Array) -> Array:
    return cv2.convertScaleAbs(255 * (image / 255) ** (1.3, 0.7, 0.9) * (0.8, 1.1, 1.3))


def resized(image: Array, width: int, squash: float = 1) -> Array:
    height = round(squash * width * image.shape[0] / image.shape[1])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def cropped(image: Array, share: float) -> Array:
    top, left = (round(side * (1 - share) / 2) for side in image.shape[:2])
    return image[top:-top, left:-left]


def compressed(image: Array, quality: int = 30) -> Array:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def turned(image: Array, least: float = 0, most: float = 360, **options: Any) -> Array:
    """By an angle that depends on the image, either way. Corners are black unless `fillcolor`."""
    random = np.random.default_rng(int(image.sum()))
    degrees = random.uniform(least, most) * random.choice([-1, 1])
    picture = PIL.Image.fromarray(image).rotate(degrees, PIL.Image.Resampling.BILINEAR, **options)
    return np.asarray(picture)


def exported(image: Array, side: int = 416) -> Array:
    """Stretched to a square and recompressed, as augmentation services do."""
    return compressed(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA), 75)


ALTERATIONS: dict[str, Callable[[Array], Array]] = {
    "recoloured": recoloured,
    "grey": lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY),
    "JPEG quality 30": compressed,
    "resized to 224 px": lambda image: resized(image, 224),
    "resized to 128 px": lambda image: resized(image, 128),
    "squashed to 75%": lambda image: resized(image, WIDTH, 0.75),
    "cropped to 85%": lambda image: cropped(image, 0.85),
    "cropped to 70%": lambda image: cropped(image, 0.7),
    "turned 10°, shifted 5%": lambda image: moved(image, 10, 0.05),
    "turned 20°": lambda image: moved(image, 20),
    "recoloured, cropped, turned, resized": lambda image: resized(
        cropped(moved(recoloured(image), -5), 0.9), 256
    ),
    "mirrored": lambda image: image[:, ::-1],
    "mirrored top to bottom, JPEG quality 30": lambda image: compressed(image[::-1]),
    "quarter turn, 224 px": lambda image: resized(np.rot90(image), 224),
    "turned 15° to 45°": lambda image: turned(image, 15, 45),
    "any turn": turned,
    "any turn in a larger frame": lambda image: turned(image, expand=True),
    "any turn, white corners": lambda image: turned(image, fillcolor="white"),
    "any turn, shifted 5%": lambda image: moved(turned(image), 0, 0.05),
    "any turn, cropped to 85%": lambda image: cropped(turned(image), 0.85),
    "mirrored, any turn, recoloured, 224 px": lambda image: compressed(
        resized(turned(recoloured(image[:, ::-1])), 224), 75
    ),
    "stretched to a square, mirrored, turned up to 15°": lambda image: compressed(
        turned(exported(image)[:, ::-1], 0, 15), 75
    ),
    "stretched to a square, any turn": lambda image: compressed(turned(exported(image)), 75),
}


def generate(
    sources: Sequence[Path], size: int, copies: int, folder: Path
) -> tuple[list[Path], dict[str, list[tuple[int, int]]]]:
    """`size` files, and for each alteration the indices of its originals and their copies."""
    distinct = size - copies * len(ALTERATIONS)
    if not copies <= distinct <= 2 * TURNS * len(sources):
        raise SystemExit(f"Can't make {size} images from {len(sources)} with --copies {copies}.")
    originals = np.random.default_rng(0).permutation(distinct).tolist()
    jobs: list[tuple[int, str | None]] = [(index, None) for index in range(distinct)]
    planted: dict[str, list[tuple[int, int]]] = {name: [] for name in ALTERATIONS}
    for place, name in enumerate(list(ALTERATIONS) * copies):
        planted[name].append((originals[place % distinct], len(jobs)))
        jobs.append((originals[place % distinct], name))

    def write(place: int) -> Path:
        index, alteration = jobs[place]
        variant, source = divmod(index, len(sources))
        image = resized(read_image(sources[source], at_least=WIDTH), WIDTH)
        image = moved(image[:, ::-1] if variant % 2 else image, variant // 2 * 360 / TURNS)
        path = folder / f"{place}.jpg"
        image = ALTERATIONS[alteration](image) if alteration else image
        PIL.Image.fromarray(image).save(path, quality=92)
        return path

    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        return list(pool.map(write, range(size))), planted


def measure(sources: Sequence[Path], size: int, copies: int) -> float:
    """Print the figures for one size, and return its CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        paths, planted = generate(sources, size, copies, Path(folder))
        digests = [file_key(path) for path in paths]
        wall, cpu = time.perf_counter(), time.process_time()
        pairs = find_duplicates(paths, digests, Path(folder, "cache"))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        again = time.perf_counter()
        find_duplicates(paths, digests, Path(folder, "cache"))
        again = time.perf_counter() - again
    print(f"{size} images: {wall:.1f} s, {cpu:.1f} s of CPU, {again:.2f} s again")
    print(f"  {len(pairs)} pairs")
    kinds = {(pair.first, pair.second): pair.kind for pair in pairs}
    for name, expected in planted.items():
        found = [kinds[pair] for pair in expected if pair in kinds]
        print(f"  {name}: {len(found)} of {copies} found, {found.count('copy')} as copies")
    return cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="fundus photographs")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2208, 22080])
    parser.add_argument("--copies", type=int, default=50, help="how many of each alteration")
    options = parser.parse_args()
    files = sorted(options.folder.rglob("*"))
    sources = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    sizes = sorted(set(options.sizes))
    seconds = [measure(sources, size, options.copies) for size in sizes]
    if len(sizes) > 1:
        power = math.log(seconds[-1] / seconds[0]) / math.log(sizes[-1] / sizes[0])
        print(f"CPU time grows as images^{power:.2f}")


if __name__ == "__main__":
    main()
