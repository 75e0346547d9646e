-- A change applies whole or not at all. If it raises an error, its writes are undone and the error names its place.

local build = require('build')
local db = require('engine.db')

local transaction = {}

local MAX_FRAMES = 8
local listeners = {
  flush = {}, -- Write what was buffered. The transaction can still fail.
  commit = {},
  rollback = {},
  reset = { db.reset }, -- Forget what was read or buffered: after a rollback, and around each round trip.
  fault = {},
}
local remedy, remedy_subject

function transaction.on(event, listener)
  table.insert(listeners[event], listener)
end

local function notify(event)
  local list = listeners[event]
  for position = 1, #list do
    list[position]()
  end
end

function transaction.reset()
  notify('reset')
end

-- Turns a line of the joined library into "file:line".
local function locate(line)
  line = tonumber(line)
  for position = #build.files, 1, -1 do
    local file = build.files[position]
    if line >= file.first_line then
      return file.name .. ':' .. (line - file.first_line + 1)
    end
  end
end

-- Redis hides the debug library, but `error` can be asked for the place of each level of the stack.
function transaction.describe_fault(fault)
  local message = type(fault) == 'table' and fault.err or tostring(fault)
  local frames = {}
  for level = 1, 40 do
    local line = select(2, pcall(error, '', level)):match(':(%d+):')
    local place = line and locate(line)
    if place and #frames < MAX_FRAMES and not place:find('^engine/transaction') then
      frames[#frames + 1] = place
    end
  end
  return message:gsub('^user_%a+:%d+: ', '') .. ' at ' .. table.concat(frames, ', ')
end

local function commit()
  db.commit()
  notify('commit')
end

local function roll_back()
  db.roll_back()
  notify('rollback')
  notify('reset')
end

local function apply(change, subject)
  local ok, answer = xpcall(function()
    local result = change(subject)
    notify('flush')
    return result
  end, transaction.describe_fault)
  if ok then
    commit()
  else
    roll_back()
    transaction.report(answer)
  end
  return ok, answer
end

function transaction.report(fault)
  notify('fault')
  redis.log(redis.LOG_WARNING, 'offpath: ' .. fault)
end

-- Should the running transaction fail from here on, `set_aside(subject)` follows as a transaction of its own. It moves
-- the likely cause out of the way, so that one damaged record does not stop all the work behind it.
function transaction.on_failure(set_aside, subject)
  remedy, remedy_subject = set_aside, subject
end

-- Returns true and what `change(subject)` returned, or false and the fault.
function transaction.run(change, subject)
  remedy = nil
  local ok, answer = apply(change, subject)
  if remedy and not ok then
    apply(remedy, remedy_subject)
  end
  remedy = nil
  return ok, answer
end

-- The same from inside a transaction, which is committed as far as it has got. For an operation in separate parts.
function transaction.run_part(change, subject)
  notify('flush')
  commit()
  return transaction.run(change, subject)
end

transaction.RETRY_DELAY = 60000 -- For work that was set aside.

return transaction
