-- A batch as the owner of calls: see calls.lua.

local keys = batches.key
local LINGER = 3600000
local DROPPED_AT_ONCE = 50
local owner = {}
calls.owners.batch = owner

-- Makes an open call agree with its batch's status. A pause withdraws calls that are not running, and keeps in
-- `held` when each was due.
function batches.align(batch, call)
  if batch.status == 'cancelled' then
    calls.cancel(call)
  elseif batch.status == 'paused' and call.status == 'queued' and not call.held then
    call.held = batches.due(batch, call)
    batches.wait_for_place(batch, call, call.held)
    work.stop(call)
    batches.leave_window(call)
  elseif batch.status == 'running' and call.held then
    local delay = call.held - now
    batches.wait_for_place(batch, call, call.held)
    call.held = nil
    work.start_later(call, delay)
  end
end

-- Removes ended calls that were due to go by `time`, and returns whether more are left.
function batches.drop_lingering(batch, time)
  local lingering = keys.lingering .. batch.id
  while batches.may_spend() do
    local ids = redis.call('ZRANGE', lingering, '-inf', time, 'BYSCORE', 'LIMIT', 0, DROPPED_AT_ONCE)
    if not ids[1] then
      return false
    end
    batches.spend(#ids)
    redis.call('ZREM', lingering, unpack(ids))
    for _, id in ipairs(ids) do
      local call = records.load(id)
      local outcome = not batch.deleting and records.get(call, 'late')
        and redis.call('HGET', keys.outcomes .. batch.id, call.row)
      if outcome and tonumber(outcome:match('^%d+')) == call.run then
        batches.fold(batch, call)
      end
      records.delete(call)
    end
  end
  return true
end

function timers.handlers.linger(id)
  batches.drop_lingering(records.load(id), now)
  local due = redis.call('ZRANGE', keys.lingering .. id, 0, 0, 'WITHSCORES')[2]
  if due then
    timers.set('linger', id, tonumber(due))
  end
end

-- Someone may repeat a settlement, and code that outlived its call may yet return.
local function may_be_heard_of(call)
  return call.decision or call.answer
    or (call.attempts > 0 and (call.status == 'interrupted' or call.status == 'cancelled'))
end

local function put_away(batch, call)
  local error = batches.fold(batch, call)
  batches.mark(batch, call.row, call.status)
  redis.call('ZREM', keys.open .. batch.id, call.id)
  if error and call.status ~= 'cancelled' then
    batches.count_cause(batch, call.status, error)
  end
  if may_be_heard_of(call) and not batch.deleting then
    redis.call('ZADD', keys.lingering .. batch.id, now + LINGER, call.id)
    timers.set('linger', batch.id, now + LINGER)
    intake.note_written(records.size(call, 'result')) -- The record keeps its copy.
  else
    records.delete(call)
  end
end

local function too_many_failures(batch, call)
  if call.status == 'succeeded' then
    batch.successes = batch.successes + 1
  elseif call.status == 'failed' or call.status == 'interrupted' then
    batch.failures = batch.failures + 1
    return batch.max_failures and batch.failures >= batch.max_failures
  end
end

function owner.changed(call, previous)
  local batch = records.load(call.batch)
  local counts = batch.counts
  previous = previous or 'queued' -- As its row was counted.
  counts[previous] = counts[previous] - 1
  counts[call.status] = counts[call.status] + 1
  if call.status ~= 'queued' then
    batches.leave_window(call)
    if call.waiting then
      batches.stop_waiting(batch, call)
    end
  elseif batch.status == 'paused' then
    batches.align(batch, call)
  elseif call.work == 'delayed' then
    batches.note_delay(batch, call)
  end
  if call.ended then
    put_away(batch, call)
    batches.note_pace(batch)
    if too_many_failures(batch, call) and batch.status == 'running' and counts.queued > 0 then
      return batches.pause(batch, 'max_failures')
    end
  end
  batches.review(batch)
end

function owner.progressed() end

function owner.describe(call, payload)
  payload.batch, payload.context = call.batch, records.get({ id = call.batch }, 'context')
end
