from contextlib import contextmanager

import pytest

from tests.faults.support import send_calls
from tests.harness import Cluster, wait_until
from tests.processes.support import batch_results, run_call, send_batch

from .servers import connect, needs_postgres, postgres
from .support import HERE

pytestmark = needs_postgres
ROWS = 2000
OURS = "FROM pg_stat_activity WHERE application_name = 'tools'"


@pytest.fixture(scope="module")
def database():
    with postgres() as folder, connect(folder) as database:
        for schema, factor in (("public", 1), ("acme", 2), ("globex", 3)):
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            database.execute(f"CREATE TABLE {schema}.shop_stock (id int PRIMARY KEY, count int)")
            database.execute(
                f"INSERT INTO {schema}.shop_stock SELECT n, n * {factor} FROM generate_series(0, {ROWS}) n"
            )
        yield database


@contextmanager
def project(folder, database, tools="orm_tools.py", kind="persistent"):
    env = {
        "DJANGO_SETTINGS_MODULE": "orm_settings",
        "PYTHONPATH": str(HERE),
        "TEST_POSTGRES": database.info.host,
        "TEST_CONNECTIONS": kind,
    }
    with Cluster(folder, [HERE / tools], env=env) as cluster:
        yield cluster


def connections(database):
    return database.execute(f"SELECT count(*) {OURS}").fetchone()[0]


def read_in_chat(stack, **fields):
    turn = send_calls(stack, *[(tool, {"row": row}) for tool in ("read", "read_async") for row in range(10)], **fields)
    return lambda: [call["result"] for call in stack.api.ended(turn)["calls"]]


@pytest.mark.parametrize(("tool", "kind"), [("read", "brief"), ("read_async", "persistent")])
def test_a_default_batch_beside_chat_succeeds_in_full_and_gives_its_connections_back(tmp_path, database, tool, kind):
    with project(tmp_path, database, kind=kind) as stack:
        batch = send_batch(stack, tool, [{"row": row} for row in range(ROWS)])
        for _ in range(3):
            assert read_in_chat(stack, vars={"hooks": True})() == [*range(10)] * 2

        assert [row["result"] for row in batch_results(stack, batch)] == list(range(ROWS))
        wait_until(lambda: connections(database) == 0, "the connections to close")


@pytest.mark.parametrize(("kind", "enough"), [("persistent", 20), ("pooled", 4)])
def test_connections_that_the_server_has_dropped_fail_no_later_call(tmp_path, database, kind, enough):
    with project(tmp_path, database, kind=kind) as stack:
        dropped = 0
        while dropped < enough:
            assert read_in_chat(stack, vars={"hooks": True})() == [*range(10)] * 2
            dropped += len(database.execute(f"SELECT pg_terminate_backend(pid, 5000) {OURS}").fetchall())

        assert read_in_chat(stack, vars={"hooks": True})() == [*range(10)] * 2


def test_approval_functions_validators_and_lifespans_may_use_the_orm(tmp_path, database):
    with project(tmp_path, database) as stack:
        api = stack.api
        turn = send_calls(stack, *[("sell", {"row": row}) for row in (5, 500, -1)])
        turn = api.calls_reach(turn, "succeeded", "needs_approval", "rejected")
        assert turn["calls"][0]["result"] == ROWS + 1
        assert "no such row" in turn["calls"][2]["error"]["message"]
        edit = api.post(f"/v1/calls/{turn['calls'][1]['id']}/approve", json={"arguments": {"row": 501}})
        assert edit.status_code == 200

        check = api.post(
            "/v1/batches?tool=sell&dry_run=true", content="row\n5\n500\n", headers={"Content-Type": "text/csv"}
        )
        assert (check.json()["invalid"], check.json()["needs_approval"]) == (0, 1)

        run_call(stack, "fail")
        assert "Tool fail raised KeyError" in stack.logs, "the project's LOGGING does not silence Offpath"
        wait_until(lambda: connections(database) == 0, "the API's connections to close too")


def test_a_hook_sets_each_calls_schema_for_def_and_async_tools_alike(tmp_path, database):
    with project(tmp_path, database, "schema_tools.py") as stack:
        turns = {factor: read_in_chat(stack, vars={"schema": name}) for name, factor in (("acme", 2), ("globex", 3))}

        for factor, results in turns.items():
            assert results() == [row * factor for row in range(10)] * 2
