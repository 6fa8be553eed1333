import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_oldest_constraints_are_the_declared_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["dicom"]
    floors = {re.sub(r"(\[.*\])?>=([^,]*).*", r"==\2", one) for one in declared}
    assert floors == set((ROOT / "constraints-oldest.txt").read_text().splitlines()[1:])
