import json
from pathlib import Path

import psutil

from offpath.testing import Say
from tests.faults.support import send_calls
from tests.harness import wait_until

TOOLS = [Path(__file__).with_name("tools.py")]


def run_call(cluster, tool, arguments=None, **fields):
    return cluster.api.ended(send_calls(cluster, (tool, arguments or {}), **fields))["calls"][0]


def started(cluster, tool, gate, count=1):
    """A turn whose calls are in the tool's own code."""
    turn = send_calls(cluster, *[(tool, {"gate": gate})] * count)
    wait_until(lambda: len(cluster.ledger(gate)) == count, f"{tool} to start")
    return turn


def greets(cluster):
    return cluster.api.run_turn(cluster.script(Say("Hello."))[0])["answer"] == "Hello."


def wait_until_gone(pids):
    def gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, pids)), "the processes to end")


def faults(cluster, tool, fault):
    return int(cluster.store.hget("offpath:metrics", f"tool_faults|{tool}|{fault}") or 0)


def send_batch(cluster, tool, rows):
    response = cluster.api.post("/v1/batches", json={"calls": [{"tool": tool, "arguments": row} for row in rows]})
    assert response.status_code == 202, response.text
    return response.json()


def batch_results(cluster, batch):
    wait_until(lambda: cluster.api.read(f"/v1/batches/{batch['id']}")["ended_at"], "the batch", 120)
    return [json.loads(line) for line in cluster.api.get(f"/v1/batches/{batch['id']}/results").text.splitlines()]
