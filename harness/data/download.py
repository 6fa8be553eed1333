"""Downloads and extracts zip archives."""

import shutil
import zlib
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile

import pooch

from harness.data.folders import files_under, named
from harness.errors import UserError
from harness.terminal import progress, say

MAX_GIGABYTES: float = 30
"""The most that one archive may expand to."""


def download(url: str, folder: Path, known_hash: str | None = None) -> None:
    """Put the content of the zip archive at `url`, and of those directly inside it, in `folder`.

    `known_hash` is the archive's, such as `md5:...`.
    """
    say(f"Downloading {url}")
    folder.mkdir(parents=True, exist_ok=True)
    archive = folder / ".download.zip"
    try:
        # pooch.retrieve would log advice for programmers whenever no hash is known.
        pooch.HTTPDownloader(progressbar=True, chunk_size=2**18)(url, str(archive), None)
    except OSError as error:  # Those of `requests` too.
        raise UserError(f"The download of {url} failed: {error}") from None
    if known_hash:
        check_hash(archive, known_hash, what=f"The download of {url}")
    extract(archive, folder, what=f"the download of {url}")
    archive.unlink()
    for inner in named(files_under(folder), "*.zip"):
        extract(inner, inner.with_suffix(""), what=inner.name)
        inner.unlink()


def check_hash(path: Path, known_hash: str, what: str) -> None:
    algorithm, _, expected = known_hash.partition(":")
    if (found := pooch.file_hash(str(path), algorithm)) != expected:
        raise UserError(
            f"{what} is not the published file: its {algorithm} hash is {found}, not {expected}."
        )


def extract(archive: Path, folder: Path, what: str) -> None:
    """Extract a zip archive. Nothing is written outside `folder`, and no link is made."""
    with _open(archive, what) as zipped:
        members = zipped.infolist()
        for member in members:
            name = PureWindowsPath(member.filename)  # Knows both separators, and drives.
            if name.anchor or ".." in name.parts:
                raise _refusal(what, f"{member.filename} leads out of its folder")
        # zipfile never reads a member beyond the size that it declares.
        size = sum(member.file_size for member in members) / 1e9
        if size > MAX_GIGABYTES:
            raise _refusal(what, f"it expands to {size:.1f} GB; the limit is {MAX_GIGABYTES} GB")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if size > shutil.disk_usage(folder).free / 1e9:
                raise _refusal(what, f"the disk of {folder} lacks the {size:.1f} GB that it needs")
            for member in progress(members, "Extracting", len(members)):
                zipped.extract(member, folder)
        # RuntimeError stands for a password or an unknown compression method.
        except (BadZipFile, EOFError, OSError, RuntimeError, zlib.error) as error:
            raise _refusal(what, str(error)) from None


def checksums(archive: Path) -> dict[str, tuple[int, int]]:
    """Each member's size and CRC, as the archive lists them: quick at any size."""
    with _open(archive, str(archive)) as zipped:
        return {member.filename: (member.file_size, member.CRC) for member in zipped.infolist()}


def _open(archive: Path, what: str) -> ZipFile:
    try:
        return ZipFile(archive)
    except BadZipFile:
        raise _refusal(what, "it is incomplete, or not a zip archive") from None
    except OSError as error:
        raise _refusal(what, str(error)) from None


def _refusal(what: str, cause: str) -> UserError:
    return UserError(f"Can't extract {what}: {cause}.")
