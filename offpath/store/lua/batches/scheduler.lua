-- Turning rows into calls.
--
-- Each tenant has a line per tool, in which its batches take turns, a row each. A line queues only as many calls as it
-- started in the last 200 ms, which is its window, so a new batch never waits behind a backlog. This matters where
-- workers' slots are the limit, and not a batch's own concurrency.

local schema = require('schema')
local clock = require('engine.clock')
local db = require('engine.db')
local records = require('engine.records')
local timers = require('engine.timers')
local transaction = require('engine.transaction')
local calls = require('calls.calls')
local concurrency = require('batches.concurrency')
local effort = require('batches.effort')
local memory = require('batches.memory')
local rows = require('batches.rows')

local scheduler = {}

local keys = schema.keys
local MIN_WINDOW, MAX_WINDOW = 2, 64
local RECENT = 200
local BYTES_PER_PLACE = 8192 -- A large row takes several places in the window.
local MAX_QUEUED, MAX_WAITING = 1000, 10000 -- Per batch: calls that wait for a retry, and for someone.
local FIRST_TRIAL = 100
local to_feed, feeding

transaction.on('reset', function()
  to_feed, feeding = {}, false
end)

local function line_id(tenant, tool)
  return 'line:' .. tenant .. ':' .. tool
end

local function recent_starts(line)
  return line.starts * math.exp(math.min(0, line.started - clock.now) / RECENT)
end

local function save(line)
  if line.batches == 0 and line.taken == 0 then
    records.delete(line.id)
    if line.next_look then
      timers.clear('line', line.id)
    end
  else
    records.save(line)
  end
end

local function may_start_more(batch)
  local counts = batch.counts
  if batch.status ~= 'running' or batch.unstarted == 0 then
    return false
  end
  local queued = counts.queued - batch.unstarted
  -- A batch that is to stop at failures earns more calls with each success, or an outage would fail every row at once.
  local earned = batch.max_failures and math.max(FIRST_TRIAL, batch.max_failures) + batch.successes or math.huge
  return queued < MAX_QUEUED and counts.needs_approval + counts.needs_result < MAX_WAITING
    and queued + counts.running < earned
end

local function move_to_line(batch, id)
  local left = batch.line and db.lrem(keys.batch_line .. batch.line, batch.id) and records.load(batch.line)
  if left then
    left.batches = left.batches - 1
    save(left)
  end
  if id then
    local line = records.load(id)
      or records.create({ id = id, batches = 0, taken = 0, starts = 0, started = clock.now })
    db.rpush(keys.batch_line .. id, batch.id) -- At the back: a batch of several tools joins again and again.
    line.batches = line.batches + 1
    save(line)
  end
  batch.line = id
  records.save(batch)
end

-- Moves the batch to the line where it now belongs, if any. `scheduler.feed` must follow.
function scheduler.line_up(batch)
  local id = may_start_more(batch) and line_id(batch.tenant, batch.plan.name) or nil
  local moves = id ~= batch.line
  if moves then
    move_to_line(batch, id)
  end
  if id and (moves or concurrency.has_slot(batch, batch.plan.name)) then
    to_feed[#to_feed + 1] = id
  end
end

local function start_row(batch, line)
  local row = batch.cursor
  local text = rows.text(batch, row)
  local arguments, needs_approval = rows.parse(text)
  local places = 1 + math.floor(#text / BYTES_PER_PLACE)
  local call = {
    id = rows.call_id(batch, row, batch.run), tenant = batch.tenant, batch = batch.id, row = row, run = batch.run,
    lane = schema.BACKGROUND, screen = true, metric_name = batch.plan.name, arguments = arguments,
    status = needs_approval and 'needs_approval' or 'queued',
  }
  for name, value in pairs(batch.plan) do
    call[name] = value
  end
  if not needs_approval then
    call.places, call.approver, line.taken = places, nil, line.taken + places
    records.save(line)
  end
  effort.spend(places)
  rows.mark(batch, row, 'open', #batch.pending == 1 and batch.pending)
  db.zadd_new(keys.batch_open .. batch.id, row, call.id)
  batch.unstarted = batch.unstarted - 1
  rows.seek(batch, row + 1)
  calls.create(call)
end

-- Another release's library may feed a line only as calls start, and so leave the slots that it frees empty.
local function look_again_later(line)
  if (line.next_look or 0) <= clock.now then
    line.next_look = clock.now + timers.SWEEP_PERIOD
    records.save(line)
    timers.set('line', line.id, line.next_look)
  end
end

local function feed_line(line, on_full)
  local window, passed_over = math.min(MAX_WINDOW, MIN_WINDOW + recent_starts(line)), 0
  while line.batches > 0 and line.taken + 1 <= window do
    if passed_over >= line.batches then
      return timers.set('line', line.id, clock.now + memory.RETRY_DELAY)
    elseif not effort.is_left() then
      return timers.set('line', line.id, clock.now)
    end
    local list, is_alone = keys.batch_line .. line.id, line.batches == 1
    local id = is_alone and db.read('LINDEX', list, 0) or db.rotate(list)
    local batch = id and records.load(id)
    if not batch or batch.line ~= line.id then -- Damage, which must not stop the batches behind it.
      db.lrem(list, id or '')
      line.batches = db.read('LLEN', list)
      save(line)
    elseif not concurrency.has_slot(batch, batch.plan.name) then
      if is_alone then
        return look_again_later(line)
      end
      move_to_line(batch, nil) -- Until its next change, so that the others need not pass it again and again.
    elseif memory.is_full() then
      effort.spend(1)
      on_full(batch)
    elseif memory.has_room_for_result(batch) then
      passed_over = 0
      start_row(batch, line)
    else
      passed_over = passed_over + 1
    end
  end
end

-- Starts rows in every line that has gained room or a batch. Calls `on_full(batch)` if Redis has no room for its next.
function scheduler.feed(on_full)
  if feeding then -- Starting a row leads back here.
    return
  end
  feeding = true
  while to_feed[1] do
    local line = records.load(table.remove(to_feed))
    if line then
      feed_line(line, on_full)
    end
  end
  feeding = false
end

-- The line's timer has fired. `scheduler.feed` must follow.
function scheduler.wake(line)
  line.next_look = nil
  records.save(line)
  to_feed[#to_feed + 1] = line.id
end

-- The call has started, or been withdrawn. `scheduler.feed` must follow.
function scheduler.leave_window(call)
  local places = call.places
  local line = places and records.load(line_id(call.tenant, call.name))
  call.places = nil
  if line then -- In a damaged store it may be gone, or have been made again without this call.
    if call.status == 'running' then
      line.starts, line.started = recent_starts(line) + 1, clock.now
    end
    line.taken = math.max(0, line.taken - places)
    save(line)
    to_feed[#to_feed + 1] = line.id
  end
end

return scheduler
