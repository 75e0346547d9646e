-- Heartbeats: which workers are alive, and what they take from.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')

local workers = { DEAD_AFTER = 5000 }

local MAX_SILENCE = 2500 -- Workers beat every second, so a longer silence means that none could get through.

-- How long workers have been able to reach Redis. After an outage every heartbeat looks stale, so a worker's own
-- silence counts only from the end of it.
function workers.time_reachable()
  local heard, steady_since = unpack(db.read('HMGET', keys.meta, 'heard', 'steady_since'))
  steady_since = clock.now - (tonumber(heard) or 0) > MAX_SILENCE and clock.now or tonumber(steady_since)
  db.hset(keys.meta, 'heard', clock.now)
  db.hset(keys.meta, 'steady_since', steady_since)
  return clock.now - steady_since
end

-- Returns the tickets that the worker should stop, in case a reply was lost: the withdrawn and the overdue.
function workers.heartbeat(request)
  workers.time_reachable()
  local words = {}
  for queue, slots in pairs(request.slots_by_queue) do
    words[#words + 1] = queue .. ' ' .. queue .. '=' .. slots
  end
  db.zadd(keys.workers, clock.now, request.worker)
  db.hset(keys.consuming, request.worker, table.concat(words, ' '))
  local tickets = db.read('SMEMBERS', keys.stale .. request.worker)
  for _, ticket in ipairs(db.read('ZRANGE', keys.claims .. request.worker, '+inf', '+inf', 'BYSCORE')) do
    if db.read('SISMEMBER', keys.stale .. request.worker, ticket) == 0 then
      tickets[#tickets + 1] = ticket
    end
  end
  return tickets
end

-- For each live worker, its slots by queue. One that did not say how many has plenty.
local function live_slots()
  local found = {}
  for position, worker in ipairs(db.read('ZRANGE', keys.workers, clock.now - workers.DEAD_AFTER, '+inf', 'BYSCORE')) do
    local slots = {}
    for queue, count in (db.read('HGET', keys.consuming, worker) or ''):gmatch('([^%s=]+)=?(%d*)') do
      slots[queue] = tonumber(count) or slots[queue] or math.huge
    end
    found[position] = slots
  end
  return found
end

-- For each live worker, the queues that it takes from.
function workers.live()
  local found = {}
  for position, slots in ipairs(live_slots()) do
    found[position] = {}
    for queue in pairs(slots) do
      table.insert(found[position], queue)
    end
  end
  return found
end

function workers.slots_for(queue)
  local total = 0
  for _, slots in ipairs(live_slots()) do
    total = total + (slots[queue] or 0)
  end
  return total
end

return workers
