-- All batch work in one round trip shares a budget, counted in calls, so that none holds Redis for long.

local clock = require('engine.clock')

local effort = {}

local PER_ROUND_TRIP = 100
local counted_at, spent = 0, 0

function effort.is_left()
  if counted_at ~= clock.now then
    counted_at, spent = clock.now, 0
  end
  return spent < PER_ROUND_TRIP
end

function effort.spend(amount)
  spent = spent + amount
end

return effort
