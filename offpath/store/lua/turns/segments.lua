-- A segment is the part of a turn that the Responses API shows as one response. It ends when the client is asked to run
-- a tool, or when the turn does. It is known by the step whose calls it answers, or 0. Its description is opaque here.

local records = require('engine.records')
local refuse = require('engine.refuse')
local calls = require('calls.calls')
local turns = require('turns.turns')

local segments = {}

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

local function cut_off_reason(turn)
  if turn.cut_off or turn.status ~= 'failed' then
    return turn.cut_off
  end
  -- A turn that was stored without the field has the reason at the end of its error's message.
  local error = cjson.decode((records.get(turn, 'error')))
  return error.code == 'answer_cut_off' and error.message:match('%S+$')
end

-- An output names only its call, which may also come from a transcript that began elsewhere.
function segments.turn_of_call(request)
  local call = records.find('call', request.id, request.tenant)
  return call and call.turn
end

-- Returns a StoredSegment (store/turns.py). One whose calls were settled some other way has the description of the
-- segment before.
function segments.read(request)
  local turn = records.find('turn', request.id, request.tenant)
  local description
  for step = turn and math.min(request.step, turn.step) or -1, 0, -1 do
    description = description or records.get(turn, 'segment:' .. step)
  end
  if not description then
    return refuse('not_found')
  end
  local tokens = {}
  for position, call in ipairs(client_calls(turn)) do
    tokens[position] = { call.step, unpack(call.tokens) }
  end
  return {
    turn = turns.render(turn, { brief = true }), description = description, step = turn.step,
    attempt = turn.attempts or 0, tokens = tokens, cut_off = cut_off_reason(turn) or '',
  }
end

-- Answers all of a step's client calls at once, and sets the options for the steps that follow.
function segments.begin(request)
  local turn = records.find('turn', request.id, request.tenant)
  if not turn then
    return refuse('not_found')
  elseif records.get(turn, 'begun:' .. request.step) == request.fingerprint then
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
  records.put(turn, 'segment:' .. request.step, request.description)
  records.put(turn, 'options', request.options)
  for _, call in ipairs(asked) do
    calls.finish(call, request.outcomes[call.id])
  end
end

return segments
