import pytest

from .support import sdk_client


@pytest.fixture
def client(cluster):
    with sdk_client(cluster.url) as client:
        yield client
