-- Giving ready work to a worker: after it has popped a message, or in answer to the finish that made the work ready.
-- A repeat of either, known by its token, gets the same answer.

local MEMO_LIFETIME = 86400000

local function claimed_by(record, request, token)
  return record.token == token and record.worker == request.worker
end

local function describe(record)
  local kind = work.kinds[record.kind]
  local payload = kind.payload(record)
  payload.id, payload.ticket, payload.tenant, payload.task = record.id, record.ticket, record.tenant, kind.task
  payload.queue, payload.task_id, payload.label = record.queue, kind.label(record)
  payload.size, payload.bytes = sizes.class_of(record), record.bytes
  return payload
end

-- Claims the `candidates` that are ready, and passes those that do not fit in this round trip to `leave`. Each is
-- judged as its turn comes, since claiming one can withdraw the next.
local function claim_all(candidates, request, token, leave)
  local payloads, deadlines = {}, {}
  for _, record in ipairs(candidates) do
    local kind = work.kinds[record.kind]
    local is_ready = record.work == 'ready' and record.queue == (request.queue or record.queue)
    if is_ready and bytes_read > MOST_BYTES_READ then
      leave(record)
    elseif is_ready and not limits.recall(record) then
      record.work, record.worker, record.token, record.claimed = 'running', request.worker, token, now
      records.save(record)
      deadlines[#deadlines + 1], deadlines[#deadlines + 2] = now + record.timeout + work.DEADLINE_SLACK, record.ticket
      limits.started(record.ticket)
      kind.claimed(record, request)
    end
    if claimed_by(record, request, token) then
      payloads[#payloads + 1] = describe(record)
    end
  end
  if deadlines[1] then
    redis.call('ZADD', key.claims .. request.worker, unpack(deadlines))
    redis.call('ZADD', key.workers, now, request.worker) -- Even one taken for dead is watched again.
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
      queues.adopt(record, rank)
      named[#named + 1] = record
    end
  end
  return named
end

local function claim_in_rotation(request)
  local named, allowance = named_by(request), request.allowance
  local chosen, held_back = queues.choose(request.queue, math.min(#request.ids, allowance.slots), allowance)
  local payloads, claimed, ids = claim_all(chosen, request, request.token, function() end), {}, {}
  for position, payload in ipairs(payloads) do
    claimed[position], ids[position] = records.load(payload.id), payload.id
  end
  queues.served(request.queue, claimed)
  for position = #named, 1, -1 do -- Ready work always has a message, so none is taken for lost.
    if queues.is_ready(named[position], request.queue) then
      work.put_back(named[position])
    end
  end
  local backlog = redis.call('EXISTS', key.ready .. request.queue) == 1
  return payloads, { token = request.token, ids = ids, backlog = backlog, held_back = held_back }
end

-- A worker's tokens rise, and it has one claim under way for each queue. So a request with an earlier token is a copy
-- that was held up on its way, and nobody would hear what it was given.
function ops.claim(request)
  local memo = key.last_claim .. request.worker .. ' ' .. request.queue
  local packed = redis.call('GET', memo)
  local last, payloads = packed and cmsgpack.unpack(packed), {}
  if not last or request.token > last.token then
    payloads, last = claim_in_rotation(request)
    redis.call('SET', memo, cmsgpack.pack(last), 'PX', MEMO_LIFETIME)
  else
    for _, id in ipairs(last.ids) do
      local record = records.load(id)
      payloads[#payloads + 1] = record and claimed_by(record, request, request.token) and describe(record) or nil
    end
  end
  return { claims = payloads, backlog = last.backlog, held_back = last.held_back }
end

-- A finish by a worker that has `room`, an allowance by queue, for the work that follows from it. That work then
-- needs no message, which saves the turn a pop, a claim and their fsync.
function ops.finish_and_take(request)
  local memo, followers = key.followers .. request.worker .. ' ' .. request.memo, {}
  if work.held_by(request.ticket) then
    local ids = {}
    followers = work.keeping(request.room, ops.finish, request)
    for position, follower in ipairs(followers) do
      ids[position] = follower.id
    end
    if ids[1] then
      redis.call('SET', memo, table.concat(ids, ' '), 'PX', MEMO_LIFETIME)
    end
  else
    ops.finish(request)
    for id in (redis.call('GET', memo) or ''):gmatch('%S+') do
      local follower = records.load(id)
      followers[#followers + 1] = follower and claimed_by(follower, request, request.ticket) and follower or nil
    end
  end
  return claim_all(followers, request, request.ticket, work.send)
end
