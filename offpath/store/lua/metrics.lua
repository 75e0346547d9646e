-- Counters live here, so they are right however many processes run and die. A counter's name is its metric and
-- its label values, joined by "|". Labels never hold anything that a user or a model wrote.

local BUCKETS = { '5', '10', '25', '50', '100', '250', '500', '1000', '2500', '5000', '10000', '30000', '60000', '300000' }
local BOUNDS = { 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000 }
local pending = {}

function metrics.count(name, amount)
  pending[name] = (pending[name] or 0) + (amount or 1)
end

function metrics.observe(name, span)
  local bucket = 1
  while BOUNDS[bucket] and span > BOUNDS[bucket] do
    bucket = bucket + 1
  end
  metrics.count(name .. '|' .. (BUCKETS[bucket] or 'inf'))
  metrics.count(name .. '|sum', span)
end

function metrics.flush()
  local counts = pending
  pending = {}
  for name, amount in pairs(counts) do
    if amount ~= 0 then
      redis.call('HINCRBY', key.metrics, name, amount)
    end
  end
end

function ops.metrics(request)
  local lengths = {}
  for _, queue in ipairs(request.queues) do
    local oldest = redis.call('ZRANGE', key.ready .. queue, 0, 0, 'WITHSCORES')[2]
    lengths[#lengths + 1] = { queue, redis.call('ZCARD', key.ready .. queue), oldest and now - tonumber(oldest) or 0 }
  end
  return { buckets = BOUNDS, counters = redis.call('HGETALL', key.metrics), queues = lengths, gates = limits.waiting() }
end
