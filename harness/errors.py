"""The errors that are shown as a short message, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can put right. The message names the cause and the way out."""


class MissingWeightsError(UserError):
    """A backbone's pretrained weights can't be had."""


class FatalError(UserError):
    """It is no one recipe's fault, so it stops the command. The same command then resumes."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a wrong name, with the nearest right ones."""
    names = sorted(known)
    if close := get_close_matches(name, names):
        return UserError(f"Unknown {what} {name!r}. Did you mean {' or '.join(close)}?")
    return UserError(f"Unknown {what} {name!r}. Choose from: {first_few(names, 20) or 'nothing'}.")


def first_few(items: Sequence[str], most: int = 5) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def one_line(error: BaseException) -> str:
    """An error in one line."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
