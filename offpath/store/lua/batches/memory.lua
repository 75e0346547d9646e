-- Room in Redis for the results of batches' calls. A result cannot be refused once its tool has run, so room for it
-- is reserved before the call starts.

local keys = require('schema').keys
local admission = require('engine.admission')
local clock = require('engine.clock')
local db = require('engine.db')
local records = require('engine.records')
local transaction = require('engine.transaction')
local batches = require('batches.batches')

local memory = { RETRY_DELAY = 250 }

local RECOUNT_PERIOD = 1000
local DEFAULT_MAX_RESULT = 4 * 1024 * 1024 -- For a batch that was stored without one.
local reserved = { counted = 0, bytes = 0, batches = 0 } -- Over all batches.

transaction.on('rollback', function()
  reserved.counted = 0
end)

-- Under a `maxmemory`, any result may be as large as is allowed. With none, the batch's largest so far is the guide.
local function result_size(batch)
  return admission.memory().capped and (batch.max_result or DEFAULT_MAX_RESULT) or batch.largest_result or 0
end

local function needs(batch)
  return batches.in_flight(batch) * result_size(batch) + batch.counts.needs_result * (batch.largest_result or 0)
end

-- The totals are kept up as calls come and go. Counting afresh takes in what another release's library has changed.
local function recount()
  if math.abs(clock.now - reserved.counted) < RECOUNT_PERIOD then
    return
  end
  reserved.counted, reserved.bytes, reserved.batches = clock.now, 0, 0
  for _, id in ipairs(db.read('SMEMBERS', keys.batch_active)) do
    local batch = records.load(id)
    if batch and batch.kind == 'batch' and not batch.ended then
      if batch.reserved ~= needs(batch) then
        batch.reserved = needs(batch)
        records.save(batch)
      end
      reserved.bytes, reserved.batches = reserved.bytes + batch.reserved, reserved.batches + 1
    else
      db.srem(keys.batch_active, id)
      db.delete(keys.batch_waiting .. id)
      if batch then
        batch.reserved, batch.waiting = nil, nil
        records.save(batch)
      end
    end
  end
end

-- Brings the batch's reservation up to date. One that only asks for room is counted too, so that others leave it some.
function memory.reserve(batch)
  local bytes = needs(batch)
  local is_active = not batch.deleting and (bytes > 0 or batch.line or (batch.waiting or 0) + batch.counts.running > 0)
  if is_active and not batch.reserved and db.sadd(keys.batch_active, batch.id) then
    reserved.batches = reserved.batches + 1
  elseif batch.reserved and not is_active and db.srem(keys.batch_active, batch.id) then
    reserved.batches = reserved.batches - 1
  end
  reserved.bytes = reserved.bytes + (is_active and bytes or 0) - (batch.reserved or 0)
  batch.reserved = is_active and bytes or nil
end

-- Batches pause when it is.
function memory.is_full()
  return admission.room_in_background() <= 0
end

-- Whether one more call's result would fit. One call may always run, so that a small Redis still gets through a batch.
function memory.has_room_for_result(batch)
  recount()
  local room = admission.room_in_background()
  return reserved.bytes <= 0
    or (reserved.bytes + result_size(batch) <= room and (batch.reserved or 0) * reserved.batches < room)
end

function memory.note_result(batch, size)
  batch.largest_result = math.max(size, batch.largest_result or 0)
  admission.note_written(size)
end

return memory
