-- What stands before new work: room in Redis, idempotency keys and each tenant's request rate.

local USABLE_MEMORY = 0.8 -- The rest is for accepted work to finish in.
local ONCE_LIFETIME = 60000
local memory = { checked = 0, free = 0 }

-- Scripts may write past maxmemory, so that accepted work always finishes. New work is refused here instead.
function intake.has_memory_for(bytes)
  if now - memory.checked > 100 or now < memory.checked then
    local info = redis.call('INFO', 'memory')
    local function figure(name)
      return tonumber(info:match('\n' .. name .. ':(%d+)')) or 0
    end
    local most = figure('maxmemory') > 0 and figure('maxmemory') or figure('total_system_memory')
    memory.checked, memory.free = now, most > 0 and most * USABLE_MEMORY - figure('used_memory') or math.huge
  end
  if memory.free < bytes then
    return false
  end
  memory.free = memory.free - bytes
  return true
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
