"""The procedures of docs/operations.md."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from offpath.testing import Say
from tests.harness import wait_until

from .support import hasten_recovery, outcomes, send_calls, start_calls, wait_for_readiness, wait_for_redis


def documented(beginning):
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    return re.search(rf"```sh\n({beginning}.*?)```", page, re.DOTALL)[1]


@pytest.mark.needs("redis-cli")
def test_a_live_snapshot_and_a_copy_of_the_folder_each_restore_finished_and_waiting_work(start_cluster, tmp_path):
    cluster = start_cluster()
    api, worker, data = cluster.api, cluster.workers[0], cluster.folder / "redis"
    finished = api.run_turn(cluster.script(Say("Before."))[0])
    asking = api.calls_reach(send_calls(cluster, ("pay", {"name": "paid", "amount": 5})), "needs_approval")
    running = start_calls(cluster, ("hold", {"gate": "open"}), ("hold_idempotent", {"gate": "open"}))

    socket = cluster.redis_url.removeprefix("unix://")
    subprocess.run(["redis-cli", "-s", socket, "--rdb", tmp_path / "backup.rdb"], check=True, capture_output=True)
    too_late = api.run_turn(cluster.script(Say("After."))[0])
    worker.kill()
    cluster.redis.kill()

    env = os.environ | {"BACKUP": str(tmp_path / "backup.rdb")}
    subprocess.run(["sh", "-ec", documented("mv appendonlydir")], cwd=data, env=env, check=True)
    cluster.redis.start()
    wait_for_redis(cluster)
    cluster.open_gate("open")
    recovered = hasten_recovery(cluster)
    worker.start()
    wait_until(recovered)

    assert api.read(f"/v1/turns/{finished['id']}")["answer"] == "Before."
    assert api.get(f"/v1/turns/{too_late['id']}").status_code == 404
    assert outcomes(api.ended(running)) == [("interrupted", 1), ("succeeded", 2)]

    assert cluster.redis.stop() == 0
    shutil.copytree(data / "appendonlydir", tmp_path / "copy")
    shutil.rmtree(data / "appendonlydir")
    shutil.copytree(tmp_path / "copy", data / "appendonlydir")
    cluster.redis.start()
    wait_for_readiness(api, 200)

    assert api.get(asking["links"]["self"]).status_code == 200, "links outlive a restore"
    api.post(f"/v1/calls/{asking['calls'][0]['id']}/approve")
    assert outcomes(api.ended(asking)) == [("succeeded", 1)]
    assert api.read(f"/v1/turns/{running['id']}")["status"] == "completed"
