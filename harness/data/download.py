"""Downloads and extracts zip archives."""

import errno
import hashlib
import shutil
import zlib
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile

from harness.data.folders import files_under, matching_paths
from harness.data.remote import RemoteArchive
from harness.errors import UserError
from harness.storage.files import PARTIAL
from harness.storage.keys import key_of
from harness.storage.locks import locked
from harness.terminal import progress, say

MAX_GIGABYTES: float = 30
"""The most that one archive may expand to."""


class _NoRoomError(UserError):
    """The archive may be sound, but the disk is too full for its content."""


def download_archive(url: str, folder: Path, known_hash: str | None = None) -> None:
    """Put the content of the zip archive at `url`, and of those directly inside it, in `folder`.

    `known_hash` is the archive's, such as `md5:...`.
    """
    say(f"Downloading {url}")
    folder.mkdir(parents=True, exist_ok=True)
    kept = _outlasting(folder) / f"{PARTIAL}{key_of(url)[:8]}"  # `harness clean` removes it
    with locked(Path(f"{kept}.lock"), "Waiting for another command's download."):
        archive = RemoteArchive(url, kept).fetch()
        try:
            if known_hash:
                check_hash(archive, known_hash, what=f"The download of {url}")
            extract_archive(archive, folder, what=f"the download of {url}")
        except UserError as error:
            if not isinstance(error, _NoRoomError):
                shutil.rmtree(kept)  # A bad archive is not worth resuming.
            raise
        shutil.rmtree(kept)
    for inner in matching_paths(files_under(folder), "*.zip"):
        extract_archive(inner, inner.with_suffix(""), what=inner.name)
        inner.unlink()


def _outlasting(folder: Path) -> Path:
    """Where to keep a partial download, so that the next command can resume it.

    That is `folder`, unless it lies in the scratch folder of an `atomic` write, which a failure
    deletes. Then it is the scratch folder's parent.
    """
    return next((path.parent for path in folder.parents if path.name.startswith(PARTIAL)), folder)


def check_hash(path: Path, known_hash: str, what: str) -> None:
    """Raise an error unless the file's hash is `known_hash`, written as in `md5:...`."""
    algorithm, _, expected = known_hash.partition(":")
    with path.open("rb") as file:
        # Systems in FIPS mode refuse MD5 otherwise.
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    if (found := digest.hexdigest()) != expected:
        raise UserError(
            f"{what} is not the published file: its {algorithm} hash is {found}, not {expected}."
        )


def extract_archive(archive: Path, folder: Path, what: str) -> None:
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
        no_room = _NoRoomError(
            f"Can't extract {what}: the disk of {folder} lacks the {size:.1f} GB that it needs."
        )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if size > shutil.disk_usage(folder).free / 1e9:
                raise no_room
            for member in progress(members, "Extracting", len(members)):
                zipped.extract(member, folder)
        # RuntimeError stands for a password or an unknown compression method.
        except (BadZipFile, EOFError, OSError, RuntimeError, zlib.error) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise no_room from None
            raise _refusal(what, str(error)) from None


def archive_checksums(archive: Path) -> dict[str, tuple[int, int]]:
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
