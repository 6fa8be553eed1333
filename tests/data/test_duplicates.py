import pickle
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from scipy.cluster.hierarchy import DisjointSet

from harness.data.duplicates import (
    Pair,
    UnreadableImagesError,
    contact_sheet,
    find,
    find_duplicates,
    sheet,
)
from harness.data.images import read_image
from harness.storage.keys import file_key

DATA = Path(__file__).parents[3] / "shared" / "data"
MURED = DATA / "mured" / "images"
real_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the real images")
SIDE = 320


def eye(seed, vessels=14):
    """A drawn retina, not yet cut to a field of view. Only the vessels depend on the seed."""
    random = np.random.default_rng(seed)
    image = np.full((SIDE, SIDE, 3), (190, 100, 40), np.uint8)
    cv2.circle(image, (220, 160), 22, (250, 210, 130), -1)
    for start in random.uniform(0, 2 * np.pi, vessels):
        angles = start + random.normal(0, 0.3, 25).cumsum()
        path = (220, 160) + 9 * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
        cv2.polylines(image, [path.astype(np.int32)], False, (140, 55, 30), 2, cv2.LINE_AA)
    return cv2.GaussianBlur(image, (0, 0), 1)


def photograph(retina, seed=0, degrees=0, shift=0, noise=1):
    transform = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), degrees, 1)
    transform[0, 2] += shift
    image = cv2.warpAffine(retina, transform, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    image = image + np.random.default_rng(seed).normal(0, noise, (SIDE, SIDE, 1))
    field = cv2.circle(np.zeros((SIDE, SIDE, 1), np.uint8), (160, 160), 155, 1, -1)
    return (image * field).clip(0, 255).astype(np.uint8)


def save(folder, images, prefix=""):
    paths = [folder / f"{prefix}{index}.bmp" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        PIL.Image.fromarray(image).save(path)
    return paths


def search(paths, folder):
    return find_duplicates(paths, [file_key(path) for path in paths], folder / "cache")


def named(pairs, paths):
    return {frozenset([paths[pair.first].stem, paths[pair.second].stem]) for pair in pairs}


@pytest.fixture
def strangers():
    return [photograph(eye(seed), seed) for seed in range(10)]


@pytest.fixture
def decoded(monkeypatch):
    paths = []

    def read(path, at_least):
        paths.append(path)
        return read_image(path, at_least)

    monkeypatch.setattr(find, "read_image", read)
    return paths


def test_each_kind_is_found_among_strangers(tmp_path, strangers):
    recoloured = (255 * (strangers[2] / 255) ** (1.4, 0.7, 1)).astype(np.uint8)
    again = photograph(eye(3), 99, degrees=6, shift=35, noise=3)
    paths = save(tmp_path, [*strangers, strangers[1], recoloured, again])
    assert search(paths, tmp_path) == [
        Pair(1, 10, "identical"),
        Pair(2, 11, "copy"),
        Pair(3, 12, "same eye"),
    ]


@pytest.mark.parametrize("mirror", [1, -1])
def test_mirrored_and_turned_copies_are_found(tmp_path, strangers, mirror):
    angles = [0, 25, 45, 90, 133, 180, 200, 270, 301, 340]
    copies = [
        PIL.Image.fromarray(image[:, ::mirror]).rotate(angle, expand=angle % 2).resize((280, 280))
        for image, angle in zip(strangers, angles, strict=True)
    ]
    pairs = search(save(tmp_path, strangers + list(map(np.array, copies))), tmp_path)
    assert pairs == [Pair(index, index + 10, "copy") for index in range(10)]


def test_identical_files_share_their_copies(tmp_path, strangers):
    paths = save(tmp_path, [strangers[0], strangers[0] // 2, strangers[0]])
    assert search(paths, tmp_path) == [
        Pair(0, 1, "copy"),
        Pair(0, 2, "identical"),
        Pair(1, 2, "copy"),
    ]


def test_copies_do_not_hide_another_photograph(tmp_path):
    visits = [photograph(eye(0)), photograph(eye(0), 1, degrees=8, shift=30, noise=3)]
    images = [cv2.add(visit, (red, 0, 0, 0)) for visit in visits for red in range(4)]
    groups = DisjointSet(range(len(images)))
    for pair in search(save(tmp_path, images), tmp_path):
        groups.merge(pair.first, pair.second)
    assert groups.n_subsets == 1


def test_the_order_of_the_files_does_not_matter(tmp_path, strangers):
    repeats = [photograph(eye(seed), 50, shift=8 * seed, noise=4) for seed in range(6)]
    paths = save(tmp_path, strangers + repeats)
    forwards = named(search(paths, tmp_path / "a"), paths)
    assert len(forwards) == 6
    assert named(search(paths[::-1], tmp_path / "b"), paths[::-1]) == forwards
    assert named(search(paths[::-1], tmp_path / "a"), paths[::-1]) == forwards


def test_dust_and_text_from_one_camera_join_nothing(tmp_path):
    images = []
    for seed in range(6):
        image = photograph(eye(seed, vessels=seed % 2 * 3), seed, noise=3)
        shade = np.ones((SIDE, SIDE), np.float32)
        for speck in np.random.default_rng(0).integers(0, SIDE, (150, 2)):
            cv2.circle(shade, speck.tolist(), 2, 0.85, -1)
        image = (image * cv2.GaussianBlur(shade, (0, 0), 1)[..., None]).astype(np.uint8)
        images.append(cv2.putText(image, "OD 45", (2, 18), 0, 0.6, (255, 255, 255), 2))
    assert search(save(tmp_path, images), tmp_path) == []


def test_small_drawings_are_told_apart(tmp_path):
    drawings = [photograph(eye(seed, vessels=5), noise=0) for seed in range(60)]
    images = [cv2.resize(image, (96, 96), interpolation=cv2.INTER_AREA) for image in drawings]
    assert search(save(tmp_path, images), tmp_path) == []


def test_images_without_vessels_pair_only_when_identical(tmp_path):
    random = np.random.default_rng(0)
    shapes = [(1, 1, 3), (2, 2), (8, 8, 3), (1, 900), (900, 3, 3), (64, 64), (300, 400, 3)]
    images = [np.full(shape, level, np.uint8) for shape in shapes for level in (0, 128, 255)]
    images += [random.integers(0, 256, shape, np.uint8) for shape in shapes]
    for side in (96, 97, 400):
        for colour in [(200, 90, 30), (180, 120, 60)]:
            black = np.zeros((side, side, 3), np.uint8)
            disc = cv2.circle(black, (side // 2,) * 2, side // 2 - 2, colour, -1)
            images += [disc, cv2.GaussianBlur(disc, (0, 0), side / 40)]
    paths = save(tmp_path, [*images, images[0]])
    assert search(paths, tmp_path) == [Pair(0, len(images), "identical")]
    assert search(paths[:3], tmp_path) == search(paths[-2:-1], tmp_path) == []
    assert search([], tmp_path) == []


def test_nothing_is_done_twice(tmp_path, strangers, decoded, monkeypatch):
    paths = save(tmp_path, [*strangers[:3], strangers[0] // 2])
    assert search(paths[:3], tmp_path) == []
    decoded.clear()
    assert search(paths, tmp_path) == [Pair(0, 3, "copy")]
    assert decoded == [paths[3]]
    monkeypatch.delattr(find, "link")
    assert search(paths, tmp_path) == [Pair(0, 3, "copy")]
    assert decoded == [paths[3]]


def test_a_changed_file_or_source_misses_the_cache(tmp_path, strangers, decoded, monkeypatch):
    paths = save(tmp_path, strangers[:2])
    assert search(paths, tmp_path) == []
    save(tmp_path, [strangers[1] // 2])
    assert search(paths, tmp_path) == [Pair(0, 1, "copy")]
    decoded.clear()
    monkeypatch.setattr(find, "source_key", lambda module: "edited")
    search(paths, tmp_path)
    assert sorted(decoded) == paths


def test_a_damaged_result_is_worked_out_again(tmp_path, strangers):
    paths = save(tmp_path, [strangers[0], strangers[0] // 2])
    search(paths, tmp_path)
    (stored,) = (tmp_path / "cache").rglob("*.json")
    stored.write_text('[["')
    assert search(paths, tmp_path) == [Pair(0, 1, "copy")]


def test_every_unreadable_file_is_reported(tmp_path, strangers):
    good = save(tmp_path, strangers[:2])
    bad = [tmp_path / f"bad-{index}.jpg" for index in range(7)]
    for index, path in enumerate(bad):
        path.write_bytes(b"x" * (index // 2))  # some have the same content
    with pytest.raises(UnreadableImagesError, match=r"(?s)bad-0\.jpg.*damaged.*2 more") as raised:
        search(good + bad, tmp_path)
    assert raised.value.paths == bad
    assert pickle.loads(pickle.dumps(raised.value)).paths == bad
    assert search(good, tmp_path) == []


def test_the_contact_sheet_shows_pairs_side_by_side(tmp_path):
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    paths = save(tmp_path, [np.full((50, 60, 3), colour, np.uint8) for colour in colours])
    out = tmp_path / "new" / "sheet.jpg"
    contact_sheet([Pair(0, 2, "copy")], paths, ["a", "b", "眼底"], out)
    row = read_image(out)[sheet.TILE // 2]
    assert np.allclose(row[[sheet.TILE // 2, 3 * sheet.TILE // 2]], colours[::2], atol=5)


def test_the_contact_sheet_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "MOST_PAIRS", 8)
    paths = save(tmp_path, [np.zeros((9, 9), np.uint8)] * 2)
    heights = []
    for count in (0, 8, 5000):
        contact_sheet([Pair(0, 1, "identical")] * count, paths, ["a", "b"], tmp_path / "out.jpg")
        heights.append(len(read_image(tmp_path / "out.jpg")))
    assert heights[0] < heights[1] == heights[2]


def test_torch_is_not_imported():
    code = "import sys, harness.data.duplicates; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


SAME_EYE = [
    ("im0005", "im0168"),
    ("539", "1437"),
    ("538", "1436"),
    ("295", "298"),
    ("im0190", "im0191"),
]
"""The second and third are the right and the left eye of one person. The last is upside down."""
ONE_DUSTY_LENS = ["1522", "1545", "1640", "1654", "1690", "1708"]


@real_data
def test_mured_leaks_are_found_but_not_fellow_eyes_or_dust(tmp_path):
    names = [*(name for pair in SAME_EYE for name in pair), *ONE_DUSTY_LENS, *range(100, 120)]
    paths = [MURED / f"{name}.jpg" for name in names if (MURED / f"{name}.jpg").exists()]
    assert named(search(paths, tmp_path), paths) == set(map(frozenset, SAME_EYE))


@real_data
def test_an_augmented_export_is_grouped_by_eye(tmp_path):
    """It holds no originals. A mirrored right eye resembles the left one, and must stay apart."""
    random, paths = np.random.default_rng(0), []
    names = ["538", "539", *ONE_DUSTY_LENS[:2], "im0005"]
    for name in names:
        image = PIL.Image.open(MURED / f"{name}.jpg").resize((416, 416))
        for copy in image, image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT), image:
            paths.append(tmp_path / f"{len(paths)}.jpg")
            copy.rotate(random.uniform(0, 360), PIL.Image.Resampling.BILINEAR).save(paths[-1])
    groups = DisjointSet(range(len(paths)))
    for pair in search(paths, tmp_path):
        groups.merge(pair.first, pair.second)
    assert groups.subsets() == [{first, first + 1, first + 2} for first in range(0, len(paths), 3)]


@real_data
def test_the_idrid_leak_is_found(tmp_path):
    (train,) = DATA.glob("idrid/*/*/a. Training Set")
    (test,) = DATA.glob("idrid/*/*/b. Testing Set")
    paths = [train / "IDRiD_118.jpg", train / "IDRiD_064.jpg", test / "IDRiD_064.jpg"]
    assert search(paths, tmp_path) == [Pair(0, 2, "identical")]


@real_data
@pytest.mark.parametrize(
    "alter",
    [
        lambda image: image.convert("L"),
        lambda image: image.point(lambda level: 255 * (level / 255) ** 0.6),
        lambda image: image.resize((200, 170)),
        lambda image: image.crop([int(side * at) for at in (0.08, 0.92) for side in image.size]),
        lambda image: image.rotate(8, PIL.Image.Resampling.BILINEAR, translate=(15, -10)),
        lambda image: image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: image.transpose(PIL.Image.Transpose.TRANSVERSE).resize((224, 224)),
        lambda image: image.rotate(140, PIL.Image.Resampling.BILINEAR, translate=(10, 5)),
    ],
    ids=["grey", "brightened", "resized", "cropped", "turned", "mirrored", "both", "turned-far"],
)
def test_altered_photographs_are_found(tmp_path, alter):
    originals = sorted(MURED.iterdir())[50::220]
    copies = save(tmp_path, [np.array(alter(PIL.Image.open(path))) for path in originals])
    found = [(pair.first, pair.second) for pair in search(originals + copies, tmp_path)]
    assert found == [(index, index + len(copies)) for index in range(len(copies))]


@real_data
@pytest.mark.slow
def test_all_of_mured(tmp_path):
    paths = sorted(MURED.iterdir())
    pairs = named(search(paths, tmp_path), paths)
    assert pairs >= set(map(frozenset, SAME_EYE))
    assert not pairs & set(map(frozenset, combinations(ONE_DUSTY_LENS, 2)))
    assert 180 < len(pairs) < 230
