-- Concurrency and rate limits over all workers. Work takes its slot and its share of the rate before its message
-- is sent, so whatever a worker pops can start. Until then it waits at a gate, in the chat lane or the batch lane.
-- A model's gate also holds steps back while its back-off is in force.

local LANES = { 'chat', 'batch' }
local MOST_ADMITTED_AT_ONCE = 200
local ROUNDS_PER_RETRY = 8 -- More than the back-off's FAILURE_WEIGHT, so its rate rises even if every retry fails.
local rules

function limits.reset()
  rules = {}
  backoff.reset()
end

-- "host/example.com:443" is a limit of its own under the rule "host".
function limits.rule(limit)
  local name = limit:match('^[^/]*')
  if rules[name] == nil then
    local packed = redis.call('HGET', key.rules, name)
    rules[name] = packed and cmsgpack.unpack(packed)
  end
  return rules[name]
end

local function gate(limit, lane)
  return key.gate .. limit .. ':' .. lane
end

-- The gates of "host/…" cannot be listed, so the ids at all of them are also kept in one set, to be counted.
local function note_waiting(command, record)
  local family = record.limit:match('^([^/]*)/')
  if family then
    redis.call(command, gate(family, 'all'), record.id)
  end
end

local function anyone_waits(limit)
  return redis.call('EXISTS', gate(limit, 'chat'), gate(limit, 'batch')) > 0
end

-- Batches leave a fifth of a limit that they share with chat.
local function share(total, rule, lane)
  return lane == 'batch' and rule.shared and math.max(1, total - math.ceil(total / 5)) or total
end

local function has_room(limit, rule, lane)
  local slowed = backoff.in_force(limit)
  if slowed and backoff.next_start(slowed) > now then
    timers.set('limit', limit, math.ceil(backoff.next_start(slowed)))
    return false
  elseif not rule then
    return true
  elseif rule.concurrency and redis.call('SCARD', key.holders .. limit) >= share(rule.concurrency, rule, lane) then
    return false
  end
  return not rule.starts
    or redis.call('ZCOUNT', key.starts .. limit, '(' .. (now - rule.period), '+inf') < share(rule.starts, rule, lane)
end

