"""A column's numbers, dates and missing values are read one way, which all its rows decide."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from .test_reading import quick, read, refusal


def file_of(name, cells, delimiter=","):
    return f"{name}{delimiter}x\n" + "".join(f'"{cell}"{delimiter}y\n' for cell in cells)


def column(name, cells, delimiter=",", **options):
    return [row.get(name) for row in read(file_of(name, cells, delimiter), tool="typed", **options)]


@pytest.mark.parametrize(
    ("name", "cells", "options", "values"),
    [
        ("money", ["12,50", "1.250"], {}, ["12.50", "1250"]),
        ("money", ["1.250", "12,50"], {}, ["1250", "12.50"]),
        ("number", ["1,250", "7", "2.5"], {}, [1250, 7, 2.5]),
        ("number", ["1,250", "1.234.567"], {}, [1.25, 1234567]),
        ("number", ["1.250", "0.5"], {"delimiter": ";"}, [1.25, 0.5]),
        ("whole", ["1,250", "1,000"], {}, [1250, 1000]),
        ("whole", ["1.250", "1.000"], {"delimiter": ";"}, [1250, 1000]),
        ("whole", ["１２"], {}, [12]),
        ("money", ["$19.99", "-$5", "$-1,250", "($2.50)"], {}, ["19.99", "-5", "-1250", "-2.50"]),
        ("number", ["19,99 €", "1.250\u00a0€"], {}, [19.99, 1250]),
        ("whole", ["NULL", r"\N", "N/A", "3"], {}, [None, None, None, 3]),
        ("money", ["NULL"], {}, [None]),
        ("text", ["NULL", r"\N"], {"nulls": "text"}, ["NULL", r"\N"]),
        ("text", ["NULL", "Null", "NA"], {"nulls": "empty"}, [None, "Null", "NA"]),
        ("day", ["04/03/2024", "13/03/2024"], {}, ["2024-03-04", "2024-03-13"]),
        ("day", ["04/03/2024", "2024-01-02", "03/13/2024"], {}, ["2024-04-03", "2024-01-02", "2024-03-13"]),
        ("day", ["11/25/24", "1/2/99"], {}, ["2024-11-25", "1999-01-02"]),
        ("day", ["11/12/24"], {"date_order": "mdy"}, ["2024-11-12"]),
        ("day", ["11/12/24"], {"date_order": "ymd"}, ["2011-12-24"]),
        ("day", ["04-Mar-24", "Monday, March 4th, 2024", "4 mar. 2024", "2024-Mar-04"], {}, ["2024-03-04"] * 4),
        ("moment", ["Mar 4, 2024 10:00 AM", "4 March 2024 at 10 a.m."], {}, ["2024-03-04T10:00:00"] * 2),
        ("moment", ["2024-03-04 10:00:00.5+00"], {}, ["2024-03-04T10:00:00.5+00:00"]),
        ("moment", ["2024-03-04 10:00 GMT+2"], {}, ["2024-03-04T10:00:00+02:00"]),
        ("moment", ["2024-03-04 10:00 UTC"], {}, ["2024-03-04T10:00:00Z"]),
        ("tags", ["{}", '{a,""b, c"",""NULL""}'], {}, [[], ["a", "b, c", "NULL"]]),
    ],
)
def test_a_column_is_read_as_its_rows_show(name, cells, options, values):
    assert column(name, cells, **options) == values


@pytest.mark.parametrize(
    ("name", "cells", "lines", "cause"),
    [
        ("number", ["12,50", "7", "1.5", "1.250"], [2, 4, 5], 'line 2 has "12,50" and line 4 has "1.5"'),
        ("number", ["1,250", "1.250"], [2, 3], "state which"),
        ("number", ["1.250", "7", "2.375"], [2, 4], "state which"),
        ("money", ["1.250"], [2], "state which"),
        ("whole", ["1.250"], [2], "state which"),
        ("whole", ["1,250", "2,5"], [2, 3], "not a whole number"),
        ("money", ["€1.250"], [2], "state which"),
        ("money", ["$5", "€5"], [2, 3], 'mixes currencies: line 2 has "$5" and line 3 has "€5"'),
        ("day", ["13/02/2024", "02/14/2024"], [2, 3], 'line 2 has "13/02/2024" and line 3 has "02/14/2024"'),
        ("day", ["01/02/2024", "03/03/2024", "03/04/2024"], [2, 4], "state which"),
        ("day", ["11/25/55", "4 Mar 55"], [2, 3], "1955 or 2055"),
        ("day", ["March 2024", "4 March", "Monday 4 2024", "31 Feb 2024"], [2, 3, 4, 5], "not a date"),
        ("moment", ["2024-03-04 10:00 CST"], [2], "write its offset"),
        ("moment", ["2024-03-04 13:00 PM", "2024-03-04 25:00"], [2, 3], "no valid time"),
        ("text", ["a", "NULL"], [3], "nulls=text or nulls=empty"),
    ],
)
def test_rows_that_conflict_or_settle_nothing_are_named(name, cells, lines, cause):
    problems = refusal(file_of(name, cells), tool="typed").problems
    assert [problem.line for problem in problems] == lines
    assert all(cause in problem.cause for problem in problems)


def test_skipping_runs_no_row_whose_reading_is_in_doubt():
    assert column("number", ["12,50", "7", "1.5", "1.250"], on_invalid="skip") == [7]


def test_the_last_of_many_rows_decides_the_first():
    assert column("number", ["1.250"] * 2000 + ["0,5"])[0] == 1250


def test_each_column_is_decided_alone():
    rows = read("day,moment\n01/02/2024,01/02/2024\n13/02/2024,02/13/2024\n", tool="typed")
    assert rows[0] == {"day": "2024-02-01", "moment": "2024-01-02"}


def test_a_decimal_comma_in_another_column_puts_a_group_of_thousands_in_doubt():
    assert refusal('whole,money\n"1,250","12,50"\n', tool="typed").problems[0].column == "whole"


@pytest.mark.parametrize("content", ["number|x\n1.250|y\n(1 row)\n", "number\tx\n1.250\t\\N\n"])
def test_three_decimals_are_a_fraction_where_postgresql_wrote_them(content):
    assert read(content, tool="typed") == [{"number": 1.25}]


def test_null_in_a_column_of_numbers_shows_what_it_means_in_text():
    assert read("text,whole\nNULL,1\na,NULL\n", tool="typed") == [{"whole": 1}, {"text": "a"}]


def test_dates_in_json_are_decided_from_all_calls():
    def lines(*days):
        return "\n".join(json.dumps({"day": day, "text": day}) for day in days)

    assert read(lines("04/03/2024", "13/03/2024"), "jsonl", "typed")[0] == {"day": "2024-03-04", "text": "04/03/2024"}
    assert "mixes date orders" in str(refusal(lines("03/13/2024", "13/03/2024"), "jsonl", "typed"))


@quick
@given(st.lists(st.decimals(-(10**9), 10**9, places=3), max_size=6), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_in_any_style_are_read_back(numbers, marks):
    numbers = [*(number.normalize() for number in numbers), Decimal("0.5")]
    cells = [f"{number:,f}".translate(str.maketrans(",.", marks)) for number in numbers]
    assert list(map(Decimal, column("money", cells))) == numbers


@quick
@given(
    st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2029, 12, 31)), max_size=6),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%y", "%Y/%m/%d", "%b %d, %Y", "%d-%b-%y", "%d %B %Y"]),
    st.sampled_from([" %H:%M:%S", ", %I:%M:%S %p"]),
)
def test_moments_in_any_style_are_read_back(moments, day, clock):
    moments = [*(moment.replace(microsecond=0) for moment in moments), datetime(2024, 11, 25)]
    assert column("moment", [each.strftime(day + clock) for each in moments]) == [each.isoformat() for each in moments]


@quick
@given(st.lists(st.dates(date(1900, 1, 1)), min_size=1, max_size=4), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y"]))
def test_a_date_is_right_or_left_out_but_never_swapped(days, form):
    assert set(column("day", [day.strftime(form) for day in days], on_invalid="skip")) <= set(map(str, days))
