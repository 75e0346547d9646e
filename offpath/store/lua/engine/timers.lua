-- Things to do later. Whichever worker sweeps next fires them. schema.lua lists their names.

local schema = require('schema')
local clock = require('engine.clock')
local db = require('engine.db')
local records = require('engine.records')

local timers = { SWEEP_PERIOD = 1000 }

local keys = schema.keys
local handlers = {}

local function member(name, subject)
  return schema.timers[name] .. ' ' .. subject
end

function timers.define(name, handle)
  handlers[schema.timers[name]] = handle
end

-- For a timer whose subject is a record's id. One that has outlived its record does nothing.
function timers.define_for_record(name, handle)
  timers.define(name, function(id)
    local record = records.load(id)
    return record and handle(record)
  end)
end

function timers.due(name, subject)
  return tonumber(db.read('ZSCORE', keys.timers, member(name, subject)))
end

-- Of two times for one timer, the earlier holds.
function timers.set(name, subject, due)
  local timer = member(name, subject)
  local is_earlier = db.zadd_new(keys.timers, due, timer)
    or (due < timers.due(name, subject) and db.zupdate(keys.timers, due, timer))
  if is_earlier and due < clock.now + timers.SWEEP_PERIOD and not db.exists(keys.wake) then
    db.lpush(keys.wake, '')
    db.expire(keys.wake, timers.SWEEP_PERIOD)
  end
end

function timers.clear(name, subject)
  db.zrem(keys.timers, member(name, subject))
end

function timers.fire(timer)
  if db.zrem(keys.timers, timer) then
    local word, subject = timer:match('^(%S+) (.*)$')
    handlers[word](subject)
  end
end

return timers
