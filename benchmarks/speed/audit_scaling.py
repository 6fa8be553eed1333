"""How the duplicate search's time and recall change with the number of images.

    python benchmarks/speed/audit_scaling.py mured/images --sizes 3358 11040 --export 700

Each set includes altered copies, to measure recall. A set larger than the folder is filled with
photographs that are twisted around their centre until they are other eyes. `--export` adds a set
like an augmented export: three mirrored and turned copies of each photograph, and no original.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, repeat
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image

from harness.data.duplicates import Pair, find_duplicates
from harness.data.images import IMAGE_SUFFIXES, read_image
from harness.data.split import link
from harness.interfaces.task import Array
from harness.storage.keys import file_key

MOST_VARIANTS = 10
TWIST = 0.7
WIDTH = 448


def moved(image: Array, degrees: float, shift: float = 0) -> Array:
    height, width = image.shape[:2]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    transform[:, 2] += shift * width
    return cv2.warpAffine(image, transform, (width, height))


def twisted(image: Array, radians: float) -> Array:
    """The rim is turned by `radians` against the centre."""
    height, width = image.shape[:2]
    y, x = np.mgrid[:height, :width]
    places = (x - width / 2 + 1j * (y - height / 2)).astype(np.complex64)
    places *= np.exp(2j * radians * np.abs(places) / width)
    return cv2.remap(image, places.real + width / 2, places.imag + height / 2, cv2.INTER_LINEAR)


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


class Job(NamedTuple):
    """One file of a set."""

    eye: int
    """A photograph's index. Those beyond the last are twisted ones."""
    alter: Callable[[Array], Array] = np.asarray


def search(sources: Sequence[Path], jobs: Sequence[Job]) -> tuple[list[Pair], float]:
    """The pairs in a set, and the CPU time that finding them took."""

    def write(place: int, folder: str) -> Path:
        variant, source = divmod(jobs[place].eye, len(sources))
        image = resized(read_image(sources[source], at_least=WIDTH), WIDTH)
        if variant:
            image = twisted(image, (-1) ** variant * TWIST * variant)
        path = Path(folder, f"{place}.jpg")
        PIL.Image.fromarray(jobs[place].alter(image)).save(path, quality=92)
        return path

    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
            paths = list(pool.map(write, range(len(jobs)), repeat(folder)))
        digests = [file_key(path) for path in paths]
        wall, cpu = time.perf_counter(), time.process_time()
        pairs = find_duplicates(paths, digests, Path(folder, "cache"))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        again = time.perf_counter()
        find_duplicates(paths, digests, Path(folder, "cache"))
        again = time.perf_counter() - again
    print(f"{len(jobs)} images: {wall:.1f} s, {cpu:.1f} s of CPU, {again:.2f} s again")
    return pairs, cpu


def groups_of(size: int, pairs: Sequence[Pair]) -> Array:
    return link(size, [(pair.first, pair.second) for pair in pairs])


def print_strangers(
    sources: Sequence[Path], eyes: Array, jobs: Sequence[Job], pairs: Sequence[Pair]
) -> None:
    """Name the photographs that are paired here, but not in the folder as it is.

    Twisted ones are counted apart: a twist draws the dust on a lens out into lines, like vessels.
    """
    joined = {(jobs[pair.first].eye, jobs[pair.second].eye) for pair in pairs}
    real = [(a, b) for a, b in joined if max(a, b) < len(sources)]
    names = sorted(f"{sources[a].stem}={sources[b].stem}" for a, b in real if eyes[a] != eyes[b])
    mixed = sum(min(pair) < len(sources) <= max(pair) for pair in joined)
    print(f"  {len(pairs)} pairs; {mixed} of a twisted photograph with a real one")
    print(f"  {len(names)} new ones between real photographs:", *names)


def measure(sources: Sequence[Path], eyes: Array, size: int, copies: int) -> float:
    """Print the figures for one size, and return its CPU time."""
    distinct = size - copies * len(ALTERATIONS)
    if not copies <= distinct <= MOST_VARIANTS * len(sources):
        raise SystemExit(f"Can't make {size} images from {len(sources)} with --copies {copies}.")
    originals = cycle(np.random.default_rng(0).permutation(min(distinct, len(sources))).tolist())
    jobs = [Job(eye) for eye in range(distinct)]
    planted: dict[str, list[tuple[int, int]]] = {name: [] for name in ALTERATIONS}
    for name, eye in zip(list(ALTERATIONS) * copies, originals, strict=False):
        planted[name].append((eye, len(jobs)))
        jobs.append(Job(eye, ALTERATIONS[name]))
    pairs, cpu = search(sources, jobs)
    print_strangers(sources, eyes, jobs, pairs)
    kinds = {(pair.first, pair.second): pair.kind for pair in pairs}
    for name, expected in planted.items():
        found = [kinds[pair] for pair in expected if pair in kinds]
        print(f"  {name}: {len(found)} of {copies} found, {found.count('copy')} as copies")
    return cpu


def measure_export(sources: Sequence[Path], eyes: Array, photographs: int) -> None:
    def augment(image: Array, seed: tuple[int, int]) -> Array:
        random = np.random.default_rng(seed)
        image = exported(image)[:, :: random.choice([-1, 1])]
        image = cv2.convertScaleAbs(image, alpha=random.uniform(0.8, 1.2))
        return compressed(moved(image, random.uniform(0, 360)), 75)

    chosen = np.random.default_rng(0).permutation(len(sources))[:photographs].tolist()
    jobs = [Job(eye, partial(augment, seed=(eye, copy))) for eye in chosen for copy in range(3)]
    pairs, _ = search(sources, jobs)
    print_strangers(sources, eyes, jobs, pairs)
    whole = np.ptp(groups_of(len(jobs), pairs).reshape(-1, 3), axis=1) == 0
    print(f"  all three copies in one group: {whole.sum()} of {len(chosen)} photographs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="fundus photographs")
    parser.add_argument("--sizes", type=int, nargs="*", default=[3358, 11040])
    parser.add_argument("--copies", type=int, default=50, help="how many of each alteration")
    parser.add_argument("--export", type=int, default=0, help="how many photographs it has")
    options = parser.parse_args()
    files = sorted(options.folder.rglob("*"))
    sources = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    with tempfile.TemporaryDirectory() as cache:
        known = find_duplicates(sources, [file_key(path) for path in sources], Path(cache))
    eyes = groups_of(len(sources), known)
    if options.export:
        measure_export(sources, eyes, options.export)
    sizes = sorted(set(options.sizes))
    seconds = [measure(sources, eyes, size, options.copies) for size in sizes]
    if len(sizes) > 1:
        power = math.log(seconds[-1] / seconds[0]) / math.log(sizes[-1] / sizes[0])
        print(f"CPU time grows as images^{power:.2f}")


if __name__ == "__main__":
    main()
