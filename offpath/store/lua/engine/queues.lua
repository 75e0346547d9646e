-- The order in which a queue's ready work is claimed. Each tenant has a line for each size class, and the lines are
-- served in rotation. A popped message entitles a worker to one piece of work, not to the one that it names.
--
-- Ready work may also be stored with a message and no place in a line. It joins one when its message is popped. Work
-- that was claimed without leaving its line is dropped when it comes up.
--
-- `room` is what a worker can take: see Room in store/claims.py.

local keys = require('schema').keys
local budget = require('engine.budget')
local clock = require('engine.clock')
local db = require('engine.db')
local records = require('engine.records')
local sizes = require('engine.sizes')
local transaction = require('engine.transaction')

local queues = {}

local MAX_DROPPED_AT_ONCE = 500
local MAX_HELD_PER_FREE = 4 -- So one tenant can fill four fifths, the next four fifths of the rest, and so on.
local last_place = 0
local first_lines -- queue -> the start of its rotation, as read in this round trip

transaction.on('reset', function()
  first_lines = {}
end)

-- Later than every place before it, even within one millisecond.
local function next_place()
  last_place = math.max(last_place + 1, clock.now * 1000)
  return last_place
end

local function line_of(record)
  return sizes.class_of(record) .. ' ' .. record.tenant
end

local function line_key(queue, line)
  return keys.queue_line .. queue .. ' ' .. line
end

function queues.is_ready(record, queue)
  return record ~= nil and record.work == 'ready' and record.queue == queue
end

function queues.join(record, place)
  local line = line_of(record)
  record.listed, first_lines[record.queue] = record.fence, nil
  records.save(record)
  db.zadd_new(line_key(record.queue, line), place or next_place(), record.id)
  db.zadd_new(keys.rotation .. record.queue, next_place(), line)
end

-- Returns whether any work is left in the line.
local function remove(queue, line, ids)
  db.zrem_all(line_key(queue, line), ids)
  if db.exists(line_key(queue, line)) then
    return true
  end
  db.zrem(keys.rotation .. queue, line)
  first_lines[queue] = nil
end

function queues.leave(record)
  db.zrem(keys.ready .. record.queue, record.id)
  remove(record.queue, line_of(record), { record.id })
end

-- Gives ready work that is in no line a place, by the age of its message.
function queues.adopt(record, rank)
  if record.listed ~= record.fence and not budget.is_spent() then
    sizes.measure(record)
    queues.join(record, (db.read('ZSCORE', keys.ready .. record.queue, record.id) or clock.now) * 1000 + rank)
  end
end

-- Returns a function that gives the line's records one by one. `stale` collects the ids that no longer belong.
local function reader(queue, line, page_size, stale)
  local page, position, read = {}, 0, 0
  return function()
    while #stale < MAX_DROPPED_AT_ONCE do
      if position == #page then
        page, position = db.read('ZRANGE', line_key(queue, line), read, read + page_size - 1), 0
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
local function within_share(room, record, taken)
  local held, class = room.held and room.held[record.tenant], sizes.class_of(record)
  return not held or (leaves_enough(held.slots, 1, room.slots - taken)
    and (class == 'small' or leaves_enough(held[class], record.bytes, room.bytes[class])))
end

local function add_to_share(room, record)
  if room.held then
    local held, class = room.held[record.tenant] or {}, sizes.class_of(record)
    held.slots, held[class] = (held.slots or 0) + 1, (held[class] or 0) + record.bytes
    room.held[record.tenant] = held
  end
end

-- The next records in the rotation, up to `most`, and whether any was passed over for lack of bytes or of a share.
function queues.choose(queue, most, room)
  local lines, readers, stale = db.read('ZRANGE', keys.rotation .. queue, 0, -1), {}, {}
  for position, line in ipairs(lines) do
    readers[position] = reader(queue, line, math.ceil(most / #lines), stale)
  end
  local chosen, full_classes, held_back, position = {}, {}, false, 0
  while #chosen < most and readers[position + 1] do
    position = position + 1
    local record = readers[position]()
    local class = record and sizes.class_of(record)
    if record and (full_classes[class] or not within_share(room, record, #chosen)) then
      held_back = true
    elseif record and not sizes.spend(room, record) then
      held_back, full_classes[class] = true, true -- Or lighter work of its class would keep overtaking it.
    elseif record then
      chosen[#chosen + 1], readers[#readers + 1] = record, readers[position]
      add_to_share(room, record)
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
      db.zadd(keys.rotation .. queue, places[line], line)
    end
  end
  if all[1] then
    db.zrem_all(keys.ready .. queue, all)
  end
end

-- Whether new work may go straight to the worker that readied it. It never passes another tenant's work, and passes
-- its own tenant's only where they do not compete for slots or bytes.
function queues.may_bypass(record, room)
  local queue = record.queue
  first_lines[queue] = first_lines[queue] or db.read('ZRANGE', keys.rotation .. queue, 0, 3) -- A tenant has up to 3.
  for _, line in ipairs(first_lines[queue]) do
    local class, tenant = line:match('^(%S+) (.*)$')
    if tenant ~= record.tenant or room.scarce or (class ~= 'small' and class == sizes.class_of(record)) then
      return false
    end
  end
  return sizes.spend(room, record)
end

return queues
