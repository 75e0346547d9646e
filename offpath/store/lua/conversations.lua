-- A conversation runs one turn at a time: its `active` one. The others stand in `line`. A turn that only waits for
-- someone steps aside when another wants to run, and joins the line again once it is settled.

local DELETED_AT_ONCE = 300

function conversations.record_id(tenant, name)
  return 'conversation:' .. tenant .. ':' .. name
end

function conversations.find(tenant, name)
  return records.load(conversations.record_id(tenant, name))
end

function conversations.create(tenant, name)
  return records.create({
    kind = 'conversation', id = conversations.record_id(tenant, name), tenant = tenant, name = name,
    line = {}, turns = 0, open = 0, length = 0, window = 0, weight = 0,
  })
end

-- `open` counts unfinished turns and deliveries. A conversation can expire only while there are none.
function conversations.count_open(conversation, change)
  conversation.open = conversation.open + change
  records.save(conversation)
  if conversation.open == 0 and not conversation.deleting then
    redis.call('ZADD', key.idle .. 'conversation', now, conversation.id)
  end
end

function conversations.busy(conversation)
  return conversation.active and not turns.only_waits(records.load(conversation.active))
end

-- Keeps entries that belong in the history until no turn is writing it.
function conversations.add_aside(conversation, entries)
  redis.call('RPUSH', key.asides .. conversation.id, unpack(entries))
  conversation.has_asides = true
  records.save(conversation)
end

local function clear_the_way(conversation)
  if conversation.active then
    turns.step_aside(records.load(conversation.active), conversation)
    conversation.active = nil
  end
  if conversation.has_asides then
    for _, entry in ipairs(redis.call('LRANGE', key.asides .. conversation.id, 0, -1)) do
      history.append(conversation, entry)
    end
    redis.call('UNLINK', key.asides .. conversation.id)
    conversation.has_asides = nil
  end
  records.save(conversation)
end

function conversations.advance(conversation)
  if conversation.line[1] and not conversation.deleting and not conversations.busy(conversation) then
    clear_the_way(conversation)
    conversation.active = table.remove(conversation.line, 1)
    turns.take_the_floor(records.load(conversation.active), conversation)
  end
end

function conversations.join_line(conversation, turn)
  turn.phase = 'in_line'
  table.insert(conversation.line, turn.id)
  records.save(conversation)
  conversations.advance(conversation)
end

function conversations.leave(conversation, turn)
  if conversation.active == turn.id then
    conversation.active = nil
  else
    remove_value(conversation.line, turn.id)
  end
  conversations.count_open(conversation, -1)
  conversations.advance(conversation)
end

-- An append's idempotency key holds its request's fingerprint. The conversation has a blob "key:NAME" for each.
local function append_key(tenant, name)
  return key.idempotency .. tenant .. ':messages:' .. name
end

-- Returns whether there may be more.
local function forget_some_keys(conversation)
  local record = key.record .. conversation.id
  local fields = redis.call('HRANDFIELD', record, DELETED_AT_ONCE)
  for _, field in ipairs(fields) do
    local name = field:match('^key:(.+)')
    if name then
      redis.call('DEL', append_key(conversation.tenant, name))
      redis.call('HDEL', record, field)
    end
  end
  return #fields == DELETED_AT_ONCE
end

function ops.append_messages(request)
  local conversation = conversations.find(request.tenant, request.conversation)
  local earlier = request.key and redis.call('GET', append_key(request.tenant, request.key))
  if earlier and earlier ~= request.fingerprint then
    return refuse('idempotency_key_reused')
  elseif earlier and conversation and not conversation.deleting and records.get(conversation, 'key:' .. request.key) then
    return
  elseif intake.done_before(request.token) then
    return
  elseif conversation and (conversation.deleting or conversations.busy(conversation)) then
    return refuse('conversation_busy')
  elseif not intake.has_memory_for(request.size) then
    return refuse('store_full')
  end
  conversation = conversation or conversations.create(request.tenant, request.conversation)
  clear_the_way(conversation)
  for _, message in ipairs(request.messages) do
    history.append(conversation, message.entry)
    redis.call('RPUSH', key.items .. conversation.id, message.item)
  end
  conversation.appended_to = conversation.length
  conversations.count_open(conversation, 0)
  intake.mark_done(request.token, '')
  if request.key then
    redis.call('SET', append_key(request.tenant, request.key), request.fingerprint)
    records.put(conversation, 'key:' .. request.key, '')
    conversation.has_keys = true
  end
end

local function is_message(item)
  return item:sub(1, 1) == '{'
end

function ops.conversation(request)
  local conversation = conversations.find(request.tenant, request.conversation)
  if not conversation or conversation.deleting then
    return refuse('not_found')
  end
  local list = key.items .. conversation.id
  local page = index.page(count_read(redis.call('LRANGE', list, request.after, request.after + request.limit)), request.limit,
    function(item) return is_message(item) and item or turns.render(records.load(item)) end)
  page.total = redis.call('LLEN', list)
  return page
end

-- Deletes a part, so as never to block Redis, and returns whether more is left. The sweep goes on with the rest.
local function delete_some(conversation)
  conversation.deleting = true
  records.save(conversation)
  redis.call('ZADD', key.idle .. 'conversation', 0, conversation.id)
  local deleted = 0
  while deleted < DELETED_AT_ONCE do
    local item = redis.call('RPOP', key.items .. conversation.id)
    if not item and conversation.has_keys and forget_some_keys(conversation) then
      return true
    elseif not item then
      redis.call('UNLINK', key.history .. conversation.id, key.asides .. conversation.id)
      redis.call('ZREM', key.idle .. 'conversation', conversation.id)
      records.delete(conversation)
      return false
    end
    deleted = deleted + (is_message(item) and 1 or turns.delete(records.load(item)))
  end
  return true
end

function ops.delete_conversation(request)
  local conversation = conversations.find(request.tenant, request.conversation)
  if not conversation then
    return refuse('not_found')
  end
  return delete_some(conversation)
end

sweep.expirers = {} -- kind -> function(record) that deletes some of a record idle past its retention

function sweep.expirers.conversation(conversation)
  if conversation.open > 0 and not conversation.deleting then
    redis.call('ZREM', key.idle .. 'conversation', conversation.id)
    return false
  end
  return delete_some(conversation)
end
