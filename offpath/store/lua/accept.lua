-- Accepting a turn.

local LONGEST_LINE = 100
local MOST_MERGED, MOST_MERGED_BYTES = 50, 1024 * 1024

local function add_entries(turn, entries)
  for _, entry in ipairs(entries or {}) do
    turn.messages, turn.size = turn.messages + 1, turn.size + #entry
    records.put(turn, 'entry:' .. turn.messages, entry)
  end
end

local function add_message(turn, request)
  add_entries(turn, request.earlier)
  add_entries(turn, { request.entry })
  add_entries(turn, request.later)
  for _, mime_type in ipairs(request.attachments) do
    turn.attachments = (turn.attachments and turn.attachments .. ',' or '') .. json_text(mime_type)
  end
  intake.remember(turn, request)
end

-- Only a turn that has not begun, and that was sent with the same options, takes in another message.
local function merge_target(conversation, request)
  local last = conversation.line[1] and records.load(conversation.line[#conversation.line])
  local fits = last and last.messages < MOST_MERGED and last.size + #request.entry < MOST_MERGED_BYTES
  return fits and last.step == 0 and last.options == request.options and last
end

local function merge(turn, request)
  add_message(turn, request)
  records.put(turn, 'message', json_join(records.get(turn, 'message'), '\\n', request.message))
  events.add(turn, 'status', turn.status, turn.status_text)
  intake.mark_done(request.id, turn.id)
  return turn
end

local function create(conversation, request)
  conversation.turns = conversation.turns + 1
  conversations.count_open(conversation, 1)
  redis.call('RPUSH', key.items .. conversation.id, request.id)
  local turn = records.create({
    kind = 'turn', id = request.id, tenant = request.tenant, conversation = conversation.name,
    sequence = conversation.turns, options = request.options, webhook = request.webhook,
    queue = 'steps', limit = 'model', timeout = request.step_timeout, time_left = request.turn_timeout,
    events = 0, messages = 0, size = 0, step = 0, calls = 0, open = 0, waiting = 0, asking = 0,
    input_tokens = 0, output_tokens = 0, earlier = request.earlier and #request.earlier,
  })
  for name, blob in pairs(request.blobs) do
    records.put(turn, name, blob)
  end
  records.put(turn, 'message', request.message)
  add_message(turn, request)
  if request.attempt then
    attempts.hold(request.attempt, turn.id)
  end
  turns.show_status(turn)
  conversations.join_line(conversation, turn)
  return turn
end

local function obstacle(conversation, request)
  if index.count(request.tenant, 'turn', 'looking_it_up') >= request.max_backlog then
    return refuse('backlog_full')
  elseif not intake.has_memory_for(request.size) then
    return refuse('store_full')
  elseif not conversation then
    return nil
  elseif conversation.deleting or (request.if_busy == 'reject' and conversations.busy(conversation)) then
    return refuse('conversation_busy')
  elseif #conversation.line >= LONGEST_LINE and request.if_busy ~= 'interrupt' then
    return refuse('conversation_full', LONGEST_LINE)
  end
end

-- Returns the conversation that ends with the turn `request.follows`, or else the history as that turn left it.
local function follow(request)
  local previous = records.find('turn', request.follows, request.tenant)
  local conversation = previous and turns.conversation(previous)
  if not conversation or conversation.deleting then
    return nil, refuse('not_found')
  elseif redis.call('LINDEX', key.items .. conversation.id, -1) == previous.id then
    return conversation
  elseif not previous.shown then
    return nil, refuse('no_branch')
  end
  local first, past_last = unpack(previous.shown)
  local entries = first < past_last and redis.call('LRANGE', key.history .. conversation.id, first, past_last - 1) or {}
  for _, entry in ipairs(entries) do
    request.size = request.size + #entry
  end
  return nil, nil, entries
end

local function accept(request)
  local merged_into = request.if_busy == 'merge' and intake.done_before(request.id)
  local turn, conflict = intake.earlier('turn', request)
  turn = turn or records.load(merged_into or request.id)
  if turn or conflict then
    return turn, conflict
  end
  local conversation, refusal, inherited
  if request.follows then
    conversation, refusal, inherited = follow(request)
  else
    conversation = conversations.find(request.tenant, request.conversation)
  end
  refusal = refusal or obstacle(conversation, request)
  if refusal then
    return nil, refusal
  end
  conversation = conversation or conversations.create(request.tenant, request.conversation)
  for _, entry in ipairs(inherited or {}) do
    history.append(conversation, entry)
  end
  while request.if_busy == 'interrupt' and conversations.busy(conversation) do
    turns.cancel(records.load(conversation.active), json_error('interrupted', 'A newer message took its place.'))
  end
  local target = request.if_busy == 'merge' and merge_target(conversation, request)
  return target and merge(target, request) or create(conversation, request)
end

function ops.accept(request)
  local turn, refusal = accept(request)
  return refusal or { id = turn.id, json = turns.render(turn) }
end
