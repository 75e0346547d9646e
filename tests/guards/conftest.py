import pytest

from tests.harness import Cluster

from .steps import TIGHT


@pytest.fixture(scope="package")
def tight_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("tight"), workers=2, provider="openai", **TIGHT) as cluster:
        cluster.hasty_api = cluster.add_api(env={"OFFPATH_TURN_TIMEOUT": "1"})
        yield cluster


@pytest.fixture
def tight(tight_cluster):
    """Small limits, two workers and two APIs. A test that kills a process starts it again."""
    yield tight_cluster
    tight_cluster.check()
