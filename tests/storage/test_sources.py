"""A key follows what code computes, and not its text."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import harness
from harness.execution import perform
from harness.search import run
from harness.storage.sources import source_files

CODE = '''"""A module."""
from harness.plugin import UserError, say

NAME = "first"
"""Its name."""

def scale(value):
    """Doubles."""
    if value < 0:
        raise UserError(f"{value} is negative.")
    say("Scaling")
    return 2 * value  # twice
'''


@pytest.fixture
def digests(tmp_path_factory, monkeypatch):
    def of(name, write):
        file = write(tmp_path_factory.mktemp("source"))
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__file__=str(file)))
        return source_files(name)

    return of


@pytest.mark.parametrize(
    "old, new, same",
    [
        ("# twice", "# two times", True),
        ("A module.", "Another.", True),
        ("Its name.", "The name.", True),
        ('    """Doubles."""\n', "", True),
        ("2 * value", "(\n2*value\n)", True),
        ("is negative", "is below 0", True),
        ("Scaling", "Doubling", True),
        ("2 * value", "3 * value", False),
        ("value < 0", "value <= 0", False),
        ("first", "second", False),
        ("{value}", "{(value := 0)}", False),
        ("    return", "        return", False),
    ],
)
def test_only_an_edit_of_the_code_changes_a_digest(digests, old, new, same):
    def module(code):
        return lambda folder: (file := folder / "mine.py").write_text(code) and file

    code = CODE.replace('    say("Scaling")\n', "") if "return" in old else CODE
    assert old in code
    edited = digests("mine", module(code.replace(old, new)))
    assert (edited == digests("mine", module(code))) == same


@pytest.mark.parametrize(
    "module, counts",
    [
        *[(name, False) for name in ("terminal", "errors", "storage/workspace", "tracking/store")],
        *[(name, False) for name in ("reporting/report", "search/logger", "execution/dispatch")],
        *[(name, True) for name in ("training/optimiser", "data/images", "interfaces/outcomes")],
        *[(name, True) for name in ("search/history", "execution/perform", "training/sizing")],
    ],
)
def test_a_searchs_key_covers_the_modules_that_compute_and_no_others(module, counts):
    assert (Path(harness.__file__).parent / f"{module}.py").exists()
    assert (
        f"harness/{module}.py" in source_files(run.__name__) | source_files(perform.__name__)
    ) == counts
