-- Each tenant's records by kind and status. Ids begin with their time of creation, so their order as text is their
-- order in time.

local keys = require('schema').keys
local budget = require('engine.budget')
local db = require('engine.db')
local kinds = require('engine.kinds')
local records = require('engine.records')
local transaction = require('engine.transaction')

local lists = {}

local PAGE_BYTES = 4 * 1024 * 1024
local MAX_REPAIR_PASSES = 10

local function index_key(tenant, kind, status)
  return keys.index .. tenant .. ':' .. kind .. ':' .. status
end

function lists.remove(record)
  db.zrem(index_key(record.tenant, record.kind, record.status), record.id, 0)
end

local function add(record)
  db.zadd_new(index_key(record.tenant, record.kind, record.status), '0', record.id)
end

function lists.set_status(record, status)
  if record.status == status then
    return
  elseif record.status then
    lists.remove(record)
  end
  record.status = status
  records.save(record)
  add(record)
end

function lists.count(tenant, kind, status)
  return db.read('ZCARD', index_key(tenant, kind, status))
end

function lists.newest_id(tenant, kind, status)
  return db.read('ZRANGE', index_key(tenant, kind, status), -1, -1)[1]
end

-- Renders `subjects` until the page is full, by count or by size. `render` gives an item and its size, or nothing to
-- leave the subject out. Returns the items, and how many subjects they cover.
function lists.fill_page(subjects, limit, render)
  local items, covered, size, read_before = {}, 0, 0, budget.bytes_read
  while covered < math.min(#subjects, limit) and size <= PAGE_BYTES do
    covered = covered + 1
    local item, bytes = render(subjects[covered])
    items[#items + 1], size = item, size + (bytes or 0)
  end
  budget.add(math.max(0, read_before + size - budget.bytes_read)) -- Not all that is rendered comes from records.
  return items, covered
end

-- A page's item for a record, as { id, json }. One that is missing or damaged is left out, so the rest can be read.
function lists.item(id)
  local ok, text = xpcall(function()
    local record = records.load(id)
    return record and kinds.of(record).render(record)
  end, transaction.describe_fault)
  if not ok then
    transaction.report(id .. ' is damaged, and was left out of a list: ' .. text)
  elseif text then
    return { id, text }, #text
  end
end

-- Returns { items, next }, where `next` is the id to go on before.
function lists.newest_first(ids, limit)
  table.sort(ids, function(a, b) return a > b end)
  local items, covered = lists.fill_page(ids, limit, lists.item)
  return { items = items, next = covered < #ids and ids[covered] }
end

-- Drops the ids whose record is gone, and moves those listed under the wrong status. Returns whether there were any.
local function repair(ids, index_of, request)
  local repaired = false
  for position = 1, math.min(#ids, request.limit + 1) do
    local id = ids[position]
    local loaded, record = pcall(records.find, request.kind, id, request.tenant)
    for _, index in ipairs(loaded and index_of[id] or {}) do
      if not record or index ~= index_key(record.tenant, record.kind, record.status) then
        repaired = db.zrem(index, id)
        if record then
          add(record)
        end
      end
    end
  end
  return repaired
end

-- The newest ids with these statuses, and for each the indexes that hold it.
local function candidates(request)
  local ids, index_of, start = {}, {}, request.before and '(' .. request.before or '+'
  for _, status in ipairs(request.statuses) do
    local index = index_key(request.tenant, request.kind, status)
    for _, id in ipairs(db.read('ZRANGE', index, start, '-', 'BYLEX', 'REV', 'LIMIT', 0, request.limit + 1)) do
      if not index_of[id] then
        ids[#ids + 1], index_of[id] = id, {}
      end
      table.insert(index_of[id], index)
    end
  end
  table.sort(ids, function(a, b) return a > b end)
  return ids, index_of
end

function lists.list(request)
  local ids, index_of
  for _ = 1, MAX_REPAIR_PASSES do
    ids, index_of = candidates(request)
    if not repair(ids, index_of, request) then
      break
    end
  end
  return lists.newest_first(ids, request.limit)
end

return lists
