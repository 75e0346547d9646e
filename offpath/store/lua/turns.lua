-- A turn's course. Its `phase`:
--
--   in_line ─▶ step ─▶ calls ─▶ step ─▶ … ─▶ ended
--      ▲                 │ stepped aside while it only waited, and is now settled
--      └─────────────────┘
--
-- A retry takes a turn that failed from `ended` back to `step`: see retry.lua.
-- The calls of the current step are numbered `first_call` to `calls`. Of those, `open` have not ended, `waiting`
-- wait for someone, and `asking` wait for a person or the client.

local STATUS_TEXT = {
  looking_it_up = 'Looking it up…', needs_input = 'Waiting for input…',
  completed = 'Done.', failed = 'Something went wrong.', cancelled = 'Cancelled.',
  model_rate_limited = 'Waiting for the model, which is busy…',
  model_unavailable = 'Waiting for the model, which is unavailable…',
}

function turns.conversation(turn)
  return conversations.find(turn.tenant, turn.conversation)
end

function turns.call_id(turn, number)
  return 'call' .. turn.id:sub(5) .. '_' .. number
end

function turns.call(turn, number)
  return records.load(turns.call_id(turn, number))
end

function turns.only_waits(turn)
  return turn.phase == 'calls' and turn.open > 0 and turn.open == turn.waiting
end

-- `view` is that of calls.render.
function turns.render(turn, view)
  local message, answer, error, metadata = records.get(turn, 'message', 'answer', 'error', 'metadata')
  local rendered_calls = {}
  for number = 1, turn.calls do
    rendered_calls[number] = calls.render(turns.call(turn, number), view)
  end
  return '{"id":"' .. turn.id .. '","object":"turn","conversation_id":' .. json_text(turn.conversation)
    .. ',"sequence":' .. turn.sequence .. ',"version":' .. turn.version .. ',"status":"' .. turn.status
    .. '","status_text":' .. json_text(turn.status_text) .. ',"message":' .. message
    .. ',"attachments":[' .. (turn.attachments or '') .. '],"calls":[' .. table.concat(rendered_calls, ',')
    .. '],"answer":' .. (answer or 'null') .. ',"error":' .. (error or 'null')
    .. ',"usage":{"input_tokens":' .. turn.input_tokens .. ',"output_tokens":' .. turn.output_tokens
    .. ',"total_tokens":' .. (turn.input_tokens + turn.output_tokens) .. '},"metadata":' .. (metadata or '{}')
    .. ',"created_at":' .. json_time(turn.created) .. ',"ended_at":' .. json_time(turn.ended) .. '}'
end

index.renderers.turn = turns.render

-- The line of the first unfinished call that has one. `spotlight` spares looking at the same calls twice.
local function tool_status_text(turn)
  while turn.spotlight and turn.spotlight <= turn.calls do
    local call = turns.call(turn, turn.spotlight)
    if call.status_text and not call.ended then
      return call.status_text
    end
    turn.spotlight = turn.spotlight + 1
  end
end

function turns.show_status(turn, ending, detail)
  local status = ending or (turn.asking > 0 and 'needs_input' or 'looking_it_up')
  local reason = turn.phase == 'step' and turn.reason or nil
  local text = status == 'looking_it_up' and tool_status_text(turn) or STATUS_TEXT[reason or status]
  if status ~= turn.status or text ~= turn.status_text then
    index.set_status(turn, status)
    turn.status_text = text
    events.add(turn, 'status', status, text, unpack({ reason, detail }))
  end
end

-- Working time leaves out standing in line, and waiting for someone or for the model to come back.
function turns.run_clock(turn, running)
  if running and not turn.clock_started then
    turn.clock_started = now
    timers.set('deadline', turn.id, now + turn.time_left)
  elseif turn.clock_started and not running then
    turn.time_left, turn.clock_started = turn.time_left - (now - turn.clock_started), nil
    timers.clear('deadline', turn.id)
  end
  records.save(turn)
end

