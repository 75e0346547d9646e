import json
import subprocess
import sys

from offpath.testing import Ask, Say

# A process of its own, so that it can tell what it has imported.
START_A_TURN = """
import asyncio, sys

from offpath import routing
from offpath.settings import KEYLESS_TENANT, load_settings
from offpath.store import Store
from offpath.store.secret_owner import settle_secret_owner
from offpath.toolkit import load_toolbox
from offpath.turns.builder import TurnBuilder
from offpath.turns.spec import OptionsSpec, TurnSpec
from offpath.turns.targets import Targets
from offpath.webhooks.guard import AddressGuard

settings = load_settings()
toolbox = load_toolbox(settings)

async def start(origin, message, webhook_url):
    store = await Store.open(settings.redis_url, routing.rules(settings, toolbox))
    owner = await settle_secret_owner(store.channel, settings)
    builder = TurnBuilder(settings, toolbox, Targets(settings, AddressGuard(settings.webhook_allow), owner))
    spec = TurnSpec(KEYLESS_TENANT, origin, message, options=OptionsSpec(tools=["add"]), webhook_url=webhook_url)
    turn_id, _ = await store.turns.accept(await builder.build(spec))
    await store.close()
    return turn_id

print(asyncio.run(start(*sys.argv[1:])))
assert not {"fastapi", "starlette", "offpath.api"} & sys.modules.keys()
"""


def test_a_turn_built_and_accepted_without_the_api_is_answered_by_a_worker(cluster, receiver):
    message, _ = cluster.script(
        Ask(("add", {"a": 2, "b": 3})), lambda request: Say(f"The sum is {request.results[0]['output']}.")
    )

    argv = [sys.executable, "-P", "-c", START_A_TURN, cluster.url, message, receiver.url]
    turn_id = subprocess.check_output(argv, env=cluster.env, text=True).strip()

    turn = json.loads(receiver.wait_for("turn.completed").body)["data"]
    assert (turn["id"], turn["message"], turn["answer"]) == (turn_id, message, "The sum is 5.")
