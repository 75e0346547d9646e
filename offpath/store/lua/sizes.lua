-- How many bytes a piece of work brings into a worker. It is measured before it waits, so that a worker can pass it
-- over without reading it.

-- Small work is bounded by slots alone. A worker has a budget of bytes for medium work, and another for large.
local MAX_SMALL, MAX_MEDIUM = 16 * 1024, 1024 * 1024
local measures = {}

-- A turn's or a batch's `vars` come with each of its steps and calls. They never change.
local function context_bytes(owner)
  if not owner.context_bytes then
    owner.context_bytes = records.size(owner, 'context')
    records.save(owner)
  end
  return owner.context_bytes
end

function measures.call(call)
  return records.size(call, 'arguments') + context_bytes(records.load(call.turn or call.batch))
end

function measures.delivery(delivery)
  return records.size(delivery, 'data')
end

local function bytes_from(conversation, position)
  local bytes = 0
  for _, entry in ipairs(count_read(redis.call('LRANGE', key.history .. conversation.id, position, -1))) do
    bytes = bytes + #entry
  end
  return bytes
end

-- The history window. Its `weight` will not do, since that counts an attachment as the model does. Only entries that
-- are new since the last measure are read, unless the window has moved or a refused turn was taken out of it.
local function window_bytes(turn)
  local conversation = turns.conversation(turn)
  local known, bytes = conversation.measured, nil
  local same_window = known and known.from == conversation.window
  if same_window and known.to <= turn.begins then
    bytes = known.bytes + bytes_from(conversation, known.to)
  elseif same_window and known.turn == turn.id then
    bytes = known.bytes + conversation.weight - known.weight -- Calls and results weigh their length.
  else
    bytes = bytes_from(conversation, conversation.window)
  end
  conversation.measured = {
    turn = turn.id, from = conversation.window, to = conversation.length, weight = conversation.weight, bytes = bytes,
  }
  records.save(conversation)
  return bytes
end

-- The options hold the system prompt and the client's tools.
function measures.turn(turn)
  return window_bytes(turn) + records.size(turn, 'options') + context_bytes(turn)
end

function sizes.measure(record)
  record.bytes = measures[record.kind](record)
  records.save(record)
end

function sizes.class_of(record)
  local bytes = record.bytes or 0
  return bytes <= MAX_SMALL and 'small' or bytes <= MAX_MEDIUM and 'medium' or 'large'
end

-- Takes the record's bytes out of a worker's `allowance`, if they fit. Work larger than the whole budget counts as
-- the whole budget, and so runs alone in its class.
function sizes.spend(allowance, record)
  local class = sizes.class_of(record)
  if class == 'small' or not allowance.budget then
    return true
  end
  local left = (allowance.bytes[class] or 0) - math.min(record.bytes, allowance.budget)
  if left >= 0 then
    allowance.bytes[class] = left
  end
  return left >= 0
end
