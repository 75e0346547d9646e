-- Redis's clock in milliseconds, read once per round trip. Every time and span in the store is in milliseconds.

local clock = { now = 0 }

function clock.read()
  local time = redis.call('TIME')
  clock.now = time[1] * 1000 + math.floor(time[2] / 1000)
end

return clock
