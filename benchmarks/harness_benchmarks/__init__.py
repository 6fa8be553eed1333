"""The built-in benchmarks, one TOML file each."""

from pathlib import Path

from harness.plugin import hookimpl


@hookimpl
def harness_benchmarks() -> list[Path]:
    return list(Path(__file__).parent.glob("*.toml"))
