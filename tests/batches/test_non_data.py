"""Rows that are not data never run unnoticed."""

import pytest

from .test_reading import read, refusal


def texts(content, **options):
    return [row.get("text") for row in read(content, tool="typed", **options)]


@pytest.mark.parametrize(
    "content",
    [
        "text\nAda\nBo\n\x1a",
        "text\r\nAda\r\nBo\x1a",
        "text\nAda\nBo\n\x1a\r\n",
        "text\nAda\nBo\n(2 rows)\n\n",
        "text\nAda\nBo\n(2 Zeilen)\n",
        "text\nAda\nBo\n(2 rows)\n\nTime: 1200.5 ms (00:01.201)\n",
        "text,whole\nAda,1\nBo,2\n\n(2 rows affected)\n",
        "text,whole\nAda,1\n\ufeffText,Whole\nBo,2\n",
        "text|whole\nAda|1\n(1 row)\ntext|whole\nBo|2\n(1 row)\n",
        "```csv\ntext\nAda\nBo\n```\n",
    ],
)
def test_what_is_surely_not_data_is_passed_over(content):
    assert texts(content) == ["Ada", "Bo"]


@pytest.mark.parametrize(
    ("content", "line", "label"),
    [
        ("text\nAda\ntext\nBo\n", 3, "text"),
        ("text,whole\nAda,1\nBo,2\nTotal,3\n", 4, "Total"),
        ("text,whole\nAda,1\nBo,2\n\nGRAND TOTAL:,3\n\n", 5, "GRAND TOTAL:"),
        ("text;whole\nAda;1\nBo;2\nSumme;3\n", 4, "Summe"),
        ("text,whole\nAda,1\nSubtotal,1\nBo,2\n", 3, "Subtotal"),
        ("text,label\n----,-----\nAda,a\nBo,b\n", 2, "----"),
        ("text,whole\nAda,1\nBo,2\n,\nPrices exclude VAT,\n", 5, "Prices exclude VAT"),
        ("text\nAda\n```python\nBo\n", 3, "```python"),
    ],
)
def test_what_may_be_data_waits_for_the_senders_word(content, line, label):
    [problem] = refusal(content, tool="typed").problems
    assert problem.line == line and f'"{label}"' in problem.cause and "suspect_rows=run" in problem.cause
    assert texts(content, suspect_rows="skip") == texts(content, on_invalid="skip") == ["Ada", "Bo"]
    assert label in texts(content, suspect_rows="run")


def test_a_note_below_a_total_does_not_hide_it():
    assert refusal("text,whole\nAda,1\nTotal,1\nPrinted today,\n", tool="typed").problems[0].line == 3


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("Ada,1\nTotal,1\nBo,2\nTotal,2", [3, 5]),
        ("Ada,1\nTotal,1\n\nBo,2", [3]),
        ("Ada,1\nBo,2\nTotal,3\nPrinted today,", [4, 5]),
        ("Ada,1\nBo,2\nTotal seats,3", [4]),
        ("Ada,1\nBo,2\n**Total**,3", [4]),
        ("Ada,1\nBo,2\nAll,3", [4]),
    ],
)
def test_every_total_and_note_is_named_and_then_skipped(rows, lines):
    content = f"text,whole\n{rows}\n"
    assert [problem.line for problem in refusal(content, tool="typed").problems] == lines
    assert texts(content, suspect_rows="skip") == ["Ada", "Bo"]


@pytest.mark.parametrize(
    "content", ["whole,text\n1,Ada\n2,Bo\n3,Total\n", "text,whole\nAda,1\nBo,2\nTotal,3\nPage,1\n"]
)
def test_a_total_out_of_its_usual_place_is_known_by_its_sum(content):
    assert [problem.line for problem in refusal(content, tool="typed").problems] == [4]


def test_lone_cells_that_belong_to_the_table_are_data():
    assert texts("text\nAda\nTime: 5 ms is slow\n") == ["Ada", "Time: 5 ms is slow"]
    assert texts("text,whole\nAda,1\nBo\n") == ["Ada", "Bo"]
    assert texts("text,whole\nAda\nBo,2\n\nCy\n") == ["Ada", "Bo", "Cy"]


def test_a_name_that_resembles_a_total_is_data():
    assert texts("text,whole\nTotal,1\nSummer,2\nTotal Energies,4\n") == ["Total", "Summer", "Total Energies"]


def test_a_total_without_a_label_is_known_by_its_sum():
    assert "looks like a total" in refusal("text,number\nAda,1.1\nBo,2.2\n,3.3\n", tool="typed").problems[0].cause
    assert texts("text,number\nAda,1.1\nBo,2.2\n,4\n") == ["Ada", "Bo", None]
    assert texts("text,number\nAda,1\nBo,2\nCy,3\n") == ["Ada", "Bo", "Cy"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\na,b\nlabel,text\nc,d\n", "line 3: it repeats the header in another order"),
        ("text\ntwo\nlines\n(1 row)\n", "the footer says (1 row), but the table has 2"),
    ],
)
def test_a_table_whose_rows_cannot_be_trusted_is_refused_even_when_skipping(content, cause):
    assert cause in str(refusal(content, tool="typed", on_invalid="skip"))