-- Looks again when the oldest start leaves the span or, if nobody waits, when the last one can be forgotten.
local function watch_rate(limit, rule)
  local starts = key.starts .. limit
  redis.call('ZREMRANGEBYSCORE', starts, '-inf', now - (rule and rule.period or 0))
  local start = anyone_waits(limit) and redis.call('ZRANGE', starts, '-inf', '(inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    or redis.call('ZRANGE', starts, '(inf', '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')
  if start[2] and rule and rule.period then
    timers.set('limit', limit, tonumber(start[2]) + rule.period)
  end
end

local function admit(record, rule)
  local ticket = work.issue_ticket(record, rule and record.limit)
  if rule and rule.concurrency then
    redis.call('SADD', key.holders .. record.limit, ticket)
  end
  if rule and rule.starts then
    redis.call('ZADD', key.starts .. record.limit, '+inf', ticket)
  end
  local slowed = backoff.in_force(record.limit)
  if slowed then
    backoff.count_start(record.limit, slowed)
  end
  record.paced = slowed and true or nil
  work.send(record)
end

-- Steps that have failed wait in the batch lane. One rejoins the rotation every few rounds, or it would wait for every
-- other tenant's whole backlog.
local function promote_failed_step(limit)
  if redis.call('EXISTS', gate(limit, 'batch')) == 1 then
    local turn = gates.pop(gate(limit, 'batch'))
    turn.lane = nil
    records.save(turn)
    gates.join(gate(limit, 'chat'), turn)
  end
end

local function admit_waiting(limit)
  local rule, admitted = limits.rule(limit), 0
  for _, lane in ipairs(LANES) do
    while redis.call('EXISTS', gate(limit, lane)) == 1 and has_room(limit, rule, lane) do
      if admitted == MOST_ADMITTED_AT_ONCE then
        return timers.set('limit', limit, now)
      end
      local record, round = gates.pop(gate(limit, lane))
      note_waiting('SREM', record)
      admit(record, rule)
      if record.kind == 'turn' and lane == 'chat' and round % ROUNDS_PER_RETRY == 1 then
        promote_failed_step(limit)
      end
      admitted = admitted + 1
    end
  end
end

limits.anyone_waits, limits.admit_waiting = anyone_waits, admit_waiting

-- Steps that were at the gate before the back-off began now wait for it too. They are told a part at a time.
local function tell_waiting(limit)
  local slowed = backoff.in_force(limit)
  if slowed and slowed.cursor then
    local cursor, found = unpack(redis.call('ZSCAN', gate(limit, 'chat'), slowed.cursor, 'COUNT', MOST_ADMITTED_AT_ONCE))
    for position = 1, #found, 2 do
      local record = records.load(found[position])
      work.kinds[record.kind].held_back(record, slowed)
    end
    slowed.cursor = cursor ~= '0' and cursor or nil
    backoff.save(limit, slowed)
    if slowed.cursor then
      timers.set('limit', limit, now)
    end
  end
end

function timers.handlers.limit(limit)
  admit_waiting(limit)
  tell_waiting(limit)
  watch_rate(limit, limits.rule(limit))
end

local function wait_at_gate(record)
  record.work = 'gated'
  gates.join(gate(record.limit, record.lane or 'chat'), record)
  note_waiting('SADD', record)
  local slowed = backoff.in_force(record.limit)
  if slowed then
    work.kinds[record.kind].held_back(record, slowed)
  end
end

-- Sends the record's message now, or makes it wait its turn.
function limits.enter(record)
  local limit, lane = record.limit, record.lane or 'chat'
  local rule = limits.rule(limit)
  local is_open = not rule and not backoff.in_force(limit)
  if is_open or (redis.call('EXISTS', gate(limit, 'chat'), gate(limit, lane)) == 0 and has_room(limit, rule, lane)) then
    return admit(record, rule)
  end
  wait_at_gate(record)
  if rule and rule.starts then
    watch_rate(limit, rule)
  end
end

-- Returns ready work to the gate if a back-off has begun since it passed, and says whether it did.
function limits.recall(record)
  if record.paced or not backoff.in_force(record.limit) then
    return false
  end
  work.stop(record)
  wait_at_gate(record)
  timers.set('limit', record.limit, now)
  return true
end

function limits.leave_gate(record)
  gates.leave(gate(record.limit, record.lane or 'chat'), record)
  note_waiting('SREM', record)
end

local function limit_of(ticket)
  return ticket:match('^%S+ %S+ (.+)$')
end

function limits.started(ticket)
  local limit = limit_of(ticket)
  if limit and redis.call('ZADD', key.starts .. limit, 'XX', 'CH', now, ticket) == 1 then
    watch_rate(limit, limits.rule(limit))
  end
end

function limits.release(ticket, never_started)
  local limit = limit_of(ticket)
  if not limit then
    return
  end
  redis.call('SREM', key.holders .. limit, ticket)
  if never_started then
    redis.call('ZREM', key.starts .. limit, ticket)
  end
  if anyone_waits(limit) then
    admit_waiting(limit)
  end
end

function limits.waiting()
  local counts, names = {}, redis.call('HKEYS', key.rules)
  if not limits.rule('model') and anyone_waits('model') then
    names[#names + 1] = 'model'
  end
  for _, limit in ipairs(names) do
    for _, lane in ipairs(LANES) do
      local under_it = lane == 'chat' and redis.call('SCARD', gate(limit, 'all')) or 0
      counts[#counts + 1] = { limit, lane, redis.call('ZCARD', gate(limit, lane)) + under_it }
    end
  end
  return counts
end

-- `changes` maps a limit to its rule, or to false for none. A change reaches work that already waits.
function limits.configure(changes)
  for limit, rule in pairs(changes) do
    if rule then
      redis.call('HSET', key.rules, limit, cmsgpack.pack(rule))
    end
    if rule or redis.call('HDEL', key.rules, limit) == 1 then
      timers.set('limit', limit, now)
    end
  end
  limits.reset()
end
