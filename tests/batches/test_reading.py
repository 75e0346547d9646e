"""Files as people save them, read without a server."""

import asyncio
import csv
import io
import json
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offpath.batches import upload
from offpath.batches.cells import Column
from offpath.batches.options import ReadingOptions
from offpath.batches.rows import MAX_ROW_CHARS, BadUpload
from offpath.toolkit import Context, Toolbox
from offpath.toolkit.definitions.functions import FunctionTool
from offpath.toolkit.options import Options

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def order(order_id: int, sku: str, quantity: int = 1):
    """Order."""


def typed(
    whole: int = 0,
    number: float = 0,
    money: Decimal = Decimal(),
    text: str = "",
    flag: bool = False,
    day: date | None = None,
    moment: datetime | None = None,
    clock: time | None = None,
    due: date | str = "",
    when: datetime | time | int = 0,
    label: Literal["none"] | str = "",
    size: Literal["Small", "Large"] = "Small",
    limit: int | Literal["all"] = 0,
    tags: list[str] | None = None,
    ids: list[int] | None = None,
):
    """Take one of each."""


def nullable(name: str, note: str | None):
    """Take a note that must be given, but may be null."""


TOOLBOX = Toolbox({f.__name__: FunctionTool(f, Options(), "here") for f in (order, typed, nullable)})


def read(content, form="csv", tool="order", **options):
    """The arguments of each row."""
    content = content.encode() if isinstance(content, str) else content
    options = ReadingOptions(tool=tool, **options)

    async def run():
        async with upload.opened(io.BytesIO(content), form, options) as source:
            if form == "json":
                await upload.options_in_document(source)
            parts = upload.Upload(source, form, options, TOOLBOX, Context()).parts()
            return [json.loads(row.arguments) async for part in parts for row in part if not row.error]

    return asyncio.run(run())


def refusal(*arguments, **options):
    with pytest.raises(BadUpload) as caught:
        read(*arguments, **options)
    return caught.value


def cell(column, text, delimiter=",", **options):
    return read(f'{column}{delimiter}x\n"{text}"{delimiter}y\n', tool="typed", **options)[0][column]


@pytest.mark.parametrize(
    "content",
    [
        "order_id,sku,quantity\n1,007,2\n2,é,\n",
        "\ufefforder_id,sku,quantity\r\n1,007,2\r\n2,é,",
        "order_id,sku,quantity\r1,007,2\r2,é,\r",
        "order_id;sku;quantity\n1;007;2\n2;é;\n",
        "order_id\tsku\tquantity\n1\t007\t2\n2\té\t\n",
        "sep=;\norder_id;sku;quantity\n1;007;2\n2;é;\n",
        "\n\norder_id,sku,quantity\n\n1,007,2\n,,\n  \n2,é,\n\n",
        ' Order ID , "SKU",Quantity\n 1 , "007", 2\n2,é, \n',
        "Orders, March\n\nnote,QUANTITY,sku,OrderId,,\nx,2,007,1,,\n,,é,2,,\n",
        "order_id,sku,quantity\n1,007,2,,\n2,é\n",
    ],
)
def test_every_way_of_saving_a_table_gives_the_same_calls(content):
    assert read(content) == [{"order_id": 1, "sku": "007", "quantity": 2}, {"order_id": 2, "sku": "é"}]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "windows-1252", "utf-8-sig"])
def test_a_stated_encoding_is_used(encoding):
    assert read("order_id,sku\n1,é€\n".encode(encoding), encoding=encoding) == [{"order_id": 1, "sku": "é€"}]


@pytest.mark.parametrize(
    ("saved", "stated", "cause"),
    [
        ("windows-1252", None, "line 3: the file is not in the encoding UTF-8"),
        ("utf-16-le", "utf-8", "encoding=utf-16-le"),
        ("windows-1252", "utf-16", "not in the encoding UTF-16"),
    ],
)
def test_a_file_in_another_encoding_is_refused_even_when_skipping(saved, stated, cause):
    fault = refusal("order_id,sku\n1,a\n2,é\n".encode(saved), encoding=stated, on_invalid="skip")
    assert fault.code == "wrong_encoding"
    assert cause in str(fault)


