"""A picture of the pairs, to check them by eye."""

from collections.abc import Sequence
from pathlib import Path

import PIL.Image
from PIL import ImageDraw, ImageOps

from harness.data.duplicates.find import Pair
from harness.data.images import field_of_view, read_image
from harness.storage.files import atomic

TILE = 240
TEXT_HEIGHT = 30
MARGIN = 8
PAIRS_PER_ROW = 4
MOST_PAIRS = 200


def contact_sheet(
    pairs: Sequence[Pair], paths: Sequence[Path], captions: Sequence[str], out: Path
) -> None:
    """Write one JPEG of the first `MOST_PAIRS` pairs. There is a caption for each path."""
    shown = pairs[:MOST_PAIRS]
    width, height = 2 * TILE + MARGIN, TILE + TEXT_HEIGHT + MARGIN
    rows = -(-len(shown) // PAIRS_PER_ROW)
    sheet = PIL.Image.new("RGB", (PAIRS_PER_ROW * width, TEXT_HEIGHT + rows * height), "white")
    ImageDraw.Draw(sheet).text((MARGIN, MARGIN), f"{len(shown)} of {len(pairs)} pairs", "black")
    for place, pair in enumerate(shown):
        row, column = divmod(place, PAIRS_PER_ROW)
        left, top = column * width, TEXT_HEIGHT + row * height
        first = _tile(paths[pair.first], f"{captions[pair.first]}\n{pair.kind}")
        sheet.paste(first, (left, top))
        sheet.paste(_tile(paths[pair.second], captions[pair.second]), (left + TILE, top))
    with atomic(out) as scratch:
        sheet.save(scratch, "JPEG", quality=85)


def _tile(path: Path, caption: str) -> PIL.Image.Image:
    image = read_image(path, at_least=TILE)
    tile = PIL.Image.new("RGB", (TILE, TILE + TEXT_HEIGHT))
    tile.paste(ImageOps.pad(PIL.Image.fromarray(image[field_of_view(image)]), (TILE, TILE)))
    ImageDraw.Draw(tile).text((2, TILE + 1), caption, "white")
    return tile
