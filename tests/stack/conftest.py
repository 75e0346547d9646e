import pytest

from offpath.testing import StandIn


@pytest.fixture(scope="module")
def model():
    with StandIn() as stand_in:
        yield stand_in
    assert not stand_in.violations
