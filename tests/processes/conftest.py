import pytest

from .support import TOOLS


@pytest.fixture
def stack(start_cluster):
    """Default settings, and a worker that holds nothing against any tool yet."""
    return start_cluster(tools=TOOLS)
