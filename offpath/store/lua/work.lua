-- The one mechanism under steps, calls and deliveries. A record's `work` says where it stands:
--
--   start ─▶ gated ─▶ ready ─▶ running ─▶ finish, or lost with its worker
--     ▲   (limits.lua)  (message sent)        │
--     └────────────── delayed ◀───────────────┘
--
-- Each time it is sent, a record gets a new ticket: "id fence [limit]". Only the current ticket can change it, so a
-- duplicate message or a stale worker changes nothing.

-- kind -> { task, label(record), claimed(record, request), payload(record), finished(record, outcome),
--           lost(record, cause), late(record, outcome)?, runs_once(record)? }
work.kinds = {}

-- A worker enforces timeouts itself. The deadline here is for one that cannot.
work.DEADLINE_SLACK = 10000
local STALE_LIFETIME = 3600000

function work.start(record)
  sizes.measure(record)
  if not (record.batch and batches.holds_back(record)) then
    limits.enter(record)
  end
end

function work.start_later(record, delay)
  if delay <= 0 then
    return work.start(record)
  end
  record.work = 'delayed'
  records.save(record)
  timers.set('start', record.id, now + delay)
end

function timers.handlers.start(id)
  work.start(records.load(id))
end

function work.issue_ticket(record, limit)
  record.fence = (record.fence or 0) + 1
  record.ticket = record.id .. ' ' .. record.fence .. (limit and ' ' .. limit or '')
  return record.ticket
end

-- A message in Celery's protocol. It is only a hint, and holds nothing but the id.
local function celery_message(record, sent)
  local kind = work.kinds[record.kind]
  local task_id, name = kind.label(record)
  return '{"sent":' .. sent .. ',"body":"[[\\"' .. record.id .. '\\"],{},null]","content-type":"application/json",'
    .. '"content-encoding":"utf-8","headers":{"lang":"py","task":"' .. kind.task .. '","id":"' .. task_id
    .. '","shadow":"' .. name .. '"},"properties":{"delivery_tag":"' .. task_id
    .. '","delivery_info":{"exchange":"","routing_key":"' .. key.queue .. record.queue .. '"}}}'
end

local allowances, kept

function work.reset()
  allowances, kept = {}, nil
  queues.reset()
end

function work.send(record)
  record.work = 'ready'
  records.save(record)
  if not record.bytes then -- An older release started it.
    sizes.measure(record)
  end
  local allowance = allowances[record.queue]
  if allowance and allowance.slots > 0 and queues.may_bypass(record, allowance) then
    allowance.slots = allowance.slots - 1
    kept[#kept + 1] = record
  else
    queues.join(record)
    redis.call('ZADD', key.ready .. record.queue, now, record.id)
    redis.call('LPUSH', key.queue .. record.queue, celery_message(record, now))
  end
end

-- Makes a change, and returns the work that it readied, unsent, as far as `offered` has an allowance for its queue.
function work.keeping(offered, change, request)
  allowances, kept = offered, {}
  change(request)
  local ready = {}
  for _, record in ipairs(kept) do
    ready[#ready + 1] = record.work == 'ready' and record or nil
  end
  allowances, kept = {}, nil
  return ready
end

-- Returns a popped message to the head of its queue, as old as it was.
function work.put_back(record)
  local sent = redis.call('ZSCORE', key.ready .. record.queue, record.id)
  redis.call('RPUSH', key.queue .. record.queue, celery_message(record, sent))
end

local function holder_of(ticket)
  local record = records.load(ticket:match('^%S+'))
  return record, record and record.work == 'running' and record.ticket == ticket
end

-- The record that this ticket may still change, if any.
function work.held_by(ticket)
  local record, current = holder_of(ticket)
  return current and record or nil
end

local function let_go(record)
  record.work, record.ticket, record.worker, record.token = nil, nil, nil, nil
  record.bytes, record.listed = nil, nil
  records.save(record)
end

local function tell_to_stop(record)
  for command, prefix in pairs({ SADD = key.stale, LPUSH = key.inbox }) do
    redis.call(command, prefix .. record.worker, record.ticket)
    redis.call('PEXPIRE', prefix .. record.worker, STALE_LIFETIME)
  end
end

-- Withdraws the record's work wherever it stands. Running code keeps its claim, and so its slot, until it returns.
function work.stop(record, let_it_run)
  local state, ticket = record.work, record.ticket
  if state == 'gated' then
    limits.leave_gate(record)
  elseif state == 'delayed' then
    timers.clear('start', record.id)
  elseif state == 'ready' then
    queues.leave(record)
    limits.release(ticket, true)
  elseif state == 'running' and not let_it_run then
    tell_to_stop(record)
  end
  let_go(record)
end

-- The claim's worker will not finish it. `cause` is 'died', 'overdue' or 'stopped'.
function work.recover(ticket, cause)
  local record = work.held_by(ticket)
  if record then
    work.stop(record, cause == 'stopped')
    metrics.count('recoveries|' .. record.kind .. '|' .. cause)
    work.kinds[record.kind].lost(record, cause)
  end
end

function work.end_claim(worker, ticket)
  if redis.call('ZREM', key.claims .. worker, ticket) == 1 then
    limits.release(ticket)
    return true
  end
end

-- With `still_running`, the outcome is a timeout and the code has yet to return: it keeps its slot.
-- With no outcome, the code was stopped or the worker's own code failed, as `cause` says.
function ops.finish(request)
  local record, current = holder_of(request.ticket)
  local was_claimed = not request.still_running and work.end_claim(request.worker, request.ticket)
  if current and request.outcome then
    let_go(record)
    work.kinds[record.kind].finished(record, request.outcome)
  elseif not request.still_running then
    work.recover(request.ticket, request.cause)
    local was_stale = redis.call('SREM', key.stale .. request.worker, request.ticket) == 1
    local late = record and work.kinds[record.kind].late
    if late and request.outcome and (was_claimed or was_stale) then
      late(record, request.outcome)
    end
  end
end
