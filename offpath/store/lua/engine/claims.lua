-- Giving ready work to a worker: after it has popped a message, or in answer to the finish that made the work ready.
-- A repeat of either, known by its token, gets the same answer.

local keys = require('schema').keys
local budget = require('engine.budget')
local clock = require('engine.clock')
local db = require('engine.db')
local dispatch = require('engine.dispatch')
local kinds = require('engine.kinds')
local limits = require('engine.limits')
local queues = require('engine.queues')
local records = require('engine.records')
local sizes = require('engine.sizes')
local tickets = require('engine.tickets')
local transaction = require('engine.transaction')
local work = require('engine.work')

local claims = {}

local MEMO_LIFETIME = '86400000' -- As text, which Redis takes faster than a number.

local function claimed_by(record, request, token)
  return record.token == token and record.worker == request.worker
end

-- Claim in store/claims.py.
local function describe(record)
  local kind = kinds.work(record)
  local payload = kind.payload(record)
  payload.id, payload.ticket, payload.tenant, payload.task = record.id, record.ticket, record.tenant, kind.task
  payload.queue, payload.task_id, payload.display_name = record.queue, kind.identify(record)
  payload.size, payload.bytes = sizes.class_of(record), record.bytes
  return payload
end

local function claim(record, request, token)
  record.work, record.worker, record.token, record.claimed = 'running', request.worker, token, clock.now
  records.save(record)
  db.zadd_new(keys.claims .. request.worker, work.deadline(record), record.ticket)
  limits.started(record.ticket)
  kinds.work(record).claimed(record, request)
end

local function set_aside(id)
  local record = records.load(id)
  if record and record.work == 'ready' then
    work.stop(record)
    work.start_later(record, transaction.RETRY_DELAY)
  end
end

-- Claims the `candidates` that are ready, and passes those that do not fit in this round trip to `leave`. Each is
-- checked as it comes up, since claiming one can withdraw the next.
local function claim_all(candidates, request, token, leave)
  local payloads, claimed_any = {}, false
  for _, record in ipairs(candidates) do
    transaction.on_failure(set_aside, record.id)
    local is_ready = record.work == 'ready' and record.queue == (request.queue or record.queue)
    if is_ready and budget.is_spent() then
      leave(record)
    elseif is_ready and not work.recall(record) then
      claim(record, request, token)
      claimed_any = true
    end
    if claimed_by(record, request, token) then
      payloads[#payloads + 1] = describe(record)
    end
  end
  transaction.on_failure(nil)
  if claimed_any then
    db.zadd(keys.workers, clock.now, request.worker) -- Even one taken for dead is watched again.
  end
  return payloads
end

-- The ready work that popped messages name, once each.
local function named_by(request)
  local named, seen = {}, {}
  for rank, id in ipairs(request.ids) do
    local record = not seen[id] and records.load(id) or nil
    seen[id] = true
    if queues.is_ready(record, request.queue) then
      transaction.on_failure(set_aside, id)
      queues.adopt(record, rank)
      named[#named + 1] = record
    end
  end
  transaction.on_failure(nil)
  return named
end

local function claim_in_rotation(request)
  local named, room = named_by(request), request.room
  local chosen, held_back = queues.choose(request.queue, math.min(#request.ids, room.slots), room)
  local payloads, claimed, ids = claim_all(chosen, request, request.token, function() end), {}, {}
  for position, payload in ipairs(payloads) do
    claimed[position], ids[position] = records.load(payload.id), payload.id
  end
  queues.served(request.queue, claimed)
  for position = #named, 1, -1 do -- Ready work always has a message, so that none is taken for lost.
    if queues.is_ready(named[position], request.queue) then
      dispatch.put_back(named[position])
    end
  end
  local backlog = db.exists(keys.ready .. request.queue)
  return payloads, { token = request.token, ids = ids, backlog = backlog, held_back = held_back }
end

-- A worker's tokens rise, and it has one claim under way for each queue. So a request with an earlier token is a copy
-- that was held up on its way, and nobody would hear what it was given.
function claims.claim(request)
  local memo = keys.last_claim .. request.worker .. ' ' .. request.queue
  local packed = db.read('GET', memo)
  local last, payloads = packed and cmsgpack.unpack(packed), {}
  if not last or request.token > last.token then
    payloads, last = claim_in_rotation(request)
    db.set(memo, cmsgpack.pack(last), MEMO_LIFETIME)
  else
    for _, id in ipairs(last.ids) do
      local record = records.load(id)
      payloads[#payloads + 1] = record and claimed_by(record, request, request.token) and describe(record) or nil
    end
  end
  return { claims = payloads, backlog = last.backlog, held_back = last.held_back }
end

-- A finish by a worker that has `room`, by queue, for the work that follows from it. That work then needs no message,
-- which saves a pop, a claim and their fsync.
function claims.finish_and_claim(request)
  local memo, followers = keys.followers .. request.worker .. ' ' .. request.memo, {}
  if tickets.running(request.ticket) then
    local ids = {}
    followers = dispatch.keeping(request.room, work.finish, request)
    for position, follower in ipairs(followers) do
      ids[position] = follower.id
    end
    if ids[1] then
      db.set(memo, table.concat(ids, ' '), MEMO_LIFETIME)
    end
  else
    work.finish(request)
    for id in (db.read('GET', memo) or ''):gmatch('%S+') do
      local follower = records.load(id)
      followers[#followers + 1] = follower and claimed_by(follower, request, request.ticket) and follower or nil
    end
  end
  return claim_all(followers, request, request.ticket, dispatch.send)
end

return claims
