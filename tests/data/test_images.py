import io
import struct
import sys
import unicodedata
import zlib
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
from PIL import ExifTags, Image, TiffImagePlugin
from pydicom.pixels import convert_color_space

from harness.data import images
from harness.data.folders import ImageIndex, files_under
from harness.data.images import UnreadableImageError, field_of_view, read_image
from harness.errors import UserError

FULL_SIZE = Path(__file__).parents[3] / "shared/data/full-size"

ROWS, COLUMNS = np.mgrid[:48, :64]
CLEAN = np.dstack([COLUMNS * 4, ROWS * 3, ROWS + COLUMNS]).astype(np.uint8)
GREY = CLEAN[..., [0, 0, 0]]


def deep(pixels, bits):
    return np.round(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def save_deep(path, samples):
    if samples.ndim == 3:
        samples = samples[..., [2, 1, 0, 3][: samples.shape[2]]]
    path.write_bytes(cv2.imencode(path.suffix, samples)[1].tobytes())


def save_dicom(path, samples, photometric, bits):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dataset.set_pixel_data(samples, photometric, bits)
    dataset.save_as(path, enforce_file_format=True)


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def assert_reads_as(path, expected, tolerance=0):
    pixels = read_image(path)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels.astype(int), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.ppm", "a.Bmp", "œil 眼底#1..PNG", "a.JPG"])
def test_formats(tmp_path, name):
    Image.fromarray(CLEAN).save(tmp_path / name)
    assert_reads_as(tmp_path / name, CLEAN, tolerance=8 if name == "a.JPG" else 0)


@pytest.mark.parametrize(
    ("mode", "name", "expected", "tolerance"),
    [
        ("L", "a.png", GREY, 0),
        ("L", "a.pgm", GREY, 0),
        ("LA", "a.png", GREY, 0),
        ("CMYK", "a.tif", CLEAN, 0),
        ("CMYK", "a.jpg", CLEAN, 8),
    ],
)
def test_colour_modes(tmp_path, mode, name, expected, tolerance):
    Image.fromarray(expected).convert(mode).save(tmp_path / name)
    assert_reads_as(tmp_path / name, expected, tolerance)


def test_palette(tmp_path):
    pixels = CLEAN // 64 * 64
    Image.fromarray(pixels).quantize().save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", pixels)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("colour", [True, False])
def test_16_bit_files(tmp_path, bits, suffix, colour):
    path = tmp_path / f"é{suffix}"
    save_deep(path, deep(CLEAN if colour else GREY[..., 0], bits))
    assert_reads_as(path, CLEAN if colour else GREY)


def shaded():
    """A round field on black, with a small bright disc."""
    rows, columns = np.mgrid[-120:120, -160:160]
    light = 0.2 - rows / 4000 + 0.7 * np.exp(-(rows**2 + (columns - 50) ** 2) / 120)
    pixels = light[..., None] * (255, 150, 60) + np.random.default_rng(0).normal(
        0, 1, (240, 320, 3)
    )
    return (pixels * (np.hypot(rows, columns) < 115)[..., None]).astype(np.uint8)


SHADED = shaded()


def measured(pixels, bits):
    """As a sensor gives it, with the values between those of 8 bits."""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, pixels.shape)
    return deep((pixels + noise).clip(0, 255), bits)


def shifted(pixels, bits):
    return pixels.astype(np.uint16) << (bits - 8)


