"""Decodes image files to 8-bit RGB, and finds the fundus in the frame."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL import ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from harness.data.depth import FULL, STATED_16, UNSTATED, to_8_bits
from harness.data.pages import full_size_pages, is_tiff, tiff_tags
from harness.errors import UserError
from harness.interfaces.task import Array, Image

DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
IMAGE_SUFFIXES = DICOM_SUFFIXES | {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
"""In lower case."""
FORMATS = ("JPEG", "PNG", "TIFF", "PPM", "BMP")
MAX_PIXELS = 80_000_000
TOO_LARGE = f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableImageError(UserError):
    """The message names the file and the cause."""


def read_image(path: Path, at_least: int | None = None) -> Image:
    """The upright picture, with anything transparent on black.

    With `at_least`, it may be reduced, but never to a shorter side below that.
    """
    try:
        if path.suffix.lower() in DICOM_SUFFIXES:
            return _to_rgb(_decode_dicom(path), at_least)
        pages = (_decode(page, at_least) for page in full_size_pages(path.read_bytes()))
        image = next(pages)
        if not all(_alike(image, other) for other in pages):
            raise ValueError("it holds different full-size pages; save the photograph on its own")
        return image
    except UnidentifiedImageError:
        cause = f"it is damaged, or is not one of {', '.join(FORMATS)} and DICOM (named .dcm)"
    except Pillow.DecompressionBombError:
        cause = TOO_LARGE
    except Exception as error:  # Decoders raise nearly every kind of error on a damaged file.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UnreadableImageError(f"Can't read the image {path}: {cause.rstrip('.')}.")


def _decode(data: bytes, at_least: int | None) -> Image:
    """Decode the first page of a file that isn't DICOM."""
    if is_tiff(data):
        tags = tiff_tags(data)
        _check_size(tags[Tag.ImageWidth], tags[Tag.ImageLength])
        if max(tags.get(Tag.BitsPerSample, (1,))) > 8:
            return _to_rgb(_decode_deep_tiff(data, tags), at_least)
    with Pillow.open(BytesIO(data), formats=FORMATS) as file:
        _check_size(*file.size, getattr(file, "n_frames", 1) if file.format == "PNG" else 1)
        picture: Pillow.Image = file
        if whites := _deep_whites(file, data):
            picture = _deep_picture(_deep_samples(data), whites)
            picture.info = {"exif": file.info.get("exif", b"")}
        elif at_least:
            file.draft(None, (at_least, at_least))  # A JPEG decodes at 1/2, 1/4 or 1/8 scale.
        ImageOps.exif_transpose(picture, in_place=True)
        return _to_rgb(picture, at_least)


def _alike(one: Image, other: Image) -> bool:
    """Whether two pages are one picture, but for size and compression."""
    first, second = (cv2.resize(x, (64, 64), interpolation=cv2.INTER_AREA) for x in (one, other))
    return bool(cv2.absdiff(first, second).mean() < 1)


