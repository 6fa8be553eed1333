"""Images that show the same eye, judged by pixels alone."""

from harness.data.duplicates.find import Pair, UnreadableImagesError, find_duplicates
from harness.data.duplicates.sheet import contact_sheet

__all__ = ["Pair", "UnreadableImagesError", "contact_sheet", "find_duplicates"]
