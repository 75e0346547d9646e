-- The way in. Each argument is a packed { operation, request }; the reply is a packed list of { ok, answer }.
-- It ends early once much has been read, and the operations left over are sent again.

local function reset()
  records.reset()
  events.reset()
  limits.reset()
  work.reset()
end

-- Runs one change by itself, so that a fault in it does not stop the ones beside it.
function sweep.attempt(change, subject)
  local ok, answer = pcall(change, subject)
  if ok then
    records.flush()
    events.flush()
    return true, answer
  end
  reset()
  answer = type(answer) == 'table' and answer.err or tostring(answer)
  metrics.count('store_faults')
  redis.log(redis.LOG_WARNING, 'offpath: ' .. answer)
  return false, answer
end

-- Every process starts here. Returns the secret that they all share.
function ops.open(request)
  local format = tonumber(redis.call('HGET', key.meta, 'format'))
  if format and format > FORMAT then
    return refuse('newer_format', format)
  end
  redis.call('HSET', key.meta, 'format', FORMAT)
  redis.call('HSETNX', key.meta, 'secret', request.secret)
  limits.configure(request.rules)
  return redis.call('HGET', key.meta, 'secret')
end

local function run(_, arguments)
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
  reset()
  bytes_read = 0
  local answers = {}
  for position, packed in ipairs(arguments) do
    local operation = cmsgpack.unpack(packed)
    local ok, answer = sweep.attempt(ops[operation[1]], operation[2])
    answers[position] = { ok, answer or false }
    if bytes_read > MOST_BYTES_READ then
      break
    end
  end
  metrics.flush()
  reset()
  return cmsgpack.pack(answers)
end

entry_point = run
