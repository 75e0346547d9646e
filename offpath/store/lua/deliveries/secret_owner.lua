-- Which tenant signs with the webhook secret that names no tenant. It is settled once, by the first API process that
-- has keys, so that no tenant's secret changes as others come and go.

local keys = require('schema').keys
local db = require('engine.db')
local lists = require('engine.lists')
local records = require('engine.records')

local secret_owner = {}

local DELIVERY_STATUSES = { 'pending', 'delivered', 'failed' }

-- The id of a tenant's newest webhook, and whether that secret signed it.
local function newest_webhook(tenant)
  local newest
  for _, status in ipairs(DELIVERY_STATUSES) do
    local id = lists.newest_id(tenant, 'delivery', status)
    if id and id > (newest or '') then
      newest = id
    end
  end
  local delivery = newest and records.load(newest)
  local subject = delivery and records.load(delivery.subject)
  local target = subject and records.get(subject, 'target')
  return newest, target and cjson.decode(target).sole_tenant ~= false
end

-- A store may be older than the record of its owner. If its webhooks were last signed with another secret than its
-- present tenants imply, the receiver may hold either, so the owner signs with both.
local function choose(tenants, keyless_tenant)
  local owner, latest = { tenant = '' }, ''
  for _, tenant in ipairs(tenants) do
    local id, signed_with_it = newest_webhook(tenant)
    if tenant == keyless_tenant and db.read('HEXISTS', keys.meta, 'was_keyless') == 1 then
      return { tenant = tenant }
    elseif #tenants == 1 then
      return { tenant = tenant, both = id and not signed_with_it }
    elseif signed_with_it and id > latest then
      owner, latest = { tenant = tenant, both = true }, id
    end
  end
  return owner
end

-- Returns { tenant, both }. The tenant is '' if none owns it. Without keys, the only caller is the operator.
function secret_owner.settle(request)
  if #request.tenants == 0 then
    db.hset(keys.meta, 'was_keyless', 1)
    return { tenant = request.keyless_tenant }
  end
  if db.read('HEXISTS', keys.meta, 'secret_owner') == 0 then
    db.hset(keys.meta, 'secret_owner', cmsgpack.pack(choose(request.tenants, request.keyless_tenant)))
  end
  return cmsgpack.unpack(db.read('HGET', keys.meta, 'secret_owner'))
end

return secret_owner
