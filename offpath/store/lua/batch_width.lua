-- A batch's width: how many of its calls may be in flight, which is running or about to.
--
-- A call gives up its place while it waits for an approval, a deferred result, a distant retry or a worker that can run
-- it. To run after that it needs a place again, and gets one before any new row does.

local keys = batches.key
local DEFAULT_WIDTH = 32
local SHORT_DELAY = 2000 -- A call keeps its place through this, so a tool that turns calls away is not sent more.
local MEMORY_RETRY = 250
-- A call that waits for a place has a timer too, since an older release's library would never give it one.
local FALLBACK_DELAY = 60000

local function tool_concurrency(tool)
  local rule = tool and limits.rule('tool.' .. tool)
  return rule and rule.concurrency
end

-- The width for a call of this tool. A lower limit of the tool's own is left to its gate, or it would narrow the
-- batch for its other tools too.
function batches.width(batch, tool)
  return batch.concurrency or math.max(DEFAULT_WIDTH, tool_concurrency(tool) or 0)
end

function batches.shown_width(batch)
  local tool = batch.plan and batch.plan.name
  return batch.concurrency or (tool and not batch.mixed and tool_concurrency(tool)) or batches.width(batch, tool)
end

function batches.in_flight(batch)
  return math.max(0, batch.counts.running + batch.counts.queued - batch.unstarted - (batch.waiting or 0))
end

function batches.wait_for_place(batch, call, due)
  call.waiting = true
  batch.waiting = (batch.waiting or 0) + redis.call('ZADD', keys.waiting .. batch.id, 'NX', due, call.id)
  records.save(batch)
end

function batches.stop_waiting(batch, call)
  call.waiting = nil
  batch.waiting = (batch.waiting or 0) - redis.call('ZREM', keys.waiting .. batch.id, call.id)
end

-- When a queued call may start.
function batches.due(batch, call)
  return tonumber(call.waiting and redis.call('ZSCORE', keys.waiting .. batch.id, call.id)
    or redis.call('ZSCORE', key.timers, 'start ' .. call.id)) or now
end

function batches.note_delay(batch, call)
  local due = batches.due(batch, call)
  if call.declined or due > now + SHORT_DELAY then
    batches.wait_for_place(batch, call, due)
  end
end

-- Asked as a call's work is about to start. Returns whether the call must first wait for a place.
function batches.holds_back(call)
  if not call.waiting and call.status ~= 'needs_approval' then
    return false
  end
  local batch = records.load(call.batch)
  batches.wait_for_place(batch, call, now)
  work.start_later(call, FALLBACK_DELAY)
  if call.status == 'queued' then -- Otherwise its change of status follows, and leads to the review.
    batches.review(batch)
  end
  return true
end

local function first_due(batch)
  return (batch.waiting or 0) > 0
    and redis.call('ZRANGE', keys.waiting .. batch.id, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
end

-- Gives free places to the calls that wait for one.
function batches.fill_places(batch)
  while batch.status == 'running' and (batch.waiting or 0) > 0 do
    batches.reserve(batch)
    local id = first_due(batch)
    local call = id and records.load(id)
    if not id then
      return
    elseif not call or not (call.work == 'delayed' or call.held) or call.ended then -- An older library moved it on.
      batches.stop_waiting(batch, call or { id = id })
    elseif batches.in_flight(batch) >= batches.width(batch, call.name) then
      return
    elseif not batches.may_spend() then
      return timers.set('tend', batch.id, now)
    elseif intake.room_for_batches() <= 0 then
      return batches.pause(batch, 'store_full')
    elseif not batches.has_room_for_result(batch) then
      return timers.set('tend', batch.id, now + MEMORY_RETRY)
    else
      batches.spend(1)
      batches.stop_waiting(batch, call)
      call.held = nil
      work.stop(call)
      work.start(call)
    end
  end
end

-- The slots that live workers have for a queue. One that does not say has plenty.
local function slots_for(queue)
  local total = 0
  for _, queues in ipairs(ops.live_workers()) do
    queues = ' ' .. queues .. ' '
    local _, last = queues:find(' ' .. queue .. '=', 1, true)
    total = total + (last and tonumber(queues:match('^%d+', last + 1))
      or queues:find(' ' .. queue .. ' ', 1, true) and math.huge or 0)
  end
  return total
end

local NEARLY_ALL = 0.75 -- Some places are always between one call and the next.
local LONG_IN_QUEUE = 1000
local FLAT_OUT = 1000 -- Rows a second. Beyond it, the time goes to Offpath's own work more than to the tool.

-- What keeps the batch from going faster, if that is clear.
function batches.limited_by(batch, per_second)
  if batch.status ~= 'running' then
    return nil
  end
  local waiting = first_due(batch)
  local newest = redis.call('ZRANGE', keys.open .. batch.id, -1, -1)[1]
  local next_call = waiting and records.load(waiting) or (batch.unstarted > 0 and batch.plan)
  if not next_call then
    return nil
  end
  newest = newest and records.load(newest) or {}
  local width, running = batches.width(batch, next_call.name), batch.counts.running
  local is_full = batches.in_flight(batch) >= width
  local wanted = is_full and running >= width * NEARLY_ALL and width or running
  local slots = calls.has_tasks_out(next_call.name) and math.huge or slots_for(next_call.queue) -- A task holds none.
  if newest.work == 'gated' or (tool_concurrency(next_call.name) or math.huge) <= wanted then
    return 'tool_limit'
  elseif slots <= wanted or (newest.work == 'ready' and now - newest.created > LONG_IN_QUEUE) then
    return 'workers'
  elseif not batches.has_room_for_result(batch) then
    return 'store_memory'
  end
  return wanted == width and per_second < FLAT_OUT and 'concurrency' or nil
end
