-- Calls that run as tasks of the users' own Celery app. Before it is sent, such a call leaves its worker and gets a
-- watch: "since deadline ticket". The watch keeps the call's slot in its limit, and any worker may poll for it.
-- It outlives a cancelled or deleted call, so that the task is still revoked.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')
local json = require('engine.json')
local kinds = require('engine.kinds')
local limits = require('engine.limits')
local records = require('engine.records')
local tickets = require('engine.tickets')
local timers = require('engine.timers')
local work = require('engine.work')
local owners = require('calls.owners')

local celery_tasks = {}

local MIN_PAUSE, MAX_PAUSE, IDLE_PAUSE, CANCEL_PAUSE = 20, 2000, 1000, 250
local MAX_POLLED = 200

local function parse(watch)
  local since, deadline, ticket, id = watch:match('^(%d+) (%d+) ((%S+) .*)$')
  return tonumber(since), tonumber(deadline), ticket, id
end

-- Returns the watch, or nothing if the call is no longer this worker's to send.
function celery_tasks.watch(request)
  local call, now = tickets.running(request.ticket), clock.now
  if call then
    db.zrem(keys.claims .. request.worker, request.ticket)
    work.stop(call, true)
    call.watch = string.format('%d %d %s', now, now + call.timeout, request.ticket)
    db.zadd_new(keys.watches .. call.name, now + MIN_PAUSE, call.watch)
    timers.set('watch', call.name .. ' ' .. call.watch, now + call.timeout + work.DEADLINE_SLACK)
  end
  call = tickets.record(request.ticket)
  return call and call.watch and select(3, parse(call.watch)) == request.ticket and call.watch
end

function celery_tasks.any_running(tool)
  return db.exists(keys.watches .. tool)
end

-- Young tasks are polled often and old ones seldom, so the wait adds about a tenth to a task's time.
function celery_tasks.poll(request)
  local due, pause, now = {}, IDLE_PAUSE, clock.now
  for _, tool in ipairs(request.tools) do
    local watches = keys.watches .. tool
    for _, watch in ipairs(db.read('ZRANGE', watches, '-inf', now, 'BYSCORE', 'LIMIT', 0, MAX_POLLED - #due)) do
      local since, deadline, _, id = parse(watch)
      local call, next_poll = records.load(id), now + math.max(MIN_PAUSE, math.min(MAX_PAUSE, (now - since) / 8))
      db.zupdate(watches, deadline > now and math.min(deadline, next_poll) or next_poll, watch)
      due[#due + 1] = {
        tool = tool, watch = watch, id = id, timeout = deadline - since, overdue = now >= deadline,
        cancelled = not call or call.ended ~= nil, shows_model = call and owners.of(call).shows_model or false,
      }
    end
    local soonest = db.score_at(watches, 0)
    pause = soonest and math.min(pause, CANCEL_PAUSE, soonest - now) or pause
  end
  return { due = due, pause = math.max(0, math.ceil(pause)) }
end

function celery_tasks.finish(request)
  if db.zrem(keys.watches .. request.tool, request.watch) then
    local _, _, ticket, id = parse(request.watch)
    timers.clear('watch', request.tool .. ' ' .. request.watch)
    limits.release(ticket)
    local call = records.load(id)
    if call then
      call.watch = nil
      records.save(call)
      kinds.work(call)[call.ended and 'late' or 'finished'](call, request.outcome)
    end
  end
end

-- No worker has the tool any longer.
timers.define('watch', function(subject)
  local tool, watch = subject:match('^(%S+) (.*)$')
  local error = json.error('timeout', 'The task did not finish in time. The outcome is unknown.')
  celery_tasks.finish({ tool = tool, watch = watch, outcome = { status = 'interrupted', error = error } })
end)

return celery_tasks
