"""The token of a Ray that we start. Left alone, Ray would keep a lasting one in `~/.ray`."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def private_token(folder: Path) -> Iterator[None]:
    """Make a Ray that starts in this block require a new token, which is kept in `folder`.

    The user's own settings, which may be for a cluster, apply again afterwards.
    """
    (path := folder / "token").touch(0o600)
    path.write_text(secrets.token_hex(32), encoding="ascii")
    ours = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(path), "RAY_AUTH_TOKEN": None}
    theirs = {name: os.environ.get(name) for name in ours}
    _apply(ours)
    try:
        yield
    finally:
        _apply(theirs)


def _apply(variables: Mapping[str, str | None]) -> None:
    """Ray reads them once in a process, unless it is told to forget them."""
    from ray._private.authentication_test_utils import reset_auth_token_state

    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    reset_auth_token_state()
