-- Writing a turn's ordered log. An event's id is its position, and the turn's version is the id of the last event that
-- changed the record. Arguments and results are not copied into the log: reading.lua joins them in.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')
local records = require('engine.records')
local transaction = require('engine.transaction')

local events = {}

local pending -- By turn id.

transaction.on('reset', function()
  pending = {}
end)

transaction.on('flush', function()
  if next(pending) ~= nil then
    for id, list in pairs(pending) do
      db.rpush_all(keys.events .. id, list)
      db.publish(keys.events .. id)
    end
    pending = {}
  end
end)

function events.add(turn, type, ...)
  local list = pending[turn.id]
  if not list then
    list = {}
    pending[turn.id] = list
  end
  list[#list + 1] = cmsgpack.pack(type, clock.now, ...)
  turn.events = turn.events + 1
  if type ~= 'text' and type ~= 'text_reset' then
    turn.version = turn.events
  end
  records.save(turn)
end

-- For a turn that is retried. A reader from the start must not stop at its first ending, and ids must not shift.
function events.withdraw_end(turn)
  db.lset(keys.events .. turn.id, -1, cmsgpack.pack('status', turn.ended, turn.status, turn.status_text))
end

function events.delete(turn_id)
  pending[turn_id] = {} -- Readers are still woken, to find it gone.
  db.delete(keys.events .. turn_id)
end

return events
