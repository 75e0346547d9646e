-- A record is a hash. Its field "state" is a small packed table that scripts work on; its other fields are blobs
-- of users' JSON. Changes are written once, when the operation has gone through.

local loaded, changed, blobs

function records.reset()
  loaded, changed, blobs = {}, {}, {}
end

function records.load(id)
  local record = loaded[id]
  if record == nil then
    local state = redis.call('HGET', key.record .. id, 'state')
    record = state and cmsgpack.unpack(state)
    loaded[id] = record
  end
  return record or nil
end

-- For an id from outside, which must not be able to name any other kind of key.
function records.look_up(id)
  return id:find('^%a+_[%w_]+$') and records.load(id) or nil
end

-- Another tenant's record does not exist.
function records.find(kind, id, tenant)
  local record = records.look_up(id)
  return record and record.kind == kind and record.tenant == tenant and record or nil
end

function records.save(record)
  changed[record.id] = record
end

function records.create(record)
  record.created = now
  loaded[record.id], changed[record.id] = record, record
  return record
end

-- Sets a blob, or with nil removes it.
function records.put(record, name, blob)
  local pending = blobs[record.id]
  if not pending then
    pending = {}
    blobs[record.id] = pending
  end
  pending[name] = blob or false
  changed[record.id] = record
end

-- Returns the named blobs, with false for a missing one.
function records.get(record, ...)
  local names, pending = { ... }, blobs[record.id]
  local found = count_read(redis.call('HMGET', key.record .. record.id, ...))
  if pending then
    for position, name in ipairs(names) do
      if pending[name] ~= nil then
        found[position] = pending[name]
      end
    end
  end
  return unpack(found)
end

function records.size(record, name)
  local pending = blobs[record.id] and blobs[record.id][name]
  return pending and #pending or redis.call('HSTRLEN', key.record .. record.id, name)
end

function records.delete(record)
  loaded[record.id], changed[record.id], blobs[record.id] = false, nil, nil
  redis.call('UNLINK', key.record .. record.id)
end

function records.flush()
  if next(changed) == nil then
    return
  end
  for id, record in pairs(changed) do
    local fields = { 'state', cmsgpack.pack(record) }
    for name, blob in pairs(blobs[id] or {}) do
      if blob then
        fields[#fields + 1], fields[#fields + 2] = name, blob
      else
        redis.call('HDEL', key.record .. id, name)
      end
    end
    redis.call('HSET', key.record .. id, unpack(fields))
  end
  changed, blobs = {}, {}
end
