-- Heartbeats, and the sweep that every worker runs: due timers, dead workers' claims, lost messages and expiry.
-- Each part does a bounded share, and says so if more is left.

local DEAD_AFTER = 5000
local LEASE = 30000 -- For work that cannot be run again, which gains nothing from an early takeover.
local LONGEST_SILENCE = 2500 -- Workers beat every second, so a longer silence means that none could get through.
local LOST_AFTER = 3000
local SHARE = 100

-- After a silence every heartbeat looks stale, so a worker's own silence counts only from the end of it.
local function time_reachable()
  local awake = redis.call('HMGET', key.meta, 'heard', 'steady_since')
  local steady_since = now - (tonumber(awake[1]) or 0) > LONGEST_SILENCE and now or tonumber(awake[2])
  redis.call('HSET', key.meta, 'heard', now, 'steady_since', steady_since)
  return now - steady_since
end

-- Returns the tickets that the worker should stop, in case a reply was lost: the withdrawn and the overdue.
function ops.heartbeat(request)
  time_reachable()
  redis.call('ZADD', key.workers, now, request.worker)
  redis.call('HSET', key.consuming, request.worker, table.concat(request.consuming, ' '))
  local tickets = redis.call('SMEMBERS', key.stale .. request.worker)
  for _, ticket in ipairs(redis.call('ZRANGE', key.claims .. request.worker, '+inf', '+inf', 'BYSCORE')) do
    if redis.call('SISMEMBER', key.stale .. request.worker, ticket) == 0 then
      tickets[#tickets + 1] = ticket
    end
  end
  return tickets
end

-- `replayed` is the server's run id, if it has restarted and still appends to the log that it read then.
function ops.examine_server()
  local info = redis.call('INFO', 'server', 'persistence')
  local run = info:match('\nrun_id:(%w+)') or ''
  redis.call('HSETNX', key.meta, 'first_run', run)
  local meta = redis.call('HMGET', key.meta, 'format', 'first_run')
  local same_log = info:find('\naof_enabled:1', 1, true) and info:find('\naof_rewrites:0', 1, true)
  return { emptied = not meta[1], replayed = same_log and meta[2] ~= run and run or false }
end

function ops.live_workers()
  local consumed = {}
  for _, worker in ipairs(redis.call('ZRANGE', key.workers, now - DEAD_AFTER, '+inf', 'BYSCORE')) do
    consumed[#consumed + 1] = redis.call('HGET', key.consuming, worker) or ''
  end
  return consumed
end

local function each(subjects, handle)
  for _, subject in ipairs(subjects) do
    sweep.attempt(handle, subject)
  end
  return #subjects == SHARE
end

local function up_to(sorted_set, score)
  return redis.call('ZRANGE', sorted_set, '-inf', score, 'BYSCORE', 'LIMIT', 0, SHARE)
end

local function take_claim(worker, ticket, cause)
  work.end_claim(worker, ticket)
  work.recover(ticket, cause)
end

local function take_over(worker, cause)
  local more = each(up_to(key.claims .. worker, '+inf'), function(ticket) take_claim(worker, ticket, cause) end)
  if not more then
    redis.call('ZREM', key.workers, worker)
    redis.call('HDEL', key.consuming, worker)
  end
  return more
end

local function has_lease(ticket)
  local record = work.held_by(ticket)
  local runs_once = record and work.kinds[record.kind].runs_once
  return runs_once and runs_once(record)
end

-- Takes over the claims that have no lease. It passes over them once in each silence, known by its last heartbeat.
local function take_over_unleased(worker, heard)
  local noted, cursor = (redis.call('GET', key.silent .. worker) or ''):match('^(%S+) (%S+)$')
  cursor = noted == heard and cursor or '0'
  if cursor ~= 'done' then
    local page = redis.call('ZSCAN', key.claims .. worker, cursor, 'COUNT', SHARE)
    for position = 1, #page[2], 2 do
      sweep.attempt(function(ticket)
        return has_lease(ticket) or take_claim(worker, ticket, 'died')
      end, page[2][position])
    end
    cursor = page[1] == '0' and 'done' or page[1]
    redis.call('HDEL', key.consuming, worker)
  end
  redis.call('SET', key.silent .. worker, heard .. ' ' .. cursor, 'PX', work.DEADLINE_SLACK)
  return cursor ~= 'done'
end

local function recover_overdue(worker)
  local overdue = up_to(key.claims .. worker, now)
  -- A worker that was silent just now may be heard before the results that it has been holding.
  return overdue[1] and redis.call('EXISTS', key.silent .. worker) == 0 and each(overdue, function(ticket)
    redis.call('ZADD', key.claims .. worker, '+inf', ticket) -- It may still be running, so it keeps its slot.
    work.recover(ticket, 'overdue')
  end)
end

local function recover_claims(reachable)
  local workers = redis.call('ZRANGE', key.workers, 0, -1, 'WITHSCORES')
  for position = 1, #workers, 2 do
    local worker, heard, more = workers[position], workers[position + 1], nil
    local silence = now - tonumber(heard)
    if silence <= DEAD_AFTER then
      more = recover_overdue(worker)
    elseif math.min(silence, reachable) > LEASE or redis.call('EXISTS', key.claims .. worker) == 0 then
      more = take_over(worker, 'died')
    else
      more = take_over_unleased(worker, heard)
    end
    if more then
      return true
    end
  end
end

-- A worker's last word: what it could not finish is recovered now, not when it is missed.
function ops.retire(request)
  local more = take_over(request.worker, 'stopped')
  redis.call('DEL', key.stale .. request.worker, key.inbox .. request.worker)
  return more
end

-- A queue is first in, first out, so unclaimed work well older than its head has lost its message.
local function resend_lost(queue)
  local head = redis.call('LINDEX', key.queue .. queue, -1)
  local head_sent = head and tonumber(head:match('^{"sent":(%d+)')) or now
  return each(up_to(key.ready .. queue, head_sent - LOST_AFTER), function(id)
    local record = records.load(id)
    metrics.count('recoveries|' .. record.kind .. '|resent')
    work.send(record)
  end)
end

local function expire(kind, retention)
  local due = redis.call('ZRANGE', key.idle .. kind, '-inf', now - retention, 'BYSCORE', 'LIMIT', 0, 20)
  for _, id in ipairs(due) do
    local _, more = sweep.attempt(sweep.expirers[kind], records.load(id))
    if more == true then
      return true
    end
  end
  return #due == 20
end

-- Returns how long the next sweep may wait.
function ops.sweep(request)
  local more = each(up_to(key.timers, now), timers.fire)
  local reachable = time_reachable()
  if reachable >= DEAD_AFTER then
    more = recover_claims(reachable) or more
  end
  for _, queue in ipairs(request.queues) do
    more = resend_lost(queue) or more
  end
  for kind, retention in pairs(request.retention) do
    more = expire(kind, retention) or more
  end
  local next_due = redis.call('ZRANGE', key.timers, 0, 0, 'WITHSCORES')[2]
  return more and 0 or math.max(0, math.min(timers.SWEEP_PERIOD, (tonumber(next_due) or math.huge) - now))
end
