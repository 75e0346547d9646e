-- The window through which rows become calls.
--
-- Each tenant has a line per tool, in which its batches take turns, a row each. A line keeps only as many unstarted
-- calls in the queue as it started in the last moment. So a queue never holds more than a moment's work of any
-- tenant, however quick or slow the tool and however many workers there are, and a newcomer waits no longer.
-- This matters where workers' slots are the limit, and not a batch's width: see batch_width.lua.

local keys = batches.key
local SMALLEST_WINDOW, LARGEST_WINDOW = 2, 64
local MOMENT = 200
local BYTES_PER_PLACE = 8192 -- A large row takes several places in the window.
local MOST_QUEUED, MOST_WAITING = 1000, 10000 -- Per batch: calls that wait for a retry, and for someone.
local FIRST_TRIAL = 100
local MEMORY_RETRY = 250
local to_feed, feeding = {}, false

local function recent_starts(line)
  return line.starts * math.exp(math.min(0, line.started - now) / MOMENT)
end

local function save(line)
  if line.batches == 0 and line.taken == 0 then
    records.delete(line)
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
  -- A batch that is to stop at failures earns its calls with successes, or an outage would meet every row at once.
  local earned = batch.max_failures and math.max(FIRST_TRIAL, batch.max_failures) + batch.successes or math.huge
  return queued < MOST_QUEUED and counts.needs_approval + counts.needs_result < MOST_WAITING
    and queued + counts.running < earned
end

local function has_place(batch)
  return batches.in_flight(batch) < batches.width(batch, batch.plan.name)
end

local function move_to_line(batch, id)
  if batch.line then
    local line = records.load(batch.line)
    redis.call('LREM', keys.line .. line.id, -1, batch.id)
    line.batches = line.batches - 1
    save(line)
  end
  if id then
    local line = records.load(id) or records.create({ id = id, batches = 0, taken = 0, starts = 0, started = now })
    redis.call('RPUSH', keys.line .. id, batch.id) -- At the back: a batch of several tools joins again and again.
    line.batches = line.batches + 1
    save(line)
  end
  batch.line = id
  records.save(batch)
end

-- Moves the batch to the line where it now belongs, if any. `batches.feed` must follow.
function batches.line_up(batch)
  local id = may_start_more(batch) and 'line:' .. batch.tenant .. ':' .. batch.plan.name or nil
  local moves = id ~= batch.line
  if moves then
    move_to_line(batch, id)
  end
  if id and (moves or has_place(batch)) then
    to_feed[#to_feed + 1] = id
  end
end

-- Sets the cursor on the next row to start, and `plan` to how its tool's calls are made.
function batches.seek(batch, first)
  batch.cursor = batch.unstarted > 0 and batches.next_pending(batch, first) or batch.total
  if batch.unstarted > 0 and (batch.mixed or not batch.plan) then
    local tool = redis.call('HGET', keys.rows .. batch.id, batch.cursor):match('^[^\n]*')
    if not batch.plan or batch.plan.name ~= tool then
      batch.plan = cjson.decode((records.get(batch, 'plan:' .. tool)))
    end
  end
end

local function start_row(batch, line)
  local row = batch.cursor
  local text = redis.call('HGET', keys.rows .. batch.id, row)
  local flag, arguments_at = text:match('^[^\n]*\n(%a?)\n()')
  local places = 1 + math.floor(#text / BYTES_PER_PLACE)
  local call = {
    id = batches.call_id(batch, row, batch.run), tenant = batch.tenant, batch = batch.id, row = row, run = batch.run,
    lane = 'batch', screen = true, label = batch.plan.name, status = flag == 'a' and 'needs_approval' or 'queued',
    arguments = text:sub(arguments_at, text:find('\n', arguments_at, true) - 1),
  }
  for name, value in pairs(batch.plan) do
    call[name] = value
  end
  if call.status == 'queued' then
    call.places, call.approver, line.taken = places, nil, line.taken + places
    records.save(line)
  end
  batches.spend(places)
  batches.mark(batch, row, 'open')
  redis.call('ZADD', keys.open .. batch.id, row, call.id)
  batch.unstarted = batch.unstarted - 1
  batches.seek(batch, row + 1)
  calls.create(call)
end

-- An older release's library feeds a line only as calls start, so it would leave the places that it frees empty.
local function look_again_later(line)
  if (line.next_look or 0) <= now then
    line.next_look = now + timers.SWEEP_PERIOD
    records.save(line)
    timers.set('line', line.id, line.next_look)
  end
end

local function feed_line(line)
  local window, passed_over = math.min(LARGEST_WINDOW, SMALLEST_WINDOW + recent_starts(line)), 0
  while line.batches > 0 and line.taken + 1 <= window do
    if passed_over >= line.batches then
      return timers.set('line', line.id, now + MEMORY_RETRY)
    elseif not batches.may_spend() then
      return timers.set('line', line.id, now)
    end
    local list = keys.line .. line.id
    local is_alone = line.batches == 1
    local id = is_alone and redis.call('LINDEX', list, 0) or redis.call('LMOVE', list, list, 'LEFT', 'RIGHT')
    local batch = records.load(id)
    if not has_place(batch) then
      if is_alone then
        return look_again_later(line)
      end
      move_to_line(batch, nil) -- Until its next change, so that the others need not pass it again and again.
    elseif intake.room_for_batches() <= 0 then
      batches.spend(1)
      batches.pause(batch, 'store_full')
    elseif batches.has_room_for_result(batch) then
      passed_over = 0
      start_row(batch, line)
    else
      passed_over = passed_over + 1
    end
  end
end

local function feed_all()
  while to_feed[1] do
    local line = records.load(table.remove(to_feed))
    if line then
      feed_line(line)
    end
  end
end

-- Starts rows in every line that has gained room or a batch. Starting one leads back here, hence `feeding`.
function batches.feed()
  if to_feed[1] and not feeding then
    feeding = true
    local ok, fault = pcall(feed_all)
    feeding = false
    if not ok then
      error(fault, 0)
    end
  end
end

function timers.handlers.line(id)
  local line = records.load(id)
  if line then
    line.next_look = nil
    records.save(line)
  end
  to_feed[#to_feed + 1] = id
  batches.feed()
end

-- The call has started, or been withdrawn. `batches.feed` must follow.
function batches.leave_window(call)
  if call.places then
    local line = records.load('line:' .. call.tenant .. ':' .. call.name)
    if call.status == 'running' then
      line.starts, line.started = recent_starts(line) + 1, now
    end
    line.taken, call.places = line.taken - call.places, nil
    save(line)
    to_feed[#to_feed + 1] = line.id
  end
end