def marks(shape):
    """How much of each pixel is covered by hot pixels, smooth text and a label of 4%."""
    cover = np.zeros(shape[:2], np.uint8)
    for line, size in enumerate((0.4, 0.8, 1.3), 1):
        cv2.putText(cover, "OD 2024-01-05", (5, 30 * line), 0, size, 255, line, cv2.LINE_AA)
    cover[-shape[0] // 10 :, : shape[1] * 2 // 5] = cover[5::50, 5::50] = 255
    return cover[..., None] / 255


def assert_marks_change_nothing_else(path, pixels, samples, colour=65535):
    cover = marks(pixels.shape)
    save_deep(path, np.round(samples * (1 - cover) + cover * colour).astype(np.uint16))
    np.testing.assert_array_equal(read_image(path) * (cover == 0), pixels * (cover == 0))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("widen", [deep, measured, shifted])
@pytest.mark.parametrize("colour", [0, 65535, (30000, 30000, 0)])
def test_hot_pixels_and_captions_do_not_set_the_scale(tmp_path, bits, widen, colour):
    assert_marks_change_nothing_else(tmp_path / "a.png", SHADED, widen(SHADED, bits), colour)


@pytest.mark.skipif(not FULL_SIZE.exists(), reason="needs the real images")
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_real_photographs_read_alike_at_any_depth(tmp_path, bits):
    for path in sorted((FULL_SIZE.parent / "mured/images").iterdir())[bits::500]:
        pixels = read_image(path)
        assert_marks_change_nothing_else(tmp_path / "a.tif", pixels, measured(pixels, bits))


@pytest.mark.parametrize("pixels", [CLEAN // 8, SHADED // 5, SHADED // 20])
@pytest.mark.parametrize(("widen", "bits"), [(deep, 16), (shifted, 16), (deep, 12)])
def test_a_dark_image_stays_dark(tmp_path, pixels, widen, bits):
    save_deep(tmp_path / "a.png", widen(pixels, bits))
    assert_reads_as(tmp_path / "a.png", pixels)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_picture_without_shading_keeps_its_scale(tmp_path, bits):
    noise = np.random.default_rng(0).integers(0, 256, (48, 64))
    for plane in noise, 200 * (COLUMNS > 40):
        samples = deep(plane, bits)
        samples[0, 0], plane[0, 0] = 65535, 255
        save_deep(tmp_path / "a.png", samples)
        assert_reads_as(tmp_path / "a.png", np.dstack([plane] * 3))


def test_a_dark_image_in_the_high_bits_stays_dark(tmp_path):
    save_deep(tmp_path / "a.png", measured(SHADED // 5, 12) << 4)
    assert_reads_as(tmp_path / "a.png", SHADED // 5)


def save_stating_depth(path, samples, bits):
    if path.suffix == ".dcm":
        save_dicom(path, samples, "MONOCHROME2", bits)
    elif path.suffix == ".tif":
        Image.fromarray(samples).save(path, tiffinfo={ExifTags.Base.MaxSampleValue: 2**bits - 1})
    elif path.suffix == ".pgm":
        path.write_bytes(b"P5 320 240 %d\n" % (2**bits - 1) + samples.astype(">u2").tobytes())
    else:
        png, chunk = cv2.imencode(".png", samples)[1].tobytes(), b"sBIT" + bytes([bits])
        chunk = (1).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        path.write_bytes(png[:33] + chunk + png[33:])


@pytest.mark.parametrize(
    ("name", "bits"),
    [*((name, bits) for name in ("a.dcm", "a.tif", "a.png") for bits in (12, 16)), ("a.pgm", 12)],
)
def test_a_stated_depth_holds_for_a_dark_photograph(tmp_path, name, bits):
    dark = SHADED[..., 0] // 5
    save_stating_depth(tmp_path / name, measured(dark, bits), bits)
    assert_reads_as(tmp_path / name, np.dstack([dark] * 3))


@pytest.mark.parametrize(("name", "stated", "used"), [("a.png", 12, 16), ("a.dcm", 16, 12)])
def test_samples_may_have_another_scale_than_the_stated_depth(tmp_path, name, stated, used):
    save_stating_depth(tmp_path / name, measured(SHADED[..., 0], used), stated)
    assert_reads_as(tmp_path / name, SHADED[..., [0, 0, 0]])


def save_raw_tiff(path, body, **tags):
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    tags |= {"ImageWidth": 64, "ImageLength": 48, "StripOffsets": 0, "StripByteCounts": len(body)}
    for name, value in tags.items():
        directory[ExifTags.Base[name]] = value
    with path.open("wb") as file:
        directory.save(file)
        file.write(body)


def test_a_tiff_with_packed_samples(tmp_path):
    bits = np.unpackbits(deep(CLEAN, 10).astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 6:]
    tags = {"BitsPerSample": (10,) * 3, "SamplesPerPixel": 3, "PhotometricInterpretation": 2}
    save_raw_tiff(tmp_path / "a.tif", np.packbits(bits).tobytes(), **tags)
    assert_reads_as(tmp_path / "a.tif", CLEAN)
    save_raw_tiff(tmp_path / "a.tif", np.packbits(bits).tobytes(), **tags, PlanarConfiguration=2)
    with pytest.raises(UnreadableImageError, match="interleaved RGB"):
        read_image(tmp_path / "a.tif")


def test_a_tiff_in_which_zero_is_white(tmp_path):
    body = deep(255 - GREY[..., 0], 16).tobytes()
    save_raw_tiff(tmp_path / "a.tif", body, BitsPerSample=16, PhotometricInterpretation=0)
    assert_reads_as(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_alpha_has_its_own_scale_and_hides_samples(tmp_path, opaque):
    shown = COLUMNS[..., None] > 30
    samples = np.where(shown, measured(CLEAN, 12), measured(CLEAN, 16))
    save_deep(tmp_path / "a.png", np.dstack([samples, shown * opaque]).astype(np.uint16))
    assert_reads_as(tmp_path / "a.png", CLEAN * shown)


def save_pages(path, pages, format="TIFF", **options):
    first, *rest = map(Image.fromarray, pages)
    first.save(path, format, save_all=True, append_images=rest, **options)


@pytest.mark.parametrize("steps", [(4, 1), (1, 4), (1, 2, 4), (4, 2, 1), (4, 1, 1)])
@pytest.mark.parametrize("kind", ["8-bit", "12-bit", "BigTIFF", "MPO"])
def test_the_full_size_page_is_read(tmp_path, steps, kind):
    pixels = deep(GREY[..., 0], 12) if kind == "12-bit" else GREY
    pages = [pixels[::step, ::step] for step in steps]
    save_pages(tmp_path / "a", pages, kind if kind == "MPO" else "TIFF", big_tiff=kind == "BigTIFF")
    assert_reads_as(tmp_path / "a", GREY, tolerance=4 if kind == "MPO" else 0)


def test_a_photograph_below_its_thumbnail_is_read(tmp_path):
    """The layout of TIFF/EP. The first page is at 8, and the header is made to skip it."""
    content = io.BytesIO()
    Image.fromarray(CLEAN).save(content, "TIFF")
    tags = [(254, 4, 1, 1), (256, 4, 1, 16), (257, 4, 1, 12), (330, 4, 1, 8)]
    top = struct.pack("<H", 4) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    data = content.getvalue()
    (tmp_path / "a.tif").write_bytes(data[:4] + struct.pack("<I", len(data)) + data[8:] + top)
    assert_reads_as(tmp_path / "a.tif", CLEAN)


@pytest.mark.parametrize("format", ["TIFF", "MPO", "PNG"])
def test_different_full_size_pages_are_refused(tmp_path, format):
    save_pages(tmp_path / "a", [CLEAN, CLEAN[::-1]], format)
    with pytest.raises(UnreadableImageError, match=r"different full-size pages|2 frames"):
        read_image(tmp_path / "a")


def test_a_jpeg_with_a_depth_map_or_a_stale_index_is_read(tmp_path):
    save_pages(tmp_path / "a.jpg", [CLEAN, GREY[..., 0]], "MPO")
    assert_reads_as(tmp_path / "a.jpg", CLEAN, tolerance=8)
    data = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(data[: data.rindex(b"\xff\xd8")])
    assert_reads_as(tmp_path / "a.jpg", CLEAN, tolerance=8)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tiff_cut_off_after_its_thumbnail_is_refused(tmp_path):
    save_pages(tmp_path / "a.tif", [CLEAN[::4, ::4], CLEAN])
    with Image.open(tmp_path / "a.tif") as file:
        end = file.tag_v2.next
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:end])
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("bits", [8, 16])
def test_transparent_pixels_are_black(tmp_path, bits):
    opaque = COLUMNS[..., None] > 20
    pixels = np.dstack([CLEAN, opaque * 255]).astype(np.uint8)
    save_deep(tmp_path / "a.png", pixels if bits == 8 else deep(pixels, 16))
    assert_reads_as(tmp_path / "a.png", CLEAN * opaque)


@pytest.mark.parametrize(
    ("name", "bits"), [("a.jpg", 8), ("a.png", 8), ("a.tif", 8), ("a.png", 16), ("a.tif", 16)]
)
def test_exif_rotation(tmp_path, name, bits):
    sideways = np.rot90(GREY) if bits == 8 else deep(np.rot90(GREY[..., 0]), 16)
    Image.fromarray(sideways).save(tmp_path / name, exif=turned())
    assert_reads_as(tmp_path / name, GREY, tolerance=4)


@pytest.mark.parametrize(
    ("samples", "photometric", "bits", "expected"),
    [
        (CLEAN, "RGB", 8, CLEAN),
        (convert_color_space(CLEAN, "RGB", "YBR_FULL"), "YBR_FULL", 8, CLEAN),
        (deep(GREY[..., 0], 10), "MONOCHROME2", 10, GREY),
        (4095 - deep(GREY[..., 0], 12), "MONOCHROME1", 12, GREY),
    ],
)
def test_dicom(tmp_path, samples, photometric, bits, expected):
    save_dicom(tmp_path / "a.DCM", samples, photometric, bits)
    assert_reads_as(tmp_path / "a.DCM", expected, tolerance=2)


def test_dicom_that_wraps_a_jpeg(tmp_path):
    Image.fromarray(CLEAN).save(tmp_path / "a.jpg", subsampling="4:2:2")
    save_dicom(tmp_path / "a.dcm", CLEAN, "YBR_FULL", 8)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    dataset.PixelData = pydicom.encaps.encapsulate([(tmp_path / "a.jpg").read_bytes()])
    dataset.save_as(tmp_path / "a.dcm")
    assert_reads_as(tmp_path / "a.dcm", read_image(tmp_path / "a.jpg"), tolerance=2)


def test_dicom_with_a_palette(tmp_path):
    save_dicom(tmp_path / "a.dcm", COLUMNS.astype(np.uint8), "PALETTE COLOR", 8)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    for colour, entries in zip(("Red", "Green", "Blue"), deep(CLEAN[9], 16).T, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [64, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    dataset.save_as(tmp_path / "a.dcm")
    assert_reads_as(tmp_path / "a.dcm", CLEAN[[9] * 48])


def test_dicom_without_its_extra(tmp_path, monkeypatch):
    save_dicom(tmp_path / "a.dcm", CLEAN, "RGB", 8)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UnreadableImageError, match=r"a\.dcm.*pip install pydicom"):
        read_image(tmp_path / "a.dcm")


def test_a_dicom_series_is_refused(tmp_path):
    save_dicom(tmp_path / "a.dcm", np.stack([CLEAN, CLEAN]), "RGB", 8)
    with pytest.raises(UnreadableImageError, match="2 frames"):
        read_image(tmp_path / "a.dcm")


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("at_least", [None, 16])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp", "a.ppm", "16.png", "a.dcm"])
def test_a_truncated_file_is_refused(tmp_path, name, at_least):
    path = tmp_path / name
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    if name == "a.dcm":
        save_dicom(path, noise, "RGB", 8)
    else:
        save_deep(path, deep(noise, 16) if name == "16.png" else noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UnreadableImageError, match=name):
        read_image(path, at_least)


def test_errors_name_the_cause(tmp_path):
    (tmp_path / "page.png").write_text("<html>")
    Image.fromarray(np.ones((4, 4), np.float32)).save(tmp_path / "real.tif")
    for name, cause in ("page.png", "damaged"), ("no.png", "No such file"), ("real.tif", "float32"):
        with pytest.raises(UnreadableImageError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_a_huge_image_is_refused_on_its_header(tmp_path, side):
    (tmp_path / "a.ppm").write_text(f"P6 {side} {side} 255\n")
    with pytest.raises(UnreadableImageError, match=f"{images.MAX_PIXELS // 10**6} megapixels"):
        read_image(tmp_path / "a.ppm")


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("at_least", [50, 100, 101, 399, 500])
def test_reduction_keeps_the_shorter_side(tmp_path, name, at_least):
    Image.fromarray(CLEAN).resize((601, 401)).save(tmp_path / name, exif=turned())
    height, width, _ = read_image(tmp_path / name, at_least).shape
    assert min(at_least, 401) <= width <= 2 * at_least
    assert height / width == pytest.approx(1.5, abs=0.03)


def fundus(border=0, noise=0, brightness=1.0, radius=240, centre=(420, 300)):
    frame = np.random.default_rng(0).normal(border, noise, (600, 800, 3)).clip(0, 255)
    frame = frame.astype(np.uint8)
    cv2.circle(frame, centre, radius, [value * brightness for value in (170, 80, 30)], -1)
    cv2.circle(frame, (500, 300), 30, [value * brightness for value in (255, 220, 150)], -1)
    return frame


def with_text(frame):
    for place in (5, 30), (5, 305), (560, 590):  # The second touches the rim.
        cv2.putText(frame, "OD 2024-01-05", place, cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2)
    frame[10:13, 700:703] = frame[530:590, 10:70] = 255
    return frame


@pytest.mark.parametrize(
    "frame",
    [
        fundus(),
        fundus(brightness=0.04),
        fundus(border=40, noise=8),
        fundus(border=128),
        fundus(border=255),
        with_text(fundus()),
        with_text(fundus(border=20, noise=5)),
        fundus()[..., [0, 0, 0]],
    ],
    ids=["black", "dim", "noisy", "grey", "white", "text", "text-noisy", "monochrome"],
)
def test_field_of_view(frame):
    rows, columns = field_of_view(frame)
    box = rows.start, rows.stop, columns.start, columns.stop
    assert box == pytest.approx((60, 541, 180, 661), abs=8)


def test_field_of_view_of_a_fundus_cut_off_above_and_below():
    rows, columns = field_of_view(fundus(radius=360))
    assert (rows.start, rows.stop) == (0, 600)
    assert (columns.start, columns.stop) == pytest.approx((60, 781), abs=8)


@pytest.mark.parametrize(
    "frame",
    [
        fundus(radius=900),
        fundus(radius=900)[..., [0, 0, 0]],
        fundus(brightness=0),
        fundus(border=2, noise=1, brightness=0.01),
        np.zeros((1, 3, 3), np.uint8),
    ],
    ids=["no-border", "no-border-monochrome", "black", "almost-black", "tiny"],
)
def test_the_whole_frame_is_kept_where_no_rim_shows(frame):
    assert frame[field_of_view(frame)].shape == frame.shape


@pytest.mark.skipif(not FULL_SIZE.exists(), reason="needs the real images")
def test_real_photographs_are_cropped_to_their_rim():
    for path in FULL_SIZE.glob("*.jpg"):
        pixels = read_image(path, at_least=448)
        assert pixels.shape == (712, 1072, 3)
        rows, columns = field_of_view(pixels)
        lit = np.flatnonzero(pixels[356, :, 0] > 30)
        assert (rows.start, rows.stop) == (0, 712)
        assert lit[0] - 8 <= columns.start <= lit[0] + 3
        assert lit[-1] - 3 <= columns.stop <= lit[-1] + 8


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


@pytest.mark.parametrize(
    ("id", "name"),
    [
        ("007", "a/007.png"),
        ("IM1.jpg", "a/IM1.JPG"),
        ("im1", "a/IM1.JPG"),
        ("IM1.png", "a/IM1.JPG"),
        ("1.5", "a/1.5.png"),
        ("dots..jpg", "a/dots..JPG"),
        ("left/eye", "left/eye.png"),
        (".\\right\\eye.png", "right/eye.png"),
        ("both.tif", "both.tif"),
        ("né", unicodedata.normalize("NFD", "né.png")),
        ("7", None),
        ("", None),
        ("top/eye", None),
    ],
)
def test_an_id_finds_its_image(tmp_path, id, name):
    touch(tmp_path, "a/007.png", "a/IM1.JPG", "a/1.5.png", "a/1.png", "a/dots..JPG", "both.png")
    touch(tmp_path, "both.tif", "left/eye.png", "right/eye.png", "old/left/eye.png")
    touch(tmp_path, unicodedata.normalize("NFD", "né.png"))
    assert ImageIndex(tmp_path).find(id) == (name and tmp_path / name)


def test_an_id_may_match_copies_but_not_different_files(tmp_path):
    touch(tmp_path, "a/1.png", "b/1.png", "a/2.png")
    (tmp_path / "b/2.png").write_text("a/2.png")
    index = ImageIndex(tmp_path)
    assert index.find("2") == tmp_path / "a/2.png"
    assert index.unused() == [tmp_path / "a/1.png", tmp_path / "b/1.png"]
    with pytest.raises(UserError, match=r"'1' matches several.*a/1\.png.*b/1\.png"):
        index.find("1")


def test_hidden_files_and_other_types_are_no_images(tmp_path):
    touch(tmp_path, "1.png", "._1.png", "__MACOSX/1.png", ".cache/2.png", "Thumbs.db")
    assert ImageIndex(tmp_path).unused() == [tmp_path / "1.png"]


def test_links_are_followed_once(tmp_path):
    touch(tmp_path, "data/real/1.png", "elsewhere/2.png", "beside/3.png")
    data = tmp_path / "data"
    links = {"alias": "real", "more": "../elsewhere", "real/up": "../..", "gone.png": "nothing"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    assert files_under(data) == [data / "more/2.png", data / "real/1.png"]
