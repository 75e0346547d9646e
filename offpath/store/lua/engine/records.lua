-- Records, as schema.lua declares them. A change is written once, when its transaction ends.

local build = require('build')
local schema = require('schema')
local budget = require('engine.budget')
local clock = require('engine.clock')
local db = require('engine.db')
local transaction = require('engine.transaction')

local records = {}

local PREFIX = schema.keys.record
local loaded, packed, changed, pending_blobs -- By id. `packed` is the state as Redis has it.

transaction.on('reset', function()
  loaded, packed, changed, pending_blobs = {}, {}, {}, {}
end)

-- Maps each declared name to its stored name.
local function stored_names(groups)
  local names = {}
  for _, group in ipairs(groups) do
    for _, entry in ipairs(group) do
      names[entry:match('^[^=]+')] = entry:match('[^=]+$')
    end
  end
  return names
end

local function compile(kind, declared)
  local fields, renamed = stored_names(declared.fields), {}
  for name, stored in pairs(fields) do
    renamed[name] = name ~= stored and stored or nil
  end
  local function check(_, name)
    if not fields[name] then
      error('a ' .. kind .. ' has no field ' .. tostring(name))
    end
  end
  local function set(record, name, value)
    check(record, name)
    rawset(record, name, value)
  end
  return { renamed = renamed, blobs = stored_names(declared.blobs), strict = { __index = check, __newindex = set } }
end

local layouts = {}
for kind, declared in pairs(schema.records) do
  layouts[kind] = compile(kind, declared)
end

local function layout_of(record)
  return layouts[rawget(record, 'kind') or schema.UNNAMED_KIND]
end

-- In tests, reading or writing an undeclared field is an error.
local function enforce_schema(record)
  local strict = layout_of(record).strict
  for name in pairs(record) do
    strict.__index(record, name)
  end
  setmetatable(record, strict)
end

local function unpack_state(state)
  local record = cmsgpack.unpack(state)
  for name, stored in pairs(layout_of(record).renamed) do
    if record[stored] ~= nil then
      record[name], record[stored] = record[stored], nil
    end
  end
  if build.strict then
    enforce_schema(record)
  end
  return record
end

local function swap_names(record, renamed)
  for name, stored in pairs(renamed) do
    local value, stored_value = rawget(record, name), rawget(record, stored)
    if value ~= stored_value then
      rawset(record, name, stored_value)
      rawset(record, stored, value)
    end
  end
end

local function pack_state(record)
  local renamed = layout_of(record).renamed
  swap_names(record, renamed)
  local state = cmsgpack.pack(record)
  swap_names(record, renamed)
  return state
end

local function blob_field(record, name)
  local blobs = layout_of(record).blobs
  if blobs[name] then
    return blobs[name]
  end
  local family, member = name:match('^([^:]*:)(.*)$')
  if not blobs[family] then
    error('a ' .. record.kind .. ' has no blob ' .. name)
  end
  return blobs[family] .. member
end

function records.load(id)
  local record = loaded[id]
  if record == nil then
    local state = db.read('HGET', PREFIX .. id, 'state')
    record = state and unpack_state(state)
    loaded[id], packed[id] = record, state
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

-- Its id must be unused.
function records.create(record)
  record.created = clock.now
  if build.strict then
    enforce_schema(record)
  end
  loaded[record.id], changed[record.id] = record, record
  return record
end

-- Sets a blob, or with nil removes it.
function records.put(record, name, blob)
  local pending = pending_blobs[record.id]
  if not pending then
    pending = {}
    pending_blobs[record.id] = pending
  end
  pending[blob_field(record, name)] = blob or false
  changed[record.id] = record
end

-- Returns the named blobs, with false for a missing one.
function records.get(record, ...)
  local fields, pending = { ... }, pending_blobs[record.id]
  for position, name in ipairs(fields) do
    fields[position] = blob_field(record, name)
  end
  local found = packed[record.id] and budget.count(db.read('HMGET', PREFIX .. record.id, unpack(fields))) or {}
  for position, field in ipairs(fields) do
    local newer = pending and pending[field]
    found[position] = newer or (newer == nil and found[position]) or false
  end
  return unpack(found)
end

function records.size(record, name)
  local field, pending = blob_field(record, name), pending_blobs[record.id]
  local newer = pending and pending[field]
  return newer and #newer or db.read('HSTRLEN', PREFIX .. record.id, field)
end

function records.delete(id)
  loaded[id], packed[id], changed[id], pending_blobs[id] = false, false, nil, nil
  db.delete(PREFIX .. id)
end

local NO_BLOBS = {}

local function insert(key, state, blobs)
  local fields = { 'state', state }
  for field, blob in pairs(blobs) do
    if blob then
      fields[#fields + 1], fields[#fields + 2] = field, blob
    end
  end
  db.hadd(key, fields)
end

local function update(key, state, previous, blobs)
  db.hset(key, 'state', state, previous)
  for field, blob in pairs(blobs) do
    if not blob then
      db.hdel(key, field)
    elseif not db.hsetnx(key, field, blob) then
      db.hset(key, field, blob)
    end
  end
end

transaction.on('flush', function()
  if next(changed) == nil then
    return
  end
  for id, record in pairs(changed) do
    local state, blobs = pack_state(record), pending_blobs[id] or NO_BLOBS
    if packed[id] then
      update(PREFIX .. id, state, packed[id], blobs)
    else
      insert(PREFIX .. id, state, blobs)
    end
    packed[id] = state
  end
  changed, pending_blobs = {}, {}
end)

return records
