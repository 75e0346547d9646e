-- A batch's course.
--
--   paused ◀─▶ running ◀─▶ completed (a retry begins another run)
--      └──────────┴─▶ cancelled
--
-- A change of status takes effect on unstarted rows at once, and reaches the open calls a share at a time: `tend`.

local keys = batches.key
local STATUSES = {
  'queued', 'running', 'needs_approval', 'needs_result', 'succeeded', 'failed', 'rejected', 'cancelled', 'interrupted',
}
local MOST_CAUSES = 30
local PACE_SPAN = 10000
local TENDED_AT_ONCE = 50

function batches.find(request)
  local batch = records.find('batch', request.id, request.tenant)
  return batch and not batch.deleting and batch or nil
end

function batches.no_counts()
  local counts = {}
  for _, status in ipairs(STATUSES) do
    counts[status] = 0
  end
  return counts
end

function batches.unfinished(batch)
  local counts = batch.counts
  return counts.queued + counts.running + counts.needs_approval + counts.needs_result
end

-- Causes are counted by status and code. The first error of each is kept as its example.
function batches.count_cause(batch, status, error)
  local name = status .. ' ' .. (error:match('^{"code":"([%w_]+)"') or 'other')
  for _, cause in ipairs(batch.causes) do
    if cause[1] == name then
      cause[2] = cause[2] + 1
      return
    end
  end
  if #batch.causes < MOST_CAUSES then
    table.insert(batch.causes, { name, 1 })
    records.put(batch, 'cause:' .. name, error)
  end
end

-- `pace` holds two earlier readings of { time, unfinished rows }. The rate is taken since the older.
function batches.note_pace(batch)
  if now - batch.pace[2][1] >= PACE_SPAN then
    batch.pace = { batch.pace[2], { now, batches.unfinished(batch) } }
  end
end

local function render_pace(batch)
  local since, left = batch.pace[1], batches.unfinished(batch)
  local rate = batch.status == 'running' and now > since[1] and (since[2] - left) * 1000 / (now - since[1]) or 0
  local pace = rate > 0 and string.format('"per_second":%.6g,"seconds_left":%.1f', rate, left / rate)
    or '"per_second":null,"seconds_left":null'
  return pace .. ',"concurrency":' .. batches.shown_width(batch) .. ',"limited_by":'
    .. json_text(batches.limited_by(batch, rate))
end

function batches.render(batch)
  local counts, causes = {}, {}
  for position, status in ipairs(STATUSES) do
    counts[position] = '"' .. status .. '":' .. batch.counts[status]
  end
  for position, cause in ipairs(batch.causes) do
    causes[position] = '{"status":"' .. cause[1]:match('^%S+') .. '","count":' .. cause[2] .. ','
      .. records.get(batch, 'cause:' .. cause[1]):sub(2)
  end
  local metadata, carried = records.get(batch, 'metadata', 'carried')
  return '{"id":"' .. batch.id .. '","object":"batch","status":"' .. batch.status .. '","run":' .. batch.run
    .. ',"total":' .. batch.total .. ',"counts":{' .. table.concat(counts, ',') .. '},"causes":['
    .. table.concat(causes, ',') .. '],' .. render_pace(batch) .. ',"max_failures":' .. (batch.max_failures or 'null')
    .. ',"pause_reason":' .. json_text(batch.pause_reason) .. ',"extra_columns":' .. (carried or '[]')
    .. ',"metadata":' .. (metadata or '{}') .. ',"created_at":' .. json_time(batch.created)
    .. ',"ended_at":' .. json_time(batch.ended) .. '}'
end

index.renderers.batch = batches.render

-- A batch can expire only once it has ended, and its webhooks are out.
function deliveries.holders.batch(batch, change)
  batch.undelivered = batch.undelivered + change
  records.save(batch)
  if batch.ended and batch.undelivered == 0 then
    redis.call('ZADD', key.idle .. 'batch', now, batch.id)
  else
    redis.call('ZREM', key.idle .. 'batch', batch.id)
  end
end

-- Decides what follows any change to the batch or its calls.
function batches.review(batch)
  records.save(batch)
  batches.fill_places(batch)
  batches.line_up(batch)
  batches.reserve(batch)
  if not batch.ended and not batch.deleting and batches.unfinished(batch) == 0 then
    batch.ended, batch.pause_reason = now, nil
    index.set_status(batch, batch.status == 'cancelled' and 'cancelled' or 'completed')
    metrics.count('batches|' .. batch.status)
    deliveries.holders.batch(batch, 0)
    deliveries.announce(batch, 'batch.' .. batch.status)
  end
  batches.feed()
