"""What the names of columns, files and folders suggest."""

import re
from collections.abc import Iterable

EYES = [("left", "right"), ("os", "od"), ("l", "r"), ("le", "re")]

PATIENT = "patient patientid subject participant person case pid mrn pat paciente"
SITE = "site centre center hospital clinic source"
GRADE = "grade grading level severity stage icdr"
LABEL = f"{GRADE} label labels class diagnosis diagnoses disease finding findings target"
BACKGROUND = (
    f"{SITE} age sex gender male female eye side laterality date day time year visit camera"
    " device quality gradable ungradable grader note notes comment comments remarks width height"
    " fold id"
)
HEALTHY = "normal healthy control controls negative no non not nrg"


def per_eye(columns: Iterable[str], eyes: tuple[str, str]) -> dict[str, tuple[str, str]]:
    """The columns that exist once for each eye, as in {"DR {eye}": ("DR left", "DR right")}."""
    sides: list[dict[str, tuple[str, str]]] = []
    for eye in eyes:
        word = rf"(?<![A-Za-z])(?i:{eye})(?![a-z])|(?<=[a-z]){eye.title()}(?![a-z])"
        shapes = ((re.sub(word, "{eye}", column, count=1), column) for column in columns)
        sides.append({shape.casefold(): (shape, c) for shape, c in shapes if shape != c})
    left, right = sides
    return {shape: (c, right[folded][1]) for folded, (shape, c) in left.items() if folded in right}


def patient_pattern(files: Iterable[str]) -> str | None:
    """The pattern that finds the patient in names such as `17_left.jpg`, if all are like that."""
    sides = "|".join(side for eyes in EYES for side in eyes)
    pattern = rf"(?i)^(.+?)[-_ ](?:{sides})(?![a-z])"
    names = (file.replace("\\", "/").rpartition("/")[2] for file in files)
    return pattern if all(re.search(pattern, name) for name in names) else None