def _check_size(width: int, height: int, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(TOO_LARGE)
    if frames > 1:
        raise ValueError(f"it holds {frames} frames, not one photograph")


def _to_rgb(picture: Pillow.Image, at_least: int | None) -> Image:
    if picture.has_transparency_data:
        black = Pillow.new("RGBA", picture.size, "black")
        picture = Pillow.alpha_composite(black, picture.convert("RGBA"))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    if at_least and (factor := min(picture.size) // at_least) > 1:
        picture = picture.reduce(factor)
    return np.array(picture)


def _deep_whites(file: ImageFile, data: bytes) -> Sequence[int]:
    """The possible white levels if samples exceed 8 bits, which Pillow would clip or truncate."""
    layout = file.tile[0].args if file.tile else None
    if file.format == "PNG" and ";16" in str(layout):
        # Pillow skips the sBIT chunk. The standard has such samples scaled up; not all writers do.
        bits = _significant_bits(data)
        return sorted({2**bits - 1, FULL}) if bits else UNSTATED
    if file.format == "PPM":  # The raw mode, with the largest value unless that is 255 or 65535.
        largest = layout[-1] if isinstance(layout, tuple) else FULL if file.mode == "I" else 255
        return UNSTATED if largest == FULL else [largest] if largest > 255 else []
    return []


def _significant_bits(png: bytes) -> int | None:
    start = 8
    while (kind := png[start + 4 : start + 8]) not in (b"IDAT", b""):
        if kind == b"sBIT":
            return png[start + 8]
        start += 12 + int.from_bytes(png[start : start + 4])
    return None


def _deep_samples(data: bytes) -> Array:
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("its pixel data is truncated or damaged")
    if samples.dtype != np.uint16:
        raise ValueError(f"its samples are {samples.dtype}; save it with 8 or 16 unsigned bits")
    return samples


def _deep_picture(samples: Array, whites: Sequence[int]) -> Pillow.Image:
    """An 8-bit picture from 16-bit samples that are grey, BGR or BGRA."""
    if samples.ndim == 2:
        return Pillow.fromarray(to_8_bits(samples, whites))
    alpha = samples[..., 3] if samples.shape[2] == 4 else None
    return Pillow.fromarray(to_8_bits(samples[..., 2::-1], whites, alpha))


def _decode_deep_tiff(data: bytes, tags: ImageFileDirectory_v2) -> Pillow.Image:
    """Decode a TIFF of more than 8 bits.

    OpenCV turns it upright, and moves samples of 10 to 14 bits into the high bits of 16.
    """
    colours, channels = tags.get(Tag.PhotometricInterpretation), tags.get(Tag.SamplesPerPixel, 1)
    # OpenCV would scramble separate planes without an error.
    if channels > 1 and (colours != 2 or tags.get(Tag.PlanarConfiguration) == 2):
        raise ValueError("above 8 bits, a TIFF must be grey or interleaved RGB; save it as a PNG")
    bits, largest = max(tags[Tag.BitsPerSample]), int(np.max(tags.get(Tag.MaxSampleValue, 0)))
    whites: Sequence[int] = UNSTATED
    if bits < 16:
        whites = [(2**bits - 1) << (16 - bits)]
    elif largest == FULL:
        whites = STATED_16
    elif largest in UNSTATED:  # Any other value is just the image's brightest.
        whites = [largest]
    samples = _deep_samples(data)
    if tags.get(Tag.ExtraSamples) == (0,):  # The fourth sample is not alpha.
        samples = samples[..., :3]
    picture = _deep_picture(samples, whites)
    return ImageOps.invert(picture) if colours == 0 else picture


def _decode_dicom(path: Path) -> Pillow.Image:
    try:
        import pydicom
        from pydicom.pixels.processing import apply_color_lut
    except ImportError:
        raise ValueError("DICOM needs an extra: pip install pydicom") from None

    dataset = pydicom.dcmread(path)
    if "PixelData" not in dataset:
        raise ValueError("it has no pixel data")
    _check_size(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    samples, bits = dataset.pixel_array, dataset.BitsStored  # pydicom turns YBR into RGB.
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        samples, bits = apply_color_lut(samples, dataset), 16
    picture = Pillow.fromarray(to_8_bits(samples, STATED_16 if bits == 16 else [2**bits - 1]))
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    return ImageOps.invert(picture) if inverted else picture


def field_of_view(image: Image) -> tuple[slice, slice]:
    """The rows and columns that the fundus spans: all of them if it has no border."""
    height, width = image.shape[:2]
    whole = slice(0, height), slice(0, width)
    step = max(1, min(height, width) // 256)
    small = cv2.medianBlur(np.ascontiguousarray(image[::step, ::step]), 5)
    side = min(small.shape[:2])

    # A round field leaves the corners to the border. Medians overlook text in one of them.
    edge = max(1, side // 16)
    ends = np.r_[:edge, -edge:0]
    border = np.median(small[np.ix_(ends, ends)], axis=(0, 1)).round()
    if np.ptp(border) > 24:  # A border is black, grey or white, so this is retina.
        return whole
    red, green, blue = cv2.split(cv2.absdiff(small, (*border, 0.0)))  # type: ignore[call-overload]
    contrast = np.maximum(np.maximum(red, green), blue)
    noise = np.median(contrast[np.ix_(ends, ends)])
    threshold = max(2.0, 2.5 * noise, np.percentile(contrast, 90) / 10)  # Above the rim's glow.

    # Morphological opening removes text and specks, and separates a label that touches the rim.
    brush = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side // 24 | 1,) * 2)
    mask = cv2.morphologyEx((contrast > threshold).astype(np.uint8), cv2.MORPH_OPEN, brush)
    regions = cv2.connectedComponentsWithStats(mask)[2][1:]  # left, top, width, height, area
    if not len(regions):
        return whole
    left, top, across, down, _ = map(int, regions[regions[:, 4].argmax()])
    if min(across, down) < side / 3:  # A bright spot in a dark frame, such as the optic disc.
        return whole
    return (
        slice(max(0, (top - 1) * step + 1), min(height, (top + down) * step)),
        slice(max(0, (left - 1) * step + 1), min(width, (left + across) * step)),
    )
