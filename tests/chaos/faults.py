"""Each fault does its harm while work is under way, and returns once the stack is whole again."""

import asyncio
import re
import signal
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import redis

OUTAGE = 6  # Longer than a worker may be silent.
MODEL_OUTAGE = 17
SPELL = 0.5
QUEUES = [f"offpath:queue:{name}" for name in ("steps", "deliveries", "chat.default.async", "chat.default.thread")]
RARE_QUEUE = "offpath:queue:batch.default.process"
FAULTS = {}  # Name to the function, and the parts of the stack that no other fault may touch meanwhile.


def fault(*parts):
    def register(function):
        FAULTS[function.__name__] = function, parts
        return function

    return register


@asynccontextmanager
async def held_work(run):
    """Keeps two calls running, and names the worker that has the idempotent one."""
    plan, turn = await run.traffic.send_held()
    tokens = [arguments["token"] for _, arguments in plan.calls]
    again, once = (run.ledger.starts()[token] for token in tokens)

    def holder():
        starts = run.ledger.starts()[tokens[0]]
        return starts and next((each for each in run.cluster.workers if each.pid == starts[-1].worker), None)

    held = SimpleNamespace(turn=turn, again=again, once=once, release=lambda: run.cluster.open_gate(plan.name))
    try:
        held.worker = await run.until(holder, "a held call to start")
        yield held
    finally:
        held.release()


async def runs_elsewhere(run, held):
    def restart():
        run.ledger.starts()
        return held.again[-1].worker != lost and held.again[-1]

    lost = held.worker.pid
    return await run.until(restart, "an idempotent call to run on another worker")


async def start_again(run, *processes):
    for process in processes:
        process.start()
    for process in processes:
        await run.until(lambda process=process: run.is_serving(process), "a process to start")


def kill(run, *processes):
    for process in processes:
        run.harmed.add(process.pid)
        process.kill()


@fault("workers")
async def kill_worker(run):
    async with held_work(run) as held:
        killed = time.time()
        kill(run, held.worker)
        elsewhere = asyncio.create_task(runs_elsewhere(run, held))
        await asyncio.sleep(0)  # It must note the old process id first.
        await start_again(run, held.worker)
        run.resumed_after["death"].append((await elsewhere).began - killed)


@fault("workers")
async def freeze_worker(run):
    async with held_work(run) as held:
        run.harmed.add(held.worker.pid)
        held.worker.signal(signal.SIGSTOP)
        try:
            await runs_elsewhere(run, held)
            held.release()
            await run.until(lambda: run.ledger.starts() and held.again[-1].ended, "the call to end elsewhere")
            await asyncio.sleep(SPELL)
        finally:
            held.worker.signal(signal.SIGCONT)


@fault("workers")
async def drain_worker(run):
    async with held_work(run) as held:
        held.worker.signal(signal.SIGTERM)
        await asyncio.sleep(SPELL)
    await run.until(lambda: not held.worker.alive, "a worker to drain")
    await start_again(run, held.worker)


@fault("apis", "workers")
async def deploy(run):
    """The API gains a tool before any worker has it, and then the workers are replaced one at a time."""
    release = run.injected["deploy"] + 1
    for process in (*run.cluster.apis, *run.cluster.workers):
        process.env = process.env | {"CHAOS_RELEASE": str(release)}

    async def replace(process):
        process.signal(signal.SIGTERM)
        await run.until(lambda: not process.alive, "a process to drain")
        await start_again(run, process)

    for api in run.cluster.apis:
        await replace(api)
    await run.traffic.send_rows(f"added_{release}", 20)
    for worker in run.cluster.workers:
        await replace(worker)


async def _misbehave(run, tool, seconds):
    async with held_work(run):
        _, turn = await run.traffic.send_call(tool, seconds)
        await run.within_patience(run.traffic.follow(turn), f"the turn of {tool} to end")


async def _stall(run, tool, seconds):
    """The tool keeps its process until another turn has run from start to end."""
    async with held_work(run):
        plan, turn = await run.traffic.send_call(tool, 0, gated=True)
        following = asyncio.create_task(run.traffic.follow(turn))
        try:
            await run.until(lambda: run.ledger.starts()[plan.calls[0][1]["token"]] or following.done(), "a stall")
            _, other = await run.traffic.send_call("once", 0)
            await run.within_patience(run.traffic.follow(other), f"a turn to end beside {tool}")
            await asyncio.sleep(seconds)
        finally:
            run.cluster.open_gate(plan.name)
    await run.within_patience(following, f"the turn of {tool} to end")


@fault("tools")
async def tool_holds_gil(run):
    await _stall(run, "holds_gil", OUTAGE)


@fault("tools")
async def tool_blocks_loop(run):
    await _stall(run, "blocks_loop", SPELL)


@fault("tools")
async def tool_hangs(run):
    await _misbehave(run, "hangs", 3600)


@fault("tools")
async def tool_crashes(run):
    await _misbehave(run, "crashes", SPELL)


@fault("apis")
async def kill_api(run):
    api = run.draw.choice(run.cluster.apis)
    kill(run, api)
    await start_again(run, api)


