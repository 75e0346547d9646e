-- Which tenant signs with the webhook secret that names no tenant. It is settled once, by the first API process that
-- has keys, so that no tenant's secret changes as others come and go. Uses records.

local DELIVERY_STATUSES = { 'pending', 'delivered', 'failed' }

-- The id of a tenant's newest webhook, and whether that secret signed it.
local function newest_webhook(tenant)
  local newest
  for _, status in ipairs(DELIVERY_STATUSES) do
    local id = index.newest(tenant, 'delivery', status)
    if id and id > (newest or '') then
      newest = id
    end
  end
  local target = newest and records.get({ id = records.load(newest).subject }, 'target')
  return newest, target and not target:find('"sole_tenant":false', 1, true)
end

-- A store may be older than the record of its owner. If its webhooks were last signed otherwise than the tenants now
-- suggest, the receiver may hold either secret, so the owner signs with both.
local function choose(tenants, keyless_tenant)
  local owner, latest = { tenant = '' }, ''
  for _, tenant in ipairs(tenants) do
    local id, signed_with_it = newest_webhook(tenant)
    if tenant == keyless_tenant and redis.call('HEXISTS', key.meta, 'was_keyless') == 1 then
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
function ops.settle_secret_owner(request)
  if #request.tenants == 0 then
    redis.call('HSET', key.meta, 'was_keyless', 1)
    return { tenant = request.keyless_tenant }
  end
  if redis.call('HEXISTS', key.meta, 'secret_owner') == 0 then
    redis.call('HSET', key.meta, 'secret_owner', cmsgpack.pack(choose(request.tenants, request.keyless_tenant)))
  end
  return cmsgpack.unpack(redis.call('HGET', key.meta, 'secret_owner'))
end