@pytest.mark.parametrize(
    ("form", "head", "row", "tail"),
    [("csv", "order_id,sku\n", "1,%s\n", ""), ("json", '{"calls":[', '{"arguments":{"order_id":1,"sku":"%s"}},', "]}")],
)
def test_the_encoding_is_checked_however_far_in_the_first_accent_comes(form, head, row, tail):
    content = head + row % ("x" * 1000) * 300 + (row % "café").removesuffix(",") + tail

    assert read(content.encode("cp1252"), form, encoding="cp1252")[-1]["sku"] == "café"
    assert "not in the encoding UTF-8" in str(refusal(content.encode("cp1252"), form))


@pytest.mark.parametrize(
    "content",
    ["field,value\nwhole,1\n2,3\n", "field,value\nother,\nwhole,1\n2,3\n", "word\nhalf\nwhole\n2\n"],
)
def test_a_row_that_happens_to_name_an_argument_is_not_taken_for_the_header(content):
    assert "line 1: no column is an argument" in str(refusal(content, tool="typed"))


@pytest.mark.parametrize("content", ["Stock\nwhole\n2\n", "Stock\nMarch\nwhole,note\n2,\n", "By,Ada\n\nwhole\n2\n"])
def test_titles_above_the_header_are_passed_over(content):
    assert read(content, tool="typed") == [{"whole": 2}]


def test_cells_follow_the_references_of_an_outside_schema():
    schema = {
        "definitions": {"a/count": {"type": "integer"}},
        "properties": {
            "low": {"$ref": "#/definitions/a~1count"},
            "high": {"$ref": "#/properties/low"},
            "step": {"allOf": [{"$ref": "#/properties/low"}], "description": "How far apart."},
        },
    }

    assert [Column([each], schema, ReadingOptions()).read("5") for each in schema["properties"].values()] == [5, 5, 5]


@pytest.mark.parametrize(
    ("column", "text", "options", "value"),
    [
        ("whole", "007", {}, 7),
        ("whole", "12.0", {}, 12),
        ("whole", "−1 234", {}, -1234),
        ("whole", "1,234,567", {}, 1234567),
        ("whole", "12345678901234567890123", {}, 12345678901234567890123),
        ("whole", "1.000", {"decimal": "comma"}, 1000),
        ("number", "1.234", {"decimal": "point"}, 1.234),
        ("number", "1,5", {}, 1.5),
        ("number", "0,125", {}, 0.125),
        ("number", "1.234,5", {}, 1234.5),
        ("number", "1,234.5", {}, 1234.5),
        ("number", "1,234", {"decimal": "point"}, 1234),
        ("number", "1,234", {"decimal": "comma"}, 1.234),
        ("number", "1.5E-3", {}, 0.0015),
        ("money", "1.234,10", {}, "1234.10"),
        ("text", "1,234", {}, "1,234"),
        ("text", "two\r\nlines", {}, "two\r\nlines"),
        ("text", "null", {}, "null"),
        ("flag", "TRUE", {}, True),
        ("flag", "no", {}, False),
        ("day", "2024/2/1", {}, "2024-02-01"),
        ("day", "13/02/2024", {}, "2024-02-13"),
        ("day", "01/02/2024", {"date_order": "dmy"}, "2024-02-01"),
        ("day", "01/02/2024", {"date_order": "mdy"}, "2024-01-02"),
        ("day", "1-Feb-2024", {}, "2024-02-01"),
        ("moment", "2/13/2024 12:05 AM", {}, "2024-02-13T00:05:00"),
        ("moment", "2024-02-13T10:00:00.5+02:00", {}, "2024-02-13T10:00:00.5+02:00"),
        ("due", "13/02/2024", {}, "2024-02-13"),
        ("due", "tomorrow", {}, "tomorrow"),
        ("when", "9:30", {}, "09:30:00"),
        ("when", "5", {}, 5),
        ("label", "None", {}, "None"),
        ("clock", "1:30 pm", {}, "13:30:00"),
        ("size", "large ", {}, "Large"),
        ("limit", "ALL", {}, "all"),
        ("limit", "5", {}, 5),
        ("tags", '[""a""]', {}, ["a"]),
    ],
)
def test_a_cell_becomes_what_its_argument_declares(column, text, options, value):
    found = cell(column, text, **options)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("column", "text", "options", "cause"),
    [
        ("number", "1,234", {}, "ambiguous: 1234 with decimal=point, or 1.234 with decimal=comma"),
        ("number", "1.234", {"delimiter": ";"}, "ambiguous"),
        ("money", "1,234", {}, "ambiguous"),
        ("whole", "1.000", {}, "ambiguous"),
        ("number", "1,5", {"decimal": "point"}, "not a number with a decimal point"),
        ("number", "NaN", {}, "not a number"),
        ("number", "1e999", {}, "too large"),
        ("number", "12%", {}, "not a number"),
        ("whole", "1.5", {}, "not a whole number"),
        ("whole", "1.23457E+15", {}, "may have dropped digits"),
        ("day", "01/02/2024", {}, "2024-02-01 with date_order=dmy, or 2024-01-02 with date_order=mdy"),
        ("day", "13/02/24", {}, "2024-02-13 with date_order=dmy, or 2013-02-24 with date_order=ymd"),
        ("day", "13/02/2024", {"date_order": "mdy"}, "not a day in the calendar"),
        ("moment", "45123", {}, "not a date"),
        ("flag", "maybe", {}, "not true or false"),
        ("size", "huge", {}, "'Small' or 'Large'"),
        ("tags", "a, b", {}, "not JSON"),
    ],
)
def test_a_cell_that_is_ambiguous_or_wrong_is_named_with_its_cause(column, text, options, cause):
    with pytest.raises(BadUpload) as caught:
        cell(column, text, **options)
    [problem] = caught.value.problems
    assert (problem.line, problem.column) == (2, column)
    assert cause in problem.cause


