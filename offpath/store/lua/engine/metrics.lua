-- Counters live in Redis, so they are right however many processes run and die. A counter's name is its metric and its
-- label values, joined by "|". Labels never hold anything that a user or a model wrote.

local keys = require('schema').keys
local db = require('engine.db')
local transaction = require('engine.transaction')

local metrics = {}

-- The upper bounds of every histogram's buckets.
metrics.BOUNDS = { 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000 }

local bucket_names = {}
for position, bound in ipairs(metrics.BOUNDS) do
  bucket_names[position] = tostring(bound)
end

local uncommitted, unwritten = {}, {}

transaction.on('rollback', function()
  uncommitted = {}
end)

transaction.on('commit', function()
  for name, amount in pairs(uncommitted) do
    unwritten[name], uncommitted[name] = (unwritten[name] or 0) + amount, nil
  end
end)

transaction.on('fault', function()
  unwritten.store_faults = (unwritten.store_faults or 0) + 1
end)

function metrics.count(name, amount)
  uncommitted[name] = (uncommitted[name] or 0) + (amount or 1)
end

function metrics.observe(name, span)
  local bucket = 1
  while metrics.BOUNDS[bucket] and span > metrics.BOUNDS[bucket] do
    bucket = bucket + 1
  end
  metrics.count(name .. '|' .. (bucket_names[bucket] or 'inf'))
  metrics.count(name .. '|sum', span)
end

-- Once for each round trip.
function metrics.write()
  local counts = unwritten
  unwritten, uncommitted = {}, {}
  for name, amount in pairs(counts) do
    if amount ~= 0 then
      db.hincrby(keys.metrics, name, amount)
    end
  end
end

return metrics
