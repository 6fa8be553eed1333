"""The hooks through which a package registers what it offers. They do nothing else."""

from collections.abc import Iterable
from pathlib import Path

import pluggy

from harness.interfaces.component import Component

hookimpl = pluggy.HookimplMarker("harness")
hookspec = pluggy.HookspecMarker("harness")


@hookspec
def harness_components(kind: str) -> Iterable[type[Component]]:
    """Return component classes. Take `kind` only to put off importing the other kinds."""
    raise NotImplementedError


@hookspec
def harness_benchmarks() -> Iterable[Path]:
    """Return benchmark files. Each is registered under its name without `.toml`."""
    raise NotImplementedError