def test_an_empty_cell_is_null_where_an_argument_must_be_given_but_may_be_null():
    assert read("name,note\na,\n", tool="nullable") == [{"name": "a", "note": None}]


def test_problems_give_the_files_own_lines_and_headings():
    fault = refusal('Order ID,sku\n1,"two\nlines"\n\nx,a\n2,\n3,a,b\nOrder ID,sku\n')
    assert [problem[:2] for problem in fault.problems] == [(5, "Order ID"), (6, "sku"), (7, None)]
    assert str(fault).startswith("3 rows are invalid")


def test_a_file_full_of_bad_rows_is_refused_with_the_first_of_them():
    fault = refusal("order_id,sku\n" + "x,a\n" * 100)
    assert (fault.code, len(fault.problems)) == ("invalid_rows", 20)


@pytest.mark.parametrize(
    ("form", "content", "cause"),
    [
        ("csv", "", "it is empty"),
        ("csv", "order_id,sku\n", "no rows"),
        ("csv", "1,a\n2,b\n", "needs a column for order_id, sku; the header has: 1, a"),
        ("csv", "order_id,sku,SKU\n1,a,b\n", "more than one column is for sku"),
        ("csv", 'order_id,sku\n1,a\n2,"b\n3,c\n', "line 3: a quote is never closed"),
        ("csv", b"PK\x03\x04\x14\x00", "save it as CSV"),
        ("json", "[]", "no rows"),
        ("json", "5", "must be a list of calls"),
        ("json", "{}", 'no "calls"'),
        ("json", '{"calls": [{"arguments": {}},\n{"argu', "line 2: it is not valid JSON"),
        ("json", '{"calls": [{"arguments": {}}', "ends too early"),
        ("json", '{"calls": [{},]}', "a comma is followed by nothing"),
        ("json", '{"calls": [], "calls": []}', "twice"),
        ("json", '{"calls": []} {"calls": []}', "application/jsonl"),
    ],
)
def test_a_broken_file_is_refused_whole_even_when_skipping(form, content, cause):
    assert cause in str(refusal(content, form, on_invalid="skip"))


