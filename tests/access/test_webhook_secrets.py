"""A tenant's webhook secret stays its own, and stays the same, as tenants come and go."""

import asyncio

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from offpath.settings import Settings
from offpath.store import Store
from offpath.store.secret_owner import settle_secret_owner
from offpath.testing import Say
from offpath.webhooks.signing import secrets_for
from tests.harness import Api, Receiver
from tests.harness.cluster import WEBHOOK_SECRET
from tests.store.conftest import server  # noqa: F401


def restart_with(url, tenants):
    """Each tenant's secrets, as an API process that starts with these tenants has them."""
    settings = Settings(api_keys=[f"{name}:key-{name}" for name in tenants.split()], webhook_secret=[WEBHOOK_SECRET])

    async def start():
        store = await Store.open(url, {})
        owner = await settle_secret_owner(store.channel, settings)
        await store.close()
        names = tenants.split() or ["default"]
        return {name: secrets_for(settings, store.secret, name, owner.use_by(name)) for name in names}

    return asyncio.run(start())


@pytest.mark.parametrize(
    ("starts", "owner"),
    [
        (["b", "a b", "a", "c", "c b a"], "b"),
        (["a b", "a", "b", "b c"], None),
        (["", "default a", "a", ""], "default"),
    ],
)
def test_no_secret_changes_and_none_is_shared(server, starts, owner):  # noqa: F811
    known = {}
    for tenants in starts:
        for name, [secret] in restart_with(server, tenants).items():
            assert known.setdefault(name, secret) == secret
    assert len(set(known.values())) == len(known)
    assert {secret: name for name, secret in known.items()}.get(WEBHOOK_SECRET) == owner


def test_a_keyless_stack_that_gets_its_first_key_keeps_its_secret(server):  # noqa: F811
    assert restart_with(server, "")["default"] == restart_with(server, "shop")["shop"] == [WEBHOOK_SECRET]


def send_webhook(cluster, api, tenant):
    with Api(api.base_url, f"key-{tenant}") as client, Receiver() as receiver:
        client.send_turn(cluster.script(Say("Hi."))[0], webhook_url=receiver.url)
        hook = receiver.wait_for("turn.completed")
        return (hook.body, hook.headers), client.read("/v1/webhook-secret")["secrets"]


def test_receivers_keep_verifying_even_if_the_store_has_no_record_of_the_owner(start_cluster):
    cluster = start_cluster(api_keys="b:key-b", webhook_allow="127.0.0.1")
    grown = cluster.add_api({"OFFPATH_API_KEYS": "a:key-a,b:key-b"})
    theirs, [derived] = send_webhook(cluster, grown, "a")
    Webhook(derived).verify(*theirs)
    with pytest.raises(WebhookVerificationError):
        Webhook(WEBHOOK_SECRET).verify(*theirs)

    cluster.store.hdel("offpath:meta", "secret_owner")
    assert restart_with(cluster.redis_url, "a")["a"] == [WEBHOOK_SECRET, derived], "its receiver may hold either"

    ours, secrets = send_webhook(cluster, grown, "b")
    Webhook(WEBHOOK_SECRET).verify(*ours)
    assert secrets == [WEBHOOK_SECRET]

    cluster.store.hdel("offpath:meta", "secret_owner")
    ours, secrets = send_webhook(cluster, cluster.add_api({"OFFPATH_API_KEYS": "a:key-a,b:key-b"}), "b")
    assert len(secrets) == 2 and secrets[0] == WEBHOOK_SECRET
    for secret in secrets:
        Webhook(secret).verify(*ours)
    assert restart_with(cluster.redis_url, "a b")["a"] == [derived]