function turns.results_entry(turn, tell)
  local results = {}
  for number = turn.first_call, turn.calls do
    results[#results + 1] = (tell or calls.for_model)(turns.call(turn, number))
  end
  return '{"role":"results","results":[' .. table.concat(results, ',') .. ']}'
end

-- The model is told that the calls are pending, and its request is kept to be shown again with the results.
function turns.step_aside(turn, conversation)
  turn.aside = true
  records.put(turn, 'aside', history.last(conversation))
  history.append(conversation, turns.results_entry(turn))
end

local function return_from_aside(turn, news)
  local request, message = records.get(turn, 'aside', 'message')
  turn.aside = nil
  records.put(turn, 'aside', nil)
  local note = json_join('"(Not from the user.) ' .. news .. '"', ' The request was: ', message)
  return { '{"role":"note","text":' .. note .. '}', request, turns.results_entry(turn) }
end

-- Text that was streamed by an attempt that came to nothing is taken back.
function turns.reset_text(turn)
  if turn.text_chunks then
    events.add(turn, 'text_reset', turn.step)
    turn.text_chunks = nil
  end
end

-- For the checks on calls that the model requests again.
function turns.note_failure(turn, call, status)
  local failure = call.signature .. ':' .. status .. ':' .. call.step .. ' '
  records.put(turn, 'failures', (records.get(turn, 'failures') or '') .. failure)
end

-- Queues the current step, with all its retries before it.
function turns.try_step(turn)
  waits.forget(turn)
  turn.phase, turn.retried, turn.outages, turn.losses = 'step', 0, nil, 0
  work.start(turn)
end

function turns.start_step(turn)
  turn.step, turn.attempts = turn.step + 1, 0
  turns.try_step(turn)
end

function turns.take_the_floor(turn, conversation)
  turn.begins = conversation.length
  if turn.aside then
    for _, entry in ipairs(return_from_aside(turn, 'A request that was pending is now settled. Answer it.')) do
      history.append(conversation, entry)
    end
  else
    turn.begins = turn.begins + (turn.earlier or 0)
    for number = 1, turn.messages do
      history.append(conversation, (records.get(turn, 'entry:' .. number)))
      records.put(turn, 'entry:' .. number, nil)
    end
  end
  turns.start_step(turn)
end

-- Decides what follows a change among the step's calls.
function turns.review(turn)
  if turn.open == 0 and turn.aside then
    turns.run_clock(turn, false)
    conversations.join_line(turns.conversation(turn), turn)
  elseif turn.open == 0 then
    history.append(turns.conversation(turn), turns.results_entry(turn))
    turns.start_step(turn)
  else
    turns.run_clock(turn, not turns.only_waits(turn))
    if turns.only_waits(turn) then
      conversations.advance(turns.conversation(turn))
    end
  end
  turns.show_status(turn)
end

function turns.finish(turn, status, error)
  local conversation = turns.conversation(turn)
  turn.phase, turn.ended = 'ended', now
  if conversation.active == turn.id then
    turn.shown = { conversation.window, conversation.length } -- What a branch from here starts with.
  end
  if error then
    records.put(turn, 'error', error)
  end
  waits.forget(turn)
  turns.run_clock(turn, false)
  turns.show_status(turn, status)
  events.add(turn, 'end')
  metrics.observe('turn|' .. status, now - turn.created)
  if not conversation.deleting then
    deliveries.announce(turn, 'turn.' .. status)
  end
  conversations.leave(conversation, turn)
end

-- Ends a turn wherever it stands. Its open calls end too, and the history gets the results that it is owed.
local function stop(turn, status, error)
  local conversation, phase = turns.conversation(turn), turn.phase
  turn.phase = 'ended'
  work.stop(turn)
  if phase == 'calls' then
    for number = turn.first_call, turn.calls do
      calls.cancel(turns.call(turn, number))
    end
  end
  if turn.aside then
    conversations.add_aside(conversation, return_from_aside(turn, 'A request that was pending has been stopped.'))
  elseif phase == 'calls' then
    history.append(conversation, turns.results_entry(turn))
  end
  turns.finish(turn, status, error)
end

function turns.cancel(turn, error)
  if turn.phase ~= 'ended' then
    stop(turn, 'cancelled', error)
  end
end

function timers.handlers.deadline(id)
  local turn = records.load(id)
  local error = json_error('turn_timeout', 'The turn worked longer than OFFPATH_TURN_TIMEOUT allows.')
  if turn.wait and turn.wait.working_time then
    error = waits.give_up(turn)
  end
  if error then
    stop(turn, 'failed', error)
  end
end

-- Returns how many records went.
function turns.delete(turn)
  turns.cancel(turn)
  for number = 1, turn.calls do
    records.delete(turns.call(turn, number))
  end
  deliveries.delete_all(turn)
  intake.forget(turn)
  index.remove(turn)
  events.delete(turn)
  records.delete(turn)
  return 3 + turn.calls
end

-- With `after` or `settled`, gives no JSON until the turn has passed that version, or has stopped looking it up.
function ops.turn(request)
  local turn = records.find('turn', request.id, request.tenant)
  if not turn then
    return refuse('not_found')
  end
  local unchanged = request.after and turn.version <= request.after and turn.phase ~= 'ended'
  if not unchanged and not (request.settled and turn.status == 'looking_it_up') then
    return turns.render(turn, { brief = request.brief })
  end
end

function ops.cancel_turn(request)
  local turn = records.find('turn', request.id, request.tenant)
  if not turn then
    return refuse('not_found')
  end
  turns.cancel(turn)
  return turns.render(turn, { brief = request.brief })
end
