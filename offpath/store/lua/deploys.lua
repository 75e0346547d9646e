-- Calls that a worker claims and does not start: it lacks the tool, has no process for it, or runs other code than
-- the call was planned by. Giving a call back costs it no attempt.

local OFFERED = 'offpath:offered' -- zset, expiring: tool -> when a worker last said that it has it
local WAIT_FOR_TOOL, FORGET_TOOL = 60000, 600000
local FIRST_DELAY, MAX_DELAY = 100, 5000
local MAX_DELAY_FOR_TOOL = 1000 -- The next worker to claim it may well have the tool.

local function note_offer(...)
  redis.call('ZADD', OFFERED, ...)
  redis.call('PEXPIRE', OFFERED, FORGET_TOOL)
end

function ops.offer_tools(request)
  redis.call('ZREMRANGEBYSCORE', OFFERED, '-inf', now - FORGET_TOOL)
  for _, name in ipairs(request.tools) do
    note_offer(now, name)
  end
end

-- A tool that nobody has offered counts from its first miss, since its worker may still be starting.
local function may_be_offered(name)
  note_offer('NX', now, name)
  return now - tonumber(redis.call('ZSCORE', OFFERED, name)) < WAIT_FOR_TOOL
end

function calls.outcomes.declined(call, outcome)
  call.attempts = call.attempts - 1
  if outcome.unknown_tool and not may_be_offered(call.name) then
    return calls.finish(call, { status = 'failed', error = outcome.unknown_tool })
  end
  local declined = call.declined or 0
  call.queue, call.declined = outcome.queue or call.queue, declined + 1
  local delay = math.min(FIRST_DELAY * 2 ^ declined, outcome.unknown_tool and MAX_DELAY_FOR_TOOL or MAX_DELAY)
  calls.queue(call, outcome.queue and declined == 0 and 0 or delay)
end

function calls.outcomes.needs_approval(call, outcome)
  call.attempts, call.approver, call.defaults_shown = call.attempts - 1, outcome.approver, true
  calls.revise(call, outcome.arguments)
  calls.wait(call, 'needs_approval', outcome.delay)
  if call.turn then
    deliveries.announce(records.load(call.turn), 'turn.needs_input')
  end
end

function ops.mark_not_idempotent(request)
  local call = work.held_by(request.ticket)
  if call and call.idempotent then
    call.idempotent = false
    records.save(call)
  end
end
