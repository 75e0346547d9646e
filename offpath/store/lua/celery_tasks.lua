-- Calls that run as tasks of the users' own Celery app. Before it is sent, such a call leaves its worker and gets a
-- watch: "since deadline ticket". The watch keeps the call's place in its limit, and any worker may poll for it.
-- It outlives a cancelled or deleted call, so that the task is still revoked.

local WATCHES = 'offpath:watches:' -- zset per tool: watch -> when to poll next
local MIN_PAUSE, MAX_PAUSE, IDLE_PAUSE, CANCEL_PAUSE = 20, 2000, 1000, 250
local MAX_POLLED = 200

local function read(watch)
  local since, deadline, ticket, id = watch:match('^(%d+) (%d+) ((%S+) .*)$')
  return tonumber(since), tonumber(deadline), ticket, id
end

-- Returns the watch, or nothing if the call is no longer this worker's to send.
function ops.watch_task(request)
  local call = work.held_by(request.ticket)
  if call then
    redis.call('ZREM', key.claims .. request.worker, request.ticket)
    work.stop(call, true)
    call.watch = string.format('%d %d %s', now, now + call.timeout, request.ticket)
    redis.call('ZADD', WATCHES .. call.name, now + MIN_PAUSE, call.watch)
    timers.set('watch', call.name .. ' ' .. call.watch, now + call.timeout + work.DEADLINE_SLACK)
  end
  call = records.load(request.ticket:match('^%S+'))
  return call and call.watch and select(3, read(call.watch)) == request.ticket and call.watch
end

function calls.has_tasks_out(tool)
  return redis.call('EXISTS', WATCHES .. tool) == 1
end

function calls.revoke_task(call)
  redis.call('ZADD', WATCHES .. call.name, 'XX', now, call.watch)
end

-- Young tasks are polled often and old ones seldom, so the wait adds about a tenth to a task's time.
function ops.poll_tasks(request)
  local due, pause = {}, IDLE_PAUSE
  for _, tool in ipairs(request.tools) do
    local watches = WATCHES .. tool
    for _, watch in ipairs(redis.call('ZRANGE', watches, '-inf', now, 'BYSCORE', 'LIMIT', 0, MAX_POLLED - #due)) do
      local since, deadline, _, id = read(watch)
      local call, next_poll = records.load(id), now + math.max(MIN_PAUSE, math.min(MAX_PAUSE, (now - since) / 8))
      redis.call('ZADD', watches, deadline > now and math.min(deadline, next_poll) or next_poll, watch)
      due[#due + 1] = {
        tool = tool, watch = watch, id = id, timeout = deadline - since, overdue = now >= deadline,
        cancelled = not call or call.ended ~= nil, in_turn = call and call.turn ~= nil or false,
      }
    end
    local soonest = redis.call('ZRANGE', watches, 0, 0, 'WITHSCORES')[2]
    pause = soonest and math.min(pause, CANCEL_PAUSE, tonumber(soonest) - now) or pause
  end
  return { due = due, pause = math.max(0, math.ceil(pause)) }
end

function ops.end_task(request)
  if redis.call('ZREM', WATCHES .. request.tool, request.watch) == 1 then
    local _, _, ticket, id = read(request.watch)
    timers.clear('watch', request.tool .. ' ' .. request.watch)
    limits.release(ticket)
    local call = records.load(id)
    if call then
      call.watch = nil
      records.save(call)
      work.kinds.call[call.ended and 'late' or 'finished'](call, request.outcome)
    end
  end
end

-- No worker has the tool any longer.
function timers.handlers.watch(subject)
  local tool, watch = subject:match('^(%S+) (.*)$')
  local error = json_error('timeout', 'The task did not finish in time. The outcome is unknown.')
  ops.end_task({ tool = tool, watch = watch, outcome = { status = 'interrupted', error = error } })
end