@pytest.mark.parametrize(
    ("form", "template"),
    [("csv", "order_id,sku\n1,%s\n"), ("jsonl", '\n{"a": "%s"}\n'), ("json", '{"calls": [\n{"a": "%s"}]}')],
)
@pytest.mark.parametrize("times", [1, 4])
def test_a_row_past_the_limit_is_refused(form, template, times):
    fault = refusal(template % ("x" * MAX_ROW_CHARS * times), form)
    assert (fault.code, fault.problems[0].line) == ("upload_too_large", 2)


def test_more_rows_than_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(upload, "MAX_ROWS", 2)
    assert len(read("order_id,sku\n1,a\n2,b\n")) == 2
    assert refusal("order_id,sku\n1,a\n2,b\n3,c\n").code == "upload_too_large"


def test_bad_json_lines_are_listed_by_line_and_field():
    lines = ["{", "[]", '{"tool": "ordr"}', '{"args": {}}', '{"arguments": {"order_id": true, "sku": "a"}}']
    problems = refusal("\n".join(lines), "jsonl").problems
    assert {problem[:2] for problem in problems} >= {(1, None), (2, None), (3, "tool"), (4, "args"), (5, "order_id")}
    assert "nearest: order" in problems[2].cause


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_unicode_text_needs_no_stated_encoding(encoding):
    assert read("order_id\tsku\r\n1\té€\r\n".encode(encoding)) == [{"order_id": 1, "sku": "é€"}]


@pytest.mark.parametrize("form", ["json", "jsonl"])
@pytest.mark.parametrize("flat", [False, True])
def test_a_json_array_holds_calls_or_their_arguments(form, flat):
    rows = [{"order_id": 1, "sku": "a"}, {"order_id": 2, "sku": "b"}]
    assert read(json.dumps(rows if flat else [{"arguments": row} for row in rows], indent=1), form) == rows


def test_flat_json_lines_need_the_tool_and_never_override_another():
    line = '{"order_id": 1, "sku": "a", "custom_id": "c"}'
    assert read(line, "jsonl") == [{"order_id": 1, "sku": "a"}]
    assert "tool=NAME" in str(refusal(line, "jsonl", tool=None))
    assert "no such field" in str(refusal('{"tool": "typed", "order_id": 1, "sku": "a"}', "jsonl"))


def test_a_json_document_larger_than_the_buffer_is_read_whole():
    rows = [{"order_id": number, "sku": "é" * 300_000} for number in range(12)]
    assert read(json.dumps({"calls": [{"arguments": row} for row in rows]}, ensure_ascii=False), "json") == rows


words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12).filter(str.strip)
orders = st.lists(st.fixed_dictionaries({"order_id": st.integers(), "sku": words}), min_size=1, max_size=5)


@quick
@given(orders, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sampled_from([None, 1]))
def test_what_is_written_in_any_format_is_read_back(rows, delimiter, newline, indent):
    table = io.StringIO()
    writer = csv.DictWriter(table, rows[0], delimiter=delimiter, lineterminator=newline, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    calls = [{"tool": "order", "arguments": row} for row in rows]
    assert read(table.getvalue()) == rows
    assert read(newline.join(json.dumps(call, ensure_ascii=False) for call in calls), "jsonl") == rows
    assert read(json.dumps({"calls": calls}, indent=indent), "json") == rows


pieces = st.sampled_from([*'{}[]",;:\n\r\t\\ 1.-eé\0', '"calls"', "whole", "day", "number", '"\\ud800"', "NaN", "2024"])


@quick
@given(st.lists(pieces, max_size=25), st.sampled_from(["", "whole,day,number,clock\n", '{"calls":[']))
def test_any_text_is_read_or_refused_with_a_cause(parts, start):
    for form in ("csv", "jsonl", "json"):
        try:
            rows = read(start + "".join(parts), form, "typed")
        except BadUpload as fault:
            assert str(fault)
        else:
            assert all(TOOLBOX.tools["typed"].validate(row) for row in rows)
