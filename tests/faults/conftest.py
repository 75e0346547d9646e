import pytest

from offpath.stack.redis_server import server_command
from tests.chaos.proxy import Proxy
from tests.harness import Cluster

from .support import ALL_TOOLS


@pytest.fixture(scope="package")
def proxied_stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with (
        Proxy(server_command(folder)[1].removeprefix("unix://")) as proxy,
        Cluster(folder, ALL_TOOLS, redis_url=proxy.url, max_backlog=20, webhook_host_concurrency=3) as cluster,
    ):
        cluster.proxy = proxy
        yield cluster


@pytest.fixture
def stack(proxied_stack):
    """One worker and one API behind a proxy, for tests that leave them whole and with no turn unfinished."""
    yield proxied_stack
    proxied_stack.check()
