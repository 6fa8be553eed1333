"""The arguments that several commands take."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from harness.errors import UserError

Benchmark = Annotated[
    str, Argument(metavar="BENCHMARK", help="A registered name, such as mured, or a TOML file.")
]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The data folder. Without it, open data is downloaded.")
]
Workdir = Annotated[Path, Option(metavar="DIR", help="Where results and caches are kept.")]
CacheDir = Annotated[
    Path | None,
    Option(
        metavar="DIR", envvar="HARNESS_CACHE_DIR", help="Keep caches here, as on scratch space."
    ),
]
Split = Annotated[
    str | None, Option(metavar="NAME", help="Use the split of this name. A new name deals anew.")
]
Force = Annotated[
    bool,
    Option("--force", help="Replace files that the harness didn't write, or that were edited."),
]
Only = Annotated[list[str] | None, Option(metavar="RECIPE,...", help="Just these recipes.")]
Fidelity = Annotated[
    Literal["paper", "quick", "smoke"] | None,
    Option(help="The recipes' size. By default paper on a GPU, and quick on a CPU."),
]
Substitutes = Annotated[
    list[str] | None,
    Option("--substitute", metavar="OLD=NEW", help="Use another backbone for one. Rows say so."),
]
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


def api_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a command's `locals()` into keyword arguments for `harness.api`.

    It keeps the arguments that are fields of `Options`, and parses those that are given as text.
    """
    from harness.config.options import Options, parse_pairs, parse_value, split_commas

    options = {k: v for k, v in arguments.items() if k in Options.model_fields and v is not None}
    if settings := options.get("settings"):
        pairs = parse_pairs("--set", settings).items()
        options["settings"] = {key: parse_value(text) for key, text in pairs}
    if only := options.get("only"):
        options["only"] = [name for text in only for name in split_commas(text) if name]
        if not options["only"]:
            raise UserError(f"--only takes the names of recipes, as in a,b; got {only[0]!r}.")
    if substitutes := options.get("substitutes"):
        options["substitutes"] = parse_pairs("--substitute", substitutes)
    if vary := options.get("vary"):
        pairs = parse_pairs("--vary", vary).items()
        options["vary"] = {key: list(map(parse_value, split_commas(text))) for key, text in pairs}
    return options
