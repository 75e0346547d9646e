"""A batch as a plain Celery group, with late acks and stored results. Run as a module, it sends and times one."""

import os
import sys
import time

from celery import Celery, group

from benchmarks.batch_tools import total_of

app = Celery("group", broker=os.environ["PEER_STORE_URL"], backend=os.environ["PEER_STORE_URL"])
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_send_task_events=True,
    worker_prefetch_multiplier=int(os.environ["PEER_PREFETCH"]),
    worker_disable_rate_limits=True,
)


@app.task(name="instant")
def instant(order_id: int) -> int:
    return total_of(order_id)


def run(rows: int) -> float:
    """Seconds until every result is stored. Fetching and checking them is not counted."""
    started = time.perf_counter()
    sent = group(instant.s(number) for number in range(rows)).apply_async()
    keys = [app.backend.get_key_for_task(result.id) for result in sent.results]
    pages = [keys[first : first + 1000] for first in range(0, rows, 1000)]
    for page in pages:
        while app.backend.client.exists(*page) < len(page):
            time.sleep(0.02)
    seconds = time.perf_counter() - started
    totals = [app.backend.decode_result(stored)["result"] for page in pages for stored in app.backend.mget(page)]
    if totals != [total_of(number) for number in range(rows)]:
        sys.exit("The group's results are wrong.")
    return seconds


if __name__ == "__main__":
    run(100)  # Waits for the worker, and warms it up.
    print(run(int(sys.argv[1])), flush=True)
    os._exit(0)  # Letting go of every result takes Celery longer than running the group.
