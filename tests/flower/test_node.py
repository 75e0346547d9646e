import asyncio
from types import SimpleNamespace

from offpath.workers.celery_parts import node
from offpath.workers.celery_parts.broker import broker_connection
from offpath.workers.celery_parts.events import TaskEvents


def test_an_idle_subscription_is_kept_and_a_silently_lost_one_is_given_up(own_cluster, monkeypatch):
    monkeypatch.setattr(node, "HEARTBEAT_PERIOD", 0.05)
    monkeypatch.setattr(node, "MAX_SILENCE", 2)
    url = own_cluster.env["OFFPATH_REDIS_URL"] + "?db=1"  # Away from the cluster's own worker.
    events, beats = TaskEvents(url, "lone"), []

    async def listen():
        with broker_connection(url) as connection:

            def beat(event):
                beats.append(event)
                if len(beats) == 50:  # Past MAX_SILENCE. From here nothing arrives, and nothing fails.
                    connection.default_channel.subclient.punsubscribe()

            monkeypatch.setattr(events, "add", beat)
            node.Node(SimpleNamespace(id="lone"), {}, {}, events)._listen(connection)

    asyncio.run(listen())
    events.close()

    assert len(beats) >= 50
