"""PostgreSQL's exports, as a real psql writes them."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offpath.batches.postgres import read_array
from tests.celery_app.servers import needs_postgres, postgres

from .test_reading import quick, read, refusal

needs_psql = pytest.mark.needs("psql")
QUERY = r"""select * from (values
    ('"Zoë" \ 東京, C++', 1.250, true, timestamptz '2024-03-04 10:00:00.5+00', array['a b', 'c,"d'], array[1, 2], 7),
    (null, null, false, null, '{}', null, null)
) rows(text, money, flag, moment, tags, ids, whole)"""
CALLS = [
    {
        "text": '"Zoë" \\ 東京, C++',
        "money": "1.250",
        "flag": True,
        "moment": "2024-03-04T10:00:00.5+00:00",
        "tags": ["a b", 'c,"d'],
        "ids": [1, 2],
        "whole": 7,
    },
    {"flag": False, "tags": []},
]
FORMS = {
    "aligned": ["-c", "{}"],
    "boxed": ["-P", "border=2", "-c", "{}"],
    "unicode": ["-P", "linestyle=unicode", "-P", "border=2", "-c", "{}"],
    "timed": ["-c", r"\timing", "-c", "{}"],
    "csv": ["--csv", "-c", "{}"],
    "copy csv": ["-c", "copy ({}) to stdout (format csv, header)"],
    "copy text": ["-c", "copy ({}) to stdout (header)"],
    "unaligned": ["-A", "-c", "{}"],
}


@pytest.fixture(scope="module")
def psql():
    with postgres() as folder:

        def run(arguments, query):
            command = ["psql", "-X", "-h", folder, "-U", "shop", "postgres", "-q", "-c", "set timezone = 'UTC'"]
            command += ["-c", r"\encoding UTF8", *(each.format(query) for each in arguments)]
            return subprocess.run(command, check=True, capture_output=True).stdout

        yield run


@needs_postgres
@needs_psql
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_calls(psql, form):
    decimal = "point" if "csv" in form else None  # Nothing in a CSV file shows who wrote its 1.250.
    assert read(psql(FORMS[form], QUERY), tool="typed", decimal=decimal) == CALLS


@needs_postgres
@needs_psql
@pytest.mark.parametrize("form", [form for form in FORMS if form != "unaligned"])
def test_line_breaks_and_bars_stay_in_their_cell(psql, form):
    query = r"select * from (values (E'東|京\n  two', E'x\nC++'), ('a | b', null)) rows(text, label)"
    assert read(psql(FORMS[form], query), tool="typed") == [
        {"text": "東|京\n  two", "label": "x\nC++"},
        {"text": "a | b"},
    ]


@needs_postgres
@needs_psql
@pytest.mark.parametrize("form", FORMS)
def test_a_single_column_runs_only_its_values(psql, form):
    query = "select * from (values ('Lovelace, Ada'), (null), ('Bo')) rows(text)"
    assert read(psql(FORMS[form], query), tool="typed") == [{"text": "Lovelace, Ada"}, {"text": "Bo"}]


@needs_postgres
@needs_psql
def test_copy_without_a_header_takes_its_columns_from_the_request(psql):
    content = psql(["-c", "copy ({}) to stdout"], QUERY)
    assert "columns=" in str(refusal(content, tool="typed"))
    assert read(content, tool="typed", columns=",".join(CALLS[0])) == CALLS


@needs_postgres
@needs_psql
def test_expanded_output_is_refused_with_the_way_to_export(psql):
    assert "psql --csv" in str(refusal(psql(["-x", "-c", "{}"], QUERY), tool="typed"))


@needs_postgres
@needs_psql
@pytest.mark.parametrize("value", ["'a|b'", r"E'a\nb'"])
def test_unaligned_output_that_splits_a_value_is_refused(psql, value):
    content = psql(FORMS["unaligned"], f"select {value} as text, null as label")
    assert "psql --csv" in str(refusal(content, tool="typed", on_invalid="skip"))


def test_backslashes_that_may_be_escapes_need_the_dialect():
    content = "text\twhole\nC:\\new\t1\n"
    assert "line 2: its backslashes may be escapes" in str(refusal(content, tool="typed"))
    assert read(content, tool="typed", dialect="csv")[0]["text"] == "C:\\new"
    assert read(content, tool="typed", dialect="postgres")[0]["text"] == "C:\new"
    assert read(content + "C:\\Users\t2\n", tool="typed")[0]["text"] == "C:\\new"


@quick
@given(st.lists(st.none() | st.text('a \\",{}é\n', max_size=6), max_size=5))
def test_an_array_is_read_back(items):
    quoted = ["NULL" if item is None else '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items]
    assert read_array("{" + ",".join(quoted) + "}") == items
