from datetime import datetime

import numpy as np
import openpyxl
import pytest

from harness.data import tables
from harness.data.tables import flags, read_table
from harness.errors import UserError

CLEAN = "id,finding,DR\n007,Ödem,1\n1e5,œdème,\nNA,± °,0\n"
CELLS = [["007", "Ödem", "1"], ["1e5", "œdème", ""], ["NA", "± °", "0"]]


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "labels.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "declared delimiter": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Grading, second round\n\n" + CLEAN,
    "padded title": "Grading,,\nExported by,me,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "stray columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "stray value": CLEAN.replace("\n", ",\n").replace("1,\n", "1,see notes\n"),
    "spaces": CLEAN.replace(",", "\xa0 , "),
    "repeated header": CLEAN + "id,finding,DR\n",
}


@pytest.mark.parametrize("columns", [(), ("id", "DR")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(save, form, columns):
    table = read_table(save(FORMS[form]), columns)
    assert list(table.columns) == ["id", "finding", "DR"]
    assert table.values.tolist() == CELLS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["Ödem", "São Paulo", "blå", "± °", "€ ½", "größe"])
def test_short_western_tables_keep_their_letters(save, word, encoding):
    assert read_table(save(f"id,x\n1,{word}\n".encode(encoding)))["x"].item() == word


def test_the_delimiter_is_not_the_mark_within_cells(save):
    assert read_table(save("id;p\na;0,5\nb;0,25\n"))["p"].tolist() == ["0,5", "0,25"]
    assert read_table(save("id,l\na,DR;AMD;MH\nb,DR;MH;X\n"))["l"].iloc[0] == "DR;AMD;MH"


def test_columns_come_back_as_asked_and_rows_keep_their_lines(save):
    table = read_table(save('title\nLEFT Eye;right \n"a\nb";c\n\nd;e\n'), ["lefteye", "Right"])
    assert list(table.columns) == ["lefteye", "Right"]
    assert list(table.index) == [3, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,grade\na,1\n", "Unknown column .* 'id'"),
        ("id,DR,dr\na,1,0\n", "columns 2 and 3 are both called"),
        ("id,p\na,0.5\nb,0,5\n", "line 3: 3 cells"),
        ('id,p\na,"1\nb,0\n', "line 2: check the quotation marks"),
        (b"\xd0\xcf\x11\xe0\0\0\0", "Save it as"),
    ],
)
def test_faults_are_named(save, content, message):
    with pytest.raises(UserError, match=message):
        read_table(save(content), ["id"])


def test_a_missing_or_huge_table_is_refused(save, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(tables, "MOST_BYTES", 10)
    with pytest.raises(UserError, match="the limit is"):
        read_table(save(CLEAN))


def test_workbook_cells_read_as_they_show(tmp_path):
    path = tmp_path / "labels.xlsx"
    rows = [["Study"], ["id", "n", "day"], ["007", 7.0, datetime(2024, 1, 2)], [8, 0.5, None]]
    book = workbook(path, notes=[["read me"]], data=rows)
    book["data"]["A4"].number_format = "000"
    book.save(path)
    table = read_table(path)
    assert table.values.tolist() == [["007", "7", "2024-01-02"], ["008", "0.5", ""]]
    assert list(table.index) == [3, 4]


def test_a_sheet_is_chosen_by_its_columns_or_its_name(tmp_path):
    path = tmp_path / "labels.xlsx"
    workbook(path, first=[["id", "a"], ["x", 1]], second=[["id", "b"], ["y", 2]])
    assert read_table(path, ["b"])["id"].item() == "y"
    assert read_table(path, sheet="first")["id"].item() == "x"
    with pytest.raises(UserError, match=r"several sheets.*first, second"):
        read_table(path, ["id"])


def test_an_empty_flag_is_unknown_and_a_wrong_one_is_named(save):
    path = save("id;DR;MH\na;1,0;no\nb;;TRUE\nc;0.0;2\n")
    table = read_table(path)
    np.testing.assert_equal(flags(table[:2], ["DR", "MH"], path), [[1, 0], [np.nan, 1]])
    with pytest.raises(UserError, match="line 4, column 'MH': '2'"):
        flags(table, ["DR", "MH"], path)
