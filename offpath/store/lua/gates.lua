-- The order at a limit's gate: tenants in rotation, and each tenant's work as it came. A gate is one sorted set of
-- places. A second set for each tenant holds that tenant's part of it, to tell where its last place is.

local PART_LIFETIME = 7 * 86400000 -- An older release admits work without taking it out of its part.

local function part_of(gate, record)
  return key.gate_part .. record.tenant .. ' ' .. gate:sub(#key.gate + 1)
end

local function place_at(sorted_set, rank)
  return tonumber(redis.call('ZRANGE', sorted_set, rank, rank, 'WITHSCORES')[2]) or 0
end

-- Places are counted, not timed: within one millisecond, call 10 would sort before call 2.
function gates.join(gate, record)
  local part, head = part_of(gate, record), place_at(gate, 0)
  if head == 0 then
    redis.call('DEL', part)
  end
  local place = math.max(head, place_at(part, -1)) + 1
  redis.call('ZADD', gate, place, record.id)
  redis.call('ZADD', part, place, record.id)
  redis.call('PEXPIRE', part, PART_LIFETIME)
end

function gates.leave(gate, record)
  redis.call('ZREM', gate, record.id)
  redis.call('ZREM', part_of(gate, record), record.id)
end

-- Takes out the record whose turn it is, and gives its place: the round of the rotation. The gate must not be empty.
function gates.pop(gate)
  local id, place = unpack(redis.call('ZPOPMIN', gate))
  local record = records.load(id)
  redis.call('ZREMRANGEBYSCORE', part_of(gate, record), '-inf', place)
  return record, tonumber(place)
end
