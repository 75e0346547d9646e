-- A turn's model steps, as work.

local MOST_LOSSES = 8
local step = { task = 'offpath.step' }
work.kinds.turn = step

function step.label(turn)
  return turn.id .. '.' .. turn.step, 'step'
end

function step.held_back(turn, slowed)
  waits.begin(turn, slowed.code, slowed.retry_time)
  waits.explain(turn, turn.reason or slowed.code)
end

function step.claimed(turn, request)
  local conversation = turns.conversation(turn)
  turn.attempts = turn.attempts + 1
  waits.resume_clock(turn)
  turns.run_clock(turn, true)
  if turn.retried == 0 then -- A step that has failed keeps its reason, or its status would change at every attempt.
    waits.explain(turn, nil)
  end
  events.add(turn, 'step', turn.step, turn.attempts)
  if conversation.weight > request.history_bytes then
    -- Cutting deeper than needed keeps the prompt's start the same for a while, which providers cache.
    history.trim(conversation, request.history_bytes * 0.75, turn.begins)
  end
end

function step.payload(turn)
  local conversation = turns.conversation(turn)
  local options, context, failures = records.get(turn, 'options', 'context', 'failures')
  return {
    conversation = turn.conversation, step = turn.step, calls = turn.calls, retried = turn.retried,
    outages = turn.outages or 0, options = options, context = context, failures = failures or '',
    history = history.window(conversation), window = conversation.window,
  }
end

function ops.stream_text(request)
  local turn = work.held_by(request.ticket)
  if turn and request.number > (turn.text_chunks or 0) then
    turn.text_chunks = request.number
    waits.explain(turn, nil)
    events.add(turn, 'text', turn.step, request.text)
  end
end

local outcomes = {}

function outcomes.answered(turn, outcome)
  history.append(turns.conversation(turn), outcome.entry)
  records.put(turn, 'answer', outcome.answer)
  turns.finish(turn, outcome.error and 'failed' or 'completed', outcome.error)
end

function outcomes.requested(turn, outcome)
  waits.forget(turn)
  history.append(turns.conversation(turn), outcome.entry)
  turn.phase, turn.first_call, turn.spotlight, turn.text_chunks = 'planning', turn.calls + 1, turn.calls + 1, nil
  for _, plan in ipairs(outcome.calls) do
    turn.calls = turn.calls + 1
    plan.id, plan.tenant, plan.turn = turns.call_id(turn, turn.calls), turn.tenant, turn.id
    plan.number, plan.step = turn.calls, turn.step
    plan.tokens = plan.client and { turn.input_tokens, turn.output_tokens }
    calls.create(plan)
  end
  turn.phase = 'calls'
  turns.review(turn)
  if turn.open > turn.waiting then
    deliveries.announce(turn, 'turn.progress')
  end
  if turn.asking > 0 then
    deliveries.announce(turn, 'turn.needs_input')
  end
end

-- Returns whether there is time for another attempt.
local function wait_out(turn, outage, error)
  backoff.failed(turn.limit, outage, turn.claimed, turn.outages)
  turn.outages = (turn.outages or 0) + 1
  turn.time_left = turn.time_left + (now - turn.claimed) -- The attempt was part of the wait.
  waits.begin(turn, outage.code, outage.retry_time)
  records.put(turn, 'last_error', error)
  turn.lane = 'batch' -- The fault may lie in its own request, so untried steps mostly go first.
  return now + outage.retry_after < turn.wait.gives_up
end

function outcomes.retry(turn, outcome)
  turn.retried = turn.retried + 1
  turns.reset_text(turn)
  if outcome.outage and not wait_out(turn, outcome.outage, outcome.error) then
    return turns.finish(turn, 'failed', outcome.error)
  end
  waits.explain(turn, outcome.reason, outcome.reason and outcome.error)
  work.start_later(turn, outcome.delay)
end

-- Whatever the provider refused leaves the history, or it would refuse every later turn too.
function outcomes.failed(turn, outcome)
  local conversation = turns.conversation(turn)
  turns.reset_text(turn)
  if outcome.too_long and history.trim(conversation, conversation.weight / 2, turn.begins) then
    return work.start(turn)
  elseif outcome.input_at_fault and turn.step == 1 then
    history.take_back(conversation, turn.begins)
  elseif outcome.results_at_fault and turn.step > 1 then
    history.truncate(conversation, conversation.length - 1)
    history.append(conversation, turns.results_entry(turn, function() return history.WITHHELD_RESULT end))
  end
  turns.finish(turn, 'failed', outcome.error)
end

function step.finished(turn, outcome)
  if outcome.unsent then
    turn.attempts = turn.attempts - 1
    return work.start(turn)
  end
  local input_tokens, output_tokens = outcome.usage[1], outcome.usage[2]
  turn.input_tokens, turn.output_tokens = turn.input_tokens + input_tokens, turn.output_tokens + output_tokens
  metrics.count('tokens|input', input_tokens)
  metrics.count('tokens|output', output_tokens)
  metrics.observe('step|' .. outcome.status, now - turn.claimed)
  if not outcome.reason then -- Even a refusal for good shows that the model is there, and others should hear it soon.
    backoff.succeeded(turn.limit)
  end
  outcomes[outcome.status](turn, outcome)
end

function step.lost(turn)
  turn.losses = turn.losses + 1
  turns.reset_text(turn)
  if turn.losses < MOST_LOSSES then
    work.start(turn)
  else
    turns.finish(turn, 'failed', json_error('worker_lost', 'Workers kept failing while they ran this step.'))
  end
end

-- A turn as the owner of calls: see calls.lua.
local owner = {}
calls.owners.turn = owner

local WAITS = { needs_approval = true, needs_result = true }

local function tally(turn, call, status, change)
  if status and not calls.ENDINGS[status] then
    turn.open = turn.open + change
    if WAITS[status] then
      turn.waiting = turn.waiting + change
    end
    if status == 'needs_approval' or (status == 'needs_result' and call.client) then
      turn.asking = turn.asking + change
    end
  end
end

function owner.changed(call, previous, error)
  local turn = records.load(call.turn)
  tally(turn, call, previous, -1)
  tally(turn, call, call.status, 1)
  events.add(turn, 'call', call.number, call.status, call.attempts, error, calls.snapshot(call))
  if call.ended and call.status ~= 'succeeded' then
    turns.note_failure(turn, call, call.status)
  end
  if turn.phase == 'calls' and call.status ~= 'running' then
    turns.review(turn)
  end
end

function owner.progressed(call)
  events.add(records.load(call.turn), 'progress', call.number, call.progress)
end

function owner.describe(call, payload)
  local turn = records.load(call.turn)
  payload.turn, payload.conversation, payload.context = turn.id, turn.conversation, records.get(turn, 'context')
end
