"""Tenants take turns at a limit. The driver's model limit is one step at a time."""

from .driver import answered


def run_steps(store):
    order = []
    while claims := store.claim("worker", "steps", 10):
        [claim] = claims
        order.append(claim["id"])
        store.finish(claim, answered())
    return order


def test_tenants_pass_a_gate_in_rotation_and_each_in_its_own_order(store):
    busy = [store.accept("busy") for _ in range(12)]
    quiet = [store.accept("quiet") for _ in range(2)]
    assert not [key for key in store.lasting_keys() if "gate-part" in key], "the last release would leave them behind"

    assert run_steps(store) == [*busy[:3], quiet[0], busy[3], quiet[1], *busy[4:]]
    assert not store.redis.keys("offpath:gate*")


def test_cancelled_work_does_not_count_against_its_tenant(store):
    busy = [store.accept("busy") for _ in range(12)]
    for turn in [store.accept("quiet") for _ in range(12)]:
        store.run(store.work.revoke(turn))
    quiet = store.accept("quiet")

    assert run_steps(store) == [*busy[:3], quiet, *busy[3:]]
    assert not store.redis.keys("offpath:gate*")
