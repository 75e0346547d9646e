-- How many bytes a piece of work brings into a worker. It is measured before it waits, so that a worker can pass it
-- over without reading it.

local kinds = require('engine.kinds')
local records = require('engine.records')

local sizes = {}

-- Small work is bounded by slots alone. A worker has a budget of bytes for medium work, and another for large.
local MAX_SMALL, MAX_MEDIUM = 16 * 1024, 1024 * 1024

function sizes.measure(record)
  record.bytes = kinds.work(record).size(record)
  records.save(record)
end

function sizes.class_of(record)
  local bytes = record.bytes or 0
  return bytes <= MAX_SMALL and 'small' or bytes <= MAX_MEDIUM and 'medium' or 'large'
end

-- Takes the record's bytes out of a worker's `room`, if they fit. Work larger than the whole budget counts as the whole
-- budget, and so runs alone in its class.
function sizes.spend(room, record)
  local class = sizes.class_of(record)
  if class == 'small' or not room.budget then
    return true
  end
  local left = (room.bytes[class] or 0) - math.min(record.bytes, room.budget)
  if left >= 0 then
    room.bytes[class] = left
  end
  return left >= 0
end

return sizes
