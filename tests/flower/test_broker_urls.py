import os

from offpath.settings import Settings
from offpath.stack.redis_server import server_command
from offpath.workers.celery_parts.app import make_app
from tests.harness.ports import unused_port
from tests.harness.process import Process


def test_celery_reads_every_form_of_url_that_the_store_does(tmp_path):
    argv, socket_url = server_command(tmp_path)
    port, login = unused_port(), "db=3&username=me&password=p%40ss"
    options = f"--port {port} --bind 127.0.0.1 --user default off --user me on >p@ss ~* &* +@all".split()
    server = Process([*argv, *options], os.environ, tmp_path / "redis.log")
    try:
        for url in (
            f"redis://me:p%40ss@127.0.0.1:{port}/3",
            f"redis://127.0.0.1:{port}?{login}",
            f"{socket_url}?{login}",
        ):
            with make_app(Settings(redis_url=url)).connection_for_read() as broker:
                broker.ensure_connection(max_retries=200, interval_start=0.05, interval_step=0)
                client = broker.default_channel.client.client_info()
                assert (client["user"], client["db"]) == ("me", 3), url
    finally:
        server.kill()
