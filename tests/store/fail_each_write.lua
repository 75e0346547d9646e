-- For test_transactions.py. Before a change is applied, it is tried once for each of its writes, with that write failing.
-- Each trial must leave Redis as it was.

local db = require('engine.db')

local trials = { by_operation = {} }

local READERS = {
  string = { 'GET' }, hash = { 'HGETALL' }, list = { 'LRANGE', 0, -1 }, set = { 'SMEMBERS' },
  zset = { 'ZRANGE', 0, -1, 'WITHSCORES' },
}

local function content(key)
  local kind = redis.call('TYPE', key).ok
  local value = redis.call(READERS[kind][1], key, unpack(READERS[kind], 2))
  if kind == 'hash' then
    local entries = {}
    for position = 1, #value, 2 do
      entries[#entries + 1] = value[position] .. '=' .. value[position + 1]
    end
    value = entries
  end
  if kind == 'hash' or kind == 'set' then
    table.sort(value)
  end
  return cmsgpack.pack(value, redis.call('PTTL', key) == -1)
end

local function snapshot()
  local found = {}
  for _, key in ipairs(redis.call('KEYS', '*')) do
    found[key] = content(key)
  end
  return found
end

local function check_unchanged(before, failing_write)
  local after = snapshot()
  for _, keys in ipairs({ before, after }) do
    for key in pairs(keys) do
      assert(before[key] == after[key], 'a fault at write ' .. failing_write .. ' changed ' .. key)
    end
  end
end

-- `attempt` applies the change up to its commit, and `abort` rolls it back. The last trial fails after every write.
function trials.run(attempt, abort, subject)
  local before, failing_write, reached_the_end = snapshot(), 0, false
  while not reached_the_end do
    failing_write = failing_write + 1
    db.writes_left = failing_write
    local _, fault = pcall(attempt, subject and cmsgpack.unpack(cmsgpack.pack(subject)))
    reached_the_end, db.writes_left = fault ~= 'injected', nil
    abort()
    check_unchanged(before, failing_write)
  end
  trials.by_operation[trials.operation] = (trials.by_operation[trials.operation] or 0) + failing_write - 1
end

return trials
