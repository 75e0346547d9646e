-- Accepting a batch. Its rows arrive in parts, under a record of the kind "upload" that no client can see. One last
-- operation makes that a batch. If the parts stop coming, a timer removes them.

local keys = batches.key
local BYTES_PER_ROW = 250 -- What Redis needs for a row and its outcome, beyond their text.

local function discard(id)
  local upload = records.load(id)
  if upload and upload.kind == 'upload' then
    timers.clear('upload', id)
    batches.delete_rows(upload)
    records.delete(upload)
  end
end

timers.handlers.upload = discard

function ops.discard_upload(request)
  discard(request.id)
end

-- `rows` alternates indexes and texts, and `rejected` indexes and errors.
function ops.add_rows(request)
  local upload, count = records.load(request.id), #request.rows / 2
  if upload and upload.total > request.first then
    return
  elseif (upload and upload.total or 0) < request.first then
    return refuse('upload_expired')
  elseif not intake.has_memory_for(request.size + count * BYTES_PER_ROW) then
    return refuse('store_full')
  end
  upload = upload or records.create({
    kind = 'upload', id = request.id, tenant = request.tenant, total = 0, counts = batches.no_counts(), causes = {},
    run = 0, undelivered = 0,
  })
  redis.call('HSET', keys.rows .. upload.id, unpack(request.rows))
  redis.call('APPEND', keys.marks .. upload.id, batches.MARKS.new:rep(count))
  local rejected = #request.rejected / 2
  for position = 1, #request.rejected, 2 do
    local row, error = request.rejected[position], request.rejected[position + 1]
    batches.write_outcome(upload, { row = row, run = 1, attempts = 0, created = now, ended = now }, { error = error })
    batches.mark(upload, row, 'rejected')
    batches.count_cause(upload, 'rejected', error)
  end
  upload.total, upload.counts.rejected = upload.total + count, upload.counts.rejected + rejected
  records.save(upload)
  timers.clear('upload', upload.id)
  timers.set('upload', upload.id, now + request.lease)
end

-- The batch that this idempotency key made before, if any.
function ops.earlier_batch(request)
  local batch, conflict = intake.earlier('batch', request)
  return conflict or (batch and batches.render(batch))
end

function ops.accept_batch(request)
  local earlier = ops.earlier_batch(request)
  if earlier then
    discard(request.id)
    return earlier
  end
  local batch = records.load(request.id)
  if not batch then
    return refuse('upload_expired')
  elseif batch.kind == 'upload' then
    timers.clear('upload', batch.id)
    batch.kind, batch.created, batch.counts.queued = 'batch', now, batch.total - batch.counts.rejected
    batch.webhook, batch.max_failures, batch.mixed = request.webhook, request.max_failures, request.mixed
    batch.concurrency, batch.max_result = request.concurrency, request.max_result
    for name, blob in pairs(request.blobs) do
      records.put(batch, name, blob)
    end
    intake.remember(batch, request)
    batches.begin_run(batch, batches.MARKS.new)
  end
  return batches.render(batch)
end
