"""Workbooks, written by another library than the one that reads them."""

import io
import sys
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest
import xlsxwriter

from offpath.batches import workbook

from .test_reading import read, refusal

FORMATS = {date: "dd/mm/yy", datetime: "m/d/yy h:mm", time: "h:mm"}


def book(**sheets):
    """A cell is a value, or a value with its format, or a formula with its result."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as written:
        for name, rows in sheets.items():
            sheet = written.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, more = cell if isinstance(cell, tuple) else (cell, FORMATS.get(type(cell), "General"))
                    if str(value).startswith("="):
                        sheet.write_formula(row, column, value, None, more)
                    else:
                        sheet.write(row, column, value, written.add_format({"num_format": more}))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("money", [1.234, "12,50", "1.250", 0.1 + 0.2, 1e-7], ["1.234", "12.50", "1250", "0.3", "0.0000001"]),
        ("whole", [3, 3.0, ("=1+1", 2), 5, ("=2+2", 4)], [3, 3, 2, 5, 4]),
        ("text", ["007", 7, (501, "00000"), date(2024, 3, 4)], ["007", "7", "00501", "2024-03-04"]),
        ("text", ["1 High St\r\nLeeds"], ["1 High St\r\nLeeds"]),
        ("day", [date(2024, 3, 4), "13/03/2024"], ["2024-03-04", "2024-03-13"]),
        ("moment", [datetime(2024, 3, 4, 10, 30)], ["2024-03-04T10:30:00"]),
        ("clock", [time(13, 30)], ["13:30:00"]),
        ("flag", [True, False], [True, False]),
    ],
)
def test_a_cell_keeps_the_value_that_the_workbook_stores(name, cells, values):
    content = book(Data=[["Report"], [], [name], *([cell] for cell in cells)], Empty=[])
    assert [row[name] for row in read(content, "xlsx", "typed")] == values


@pytest.mark.parametrize(
    ("cell", "cause"),
    [(("=1/0", "#DIV/0!"), "error"), (1234567890123456789, "digits may be lost"), ("Total", "looks like a total")],
)
def test_a_cell_that_cannot_be_trusted_is_named_by_its_row(cell, cause):
    [problem] = refusal(book(Data=[["text"], ["a"], [], [cell]]), "xlsx", "typed").problems
    assert problem.line == 4 and cause in problem.cause


def test_a_formula_that_was_never_computed_does_not_pass_for_empty():
    written, file = openpyxl.Workbook(), io.BytesIO()
    written.active.append(["text", "whole"])
    written.active.append(["a", "=1+1"])
    written.save(file)
    assert "formula with no saved value" in str(refusal(file.getvalue(), "xlsx", "typed"))


def test_cells_that_hold_only_formatting_are_not_kept():
    file, copy = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(file) as written:
        sheet = written.add_worksheet()
        sheet.write_column(0, 0, ["whole", "=1+1"])
        for row in (1, 50_000):
            sheet.write_blank(row, 16_383, None, written.add_format({"bold": True}))
    assert list(workbook.Sheet(file, None, copy).records()) == [(1, ["whole"]), (2, ["0"]), (3, [])]


def test_one_of_several_sheets_must_be_chosen():
    content = book(March=[["whole"], [3]], April=[["whole"], [4]])
    assert "state sheet=NAME, with one of: March, April" in str(refusal(content, "xlsx", "typed"))
    assert "no sheet named 'May'" in str(refusal(content, "xlsx", "typed", sheet="May"))
    assert read(content, "xlsx", "typed", sheet="april") == [{"whole": 4}]


def test_a_small_workbook_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100_000)
    file = io.BytesIO(book(Data=[["whole"], [3]]))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 100_000)
    assert len(file.getvalue()) < 10_000
    assert refusal(file.getvalue(), "xlsx", "typed").code == "upload_too_large"


@pytest.mark.parametrize(
    "content", [b"", b"whole\n3\n", book(Data=[["whole"], [3]])[:-200]], ids=["empty", "csv", "cut"]
)
def test_what_is_not_a_workbook_is_refused(content):
    assert "not an .xlsx workbook" in str(refusal(content, "xlsx", "typed"))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert 'pip install ".[xlsx]"' in str(refusal(book(Data=[["whole"], [3]]), "xlsx", "typed"))
