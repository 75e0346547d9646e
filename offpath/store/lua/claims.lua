-- Giving ready work to a worker: after it has popped a message, or in answer to the finish that made the work ready.
-- A repeat of either, known by its token, gets the same answer.

local function claimed_by(record, request, token)
  return record.token == token and record.worker == request.worker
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
      local payload = kind.payload(record)
      payload.id, payload.ticket, payload.tenant, payload.task = record.id, record.ticket, record.tenant, kind.task
      payload.queue, payload.task_id, payload.label = record.queue, kind.label(record)
      payloads[#payloads + 1] = payload
    end
  end
  if deadlines[1] then
    redis.call('ZADD', key.claims .. request.worker, unpack(deadlines))
    redis.call('ZADD', key.workers, now, request.worker) -- Even one taken for dead is watched again.
  end
  return payloads
end

function ops.claim(request)
  local found, seen, left, ids = {}, {}, {}, {}
  for _, id in ipairs(request.ids) do
    found[#found + 1] = not seen[id] and records.load(id) or nil
    seen[id] = true
  end
  local payloads = claim_all(found, request, request.token, function(record) table.insert(left, 1, record) end)
  for _, record in ipairs(left) do
    work.put_back(record)
  end
  for position, payload in ipairs(payloads) do
    ids[position] = payload.id
  end
  if ids[1] then
    redis.call('ZREM', key.ready .. request.queue, unpack(ids))
  end
  return payloads
end

-- A finish by a worker that has `room`, a count for each queue, for the work that follows from it. That work then
-- needs no message, which saves the turn a pop, a claim and their fsync.
function ops.finish_and_take(request)
  local finishing, followers, ids = work.held_by(request.ticket), {}, {}
  if finishing then
    followers = work.keeping(request.room, ops.finish, request)
    for position, follower in ipairs(followers) do
      ids[position] = follower.id
    end
    if ids[1] then
      records.put(finishing, 'followers', table.concat(ids, ' '))
    end
  else
    ops.finish(request)
    for id in (records.get({ id = request.ticket:match('^%S+') }, 'followers') or ''):gmatch('%S+') do
      local follower = records.load(id)
      followers[#followers + 1] = follower and claimed_by(follower, request, request.ticket) and follower or nil
    end
  end
  return claim_all(followers, request, request.ticket, work.send)
end
