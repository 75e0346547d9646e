-- A call's course. Every change of status goes through `move`, and a call that has ended never moves again.
--
--   needs_approval ─▶ queued ◀─▶ running ─▶ needs_result (deferred; a client's call starts here)
--          └────────────┴───────────┴────────────┴─▶ succeeded, failed, rejected, cancelled or interrupted

calls.ENDINGS = { succeeded = true, failed = true, rejected = true, cancelled = true, interrupted = true }

-- kind -> { changed(call, previous_status, error), progressed(call), describe(call, payload) }
calls.owners = {}

-- After two deaths a call runs in a process of its own, where it can harm no neighbour.
local DEATHS_BEFORE_ISOLATION, MOST_DEATHS = 2, 5
local MOST_KEPT_BYTES = 16 * 1024 * 1024
local PENDING = '{"output":{"status":"pending","note":"This is waiting for someone. Do not request it again."}}'

local function owner_of(call)
  return calls.owners[call.turn and 'turn' or 'batch']
end

local function move(call, status, error, expires)
  local previous = call.status
  if call.expires then
    timers.clear('expire', call.id)
  end
  if expires then
    timers.set('expire', call.id, expires)
  end
  call.status, call.expires = status, expires
  records.save(call)
  owner_of(call).changed(call, previous, error)
end

-- A turn is read in one piece, so past a total its large results are kept only as the model saw them.
local function result_to_keep(call, outcome)
  if not (call.turn and outcome.result and outcome.told) then
    return outcome.result
  end
  local turn = records.load(call.turn)
  if (turn.kept_bytes or 0) >= MOST_KEPT_BYTES then
    return outcome.told
  end
  turn.kept_bytes = (turn.kept_bytes or 0) + #outcome.result
  records.save(turn)
  return outcome.result
end

-- `outcome` is { status, result or error, told? }, where `told` replaces what the model would see.
function calls.finish(call, outcome)
  call.ended, outcome.result = now, result_to_keep(call, outcome)
  for _, name in ipairs({ 'result', 'error', 'told' }) do
    if outcome[name] then
      records.put(call, name, outcome[name])
    end
  end
  metrics.observe('call|' .. call.label .. '|' .. outcome.status, now - (call.claimed or now))
  move(call, outcome.status)
end

function calls.queue(call, delay, error)
  work.start_later(call, delay or 0)
  move(call, 'queued', error)
end

function calls.wait(call, status, span)
  move(call, status, nil, now + span)
end

-- Earlier arguments are kept by revision, for the events that showed them. Revision 0 is what was requested.
function calls.revise(call, arguments)
  local previous = records.get(call, 'arguments')
  if arguments ~= previous then
    records.put(call, 'arguments:' .. (call.revision or 0), previous)
    records.put(call, 'arguments', arguments)
    call.revision = (call.revision or 0) + 1
  end
end

-- `call` comes planned by a step or a batch, with the status that it starts in.
function calls.create(call)
  local status, arguments, requested, error = call.status, call.arguments, call.requested, call.error
  call.kind, call.attempts, call.limit = 'call', 0, call.queue and 'tool.' .. call.name
  call.status, call.arguments, call.requested, call.error = nil, nil, nil, nil
  records.put(records.create(call), 'arguments', requested or arguments)
  if requested then
    calls.revise(call, arguments)
  end
  if status == 'queued' then
    calls.queue(call)
  elseif status == 'rejected' then
    calls.finish(call, { status = status, error = error })
  else
    calls.wait(call, status, call.wait)
  end
end

function calls.cancel(call)
  if not call.ended then
    local message = call.attempts > 0 and 'Cancelled after it had started, so it may have had an effect.'
      or call.client and 'Cancelled before the client answered.' or 'Cancelled before it ran.'
    work.stop(call)
    if call.watch then
      calls.revoke_task(call)
    end
    calls.finish(call, { status = 'cancelled', error = json_error('cancelled', message) })
  end
end

function timers.handlers.expire(id)
  local call = records.load(id)
  local unapproved = call.status == 'needs_approval'
  calls.finish(call, {
    status = unapproved and 'rejected' or 'interrupted',
    error = json_error('expired', unapproved and 'Nobody approved this in time, so it did not run.'
      or 'No result came in time. The outcome is unknown.'),
  })
end

-- What an event keeps of a call, beside its status, attempts and error. Most calls have none of it.
function calls.snapshot(call)
  local snapshot = {
    revision = call.revision, progress = call.progress, expires = call.expires, approver = call.approver,
    decided = call.decided,
  }
  return next(snapshot) and snapshot or nil
end

local function arguments_at(call, revision, latest)
  return revision == (call.revision or 0) and latest or records.get(call, 'arguments:' .. revision)
end

-- `view.moment` shows the call as an event saw it, and `view.in_event` leaves out an outcome that may come later still.
-- `view.brief` leaves out any outcome, which a link's holder is not shown.
function calls.render(call, view)
  view = view or {}
  local shown, arguments, result, error, late = view.moment or call, nil, nil, nil, nil
  if view.brief or not calls.ENDINGS[shown.status] then
    arguments, error = records.get(call, 'arguments'), view.moment and shown.error
  else
    arguments, result, error, late = records.get(call, 'arguments', 'result', 'error', 'late')
  end
  return '{"id":"' .. call.id .. '","name":' .. json_text(call.name) .. ',"step":' .. (call.step or 'null')
    .. ',"arguments":' .. arguments_at(call, shown.revision or 0, arguments)
    .. ',"requested_arguments":' .. arguments_at(call, 0, arguments) .. ',"status":"' .. shown.status
    .. '","result":' .. (result or 'null') .. ',"error":' .. (error or 'null')
    .. ',"progress":' .. json_text(shown.progress) .. ',"attempts":' .. shown.attempts
    .. ',"client":' .. (call.client and 'true' or 'false') .. ',"approver":' .. json_text(shown.approver)
    .. ',"decision":' .. (shown.decided and records.get(call, 'decision') or 'null')
    .. ',"late_outcome":' .. (not view.in_event and late or 'null') .. ',"expires_at":' .. json_time(shown.expires)
    .. ',"created_at":' .. json_time(call.created)
    .. ',"ended_at":' .. json_time(calls.ENDINGS[shown.status] and call.ended) .. '}'
end

function calls.for_model(call)
  if not call.ended then
    return PENDING
  end
  local told = records.get(call, 'told')
  local name = call.status == 'succeeded' and 'result' or 'error'
  local value = told or records.get(call, name)
  if call.edited and name == 'result' then
    value = '{"note":"A person changed the arguments before approving.","arguments":'
      .. records.get(call, 'arguments') .. ',"result":' .. value .. '}'
  elseif call.edited then -- An error's last member is its message.
    local note = json_text('A person had changed the arguments to ' .. records.get(call, 'arguments'))
    value = json_join(value:sub(1, -2), ' ', note) .. '}'
  end
  return (name == 'result' and '{"output":' or '{"error":') .. value .. '}'
end

local kind = { task = 'offpath.call' }
work.kinds.call = kind

function kind.label(call)
  return call.id, 'tool.' .. call.name
end

function kind.runs_once(call)
  return not call.idempotent
end

function kind.claimed(call)
  call.attempts = call.attempts + 1
  move(call, 'running')
end

function kind.payload(call)
  local payload = {
    name = call.name, arguments = records.get(call, 'arguments'), attempt = call.attempts, retried = call.retried or 0,
    timeout = call.timeout, idempotent = call.idempotent or false, suspect = call.suspect or false,
    declined = call.declined or 0, screen = call.screen or false, hooks = call.hooks or '',
    approved_by = call.decision and (call.approved_by or 'operator'), defaults_shown = call.defaults_shown or false,
    ['repeat'] = call.idempotent and call.attempts > 1 and not call.retry_asked or false,
  }
  owner_of(call).describe(call, payload)
  return payload
end

-- status -> function(call, outcome), for the outcomes that do not end a call. deploys.lua has more.
calls.outcomes = {}

function calls.outcomes.retry(call, outcome)
  call.retried, call.retry_asked, call.declined = (call.retried or 0) + 1, outcome.asked, nil
  metrics.count('retries|' .. call.label)
  calls.queue(call, outcome.delay, outcome.error)
end

function calls.outcomes.deferred(call, outcome)
  calls.wait(call, 'needs_result', outcome.delay)
end

-- Its tool process died or stalled. Only a call that may be the cause counts that as a death of its own.
function calls.outcomes.lost(call, outcome)
  call.suspect = call.suspect or outcome.suspect
  kind.lost(call, outcome.suspect and 'died' or 'stopped')
end

function kind.finished(call, outcome)
  (calls.outcomes[outcome.status] or calls.finish)(call, outcome)
end

function kind.lost(call, cause)
  if cause ~= 'stopped' then
    call.deaths = (call.deaths or 0) + 1
  end
  local deaths = call.deaths or 0
  if call.idempotent and deaths < MOST_DEATHS then
    if deaths >= DEATHS_BEFORE_ISOLATION then
      call.queue = call.queue:gsub('%a+$', 'process')
    end
    call.retry_asked = nil
    calls.queue(call, 0, json_error('worker_lost', 'Its worker stopped, so it runs again.'))
  else
    local message = call.idempotent and 'Its worker stopped each time it ran, so it was given up.'
      or 'Its worker stopped while it ran.'
    calls.finish(call, { status = 'interrupted', error = json_error('worker_lost', message .. ' The outcome is unknown.') })
  end
end

-- What code returned after its call had ended without it. It is kept for people, and changes nothing.
function kind.late(call, outcome)
  if call.ended and call.status ~= 'succeeded' and (outcome.result or outcome.status == 'failed') then
    local result = result_to_keep(call, outcome)
    records.put(call, 'late', '{"result":' .. (result or 'null') .. ',"error":' .. (outcome.error or 'null') .. '}')
  end
end

function ops.progress(request)
  local call = work.held_by(request.ticket)
  if call and call.progress ~= request.text then
    call.progress = request.text
    records.save(call)
    owner_of(call).progressed(call)
  end
end

function ops.count_tool_fault(request)
  if not intake.done_before(request.token) then
    metrics.count('tool_faults|' .. request.tool .. '|' .. request.fault)
    intake.mark_done(request.token, '')
  end
end

-- Celery's revoke. A step's task id stands for its turn.
function ops.revoke(request)
  local record = records.look_up(request.id)
  if record and record.kind == 'call' then
    calls.cancel(record)
  elseif record and record.kind == 'turn' then
    turns.cancel(record)
  end
end