end

local function erase(batch)
  for _, kind in ipairs({ 'tend', 'linger' }) do
    timers.clear(kind, batch.id)
  end
  batches.delete_rows(batch)
  records.delete(batch)
end

-- Brings a share of the open calls into line with the batch's status, the newest first, since those have not started.
-- Returns whether more is left, which a timer then sees to.
local function tend(batch)
  while batch.untended and batches.may_spend() do
    local ids = redis.call('ZRANGE', keys.open .. batch.id, '(' .. batch.untended, '-inf', 'BYSCORE', 'REV',
      'LIMIT', 0, TENDED_AT_ONCE)
    batch.untended = ids[1] and records.load(ids[#ids]).row
    batches.spend(#ids)
    for _, id in ipairs(ids) do
      batches.align(batch, records.load(id))
    end
  end
  batches.review(batch)
  if batch.untended or (batch.deleting and batches.drop_lingering(batch, '+inf')) then
    timers.set('tend', batch.id, now)
    return true
  elseif batch.deleting then
    erase(batch)
  end
  return false
end

function timers.handlers.tend(id)
  tend(records.load(id))
end

local function change_status(batch, status)
  index.set_status(batch, status)
  batch.untended = batch.total
  batches.review(batch)
  tend(batch)
end

local function set_going(batch)
  local reading = { now, batches.unfinished(batch) }
  batch.pace, batch.failures, batch.successes, batch.pause_reason = { reading, reading }, 0, 0, nil
  change_status(batch, 'running')
end

-- `pending` holds the marks of the rows to start, and `counts.queued` their number.
function batches.begin_run(batch, pending)
  batch.run, batch.pending, batch.unstarted, batch.ended = batch.run + 1, pending, batch.counts.queued, nil
  deliveries.holders.batch(batch, 0)
  batches.seek(batch, 0)
  set_going(batch)
end

function batches.pause(batch, reason)
  batch.pause_reason = reason
  change_status(batch, 'paused')
  if reason ~= 'requested' then
    metrics.count('batches|paused')
    deliveries.announce(batch, 'batch.paused')
  end
end

local function cancel(batch)
  local counts = batch.counts
  counts.queued, counts.cancelled = counts.queued - batch.unstarted, counts.cancelled + batch.unstarted
  batch.unstarted, batch.pause_reason = 0, nil
  change_status(batch, 'cancelled')
end

local function delete(batch)
  deliveries.delete_all(batch)
  intake.forget(batch)
  index.remove(batch)
  redis.call('ZREM', key.idle .. 'batch', batch.id)
  batch.deleting, batch.status, batch.untended = true, 'cancelled', batch.total
  batches.line_up(batch)
  return tend(batch)
end

sweep.expirers.batch = delete

local function retry(batch, statuses)
  local counts, pending = batch.counts, ''
  for _, status in ipairs(statuses) do
    counts.queued, counts[status], pending = counts.queued + counts[status], 0, pending .. batches.MARKS[status]
    for position = #batch.causes, 1, -1 do
      if batch.causes[position][1]:match('^%S+') == status then
        records.put(batch, 'cause:' .. table.remove(batch.causes, position)[1], nil)
      end
    end
  end
  if counts.queued > 0 then
    batches.begin_run(batch, pending)
  end
end

-- action -> status -> what to do. Asking for the status that a batch already has is harmless.
local function nothing() end
local ACTIONS = {
  pause = { running = function(batch) batches.pause(batch, 'requested') end, paused = nothing },
  resume = { paused = set_going, running = batches.review },
  cancel = { running = cancel, paused = cancel, completed = nothing, cancelled = nothing },
  retry = { completed = retry },
  delete = { running = delete, paused = delete, completed = delete, cancelled = delete },
}

function ops.control_batch(request)
  if intake.done_before(request.token) then
    return
  end
  local batch = batches.find(request)
  if not batch then
    return refuse('not_found')
  end
  local act = ACTIONS[request.action][batch.status]
  if not act then
    return refuse('wrong_batch_status', batch.status)
  end
  if request.concurrency then
    batch.concurrency = request.concurrency
    records.save(batch)
  end
  act(batch, request.statuses)
  intake.mark_done(request.token, '')
end

function ops.tend_batch(request)
  local batch = records.find('batch', request.id, request.tenant)
  return batch and tend(batch)
end

function ops.batch(request)
  local batch = batches.find(request)
  return batch and { json = batches.render(batch), layout = request.layout and records.get(batch, 'layout') }
    or refuse('not_found')
end
