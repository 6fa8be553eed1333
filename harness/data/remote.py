"""Downloads a zip archive, with retries that resume where the last try stopped.

It uses urllib, as the clients that are known to work with Mendeley Data do.
"""

import json
import os
import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import HTTPCookieProcessor, HTTPSHandler, Request, build_opener
from zipfile import is_zipfile

from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from harness.errors import UserError
from harness.terminal import console, duration, say

USER_AGENT = "fundus-harness (a benchmarking tool for retinal images)"
"""Zenodo and Mendeley Data refuse clients that give only their HTTP library's name."""
TIMEOUT = 60
"""Seconds of silence after which a connection counts as dropped."""
PAUSES: tuple[float, ...] = (1, 2, 4, 8, 16)
"""Seconds to wait after each successive try that receives nothing new."""
LONGEST_PAUSE = 600
"""A server that asks for a longer wait ends the command."""
RETRIED_STATUSES = frozenset({408, 425, 429, *range(500, 600)})
UNREACHABLE = (socket.gaierror, ConnectionRefusedError, ssl.SSLCertVerificationError)
CHUNK = 2**18


class _Version(NamedTuple):
    """A remote file's ETag or date, and its size. They show whether a download can resume."""

    validator: str | None
    size: int | None


class _TemporaryError(Exception):
    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class RemoteArchive:
    """A resumable download of the zip archive at `url`. Partial data is kept in `folder`."""

    def __init__(self, url: str, folder: Path) -> None:
        from requests.utils import DEFAULT_CA_BUNDLE_PATH, requote_uri

        self.url, self.folder = requote_uri(url), folder
        self._partial, self._record = folder / "archive.part", folder / "version.json"
        self._answered = False
        # Some builds of Python find no certificates on the system.
        trusted = ssl.create_default_context()
        for bundle in DEFAULT_CA_BUNDLE_PATH, os.environ.get("REQUESTS_CA_BUNDLE"):
            if bundle and Path(bundle).is_file():
                trusted.load_verify_locations(bundle)
        self._opener = build_opener(HTTPSHandler(context=trusted), HTTPCookieProcessor())

    def fetch(self) -> Path:
        """Download whatever is missing, and return the archive's path."""
        whole, furthest, failures = self.folder / "archive.zip", self._held(), 0
        while not whole.exists():
            try:
                self._receive()
                self._partial.replace(whole)
            except _TemporaryError as error:
                advanced, furthest = self._held() > furthest, max(self._held(), furthest)
                failures = 0 if advanced else failures + 1
                if failures > len(PAUSES):
                    raise self._failure(f"{error}, {failures} times in a row") from None
                if error.pause > LONGEST_PAUSE:
                    raise self._failure(f"{error}; try again in {duration(error.pause)}") from None
                pause = max(error.pause, (0, *PAUSES)[failures])
                say(f"Trying again in {duration(pause)}: {error}.")
                time.sleep(pause)
        return whole

    def _held(self) -> int:
        """How many bytes have been downloaded so far."""
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _receive(self) -> None:
        response, start, version = self._open()
        with response:
            chunks = _chunks(response)
            if not start:  # A maintenance page must not replace what has arrived.
                chunks = chain([self._opening(chunks)], chunks)
                self.folder.mkdir(parents=True, exist_ok=True)
                self._partial.unlink(missing_ok=True)
                self._record.write_text(json.dumps(version))
            columns = *Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()
            with self._partial.open("ab") as file, Progress(*columns, console=console) as bar:
                task = bar.add_task("Downloading", total=version.size, completed=start)
                for chunk in chunks:
                    bar.advance(task, file.write(chunk))
        # http.client ends a body that is cut short without an error.
        if not (self._held() >= version.size if version.size else is_zipfile(self._partial)):
            raise _TemporaryError("the connection was dropped")

    def _open(self) -> tuple[HTTPResponse, int, _Version]:
        """A response, the offset at which its body starts, and the version of the file."""
        try:
            begun, start = _Version(*json.loads(self._record.read_bytes())), self._held()
        except (FileNotFoundError, ValueError):
            start = 0
        response = None
        if start:
            condition = {"If-Range": begun.validator} if begun.validator else {}
            response = self._request({"Range": f"bytes={start}-", **condition})
        if response and response.status == 206:
            span = re.match(r"bytes (\d+)-\d+/(\d+)?", response.headers.get("Content-Range", ""))
            # Not every server heeds If-Range.
            if span and int(span[1]) == start and _validator(response) in (begun.validator, None):
                size = int(span[2]) if span[2] else begun.size
                if begun.size in (size, None):
                    return response, start, begun._replace(size=size)
            response.close()
            response = None
        if (response := response or self._request({})) is None:
            raise self._failure("the server refused to send the whole file")
        return response, 0, _Version(_validator(response), response.length)

    def _request(self, headers: dict[str, str]) -> HTTPResponse | None:
        """Send a GET request. None if the server can't satisfy the range in `headers`."""
        request = Request(self.url, headers={"User-Agent": USER_AGENT, "Accept": "*/*", **headers})
        try:
            response: HTTPResponse = self._opener.open(request, timeout=TIMEOUT)
        except HTTPError as error:
            self._answered = True
            error.close()
            if error.code == 416:
                return None
            cause = f"the server answered {error.code} {error.reason}".strip()
            if error.code in RETRIED_STATUSES:
                raise _TemporaryError(cause, _seconds(error.headers.get("Retry-After"))) from None
            raise self._failure(cause) from None
        except (OSError, HTTPException) as error:
            reason = error.reason if isinstance(error, URLError) else error
            if isinstance(reason, UNREACHABLE) and not self._answered:
                raise self._failure(f"the server can't be reached ({reason})") from None
            raise _TemporaryError(f"the connection failed ({reason})") from None
        self._answered = True
        return response

    def _opening(self, chunks: Iterator[bytes]) -> bytes:
        """The first bytes, provided that they are an archive's."""
        opening = b""
        while len(opening) < 2:
            if not (chunk := next(chunks, b"")):
                raise _TemporaryError("the server sent no data")
            opening += chunk
        if opening.startswith(b"PK"):
            return opening
        if opening.decode("utf-8-sig", "replace").lstrip().startswith("<"):
            raise self._failure(
                "the server sent a web page, not a zip archive. It may want a login or a check "
                "for robots, or be down for maintenance: open the address in a browser"
            )
        raise self._failure("what the server sent is not a zip archive")

    def _failure(self, cause: str) -> UserError:
        message = f"The download of {self.url} failed: {cause}."
        if held := self._held():
            message += f" Run the same command again to resume after {held / 1e6:.1f} MB."
        return UserError(message)


def _chunks(response: HTTPResponse) -> Iterator[bytes]:
    try:
        while chunk := response.read1(CHUNK):
            yield chunk
    except (OSError, HTTPException):
        raise _TemporaryError("the connection was dropped") from None


def _validator(response: HTTPResponse) -> str | None:
    """The value for If-Range: a date or an ETag, but not a weak one (RFC 9110, 13.1.5)."""
    tag = response.headers.get("ETag")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified")


def _seconds(retry_after: str | None) -> float:
    """How long a Retry-After header asks to wait. It holds seconds or a date."""
    with suppress(ValueError):
        return int(retry_after or 0)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0
