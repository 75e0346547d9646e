-- A turn as the owner of calls: see calls/owners.lua.

local records = require('engine.records')
local calls = require('calls.calls')
local owners = require('calls.owners')
local call_views = require('calls.views')
local deliveries = require('deliveries.deliveries')
local events = require('turns.events')
local lifecycle = require('turns.lifecycle')
local turns = require('turns.turns')

local owner = { shows_model = true }
owners.define('turn', owner)

local MAX_KEPT_BYTES = 16 * 1024 * 1024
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

function owner.changed(turn, call, previous, error)
  tally(turn, call, previous, -1)
  tally(turn, call, call.status, 1)
  events.add(turn, 'call', call.number, call.status, call.attempts, error, (call_views.snapshot(call)))
  if call.ended and call.status ~= 'succeeded' then
    turns.note_failure(turn, call, call.status)
  end
  if turn.phase == 'calls' and call.status ~= 'running' then
    lifecycle.join_calls(turn)
  end
end

function owner.describe(turn, payload)
  payload.turn, payload.conversation = turn.id, turn.conversation
end

function owner.progressed(turn, call)
  events.add(turn, 'progress', call.number, call.progress)
end

function owner.announce(turn, event)
  deliveries.announce(turn, 'turn.' .. event)
end

-- A turn is read in one piece, so past a total its large results are kept only as the model saw them.
function owner.result_to_keep(turn, outcome)
  if not (outcome.result and outcome.model_view) then
    return outcome.result
  elseif (turn.kept_bytes or 0) >= MAX_KEPT_BYTES then
    return outcome.model_view
  end
  turn.kept_bytes = (turn.kept_bytes or 0) + #outcome.result
  records.save(turn)
  return outcome.result
end

return owner
