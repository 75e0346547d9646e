-- Accepting a batch. Its rows arrive in parts, under a record of the kind "upload" that no client can see. One last
-- operation makes that a batch. If the parts stop coming, a timer removes them.

local keys = require('schema').keys
local admission = require('engine.admission')
local clock = require('engine.clock')
local db = require('engine.db')
local idempotency = require('engine.idempotency')
local records = require('engine.records')
local refuse = require('engine.refuse')
local timers = require('engine.timers')
local deliveries = require('deliveries.deliveries')
local batches = require('batches.batches')
local lifecycle = require('batches.lifecycle')
local rows = require('batches.rows')
local views = require('batches.views')

local uploads = {}

local BYTES_PER_ROW = 250 -- What Redis needs for a row and its outcome, beyond their text.

local function discard(id)
  local upload = records.load(id)
  if upload and upload.kind == 'upload' then
    timers.clear('upload', id)
    rows.delete_all(upload)
    records.delete(id)
  end
end

timers.define('upload', discard)

function uploads.discard(request)
  discard(request.id)
end

-- `rows` alternates row numbers and texts, and `rejected` row numbers and errors.
function uploads.add_rows(request)
  local upload, count = records.load(request.id), #request.rows / 2
  if upload and upload.total > request.first then
    return
  elseif (upload and upload.total or 0) < request.first then
    return refuse('upload_expired')
  elseif not admission.has_memory_for(request.size + count * BYTES_PER_ROW) then
    return refuse('store_full')
  end
  upload = upload or records.create({
    kind = 'upload', id = request.id, tenant = request.tenant, total = 0, counts = batches.no_counts(), causes = {},
    run = 0, undelivered = 0,
  })
  db.hadd(keys.batch_rows .. upload.id, request.rows)
  db.append(keys.batch_marks .. upload.id, rows.MARKS.new:rep(count))
  local rejected = #request.rejected / 2
  for position = 1, #request.rejected, 2 do
    local row, error = request.rejected[position], request.rejected[position + 1]
    local call = { row = row, run = 1, attempts = 0, created = clock.now, ended = clock.now }
    rows.write_outcome(upload, call, { error = error })
    rows.mark(upload, row, 'rejected')
    batches.count_cause(upload, 'rejected', error)
  end
  upload.total, upload.counts.rejected = upload.total + count, upload.counts.rejected + rejected
  records.save(upload)
  timers.clear('upload', upload.id)
  timers.set('upload', upload.id, clock.now + request.lease)
end

-- The batch that this idempotency key made before, if any.
function uploads.earlier_batch(request)
  local batch, conflict = idempotency.earlier('batch', request)
  return conflict or (batch and views.render(batch))
end

-- `request` is a NewBatch (store/batches.py).
function uploads.accept_batch(request)
  local earlier = uploads.earlier_batch(request)
  if earlier then
    discard(request.id)
    return earlier
  end
  local batch = records.load(request.id)
  if not batch then
    return refuse('upload_expired')
  elseif batch.kind == 'upload' then
    timers.clear('upload', batch.id)
    batch.kind, batch.created, batch.counts.queued = 'batch', clock.now, batch.total - batch.counts.rejected
    batch.webhook, batch.mixed = deliveries.subscription(request.webhook), request.mixed
    batch.concurrency, batch.max_failures = request.concurrency, request.max_failures
    batch.max_result = request.max_result
    for name, blob in pairs(request.blobs) do
      records.put(batch, name, blob)
    end
    idempotency.remember(batch, request)
    lifecycle.begin_run(batch, rows.MARKS.new)
  end
  return views.render(batch)
end

return uploads
