-- A batch's record and its counts. lifecycle.lua moves it from status to status.

local clock = require('engine.clock')
local records = require('engine.records')
local calls = require('calls.calls')

local batches = {}

local MAX_CAUSES = 30
local PACE_SPAN = 10000

function batches.find(request)
  local batch = records.find('batch', request.id, request.tenant)
  return batch and not batch.deleting and batch or nil
end

function batches.no_counts()
  local counts = {}
  for _, status in ipairs(calls.STATUSES) do
    counts[status] = 0
  end
  return counts
end

function batches.unfinished(batch)
  local counts = batch.counts
  return counts.queued + counts.running + counts.needs_approval + counts.needs_result
end

-- The calls that are running or about to.
function batches.in_flight(batch)
  return math.max(0, batch.counts.running + batch.counts.queued - batch.unstarted - (batch.waiting or 0))
end

-- Causes are counted by status and code. The first error of each is kept as its example.
function batches.count_cause(batch, status, error)
  local name = status .. ' ' .. cjson.decode(error).code
  for _, cause in ipairs(batch.causes) do
    if cause[1] == name then
      cause[2] = cause[2] + 1
      return
    end
  end
  if #batch.causes < MAX_CAUSES then
    table.insert(batch.causes, { name, 1 })
    records.put(batch, 'cause:' .. name, error)
  end
end

function batches.status_of_cause(cause)
  return cause[1]:match('^%S+')
end

function batches.forget_causes(batch, status)
  for position = #batch.causes, 1, -1 do
    if batches.status_of_cause(batch.causes[position]) == status then
      records.put(batch, 'cause:' .. table.remove(batch.causes, position)[1], nil)
    end
  end
end

function batches.reset_pace(batch)
  local reading = { clock.now, batches.unfinished(batch) }
  batch.pace = { reading, reading }
end

function batches.note_pace(batch)
  if clock.now - batch.pace[2][1] >= PACE_SPAN then
    batch.pace = { batch.pace[2], { clock.now, batches.unfinished(batch) } }
  end
end

-- Since the older of the two readings.
function batches.rows_per_second(batch)
  local time, unfinished = unpack(batch.pace[1])
  return batch.status == 'running' and clock.now > time
    and (unfinished - batches.unfinished(batch)) * 1000 / (clock.now - time) or 0
end

return batches
