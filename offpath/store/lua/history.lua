-- What the model is shown of a conversation: the entries of offpath/history.py, from `window` on. The window only
-- moves forward, and only to a user message or a note.

local WITHHELD_MESSAGE = '{"role":"note","text":"(Not from the user.) A message that could not be shown was left out."}'
history.WITHHELD_RESULT = '{"output":"The call ended, but its result could not be shown to you."}'

local function weight(entry)
  return tonumber(entry:match('^{"role":"user","weight":(%d+)')) or #entry
end

local function opens_an_exchange(entry)
  return entry:find('^{"role":"user"') or entry:find('^{"role":"note"')
end

function history.append(conversation, entry)
  conversation.length = redis.call('RPUSH', key.history .. conversation.id, entry)
  conversation.weight = conversation.weight + weight(entry)
  records.save(conversation)
end

function history.last(conversation)
  return redis.call('LINDEX', key.history .. conversation.id, -1)
end

function history.truncate(conversation, length)
  while conversation.length > length do
    conversation.weight = conversation.weight - weight(redis.call('RPOP', key.history .. conversation.id))
    conversation.length = conversation.length - 1
  end
  records.save(conversation)
end

local function replace(conversation, position, entry, stand_in)
  redis.call('LSET', key.history .. conversation.id, position, stand_in)
  conversation.weight = conversation.weight - weight(entry) + weight(stand_in)
end

-- Takes out the refused messages that start at `begins`. The cause may also lie just before, in what an earlier turn
-- left without the model having replied to it: messages go now, and results, which matter more, at a second refusal.
-- Appended messages are the client's to manage.
function history.take_back(conversation, begins)
  history.truncate(conversation, begins)
  for position = begins - 1, math.max(conversation.window, conversation.appended_to or 0), -1 do
    local entry = redis.call('LINDEX', key.history .. conversation.id, position)
    if not opens_an_exchange(entry) then
      if conversation.refused_at == begins and entry:find('^{"role":"results"') then
        local results = string.rep(',' .. history.WITHHELD_RESULT, #cjson.decode(entry).results):sub(2)
        replace(conversation, position, entry, '{"role":"results","results":[' .. results .. ']}')
      end
      break
    end
    replace(conversation, position, entry, WITHHELD_MESSAGE)
  end
  conversation.refused_at = begins
end

-- Moves the window until it weighs no more than `budget`, but not past `keep_from`. Returns whether it moved.
function history.trim(conversation, budget, keep_from)
  local before, remaining = conversation.window, conversation.weight
  for position = before, keep_from do
    local entry = redis.call('LINDEX', key.history .. conversation.id, position)
    if opens_an_exchange(entry) then
      conversation.window, conversation.weight = position, remaining
      if remaining <= budget then
        break
      end
    end
    remaining = remaining - weight(entry)
  end
  records.save(conversation)
  return conversation.window > before
end

function history.window(conversation)
  return count_read(redis.call('LRANGE', key.history .. conversation.id, conversation.window, -1))
end

-- Entries before position `before`, for checks that look further back than the model does.
function ops.older_history(request)
  local list = key.history .. conversations.record_id(request.tenant, request.conversation)
  local entries = {}
  for position = request.before - 1, math.max(0, request.before - 50), -1 do
    local entry = redis.call('LINDEX', list, position)
    if not entry or (entries[1] and bytes_read > MOST_BYTES_READ) then
      break
    end
    table.insert(entries, 1, entry)
    count_read({ entry })
  end
  return entries
end
