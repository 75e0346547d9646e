-- The store is one Redis function library: the files of this folder, joined in the order that library.py gives.
-- This file declares the modules and the keys. Users' JSON is only ever joined as text, never decoded: cjson would
-- turn [] into {} and round long integers.

local FORMAT = 1
local now -- Redis's clock in milliseconds, read once per round trip. Every time and span here is in milliseconds.
-- Stored text read in this round trip. Past the bound, what is left waits for the next, so that others get their turn.
local bytes_read, MOST_BYTES_READ = 0, 8 * 1024 * 1024
local ops = {} -- What Python may ask for. Each is safe to repeat, since a reply can be lost.
local records, metrics, index, timers, limits, work, intake, sweep = {}, {}, {}, {}, {}, {}, {}, {}
local gates, sizes, queues = {}, {}, {}
local backoff, waits, attempts = {}, {}, {}
local events, history, conversations, turns, calls, deliveries, batches = {}, {}, {}, {}, {}, {}, {}

local key = {
  meta = 'offpath:meta', -- hash: format, secret, secret_owner, and when the store was last seen awake
  metrics = 'offpath:metrics', -- hash: counter -> value
  rules = 'offpath:rules', -- hash: limit -> its concurrency and rate
  timers = 'offpath:timers', -- zset: "kind subject" -> when it is due
  wake = 'offpath:wake', -- list: tells one worker that a timer is due before the next sweep
  workers = 'offpath:workers', -- zset: worker -> last heartbeat
  consuming = 'offpath:consuming', -- hash: worker -> the queues it takes from
  -- The rest are prefixes.
  record = 'offpath:', -- hash per turn, call, delivery or conversation: see records.lua
  events = 'offpath:events:', -- list per turn, and the channel that announces its growth
  history = 'offpath:history:', -- list per conversation: what the model is shown
  asides = 'offpath:asides:', -- list per conversation: entries that wait for the running turn to end
  items = 'offpath:items:', -- list per conversation: its turn ids and appended messages
  index = 'offpath:index:', -- zset per tenant, kind and status: ids
  idle = 'offpath:idle:', -- zset per kind: id -> last activity
  idempotency = 'offpath:idempotency:', -- string per tenant and key: "fingerprint id"
  queue = 'offpath:queue:', -- list per queue: Celery messages
  ready = 'offpath:ready:', -- zset per queue: unclaimed id -> when its message was sent
  rotation = 'offpath:rotation:', -- zset per queue: "class tenant" -> the place of that line
  line = 'offpath:queue-line:', -- zset per queue, class of size and tenant: unclaimed id -> its place
  last_claim = 'offpath:last-claim:', -- string per worker and queue, expiring: what its latest claim was given
  followers = 'offpath:followers:', -- string per worker and memo number, expiring: what a finish was given
  silent = 'offpath:silent:', -- string per worker, expiring: how far the sweep has got with a silent worker's claims
  claims = 'offpath:claims:', -- zset per worker: ticket -> deadline
  stale = 'offpath:stale:', -- set per worker, expiring: tickets whose work it should stop
  inbox = 'offpath:inbox:', -- list per worker, expiring: the same tickets, for a worker to block on
  backoff = 'offpath:backoff:', -- string per limit, expiring: see backoff.lua
  holders = 'offpath:holders:', -- set per limit: tickets that hold a slot
  starts = 'offpath:starts:', -- zset per limit: ticket -> when it started, or +inf until it does
  gate = 'offpath:gate:', -- zset per limit and lane: waiting id -> its place
  held = 'offpath:held:', -- hash per set of equal requests, expiring: token -> an attempt whose reply is awaited
  lost = 'offpath:lost:', -- zset per set of equal requests, expiring: "turn count" -> until when a retry may join it
  api = 'offpath:api:', -- string per API process, expiring: when it last reported on its attempts
  gate_part = 'offpath:gate-part:', -- zset per tenant and gate: the same, for that tenant alone
  once = 'offpath:once:', -- string, expiring: the answer to a request that must not be applied twice
  requests = 'offpath:requests:', -- string per tenant, expiring: requests granted in this span
}

local function refuse(code, detail)
  return { refused = code, detail = detail }
end

local function count_read(texts)
  for position = 1, #texts do
    bytes_read = bytes_read + #(texts[position] or '')
  end
  return texts
end

local function json_text(text)
  return text and cjson.encode(text) or 'null'
end

local function json_time(time)
  return time and string.format('%.3f', time / 1000) or 'null'
end

local function json_error(code, message)
  return '{"code":"' .. code .. '","message":' .. cjson.encode(message) .. '}'
end

-- Joins two JSON strings into one.
local function json_join(first, between, second)
  return first:sub(1, -2) .. between .. second:sub(2)
end

local function remove_value(list, value)
  for position, item in ipairs(list) do
    if item == value then
      return table.remove(list, position)
    end
  end
end
