-- Webhook messages. A delivery holds its subject as it stood at the event, and keeps one id over its attempts.

local KEPT_ATTEMPTS = 20

-- kind -> function(subject, change), told as the subject's unfinished deliveries come and go
deliveries.holders = {}

function deliveries.holders.turn(turn, change)
  conversations.count_open(turns.conversation(turn), change)
end

local function set_status(delivery, status)
  local subject = records.load(delivery.subject)
  deliveries.holders[subject.kind](subject, status == 'pending' and 1 or -1)
  index.set_status(delivery, status)
end

-- Each tenant has a limit of its own at a host. In a shared one, a tenant's slow endpoints would hold every slot.
local function limit_for(host, tenant)
  return 'host/' .. host .. ' ' .. tenant
end

-- `subject.webhook` is { host, timeout, events }; the blob "target" says where and how to send.
function deliveries.announce(subject, type)
  local webhook = subject.webhook
  if not webhook or not (' ' .. webhook.events .. ' '):find(' ' .. type .. ' ', 1, true) then
    return
  end
  subject.deliveries = subject.deliveries or {}
  local id = string.format('msg_%012x%s%04x', now, subject.id:sub(-16), #subject.deliveries)
  table.insert(subject.deliveries, id)
  records.save(subject)
  local delivery = records.create({
    kind = 'delivery', id = id, tenant = subject.tenant, subject = subject.id, type = type, tried = 0, attempts = {},
    queue = 'deliveries', limit = limit_for(webhook.host, subject.tenant), timeout = webhook.timeout,
  })
  records.put(delivery, 'data', index.renderers[subject.kind](subject))
  set_status(delivery, 'pending')
  work.start(delivery)
end

function deliveries.delete_all(subject)
  for _, id in ipairs(subject.deliveries or {}) do
    local delivery = records.load(id)
    work.stop(delivery)
    index.remove(delivery)
    records.delete(delivery)
  end
end

local function render(delivery)
  local attempts = {}
  for position, attempt in ipairs(delivery.attempts) do
    attempts[position] = '{"at":' .. json_time(attempt.at) .. ',"http_status":' .. (attempt.http_status or 'null')
      .. ',"error":' .. json_text(attempt.error) .. '}'
  end
  return '{"id":"' .. delivery.id .. '","type":"' .. delivery.type .. '","subject_id":"' .. delivery.subject
    .. '","host":' .. json_text(delivery.limit:match('^host/(%S*)')) .. ',"status":"' .. delivery.status
    .. '","attempts":[' .. table.concat(attempts, ',') .. '],"next_attempt_at":' .. json_time(delivery.due)
    .. ',"created_at":' .. json_time(delivery.created) .. '}'
end

index.renderers.delivery = render

local kind = { task = 'offpath.delivery' }
work.kinds.delivery = kind

function kind.label(delivery)
  return delivery.id, 'webhook.' .. delivery.type
end

function kind.claimed(delivery)
  delivery.due = nil
end

function kind.payload(delivery)
  return {
    type = delivery.type, subject = delivery.subject, created = delivery.created, tried = delivery.tried,
    data = records.get(delivery, 'data'), target = records.get({ id = delivery.subject }, 'target'),
  }
end

function kind.finished(delivery, outcome)
  delivery.tried = delivery.tried + 1
  table.insert(delivery.attempts, { at = delivery.claimed, http_status = outcome.http_status, error = outcome.error })
  if #delivery.attempts > KEPT_ATTEMPTS then
    table.remove(delivery.attempts, 1)
  end
  metrics.observe('delivery|' .. outcome.status, now - delivery.claimed)
  if outcome.status == 'retry' then
    delivery.due = now + outcome.delay
    return work.start_later(delivery, outcome.delay)
  elseif outcome.status == 'delivered' then
    records.put(delivery, 'data', nil)
  end
  set_status(delivery, outcome.status)
end

function kind.lost(delivery)
  delivery.losses = (delivery.losses or 0) + 1
  work.start_later(delivery, math.min(1000 * 2 ^ delivery.losses - 2000, 600000))
end

function ops.retry_delivery(request)
  local delivery = records.find('delivery', request.id, request.tenant)
  if not delivery then
    return refuse('not_found')
  elseif intake.done_before(request.token) then
    return render(delivery)
  elseif delivery.status == 'delivered' then
    return refuse('already_delivered')
  elseif delivery.status == 'failed' then
    set_status(delivery, 'pending')
  end
  if not delivery.work or delivery.work == 'delayed' then
    work.stop(delivery)
    delivery.due = nil
    work.start(delivery)
  end
  intake.mark_done(request.token, '')
  return render(delivery)
end

function ops.deliveries_of(request)
  local subject, ids = records.look_up(request.subject), {}
  for _, id in ipairs(subject and subject.tenant == request.tenant and subject.deliveries or {}) do
    local wanted = remove_value({ unpack(request.statuses) }, records.load(id).status)
    if wanted and (not request.before or id < request.before) then
      ids[#ids + 1] = id
    end
  end
  return index.newest_first('delivery', ids, request.limit)
end
