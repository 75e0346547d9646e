-- Lists by status. Ids begin with their time of creation, so their order as text is their order in time.

index.renderers = {} -- kind -> function(record) that gives its JSON

local PAGE_BYTES = 4 * 1024 * 1024

local function index_key(tenant, kind, status)
  return key.index .. tenant .. ':' .. kind .. ':' .. status
end

function index.remove(record)
  redis.call('ZREM', index_key(record.tenant, record.kind, record.status), record.id)
end

function index.set_status(record, status)
  if record.status == status then
    return
  elseif record.status then
    index.remove(record)
  end
  record.status = status
  records.save(record)
  redis.call('ZADD', index_key(record.tenant, record.kind, status), '0', record.id)
end

function index.count(tenant, kind, status)
  return redis.call('ZCARD', index_key(tenant, kind, status))
end

function index.newest(tenant, kind, status)
  return redis.call('ZRANGE', index_key(tenant, kind, status), -1, -1)[1]
end

-- Renders `subjects` until the page is full, by count or by size.
function index.page(subjects, limit, render)
  local items, size, read_before = {}, 0, bytes_read
  for _, subject in ipairs(subjects) do
    if #items == limit or size > PAGE_BYTES then
      break
    end
    items[#items + 1] = render(subject)
    size = size + #items[#items]
  end
  bytes_read = math.max(bytes_read, read_before + size) -- Not all that is rendered comes from records.
  return { items = items, more = #items < #subjects }
end

function index.newest_first(kind, ids, limit)
  table.sort(ids, function(a, b) return a > b end)
  return index.page(ids, limit, function(id) return index.renderers[kind](records.load(id)) end)
end

function ops.list(request)
  local ids, start = {}, request.before and '(' .. request.before or '+'
  for _, status in ipairs(request.statuses) do
    local list = index_key(request.tenant, request.kind, status)
    for _, id in ipairs(redis.call('ZRANGE', list, start, '-', 'BYLEX', 'REV', 'LIMIT', 0, request.limit + 1)) do
      ids[#ids + 1] = id
    end
  end
  return index.newest_first(request.kind, ids, request.limit)
end
