import re
import runpy
from pathlib import Path

import pytest

from harness import api, plugin

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_reference_is_current_and_has_every_name():
    page = runpy.run_path(ROOT / "docs" / "make_reference.py")["page"]()
    assert page == (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    jobs = [
        name for name, one in vars(api).items() if getattr(one, "__module__", "") == api.__name__
    ]
    listed = set(re.findall(r"^- `(?:class )?(\w+)", page, re.MULTILINE))
    assert listed >= {name for name in [*plugin.__all__, *jobs] if name[0] != "_"}


def test_every_name_for_plugins_can_be_imported():
    assert all(getattr(plugin, name) is not None for name in plugin.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    linked = [page.parent / link for link in re.findall(r"\]\((?!http)([\w./-]+)[#)]", text)]
    named = re.findall(r"`((?:harness|plugins|benchmarks|tests|docs)/[\w./-]*)`", text)
    assert [path for path in [*linked, *map(ROOT.joinpath, named)] if not path.exists()] == []


def test_the_tutorial_shows_the_baseline_strategy_as_it_is():
    source = (ROOT / "plugins/harness_plugins/strategies/tpe.py").read_text()
    assert source[source.index("class Tpe") :] in (ROOT / "docs" / "plugins.md").read_text()
