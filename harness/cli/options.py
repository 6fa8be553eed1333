"""The arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from harness.errors import UserError

if TYPE_CHECKING:
    from harness.api import DataOptions, RecipeOptions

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


def data_options(
    data: Data,
    settings: Settings,
    plugins: Plugins,
    workdir: Workdir,
    split: Split = None,
    cache_dir: CacheDir = None,
) -> "DataOptions":
    from harness.config.options import parse_pairs, parse_value

    pairs = parse_pairs("--set", settings or []).items()
    return {
        "data": data,
        "settings": {key: parse_value(text) for key, text in pairs},
        "plugins": plugins or [],
        "workdir": workdir,
        "split": split,
        "cache_dir": cache_dir,
    }


def recipe_options(
    only: Only, fidelity: Fidelity, substitutes: Substitutes, others: "DataOptions"
) -> "RecipeOptions":
    from harness.config.options import parse_pairs

    names = [name.strip() for text in only or [] for name in text.split(",") if name.strip()]
    if only and not names:
        raise UserError(f"--only takes the names of recipes, as in a,b; got {only[0]!r}.")
    return {
        **others,
        "only": names,
        "fidelity": fidelity,
        "substitutes": parse_pairs("--substitute", substitutes or []),
    }


def parse_values(pairs: list[str] | None) -> dict[str, list[Any]]:
    from harness.config.options import parse_pairs, parse_value

    lists = parse_pairs("--vary", pairs or []).items()
    return {key: [parse_value(word.strip()) for word in text.split(",")] for key, text in lists}
