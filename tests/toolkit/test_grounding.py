from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from typing_extensions import TypedDict

from offpath import Grounded
from offpath.toolkit import ungrounded, ungrounded_error

from .support import as_tool, taking

Id = Annotated[int, Grounded]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


class Line(BaseModel):
    product: Id
    count: int


@dataclass
class Parcel:
    code: Annotated[str, Grounded()]


class Filter(TypedDict):
    order: Id


def said(*texts):
    return {"role": "user", "weight": 1, "parts": [{"text": text} for text in texts]}


def results(*items):
    return {"role": "results", "results": list(items)}


def found(value, *history):
    return not ungrounded([("value", value)], history)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *(
            (4821, text)
            for text in ("4821", "№4821", "#4821?", "order 4,821.", "4.821", "4 821", "4\u202f821", "4'821")
        ),
        *((4821, text) for text in ("４８２１", "٤٨٢١", "注文4821です", "ORD-4821", "4820,4821", "004821", "No.4821")),
        (1234567, "12,34,567"),
        (-5, "set it to −5"),
        (12.5, "12,50 €"),
        (Decimal("1234.50"), "$1,234.50"),
        ("4821", "4,821"),
        ("ab-12", "It is AB‑12."),
        ("bob@example.com", "Write to <Bob@Example.com>."),
        ("Straße 5", "STRASSE\n5"),
        ("Paris", "London-Paris"),
        (date(2027, 1, 4), "on 2027-01-04"),
    ],
)
def test_a_value_is_found_however_it_was_typed(value, text):
    assert found(value, said(text))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *((4821, text) for text in ("48210", "14821", "A4821", "4821b", "4821.5", "0.4821", "48 21", "1,004,821")),
        (821, "4,821"),
        (-5, "5"),
        (-5, "pages 3-5"),
        ("007", "7"),
        ("A-12", "A-12-B"),
        ("Ann", "Anna"),
        ("bob@example.com", "jim.bob@example.com"),
        ("bob@example.com", "bob@example.com.au"),
        (date(2027, 1, 4), "4 January 2027"),
    ],
)
def test_a_part_of_another_token_is_not_found(value, text):
    assert not found(value, said(text))


def test_only_the_user_and_successful_results_count():
    assert found(4821, results({"output": {"orders": [{"id": 4821}]}}))
    assert found("a b", results({"output": {"a\nb": True}}))
    assert not found(
        4821,
        {"role": "model", "text": "Is it 4821?", "calls": [{"name": "find", "arguments": {"id": 4821}}]},
        results({"error": {"code": "ungrounded", "message": "4821 is not known"}}, {"output": [4.821, 4, 821]}),
        {"role": "note", "text": "4821 is pending"},
        said("4", "821"),
        {"role": "user", "weight": 1, "parts": [{"mime_type": "image/png", "data": "4821"}]},
    )


def test_the_model_is_told_which_values_to_ask_for():
    rejected = ungrounded_error(ungrounded([("ids[0]", 1), ("ids[1]", 2)], [said("order 1")]))
    assert rejected.code == "ungrounded"
    assert rejected.message == (
        "The tool did not run. ids[1]: 2 is not in the user's messages or an earlier result. "
        "Do not guess: ask the user for it."
    )


@pytest.mark.parametrize(
    ("hint", "sent", "marked"),
    [
        (int, 1, []),
        (Id | None, 1, [("value", 1)]),
        (Id | None, None, []),
        (Id | str, "all", []),
        (list[Id], [1, 2], [("value[0]", 1), ("value[1]", 2)]),
        (Annotated[list[int], Grounded], [1], [("value[0]", 1)]),
        (tuple[int, Id], [1, 2], [("value[1]", 2)]),
        (dict[Id, int], {"1": 2}, [("value", 1)]),
        (list[Line], [{"product": 1, "count": 2}], [("value[0].product", 1)]),
        (Parcel | Line, {"code": "X"}, [("value.code", "X")]),
        (Filter, {"order": 1}, [("value.order", 1)]),
    ],
)
def test_the_mark_is_found_at_any_depth(hint, sent, marked):
    tool = taking(hint)
    assert tool.grounded(tool.validate({"value": sent})) == marked


def test_a_default_needs_no_grounds():
    def find(shop: Id = 1): ...

    tool = as_tool(find)
    assert [tool.grounded(tool.validate(sent)) for sent in ({}, {"shop": 2})] == [[], [("shop", 2)]]


@seeded
@given(
    st.integers(0, 10**24),
    st.sampled_from(["", ",", ".", " ", "\u00a0", "'"]),
    st.sampled_from(["0123456789", "٠١٢٣٤٥٦٧٨٩", "०१२३४५६७८९", "０１２３４５６７８９"]),
    st.sampled_from(["{}", "order #{}, please", "№{}.", "({})", "订单{}在哪"]),
)
def test_any_whole_number_is_found_in_any_spelling_and_its_neighbours_are_not(number, separator, digits, sentence):
    spelled = f"{number:,}".replace(",", separator).translate(str.maketrans("0123456789", digits))
    message = said(sentence.format(spelled))
    assert found(number, message)
    assert not found(number + 1, message)
    assert not found(number * 10 + 1, message)


@seeded
@given(st.lists(st.text("abc1", min_size=1, max_size=3).map("x".__add__), min_size=1, max_size=8))
def test_a_code_is_found_exactly_when_it_is_one_of_the_words(words):
    code, *others = words
    assert found(code, said(", ".join(others).upper())) == (code in others)


@seeded
@given(st.text(max_size=20), st.text(max_size=20))
def test_any_text_is_found_in_a_message_that_quotes_it(value, rest):
    assert found(value, said(f'{rest} " {value} "'))
