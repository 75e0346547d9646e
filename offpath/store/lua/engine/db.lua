-- Every command that the store sends to Redis. Redis keeps the writes of a script that fails, so each write here notes
-- the command that undoes it. A new kind of write gets a function of its own.

local schema = require('schema')

local db = { read = redis.call }

local call = redis.call
local write = redis.call -- By a name of its own, so that tests can make each write fail.
local RESTORED_LIFETIME = 3600000
local MAX_ARGUMENTS = 1000 -- `unpack` has a limit.
local undo_log, logged, trash = {}, 0, {} -- The log has four values for each step: a table for each would cost more.

-- `undo` is a command's name, or a function.
local function on_rollback(undo, key, first, second)
  local log, at = undo_log, logged
  log[at + 1], log[at + 2], log[at + 3], log[at + 4], logged = undo, key, first or false, second or false, at + 4
end

function db.commit()
  logged = 0
  if trash[1] then
    for first = 1, #trash, MAX_ARGUMENTS do
      call('UNLINK', unpack(trash, first, math.min(#trash, first + MAX_ARGUMENTS - 1)))
    end
    trash = {}
  end
end

-- Lets go of the old values in the log.
function db.reset()
  undo_log = {}
end

-- A key that was emptied and filled again has lost its time to live.
local function restore_expiry(key)
  for _, prefix in pairs(schema.expiring_keys) do
    if key:sub(1, #prefix) == prefix then
      call('PEXPIRE', key, RESTORED_LIFETIME, 'NX')
    end
  end
end

function db.roll_back()
  local last = logged
  logged, trash = 0, {}
  for at = last - 4, 0, -4 do
    local undo, key, first, second = unpack(undo_log, at + 1, at + 4)
    if type(undo) == 'function' then
      undo(key, first, second)
    else
      call(unpack({ undo, key, first, second }, 1, second and 4 or first and 3 or 2))
      restore_expiry(key)
    end
  end
end

-- Any key

-- It is only renamed until the commit, which is as quick to undo for a million rows as for one.
function db.delete(key)
  if call('EXISTS', key) == 1 then
    local renamed = schema.keys.trash .. #trash
    write('RENAME', key, renamed)
    trash[#trash + 1] = renamed
    on_rollback('RENAME', renamed, key)
  end
end

-- Not undone: an expiring key may live a little longer.
function db.expire(key, span, ...)
  write('PEXPIRE', key, span, ...)
end

-- Not undone: a reader that is woken finds nothing new.
function db.publish(channel)
  write('PUBLISH', channel, '')
end

-- Strings

function db.set(key, value, lifetime)
  local previous
  if lifetime then
    previous = write('SET', key, value, 'GET', 'PX', lifetime)
  else
    previous = write('SET', key, value, 'GET')
  end
  if previous then
    on_rollback('SET', key, previous, 'KEEPTTL')
  else
    on_rollback('DEL', key)
  end
end

function db.incrby(key, amount)
  if write('INCRBY', key, amount) == amount then
    on_rollback('DEL', key)
  else
    on_rollback('DECRBY', key, amount)
  end
end

-- Within the string's length. A caller that knows the `previous` text saves reading it.
function db.setrange(key, offset, text, previous)
  previous = previous or call('GETRANGE', key, offset, offset + #text - 1)
  write('SETRANGE', key, offset, text)
  on_rollback('SETRANGE', key, offset, previous)
end

local function truncate(key, length)
  return length == 0 and call('DEL', key) or call('SET', key, call('GETRANGE', key, 0, length - 1))
end

function db.append(key, text)
  on_rollback(truncate, key, write('APPEND', key, text) - #text)
end

-- Hashes

-- A caller that knows the `previous` value saves reading it.
function db.hset(key, field, value, previous)
  previous = previous or call('HGET', key, field)
  write('HSET', key, field, value)
  on_rollback(previous and 'HSET' or 'HDEL', key, field, previous)
end

-- Returns whether the field was new.
function db.hsetnx(key, field, value)
  local is_new = write('HSETNX', key, field, value) == 1
  if is_new then
    on_rollback('HDEL', key, field)
  end
  return is_new
end

local function delete_fields(key, fields)
  for position = 1, #fields, 2 do
    call('HDEL', key, fields[position])
  end
end

-- `fields` alternates names and values. None may exist yet.
function db.hadd(key, fields)
  write('HSET', key, unpack(fields))
  on_rollback(delete_fields, key, fields)
end

function db.hincrby(key, field, amount)
  write('HINCRBY', key, field, amount)
  on_rollback('HINCRBY', key, field, -amount)
end

-- Returns the value that the field had, if any.
function db.hdel(key, field)
  local previous = call('HGET', key, field)
  if previous then
    write('HDEL', key, field)
    on_rollback('HSET', key, field, previous)
  end
  return previous
end

-- Lists

function db.lpush(key, item)
  write('LPUSH', key, item)
  on_rollback('LPOP', key)
end

-- Returns the list's length.
function db.rpush(key, item)
  local length = write('RPUSH', key, item)
  on_rollback('RPOP', key)
  return length
end

function db.rpush_all(key, items)
  for first = 1, #items, MAX_ARGUMENTS do
    local last = math.min(#items, first + MAX_ARGUMENTS - 1)
    write('RPUSH', key, unpack(items, first, last))
    on_rollback('RPOP', key, last - first + 1)
  end
end

function db.rpop(key)
  local item = write('RPOP', key)
  if item then
    on_rollback('RPUSH', key, item)
  end
  return item
end

function db.lset(key, position, item)
  local previous = call('LINDEX', key, position)
  write('LSET', key, position, item)
  on_rollback('LSET', key, position, previous)
end

local function rotate_back(key)
  call('LMOVE', key, key, 'RIGHT', 'LEFT')
end

-- Moves the first item to the end, and returns it.
function db.rotate(key)
  local item = write('LMOVE', key, key, 'LEFT', 'RIGHT')
  on_rollback(rotate_back, key)
  return item
end

local function insert_before(key, following, item)
  return following and call('LINSERT', key, 'BEFORE', following, item) or call('RPUSH', key, item)
end

-- From a list whose items all differ. Returns whether the item was there.
function db.lrem(key, item)
  local position = call('LPOS', key, item, 'RANK', -1)
  if position then
    local following = call('LINDEX', key, position + 1)
    write('LREM', key, -1, item)
    on_rollback(insert_before, key, following, item)
  end
  return position ~= false
end

-- Sets. Both return whether the set changed.

function db.sadd(key, member)
  local changed = write('SADD', key, member) == 1
  if changed then
    on_rollback('SREM', key, member)
  end
  return changed
end

function db.srem(key, member)
  local changed = write('SREM', key, member) == 1
  if changed then
    on_rollback('SADD', key, member)
  end
  return changed
end

-- Sorted sets

-- Leaves a member that exists as it is. Returns whether it was new.
function db.zadd_new(key, score, member)
  local is_new = write('ZADD', key, 'NX', score, member) == 1
  if is_new then
    on_rollback('ZREM', key, member)
  end
  return is_new
end

-- Leaves a missing member out. Returns whether it exists.
function db.zupdate(key, score, member)
  local previous = call('ZSCORE', key, member)
  if previous and tonumber(previous) ~= score then
    write('ZADD', key, score, member)
    on_rollback('ZADD', key, previous, member)
  end
  return previous and true
end

function db.zadd(key, score, member)
  if not db.zupdate(key, score, member) then
    db.zadd_new(key, score, member)
  end
end

-- Returns whether it was there. A caller that knows its `score` saves reading it.
function db.zrem(key, member, score)
  score = score or call('ZSCORE', key, member)
  local removed = score and write('ZREM', key, member) == 1
  if removed then
    on_rollback('ZADD', key, score, member)
  end
  return removed
end

function db.zrem_all(key, members)
  local scores = call('ZMSCORE', key, unpack(members))
  write('ZREM', key, unpack(members))
  for position, member in ipairs(members) do
    if scores[position] then
      on_rollback('ZADD', key, scores[position], member)
    end
  end
end

function db.zrem_up_to(key, score)
  local found = call('ZRANGE', key, '-inf', score, 'BYSCORE', 'WITHSCORES')
  if found[1] then
    write('ZREMRANGEBYSCORE', key, '-inf', score)
  end
  for position = 1, #found, 2 do
    on_rollback('ZADD', key, found[position + 1], found[position])
  end
end

-- Returns the member with the lowest score, and that score.
function db.zpopmin(key)
  local member, score = unpack(write('ZPOPMIN', key))
  if member then
    on_rollback('ZADD', key, score, member)
  end
  return member, tonumber(score)
end

-- The score at a rank, if there is such a member.
function db.score_at(key, rank)
  return tonumber(call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end

function db.exists(...)
  return call('EXISTS', ...) > 0
end

return db
