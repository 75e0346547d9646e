-- OpenAI's SDKs retry with no key, so a retry is matched to an earlier attempt at an equal request: one whose reply
-- did not arrive. api/responses/retries.py decides that.
--
--   accept ─▶ held ─┬─▶ (answered, and forgotten)
--              ▲    ├─▶ lost ─────────┐
--              │    └─▶ its API dies ─┤ a retry takes it over
--              └──────────────────────┘
--
-- An attempt is { token, request, process, count }: `request` is the same for a tenant's equal requests, and `count`
-- is how many attempts its client made before.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')
local records = require('engine.records')

local attempts = {}

local HELD_LIFETIME = 24 * 3600 * 1000
local LOST_LIFETIME = 15 * 60 * 1000 -- The SDKs may take their whole timeout, 10 minutes, to notice.
local RETRY_WITHIN = 10000 -- Once they have noticed, they pause for at most 8 s.
local DEAD_AFTER = 3000 -- An API process that holds attempts reports twice a second.
local MIN_WATCH = 1000 -- After an outage of Redis, a live process needs this long to report again.
local HANG_UP_DELAY = 250 -- A client's hang-up may reach one process a little after its retry reaches another.
local MAX_LOST_READ = 1000

function attempts.hold(attempt, turn_id)
  local held = keys.held .. attempt.request
  local entry = { turn = turn_id, process = attempt.process, count = attempt.count, at = clock.now }
  db.hset(held, attempt.token, cmsgpack.pack(entry))
  db.expire(held, HELD_LIFETIME)
end

local function add_lost(request, turn_id, count, lifetime)
  local lost = keys.lost .. request
  db.zrem_up_to(lost, clock.now)
  db.zadd(lost, clock.now + lifetime, turn_id .. ' ' .. count)
  db.expire(lost, LOST_LIFETIME)
end

local function release(ending)
  local packed = db.hdel(keys.held .. ending.request, ending.token)
  if ending.outcome == 'lost' and packed then -- Or else it began no turn, or a retry has taken it over.
    add_lost(ending.request, cmsgpack.unpack(packed).turn, ending.count, LOST_LIFETIME)
  elseif ending.outcome == 'doubtful' then
    add_lost(ending.request, ending.turn, ending.count, RETRY_WITHIN)
  end
end

-- A process reports all its ended attempts with each sign of life, so any that it still holds is still awaited.
function attempts.report(request)
  for _, ending in ipairs(request.endings) do
    release(ending)
  end
  if request.process then
    db.set(keys.api .. request.process, clock.now, LOST_LIFETIME)
  end
end

-- Marks the attempts of dead processes as lost. Returns whether another attempt may yet turn out to be lost.
local function review_held(retry, since)
  local held, reports, unsure = keys.held .. retry.request, {}, false
  local fields = db.read('HGETALL', held)
  for position = 1, #fields, 2 do
    local entry = cmsgpack.unpack(fields[position + 1])
    reports[entry.process] = reports[entry.process] or tonumber(db.read('GET', keys.api .. entry.process)) or 0
    local seen = math.max(entry.at, reports[entry.process])
    if clock.now - seen > DEAD_AFTER and clock.now - since > MIN_WATCH then
      db.hdel(held, fields[position])
      add_lost(retry.request, entry.turn, entry.count, seen + LOST_LIFETIME - clock.now)
    elseif entry.count < retry.count and seen <= since + HANG_UP_DELAY then
      unsure = true
    end
  end
  return unsure
end

-- Prefers what was surely lost just now, then the count nearest the retry's own, which leaves lower counts to retries
-- that can take no other. Returns the member, its turn, and whether it was lost just now.
local function best_lost(retry)
  local best, best_turn, best_recent, best_count
  local found = db.read('ZRANGE', keys.lost .. retry.request, '+inf', clock.now, 'BYSCORE', 'REV',
    'LIMIT', 0, MAX_LOST_READ, 'WITHSCORES')
  for position = 1, #found, 2 do
    local turn_id, count = found[position]:match('^(%S+) (%d+)$')
    local recent = tonumber(found[position + 1]) > clock.now + LOST_LIFETIME - RETRY_WITHIN
    count = tonumber(count)
    if best_recent and not recent then
      break
    elseif count < retry.count and count > (best_count or -1) and records.load(turn_id) then
      best, best_turn, best_recent, best_count = found[position], turn_id, recent, count
    end
  end
  return best, best_turn, best_recent
end

-- Gives a retry the `turn` to join, or nothing if it is to begin one, or `since` if it is to ask again with that.
function attempts.take_over(request)
  local retry, since = request.attempt, request.since or clock.now
  local own = db.read('HGET', keys.held .. retry.request, retry.token)
  if own then
    return { turn = cmsgpack.unpack(own).turn }
  end
  local member, turn_id, recent = best_lost(retry)
  if not recent then
    if review_held(retry, since) then
      return { since = since }
    end
    member, turn_id = best_lost(retry)
  end
  if member then
    db.zrem(keys.lost .. retry.request, member)
    attempts.hold(retry, turn_id)
    return { turn = turn_id }
  end
end

return attempts
