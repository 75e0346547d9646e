-- What stands before new work: room in Redis, idempotency keys and each tenant's request rate.

local USABLE_MEMORY = 0.8 -- The rest is for accepted work to finish in.
local USABLE_BY_BATCHES = 0.75 -- They stop first, so that none can shut chat out.
local ONCE_LIFETIME = 60000
local memory = { checked = 0 }

-- { used, most, capped }, from a recent reading and what has been written since. `capped` says that `most` is Redis's
-- `maxmemory`, and not the machine's memory.
function intake.memory()
  if now - memory.checked > 100 or now < memory.checked then
    local info = redis.call('INFO', 'memory')
    local function figure(name)
      return tonumber(info:match('\n' .. name .. ':(%d+)')) or 0
    end
    memory.checked, memory.capped = now, figure('maxmemory') > 0
    memory.used = figure('used_memory') - figure('mem_not_counted_for_evict')
    memory.most = memory.capped and figure('maxmemory') or figure('total_system_memory')
  end
  return memory
end

local function room(share)
  intake.memory()
  return memory.most > 0 and memory.most * share - memory.used or math.huge
end

function intake.room_for_batches()
  return room(USABLE_BY_BATCHES)
end

function intake.note_written(bytes)
  memory.used = intake.memory().used + bytes
end

-- Scripts may write past maxmemory, so that accepted work always finishes. New work is refused here instead.
function intake.has_memory_for(bytes)
  if room(USABLE_MEMORY) < bytes then
    return false
  end
  intake.note_written(bytes)
  return true
end

-- Bytes in use, the most there may be, and the use at which batches pause and at which new work is refused.
function ops.memory()
  intake.memory()
  return { memory.used, memory.most, math.floor(memory.most * USABLE_BY_BATCHES), math.floor(memory.most * USABLE_MEMORY) }
end

local function idempotency_key(tenant, kind, name)
  return key.idempotency .. tenant .. ':' .. kind .. ':' .. name
end

-- Returns the record that the request's key made earlier, or nil and a refusal if that was another request.
function intake.earlier(kind, request)
  local stored = request.key and redis.call('GET', idempotency_key(request.tenant, kind, request.key))
  if not stored then
    return nil
  end
  local fingerprint, id = stored:match('^(%S+) (%S+)$')
  if fingerprint ~= request.fingerprint then
    return nil, refuse('idempotency_key_reused')
  end
  return records.load(id)
end

-- A key lasts as long as its record.
function intake.remember(record, request)
  if request.key then
    redis.call('SET', idempotency_key(record.tenant, record.kind, request.key), request.fingerprint .. ' ' .. record.id)
    record.keys = record.keys or {}
    table.insert(record.keys, request.key)
    records.save(record)
  end
end

function intake.forget(record)
  for _, name in ipairs(record.keys or {}) do
    redis.call('DEL', idempotency_key(record.tenant, record.kind, name))
  end
end

-- For changes that leave no record of their own by which to know a repeat.
function intake.done_before(token)
  return redis.call('GET', key.once .. token)
end

function intake.mark_done(token, answer)
  redis.call('SET', key.once .. token, answer, 'PX', ONCE_LIFETIME)
end

-- Lends an API process some of a tenant's requests for the current span.
function ops.grant_requests(request)
  local counter = key.requests .. request.tenant
  local used = tonumber(redis.call('GET', counter)) or 0
  local granted = math.max(0, math.min(request.wanted, request.most - used))
  if granted > 0 then
    redis.call('INCRBY', counter, granted)
    redis.call('PEXPIRE', counter, request.period, 'NX')
  end
  return { granted, math.max(1, redis.call('PTTL', counter)) }
end
