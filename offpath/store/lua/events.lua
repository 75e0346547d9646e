-- A turn's ordered log. An event's id is its position, and the turn's version is the id of the last event that
-- changed the record. Arguments and results are not copied into the log: they are joined in when it is read.

local MOST_READ_AT_ONCE = 500
local pending

function events.reset()
  pending = {}
end

function events.add(turn, type, ...)
  local list = pending[turn.id]
  if not list then
    list = {}
    pending[turn.id] = list
  end
  list[#list + 1] = cmsgpack.pack(type, now, ...)
  turn.events = turn.events + 1
  if type ~= 'text' and type ~= 'text_reset' then
    turn.version = turn.events
  end
  records.save(turn)
end

-- For a turn that goes on after all. A reader from the start must not stop there, and ids must not shift.
function events.take_back_end(turn)
  redis.call('LSET', key.events .. turn.id, -1, cmsgpack.pack('status', turn.ended, turn.status, turn.status_text))
end

function events.delete(turn)
  pending[turn.id] = {} -- Readers are still woken, to find it gone.
  redis.call('UNLINK', key.events .. turn.id)
end

function events.flush()
  if next(pending) == nil then
    return
  end
  for id, list in pairs(pending) do
    for first = 1, #list, 1000 do -- unpack has a limit
      redis.call('RPUSH', key.events .. id, unpack(list, first, math.min(#list, first + 999)))
    end
    redis.call('PUBLISH', key.events .. id, '')
  end
  pending = {}
end

local render = {}
local brief -- Of the read in hand: see calls.render.

function render.status(_, status, text, reason, detail)
  return '"status":"' .. status .. '","status_text":' .. json_text(text)
    .. (reason and ',"reason":"' .. reason .. '"' or '') .. (detail and not brief and ',"error":' .. detail or '')
end

function render.step(_, step, attempt)
  return '"step":' .. step .. ',"attempt":' .. attempt
end

function render.call(turn, number, status, attempts, error, snapshot)
  local call = turns.call(turn, number)
  local moment = snapshot or {}
  if not snapshot and status == call.status and call.expires then -- A wait that was stored without a snapshot.
    moment.approver, moment.expires = call.approver, call.expires
  end
  moment.status, moment.attempts, moment.error = status, attempts, error
  return '"call":' .. calls.render(call, { moment = moment, in_event = true, brief = brief })
end

function render.progress(turn, number, text)
  return '"call_id":"' .. turns.call_id(turn, number) .. '","progress":' .. json_text(text)
end

function render.text(_, step, text)
  return '"step":' .. step .. ',"text":' .. json_text(text)
end

function render.text_reset(_, step)
  return '"step":' .. step
end

render['end'] = function(turn)
  return '"turn":' .. turns.render(turn, { in_event = true, brief = brief })
end

local function render_event(turn, type, time, ...)
  return type .. ' {"at":' .. json_time(time) .. ',' .. render[type](turn, ...) .. '}'
end

-- Each item is "type json".
function ops.events(request)
  local turn = records.find('turn', request.id, request.tenant)
  if not turn then
    return refuse('not_found')
  end
  brief = request.brief
  local stored = redis.call('LRANGE', key.events .. turn.id, request.after, request.after + MOST_READ_AT_ONCE - 1)
  local page = index.page(stored, MOST_READ_AT_ONCE, function(event)
    return render_event(turn, cmsgpack.unpack(event))
  end)
  return { items = page.items, total = turn.events, ended = turn.phase == 'ended' }
end
