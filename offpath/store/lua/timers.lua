-- Things to do later. Whichever worker sweeps next fires them.

timers.handlers = {} -- kind -> function(subject)
timers.SWEEP_PERIOD = 1000

function timers.set(kind, subject, due)
  local earlier = redis.call('ZADD', key.timers, 'LT', 'CH', due, kind .. ' ' .. subject) == 1
  if earlier and due < now + timers.SWEEP_PERIOD and redis.call('EXISTS', key.wake) == 0 then
    redis.call('LPUSH', key.wake, '')
    redis.call('PEXPIRE', key.wake, timers.SWEEP_PERIOD)
  end
end

function timers.clear(kind, subject)
  redis.call('ZREM', key.timers, kind .. ' ' .. subject)
end

function timers.fire(timer)
  if redis.call('ZREM', key.timers, timer) == 1 then
    local kind, subject = timer:match('^(%S+) (.*)$')
    timers.handlers[kind](subject)
  end
end
