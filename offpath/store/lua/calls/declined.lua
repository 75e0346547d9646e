-- Calls that a worker claims and does not start: it lacks the tool, has no process for it, or runs other code than
-- the call was planned by. Giving a call back costs it no attempt.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')
local calls = require('calls.calls')
local owners = require('calls.owners')

local declined = {}

local WAIT_FOR_TOOL, FORGET_TOOL = 60000, 600000
local FIRST_DELAY, MAX_DELAY = 100, 5000
local MAX_DELAY_FOR_TOOL = 1000 -- The next worker to claim it may well have the tool.

function declined.offer_tools(request)
  db.zrem_up_to(keys.offered, clock.now - FORGET_TOOL)
  for _, name in ipairs(request.tools) do
    db.zadd(keys.offered, clock.now, name)
  end
  db.expire(keys.offered, FORGET_TOOL)
end

-- A tool that nobody has offered counts from its first miss, since its worker may still be starting.
local function may_be_offered(name)
  db.zadd_new(keys.offered, clock.now, name)
  db.expire(keys.offered, FORGET_TOOL)
  return clock.now - tonumber(db.read('ZSCORE', keys.offered, name)) < WAIT_FOR_TOOL
end

function declined.requeue(call, outcome)
  call.attempts = call.attempts - 1
  if outcome.unknown_tool and not may_be_offered(call.name) then
    return calls.finish(call, { status = 'failed', error = outcome.unknown_tool })
  end
  local times = call.declined or 0
  call.queue, call.declined = outcome.queue or call.queue, times + 1
  local delay = math.min(FIRST_DELAY * 2 ^ times, outcome.unknown_tool and MAX_DELAY_FOR_TOOL or MAX_DELAY)
  calls.queue(call, outcome.queue and times == 0 and 0 or delay)
end

function declined.ask_for_approval(call, outcome)
  call.attempts, call.approver, call.defaults_shown = call.attempts - 1, outcome.approver, true
  calls.revise(call, outcome.arguments)
  calls.wait(call, 'needs_approval', outcome.delay)
  owners.tell(call, 'announce', 'needs_input')
end

return declined
