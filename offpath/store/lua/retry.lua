-- Resuming a failed turn at the step where it stopped. Its calls have all ended, and stay as they are.

-- A turn can go on only while the history ends where it left it. Past that, the model has seen its request and may
-- have acted on it in another turn.
local function obstacle(turn, conversation, request)
  local left_at = turn.shown and turn.shown[2]
  if left_at and left_at <= turn.begins then
    return refuse('input_refused')
  elseif conversation.active or left_at ~= conversation.length or conversation.refused_at == left_at then
    return refuse('conversation_moved_on')
  elseif index.count(turn.tenant, 'turn', 'looking_it_up') >= request.max_backlog then
    return refuse('backlog_full')
  elseif not intake.has_memory_for(0) then
    return refuse('store_full')
  end
end

local function take_back_answer(turn, conversation)
  if records.get(turn, 'answer') then
    records.put(turn, 'answer', nil)
    history.truncate(conversation, conversation.length - 1)
  end
  turns.reset_text(turn)
end

-- A call that the turn's timeout stopped may have taken effect, so the model may not request it again.
local function bar_stopped_calls(turn)
  for number = turn.first_call, turn.calls do
    local call = turns.call(turn, number)
    if call.status == 'cancelled' and call.attempts > 0 and not call.idempotent then
      turns.note_failure(turn, call, 'interrupted')
    end
  end
end

local function resume(turn, conversation, request)
  events.take_back_end(turn)
  records.put(turn, 'error', nil)
  turn.phase, turn.ended, turn.shown, turn.resumed = 'step', nil, nil, true
  turn.time_left, turn.timeout = request.turn_timeout, request.step_timeout
  conversation.active = turn.id
  conversations.count_open(conversation, 1)
  turns.show_status(turn)
  take_back_answer(turn, conversation)
  if turn.calls > 0 and turns.call(turn, turn.calls).step == turn.step then
    bar_stopped_calls(turn)
    turns.start_step(turn)
  else
    turns.try_step(turn)
  end
end

-- A repeat changes nothing: one with the same token ever, and any other while the turn has not failed again.
function ops.retry_turn(request)
  local turn = records.find('turn', request.id, request.tenant)
  local conversation = turn and turns.conversation(turn)
  if not turn or conversation.deleting then
    return refuse('not_found')
  elseif turn.status ~= 'failed' and (not turn.resumed or turn.status == 'cancelled') then
    return refuse('turn_not_failed', turn.status)
  elseif turn.status == 'failed' and not records.get(turn, 'retry:' .. request.token) then
    local refusal = obstacle(turn, conversation, request)
    if refusal then
      return refusal
    end
    records.put(turn, 'retry:' .. request.token, '')
    resume(turn, conversation, request)
  end
  return turns.render(turn)
end
