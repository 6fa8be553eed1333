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
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="Load components from a file, with no packaging."),
]
Run = Annotated[
    str, Argument(metavar="RUN", help="A run id, or its start, or an exported model's folder.")
]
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


def parse_values(pairs: list[str] | None) -> dict[str, list[Any]]:
    from harness.config.options import parse_pairs, parse_value

    lists = parse_pairs("--vary", pairs or []).items()
    return {key: [parse_value(word.strip()) for word in text.split(",")] for key, text in lists}
