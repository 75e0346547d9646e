import json

from hypothesis import given, settings
from hypothesis import strategies as st

from offpath import jsontext

TRICKY_TEXT = st.text('"\\[]{},a', max_size=6)
VALUES = st.recursive(
    st.integers() | TRICKY_TEXT,
    lambda inner: st.lists(inner, min_size=1, max_size=3) | st.dictionaries(TRICKY_TEXT, inner, min_size=1, max_size=3),
)


def children(value):
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def depth(value):
    return max((1 + depth(child) for child in children(value)), default=0)


def size(value):
    return sum(1 + size(child) for child in children(value))


@settings(derandomize=True, database=None, deadline=None)
@given(VALUES)
def test_depth_and_size_are_read_from_the_text_whatever_its_strings_hold(value):
    text = json.dumps(value).encode()
    room = jsontext.MAX_DEPTH - depth(value)
    assert not jsontext.too_deep(b"[" * room + text + b"]" * room)
    assert jsontext.too_deep(b"[" * (room + 1) + text + b"]" * (room + 1))
    assert jsontext.count_values(text) == size(value)