def has_rewritten_log(cluster):
    with suppress(redis.RedisError):
        info = cluster.store.info("persistence")
        return info["aof_rewrites"] and not info["aof_rewrite_in_progress"]


async def _outage(run, begin, seconds, end, measure="return"):
    async with held_work(run) as held:
        begin()
        held.release()  # So that its workers have results which they cannot write.
        await asyncio.sleep(seconds)
        end()
        await run.until(lambda: run.is_serving(run.cluster.redis), "Redis to answer")
        returned = time.time()
        await run.within_patience(run.traffic.follow(held.turn), "a turn to end after Redis's return")
        run.resumed_after[measure].append(time.time() - returned)


@fault("redis")
async def kill_redis(run):
    await _outage(run, run.cluster.redis.kill, 0, run.cluster.redis.start)


@fault("redis")
async def keep_redis_down(run):
    await _outage(run, run.cluster.redis.kill, OUTAGE, run.cluster.redis.start)


@fault("redis")
async def freeze_redis(run):
    server = run.cluster.redis
    await _outage(run, lambda: server.signal(signal.SIGSTOP), OUTAGE, lambda: server.signal(signal.SIGCONT))


@fault("apis", "redis", "workers")
async def kill_everything(run):
    cluster = run.cluster
    async with held_work(run):
        kill(run, cluster.redis, *cluster.workers, *cluster.apis)
        await start_again(run, cluster.redis)
        await start_again(run, *cluster.workers, *cluster.apis)


@fault("link")
async def cut_off_redis(run):
    await _outage(run, lambda: run.proxy.cut_off(True), OUTAGE, lambda: run.proxy.cut_off(False), "silence")


@fault("link")
async def drop_connections(run):
    for _ in range(5):
        run.proxy.drop_connections()
        await asyncio.sleep(SPELL / 5)


async def _until_felt(run, count):
    """Let a spell last, and go on until it has hit something."""
    before = count()
    await asyncio.sleep(SPELL)
    await run.until(lambda: count() > before or run.traffic.send_extra(), "a fault to be felt", pause=0.2)


@fault("link")
async def lose_replies(run):
    run.proxy.lose_replies(lambda request: (b"FCALL" in request or b"BLMPOP" in request) and run.draw.random() < 0.3)
    try:
        await _until_felt(run, lambda: run.proxy.lost_replies)
    finally:
        run.proxy.lose_replies(None)


async def _steal(run):
    """Pop a message as a worker would."""
    while True:
        popping = asyncio.create_task(asyncio.to_thread(run.cluster.store.brpop, QUEUES, 1))
        while not (await asyncio.wait([popping], timeout=0.1))[0]:
            run.traffic.send_extra()
        with suppress(redis.RedisError):
            if popped := popping.result():
                return popped


@fault("redis")
async def lose_messages(run):
    for _ in range(3):
        await _steal(run)
    # Any later message makes up for a lost one, so one more is lost from a queue that nothing else uses.
    while True:
        popping = asyncio.create_task(asyncio.to_thread(run.cluster.store.brpop, RARE_QUEUE, 5))
        while not (await asyncio.wait([popping], timeout=SPELL))[0]:
            await run.traffic.send_rows("isolated", 1)
        with suppress(redis.RedisError):
            if popping.result():
                return


@fault("redis")
async def duplicate_messages(run):
    async with held_work(run) as held:
        for _ in range(3):
            queue, message = await _steal(run)
            run.cluster.store.lpush(queue, message, message)
        await run.until(lambda: run.ledger.starts() and held.once, "a held call to start")
        for_running_call = re.sub(r"(turn|call|msg)_\w+", held.once[0].call_id, message)
        run.cluster.store.lpush("offpath:queue:chat.default.async", for_running_call)
        await asyncio.sleep(SPELL)
        run.cluster.store.lpush(queue, message)


@fault("redis")
async def flush_scripts(run):
    for _ in range(3):
        run.cluster.store.function_flush()
        run.cluster.store.script_flush()
        await asyncio.sleep(SPELL / 5)


async def _trouble(run, party, trouble, seconds=0):
    party.trouble = trouble
    try:
        await asyncio.sleep(seconds)
        await _until_felt(run, lambda: party.troubled)
    finally:
        party.trouble = None


@fault("model")
async def model_429(run):
    await _trouble(run, run.model, 429)


@fault("model")
async def model_503(run):
    await _trouble(run, run.model, 503)


@fault("model")
async def model_outage(run):
    await _trouble(run, run.model, 503, MODEL_OUTAGE)


@fault("model")
async def model_breaks_off(run):
    await _trouble(run, run.model, "broken")


@fault("receiver")
async def receiver_down(run):
    await run.receiver.close()
    await asyncio.sleep(SPELL)
    await run.receiver.open()


@fault("receiver")
async def receiver_slow(run):
    await _trouble(run, run.receiver, "slow")


@fault("receiver")
async def receiver_never_ends(run):
    await _trouble(run, run.receiver, "endless")
