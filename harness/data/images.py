"""Decodes image files to 8-bit RGB, and finds the fundus in the frame."""

from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError
from PIL import Image as Pillow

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
        with Pillow.open(path, formats=FORMATS) as file:
            _check_size(*file.size)
            if _is_deep(file):
                return _to_rgb(_decode_deep(path, file), at_least)
            if at_least:
                file.draft(None, (at_least, at_least))  # A JPEG decodes at 1/2, 1/4 or 1/8 scale.
            ImageOps.exif_transpose(file, in_place=True)
            return _to_rgb(file, at_least)
    except UnidentifiedImageError:
        cause = f"it is damaged, or is not one of {', '.join(FORMATS)} and DICOM (named .dcm)"
    except Pillow.DecompressionBombError:
        cause = TOO_LARGE
    except Exception as error:  # Decoders raise nearly every kind of error on a damaged file.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UnreadableImageError(f"Can't read the image {path}: {cause.rstrip('.')}.")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(TOO_LARGE)


def _to_rgb(picture: Pillow.Image, at_least: int | None) -> Image:
    if picture.has_transparency_data:
        black = Pillow.new("RGBA", picture.size, "black")
        picture = Pillow.alpha_composite(black, picture.convert("RGBA"))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    if at_least and (factor := min(picture.size) // at_least) > 1:
        picture = picture.reduce(factor)
    return np.array(picture)


def _is_deep(file: ImageFile.ImageFile) -> bool:
    """Whether samples exceed 8 bits. Pillow would clip grey ones and drop colour's low byte."""
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        return bool(max(file.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8)
    if file.format == "PNG":
        return ";16" in str(file.tile[0].args)
    if file.format == "PPM":
        layout = file.tile[0].args  # The raw mode, with the largest value unless that is 255.
        return file.mode == "I" or (isinstance(layout, tuple) and layout[-1] > 255)
    return False


def _decode_deep(path: Path, file: ImageFile.ImageFile) -> Pillow.Image:
    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("its pixel data is truncated or damaged")
    if samples.dtype != np.uint16:
        raise ValueError(f"its samples are {samples.dtype}; save it with 8 or 16 unsigned bits")
    picture = Pillow.fromarray(_to_8_bits(samples if samples.ndim == 2 else samples[..., 2::-1]))
    if samples.ndim == 3 and samples.shape[2] == 4:
        picture.putalpha(Pillow.fromarray(_to_8_bits(samples[..., 3])))
    if file.format != "TIFF":  # OpenCV turns a TIFF upright itself.
        picture.info = {"exif": file.info.get("exif", b"")}
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _decode_dicom(path: Path) -> Pillow.Image:
    try:
        import pydicom
        from pydicom.pixels.processing import apply_color_lut
    except ImportError:
        raise ValueError("DICOM needs an extra: pip install pydicom") from None

    dataset = pydicom.dcmread(path)
    if "PixelData" not in dataset:
        raise ValueError("it has no pixel data")
    _check_size(dataset.Columns, dataset.Rows)
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it holds {frames} frames, not one photograph")
    samples, bits = dataset.pixel_array, dataset.BitsStored  # pydicom turns YBR into RGB.
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        samples, bits = apply_color_lut(samples, dataset), 16
    elif dataset.PhotometricInterpretation == "MONOCHROME1":
        return ImageOps.invert(Pillow.fromarray(_to_8_bits(samples, bits)))
    return Pillow.fromarray(_to_8_bits(samples, bits))


def _to_8_bits(samples: Array, bits: int = 16) -> Array:
    if bits == 16:  # Cameras put 8 or 12 bits into 16 without saying so.
        brightest = samples.max()
        bits = next(depth for depth in (8, 12, 16) if brightest < 2**depth)
    return cv2.convertScaleAbs(samples.clip(min=0), alpha=255 / (2**bits - 1))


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

    # Opening wipes out strokes and specks, and parts a label from the rim that it touches.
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
