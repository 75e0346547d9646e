-- Making work ready: with a Celery message, or straight for the worker whose finish led to it.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')
local kinds = require('engine.kinds')
local queues = require('engine.queues')
local records = require('engine.records')
local sizes = require('engine.sizes')
local transaction = require('engine.transaction')

local dispatch = {}

local room_by_queue, kept

transaction.on('reset', function()
  room_by_queue, kept = {}, nil
end)

-- A message in Celery's protocol. It is only a hint, and holds nothing but the id.
local function celery_message(record, sent)
  local kind = kinds.work(record)
  local task_id, display_name = kind.identify(record)
  return '{"sent":' .. sent .. ',"body":"[[\\"' .. record.id .. '\\"],{},null]","content-type":"application/json",'
    .. '"content-encoding":"utf-8","headers":{"lang":"py","task":"' .. kind.task .. '","id":"' .. task_id
    .. '","shadow":"' .. display_name .. '"},"properties":{"delivery_tag":"' .. task_id
    .. '","delivery_info":{"exchange":"","routing_key":"' .. keys.queue .. record.queue .. '"}}}'
end

function dispatch.send(record)
  record.work = 'ready'
  records.save(record)
  if not record.bytes then -- It was stored at a gate without its size.
    sizes.measure(record)
  end
  local room = room_by_queue[record.queue]
  if room and room.slots > 0 and queues.may_bypass(record, room) then
    room.slots = room.slots - 1
    kept[#kept + 1] = record
  else
    queues.join(record)
    if not db.zadd_new(keys.ready .. record.queue, clock.now, record.id) then
      db.zupdate(keys.ready .. record.queue, clock.now, record.id)
    end
    db.lpush(keys.queue .. record.queue, celery_message(record, clock.now))
  end
end

-- Runs `change(request)`. The work that it readies is returned instead of sent, as far as it fits in `room`, by queue.
function dispatch.keeping(room, change, request)
  room_by_queue, kept = room, {}
  change(request)
  local ready = {}
  for _, record in ipairs(kept) do
    ready[#ready + 1] = record.work == 'ready' and record or nil
  end
  room_by_queue, kept = {}, nil
  return ready
end

-- Returns a popped message to the head of its queue, as old as it was.
function dispatch.put_back(record)
  local sent = db.read('ZSCORE', keys.ready .. record.queue, record.id) or clock.now
  db.rpush(keys.queue .. record.queue, celery_message(record, sent))
end

-- When the message at the head of the queue was sent, if there is one of ours.
function dispatch.head_sent(queue)
  local ok, message = pcall(cjson.decode, db.read('LINDEX', keys.queue .. queue, -1) or '{}')
  return ok and type(message) == 'table' and tonumber(message.sent) or nil
end

return dispatch
