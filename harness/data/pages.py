"""Tells the photograph in a TIFF or MPO file from the thumbnails and masks stored with it."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from PIL import Image as Pillow
from PIL.ExifTags import Base as Tag
from PIL.MpoImagePlugin import MpoImageFile
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

REDUCED, MASK = 1, 4
"""Bits of a TIFF page's NewSubfileType."""
FULL_SIZE = 0.5
"""A page with less than this share of the largest one's pixels is a preview."""


class Page(NamedTuple):
    """One image among those in a file."""

    offset: int
    pixels: int
    auxiliary: bool
    """Whether the file marks it as a preview or a mask."""


def full_size_pages(data: bytes) -> Iterator[bytes]:
    """Each page that may be the photograph, largest first, as a file whose first page it is."""
    if is_tiff(data):
        start, end = (8, 16) if _is_big(data) else (4, 8)
        pages = _full_size(list(_tiff_pages(data)))
        if pages[0].auxiliary and _is_big(data):  # Pillow can't read a BigTIFF's SubIFDs tag.
            raise ValueError("only its preview can be read; save the photograph on its own")
        for page in pages:
            offset = page.offset.to_bytes(end - start, "little" if data[:2] == b"II" else "big")
            yield data[:start] + offset + data[end:]
    elif data.startswith(b"\xff\xd8"):
        yield from (data[page.offset :] for page in _full_size(list(_jpeg_pages(data))))
    else:
        yield data


def is_tiff(data: bytes) -> bool:
    return data[:4] in PREFIXES


def tiff_tags(data: bytes, offset: int | None = None) -> ImageFileDirectory_v2:
    """The tags of the page at `offset`, or of the first. Pillow can't open every kind of page."""
    tags, stream = _header(data), BytesIO(data)
    stream.seek(offset or tags.next)
    tags.load(stream)
    if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
        raise ValueError("it is truncated or damaged")
    return tags


def _full_size(pages: list[Page]) -> list[Page]:
    pages = [page for page in pages if not page.auxiliary] or pages
    pages.sort(key=lambda page: -page.pixels)
    return [page for page in pages if page.pixels >= FULL_SIZE * pages[0].pixels]


def _is_big(data: bytes) -> bool:
    return data[2] == 43  # BigTIFF, whose offsets have 8 bytes


def _header(data: bytes) -> ImageFileDirectory_v2:
    return ImageFileDirectory_v2(data[: 16 if _is_big(data) else 8])


def _tiff_pages(data: bytes) -> Iterator[Page]:
    """Every page: those in the main chain, and those in SubIFDs, as below a camera's thumbnail."""
    offsets = [_header(data).next]
    for offset in offsets:
        tags = tiff_tags(data, offset)
        auxiliary = tags.get(Tag.NewSubfileType, 0) & (REDUCED | MASK)
        yield Page(offset, tags[Tag.ImageWidth] * tags[Tag.ImageLength], bool(auxiliary))
        below = tags.get(Tag.SubIFDs, ())
        linked = (*(below if isinstance(below, tuple) else [below]), tags.next)
        offsets += [other for other in linked if other and other not in offsets]


def _jpeg_pages(data: bytes) -> Iterator[Page]:
    with Pillow.open(BytesIO(data), formats=["JPEG"]) as file:
        yield Page(0, file.width * file.height, auxiliary=False)
        if not isinstance(file, MpoImageFile) or not file.mpinfo:
            return
        mode = file.mode
        for frame, entry in enumerate(file.mpinfo[0xB002][1:], 1):
            # Editors drop the further images and keep their index.
            with suppress(ValueError, SyntaxError, OSError):
                file.seek(frame)
                # Phones add grey maps of depth and gain.
                auxiliary = "Thumbnail" in entry["Attribute"]["MPType"] or file.mode != mode
                yield Page(file.offset, file.width * file.height, auxiliary)
