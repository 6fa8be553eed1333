"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Benchmark = Annotated[
    str, Argument(metavar="BENCHMARK", help="A registered name, such as mured, or a TOML file.")
]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The data folder. Without it, open data is downloaded.")
]
Workdir = Annotated[Path, Option(metavar="DIR", help="Where results and caches are kept.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, such as epochs=5, head.layers=2 or dataset.hold_out=idrid.",
    ),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    from harness.config.options import parse_pairs, parse_value

    return {key: parse_value(text) for key, text in parse_pairs("--set", pairs or []).items()}
