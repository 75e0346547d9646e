-- A leg is a stretch of a turn that ends when the client is asked to run a tool, or when the turn does. It is known
-- by the step whose calls it answers, or 0. Its label is its request's own account of itself, and is opaque here.

local function client_calls(turn)
  local found = {}
  for number = 1, turn.calls do
    local call = turns.call(turn, number)
    if call.client then
      found[#found + 1] = call
    end
  end
  return found
end

-- A leg whose calls were settled some other way has the label of the leg before.
function ops.leg(request)
  local turn = records.find('turn', request.id, request.tenant)
  local label
  for step = turn and math.min(request.step, turn.step) or -1, 0, -1 do
    label = label or records.get(turn, 'label:' .. step)
  end
  if not label then
    return refuse('not_found')
  end
  local tokens = {}
  for position, call in ipairs(client_calls(turn)) do
    tokens[position] = { call.step, unpack(call.tokens) }
  end
  local brief = turns.render(turn, { brief = true }) -- A response shows no call's outcome.
  return { turn = brief, label = label, step = turn.step, attempt = turn.attempts or 0, tokens = tokens }
end

-- Answers all of a step's client calls at once, and sets the options for the steps that follow.
function ops.begin_leg(request)
  local turn = records.find('turn', request.id, request.tenant)
  local begun = turn and records.get(turn, 'begun:' .. request.step)
  if not turn then
    return refuse('not_found')
  elseif begun == request.fingerprint then
    return
  end
  local asked = {}
  for _, call in ipairs(client_calls(turn)) do
    if call.step == request.step and call.ended then
      return refuse('call_not_waiting', call.status)
    elseif call.step == request.step then
      asked[#asked + 1] = call
    end
  end
  records.put(turn, 'begun:' .. request.step, request.fingerprint)
  records.put(turn, 'label:' .. request.step, request.label)
  records.put(turn, 'options', request.options)
  for _, call in ipairs(asked) do
    calls.finish(call, request.outcomes[call.id])
  end
end
