"""Writes `reference.md` from the docstrings: python docs/make_reference.py"""

import ast
import inspect
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import groupby, pairwise
from pathlib import Path

PAGE = Path(__file__).with_name("reference.md")
HEADING = """# Reference

`python docs/make_reference.py` writes this page from the docstrings. [Plugins](plugins.md) and
[Reviewing](reviewing.md) show these names in use.
"""


def statements(module: str, suffix: str = ".py") -> list[ast.stmt]:
    return ast.parse(Path(find_spec(module).origin).with_suffix(suffix).read_bytes()).body


def definitions(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """Each public name that the statements define, with its statement and docstring."""
    for node, following in pairwise([*body, ast.Pass()]):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                text = ast.get_docstring(node) or ""
            case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
                text = following.value.value if isinstance(following, ast.Expr) else ""
            case _:
                continue
        if not name.startswith("_") and name != "model_config":
            yield name, node, " ".join(inspect.cleandoc(text).split())


def signature(node: ast.stmt) -> str:
    if isinstance(node, ast.ClassDef):
        return f"class {node.name}({', '.join(map(ast.unparse, node.bases))})".removesuffix("()")
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(node)
    is_property = any("property" in ast.unparse(one) for one in node.decorator_list)
    form = ": " if is_property else f"({ast.unparse(node.args)}) -> "
    return node.name + form + ast.unparse(node.returns)


def entry(node: ast.stmt, text: str, depth: int = 0) -> Iterator[str]:
    yield f"{'  ' * depth}- `{signature(node)}` {text}".rstrip()
    for _, member, about in definitions(node.body if isinstance(node, ast.ClassDef) else []):
        yield from entry(member, about, depth + 1)


def lines() -> Iterator[str]:
    yield from (HEADING, "## harness.api\n")
    for _, node, text in definitions(statements("harness.api")):
        yield from entry(node, text)
    yield "\n## harness.plugin"
    imports = sorted(statements("harness.plugin", ".pyi"), key=lambda one: one.module)
    for module, own in groupby(imports, lambda one: one.module):
        offered = {alias.name for one in own for alias in one.names}
        yield f"\n### {module.rpartition('.')[2].replace('_', ' ').capitalize()}\n"
        for name, node, text in definitions(statements(f"harness.{module}")):
            if name in offered:
                yield from entry(node, text)


def page() -> str:
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
