-- The order in which a queue's ready work is claimed. Each tenant has a line for each class of size, and the lines
-- are served in rotation. A popped message entitles a worker to one piece of work, not to the one that it names.
--
-- An older release sends and claims by messages alone. So its work joins a line when its message is popped, and what
-- it has claimed is dropped from a line when its turn comes. `listed` is the fence with which a record joined.
--
-- An `allowance` is what a worker can take: see Allowance in store/claims.py.

local MAX_DROPPED_AT_ONCE = 500
local MAX_HELD_PER_FREE = 4 -- So one tenant can fill four fifths, the next four fifths of the rest, and so on.
local last_place = 0
local first_lines -- queue -> the start of its rotation, as read in this round trip

function queues.reset()
  first_lines = {}
end

-- Later than every place before it, even within one millisecond.
local function next_place()
  last_place = math.max(last_place + 1, now * 1000)
  return last_place
end

local function line_of(record)
  return sizes.class_of(record) .. ' ' .. record.tenant
end

local function line_key(queue, line)
  return key.line .. queue .. ' ' .. line
end

function queues.is_ready(record, queue)
  return record ~= nil and record.work == 'ready' and record.queue == queue
end

function queues.join(record, place)
  local line = line_of(record)
  record.listed, first_lines[record.queue] = record.fence, nil
  records.save(record)
  redis.call('ZADD', line_key(record.queue, line), 'NX', place or next_place(), record.id)
  redis.call('ZADD', key.rotation .. record.queue, 'NX', next_place(), line)
end

-- Returns whether the line goes on.
local function remove(queue, line, ids)
  redis.call('ZREM', line_key(queue, line), unpack(ids))
  if redis.call('EXISTS', line_key(queue, line)) == 1 then
    return true
  end
  redis.call('ZREM', key.rotation .. queue, line)
  first_lines[queue] = nil
end

function queues.leave(record)
  redis.call('ZREM', key.ready .. record.queue, record.id)
  remove(record.queue, line_of(record), { record.id })
end

-- Lists ready work that an older release sent, as old as it is.
function queues.adopt(record, rank)
  if record.listed ~= record.fence and bytes_read <= MOST_BYTES_READ then
    sizes.measure(record)
    queues.join(record, (redis.call('ZSCORE', key.ready .. record.queue, record.id) or now) * 1000 + rank)
  end
end

-- Returns a function that gives the line's records one by one. `stale` collects the ids that no longer belong.
local function reader(queue, line, page_size, stale)
  local page, position, read = {}, 0, 0
  return function()
    while #stale < MAX_DROPPED_AT_ONCE do
      if position == #page then
        page, position = redis.call('ZRANGE', line_key(queue, line), read, read + page_size - 1), 0
        read = read + #page
      end
      position = position + 1
      local id = page[position]
      local record = id and records.load(id)
      if not id or (queues.is_ready(record, queue) and record.listed == record.fence and line_of(record) == line) then
        return record
      end
      stale[#stale + 1] = { line, id }
    end
  end
end

local function leaves_enough(held, wanted, free)
  return (held or 0) == 0 or held + wanted <= MAX_HELD_PER_FREE * (free - wanted)
end

-- Where slots and bytes are shared out, a tenant that holds some always leaves a part free for the others.
local function within_share(allowance, record, taken)
  local held, free_bytes = allowance.held and allowance.held[record.tenant], allowance.bytes
  local class = sizes.class_of(record)
  return not held or (leaves_enough(held.slots, 1, allowance.slots - taken)
    and (class == 'small' or leaves_enough(held[class], record.bytes, free_bytes[class])))
end

local function add_to_share(allowance, record)
  if allowance.held then
    local held, class = allowance.held[record.tenant] or {}, sizes.class_of(record)
    held.slots, held[class] = (held.slots or 0) + 1, (held[class] or 0) + record.bytes
    allowance.held[record.tenant] = held
  end
end

-- Up to `most` records whose turn it is, and whether any was passed over for want of bytes or of a share.
function queues.choose(queue, most, allowance)
  local lines, readers, stale = redis.call('ZRANGE', key.rotation .. queue, 0, -1), {}, {}
  for position, line in ipairs(lines) do
    readers[position] = reader(queue, line, math.ceil(most / #lines), stale)
  end
  local chosen, full_classes, held_back, turn = {}, {}, false, 0
  while #chosen < most and readers[turn + 1] do
    turn = turn + 1
    local record = readers[turn]()
    local class = record and sizes.class_of(record)
    if record and (full_classes[class] or not within_share(allowance, record, #chosen)) then
      held_back = true
    elseif record and not sizes.spend(allowance, record) then
      held_back, full_classes[class] = true, true -- Or lighter work of its class would keep overtaking it.
    elseif record then
      chosen[#chosen + 1], readers[#readers + 1] = record, readers[turn]
      add_to_share(allowance, record)
    end
  end
  for _, entry in ipairs(stale) do
    remove(queue, entry[1], { entry[2] })
  end
  return chosen, held_back
end

-- Takes out the records that were claimed. Their lines go to the back, in the order in which they were last served.
function queues.served(queue, claimed)
  local all, ids_by_line, places = {}, {}, {}
  for position, record in ipairs(claimed) do
    local line = line_of(record)
    ids_by_line[line], places[line], all[position] = ids_by_line[line] or {}, next_place(), record.id
    table.insert(ids_by_line[line], record.id)
  end
  for line, ids in pairs(ids_by_line) do
    if remove(queue, line, ids) then
      redis.call('ZADD', key.rotation .. queue, places[line], line)
    end
  end
  if all[1] then
    redis.call('ZREM', key.ready .. queue, unpack(all))
  end
end

-- Whether new work may go straight to the worker that readied it. It never passes another tenant's work, and passes
-- its own tenant's only where they do not compete for slots or bytes.
function queues.may_bypass(record, allowance)
  local queue = record.queue
  first_lines[queue] = first_lines[queue] or redis.call('ZRANGE', key.rotation .. queue, 0, 3) -- A tenant has up to 3.
  for _, line in ipairs(first_lines[queue]) do
    local class, tenant = line:match('^(%S+) (.*)$')
    if tenant ~= record.tenant or allowance.scarce or (class ~= 'small' and class == sizes.class_of(record)) then
      return false
    end
  end
  return sizes.spend(allowance, record)
end
