import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offpath.models.names import wire_names
from offpath.toolkit import client_tool
from offpath.toolkit.names import intended_name

NAMES = ["book", "cancel", "rides.book", "get weather", "files_cancel"]
FOR_PROVIDERS = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@pytest.mark.parametrize(
    ("requested", "meant"),
    [
        ("default_api.book", "book"),
        ("default_api:book", "book"),
        ("tools.functions.book", "book"),
        ("rides_book", "rides.book"),
        ("default_api.rides.book", "rides.book"),
        ("functions.get_weather", "get weather"),
        ("rides.cancel", None),
        ("rides/book", None),
        ("files.cancel", None),
        ("files.book", "book"),
        ("default_api.", None),
        ("default_api_book", None),
        ("Book", None),
    ],
)
def test_a_name_leads_to_a_tool_only_if_it_has_one_reading(requested, meant):
    assert intended_name(requested, NAMES, tuple(wire_names(NAMES).items())) == meant


@pytest.mark.parametrize("name", ["", " ", "a\nb", "a" * 129])
def test_a_clients_name_must_be_short_and_printable(name):
    with pytest.raises(ValueError, match="cannot be a tool's name"):
        client_tool(name, None, None)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.builds(str.__add__, st.sampled_from(["", "a" * 63]), st.text("a1._ é", min_size=1, max_size=3))))
def test_any_names_get_distinct_forms_that_providers_take_and_that_lead_back(names):
    names = list(dict.fromkeys(names))
    names += [alias for alias in wire_names(names).values() if alias not in names][:1]  # Someone takes an alias.
    found = wire_names(names)
    assert len(set(found.values())) == len(names)
    assert found == wire_names(names[::-1])
    for name, alias in found.items():
        assert FOR_PROVIDERS.fullmatch(alias)
        assert (alias == name) == bool(FOR_PROVIDERS.fullmatch(name))
        assert intended_name(alias, names, tuple(found.items())) == name
