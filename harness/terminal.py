"""Progress messages. They go to stderr, so that stdout holds results only."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

# Label names and paths are text, never markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """Show a line of progress, on stderr."""
    console.print(message)


def progress(items: Iterable[T], description: str, total: int) -> Iterable[T]:
    """The items, with a progress bar if someone is watching."""
    if not console.is_terminal:
        return items
    return track(items, description, total=total, console=console, transient=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
