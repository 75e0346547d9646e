-- A batch's rows. Only a row under way has a call record; before and after, it is a line or two of text.
--
-- A run passes over the rows once, with `cursor`. A row at or past the cursor whose mark is among `pending` has yet
-- to start. So cancelling or retrying a million rows changes one record and no row.

batches.key = {
  rows = 'offpath:batch:rows:', -- hash per batch: index -> "tool \n flag \n arguments \n what Python carries along"
  outcomes = 'offpath:batch:outcomes:', -- hash per batch: index -> how its latest call ended; see `write_outcome`
  marks = 'offpath:batch:marks:', -- string per batch: a letter per row; see MARKS
  open = 'offpath:batch:open:', -- zset per batch: unfinished call -> its row's index
  waiting = 'offpath:batch:waiting:', -- zset per batch: queued call that has no place in its width -> when it is due
  active = 'offpath:batch:active', -- set: the batches that hold or want room for results
  lingering = 'offpath:batch:lingering:', -- zset per batch: ended call that is still a record -> when it goes
  line = 'offpath:batch:line:', -- list per tenant and tool: the batches whose next row is for that tool
}
batches.MARKS = { new = 'n', open = 'o', succeeded = 's', failed = 'f', rejected = 'r', cancelled = 'c', interrupted = 'i' }

local keys, MARKS = batches.key, batches.MARKS
local STATUS_OF = { s = 'succeeded', f = 'failed', r = 'rejected', c = 'cancelled', i = 'interrupted' }
local EFFORT_PER_ROUND_TRIP = 100
local PAGE_ROWS, PAGE_SPAN, PAGE_BYTES = 400, 50000, 512 * 1024
local effort = { at = 0, spent = 0 }

-- All bulk work in one round trip shares a budget, counted in calls, so that none holds Redis for long.
function batches.may_spend()
  if effort.at ~= now then
    effort.at, effort.spent = now, 0
  end
  return effort.spent < EFFORT_PER_ROUND_TRIP
end

function batches.spend(amount)
  effort.spent = effort.spent + amount
end

function batches.call_id(batch, row, run)
  return 'call' .. batch.id:sub(6) .. '_' .. row .. (run > 1 and '_' .. run or '')
end

function batches.mark(batch, row, name)
  redis.call('SETRANGE', keys.marks .. batch.id, row, MARKS[name])
end

-- The first row from `first` on that has yet to start. The caller knows that there is one.
function batches.next_pending(batch, first)
  local span = 16
  while first < batch.total do
    local marks, nearest = redis.call('GETRANGE', keys.marks .. batch.id, first, first + span - 1), nil
    for mark in batch.pending:gmatch('.') do
      local found = marks:find(mark, 1, true)
      nearest = found and math.min(found, nearest or found) or nearest
    end
    if nearest then
      return first + nearest - 1
    end
    first, span = first + span, span * 8
  end
  error('a batch has fewer rows left than it counts')
end

-- store/batches.py reads the same fields.
function batches.write_outcome(batch, call, blobs)
  redis.call('HSET', keys.outcomes .. batch.id, call.row, table.concat({
    blobs.decision and call.run .. ' ' .. blobs.decision or call.run, call.attempts, call.created, call.ended,
    blobs.arguments or '', blobs.late or '', blobs.error or '', blobs.result or '',
  }, '\n'))
end

-- Writes down how a call ended, so that its record can go. Returns its error.
function batches.fold(batch, call)
  local result, error, late = records.get(call, 'result', 'error', 'late')
  local arguments = (call.edited or call.revision) and records.get(call, 'arguments')
  local decision = call.decided and records.get(call, 'decision')
  batches.note_result(batch, #(result or error or ''))
  batches.write_outcome(batch, call, { arguments = arguments, decision = decision, late = late, error = error, result = result })
  return error
end

function batches.delete_rows(batch)
  redis.call('UNLINK', keys.rows .. batch.id, keys.outcomes .. batch.id, keys.marks .. batch.id, keys.waiting .. batch.id)
end

-- Returns the row's status, and its call if that is still a record.
local function standing(batch, row, mark)
  if mark == MARKS.open then
    local call = records.load(batches.call_id(batch, row, batch.run))
    return call.status, call
  elseif row >= batch.cursor and batch.pending:find(mark, 1, true) then
    return batch.status == 'cancelled' and 'cancelled' or 'queued', nil, true
  end
  return STATUS_OF[mark]
end

-- Returns the id of the row's call, and either its JSON, its outcome or, if it never started, nothing.
local function describe(batch, row, status, call, unstarted)
  if call then
    return call.id, calls.render(call)
  elseif unstarted then
    return batches.call_id(batch, row, batch.run), ''
  end
  local outcome = redis.call('HGET', keys.outcomes .. batch.id, row)
  local id = batches.call_id(batch, row, tonumber(outcome:match('^%d+')))
  call = (status == 'interrupted' or status == 'cancelled') and records.load(id) -- It may have a late outcome.
  return id, call and calls.render(call) or outcome
end

local function marks_pattern(batch, wanted)
  local marks = ''
  for status in pairs(wanted) do
    marks = marks .. (MARKS[status] or MARKS.open)
  end
  return '[' .. marks .. ((wanted.queued or wanted.cancelled) and batch.pending or '') .. ']'
end

-- Some rows from `first` on, five fields each, and where to go on.
function ops.batch_rows(request)
  local batch = batches.find(request)
  if not batch then
    return refuse('not_found')
  end
  local marks = redis.call('GETRANGE', keys.marks .. batch.id, request.first, request.first + PAGE_SPAN - 1)
  local pattern, fields, size, position = marks_pattern(batch, request.wanted), {}, 0, 0
  for _ = 1, PAGE_ROWS do
    position = marks:find(pattern, position + 1) or #marks + 1
    if position > #marks then
      position = #marks
      break
    end
    local row = request.first + position - 1
    local status, call, unstarted = standing(batch, row, marks:sub(position, position))
    if request.wanted[status] then
      local text, count = redis.call('HGET', keys.rows .. batch.id, row), #fields
      fields[count + 1], fields[count + 2], fields[count + 3] = row, status, text
      fields[count + 4], fields[count + 5] = describe(batch, row, status, call, unstarted)
      size = size + #text + #fields[count + 5]
      if size > PAGE_BYTES then
        break
      end
    end
  end
  bytes_read = bytes_read + size
  local after = request.first + position
  return { fields = fields, next = after < batch.total and after }
end

-- The row whose latest call has this id, as the same five fields.
function ops.batch_call(request)
  local batch_id, row = request.id:match('^call(_%x+)_(%d+)')
  local batch = batch_id and batches.find({ id = 'batch' .. batch_id, tenant = request.tenant })
  row = tonumber(row)
  if batch and row < batch.total then
    local status, call, unstarted = standing(batch, row, redis.call('GETRANGE', keys.marks .. batch.id, row, row))
    local id, described = describe(batch, row, status, call, unstarted)
    if id == request.id then
      return { row, status, redis.call('HGET', keys.rows .. batch.id, row), id, described }
    end
  end
  return refuse('not_found')
end
