"""`harness new`: an installable package with a working component and its test."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from harness.errors import UserError, unknown_name
from harness.registry import registry
from harness.storage.files import writing
from harness.storage.outputs import require_replaceable

KINDS = ("dataset", "sampler", "backbone", "head", "ensembler", "strategy")


def new_plugin(kind: str, name: str, parent: Path, *, force: bool = False) -> Path:
    """Returns the package's folder."""
    if kind not in KINDS:
        raise unknown_name("kind of plugin", kind, KINDS)
    if not re.fullmatch("[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UserError(f"A name is lower-case words and digits, such as my-head; got {name!r}.")
    require_replaceable(folder := parent / f"fundus-harness-{name}", force=force)
    if name in registry().components(kind):
        raise UserError(f"There is a {kind} named {name} already. Choose another name.")
    words = re.split("[-_]", name)
    module = "_".join(["fundus_harness", *words])
    in_recipes = f"--only densenet121,densenet201 --set {kind}={name}"
    values = {
        "kind": kind,
        "name": name,
        "module": module,
        "use": f"--search --trials 4 --strategy {name}" if kind == "strategy" else in_recipes,
        "cls": "".join(word.capitalize() for word in [*words, kind]),
    }
    templates = {
        f"{module}.py": f"{kind}.py.txt",
        f"test_{module}.py": "test.py.txt",
        "pyproject.toml": "pyproject.toml.txt",
        "README.md": "README.md.txt",
    }
    with writing(folder, force=force) as scratch:
        scratch.mkdir()
        for file, template in templates.items():
            text = files(__name__).joinpath(template).read_text()
            (scratch / file).write_text(Template(text).substitute(values))
    return folder
