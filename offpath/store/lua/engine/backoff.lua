-- The back-off that all workers share, one for each model's limit. It says when the next step may leave the gate.
--
--   no state ─▶ watching ─▶ paced ◀─▶ paused
--      ▲───────────┴──────────┘
--
-- Watching: some requests failed, too few to slow anyone. Paced: steps start at `rate` a second, which each success
-- raises and each failure lowers. Paused: the last few all failed, so only probes start, further and further apart.

local keys = require('schema').keys
local clock = require('engine.clock')
local db = require('engine.db')
local gates = require('engine.gates')
local timers = require('engine.timers')
local transaction = require('engine.transaction')

local backoff = {}

local FAILURES_TO_ACT = 3
local STRAIN_OF_FAILURE = 4 -- While watching. Each success takes 1 away.
-- One failure undoes this many successes, so the rate settles where about one request in seven is refused.
local FAILURE_WEIGHT = 6
local FIRST_RATE, RATE_AFTER_OUTAGE, MAX_RATE = 20, 50, 2000
local MIN_RATE = { model_rate_limited = 0.2, model_unavailable = 5 }
local MIN_PAUSED_RATE = 10 -- Failed probes say nothing of what the model can take once it is back.
local PEAK_SPAN, PEAK_DECAY = 10000, 0.99
local GROWTH, MAX_GROWTH = 0.04, 1 -- For each success: a share of the rate, and at most this much.
local MAX_PROBE_GAP = { model_rate_limited = 8000, model_unavailable = 3000 }
local MAX_HOLD = 60000 -- Of a Retry-After, for steps other than the one that got it.
local TIMER_SLACK = 50 -- A timer that fires late may make up for this much.
local CALM_AFTER, LIFETIME = 10000, 120000
local states

transaction.on('reset', function()
  states = {}
end)

local function load(limit)
  if states[limit] == nil then
    local packed = limit:find('^model') and db.read('GET', keys.backoff .. limit)
    states[limit] = packed and cmsgpack.unpack(packed) or false
  end
  return states[limit]
end

function backoff.save(limit, state)
  states[limit] = state
  if state then
    db.set(keys.backoff .. limit, cmsgpack.pack(state), LIFETIME)
  else
    db.delete(keys.backoff .. limit)
  end
end

-- The state, if it is paced or paused.
function backoff.in_force(limit)
  local state = load(limit)
  return state and state.rate and state
end

local function is_paused(state)
  return state.streak >= FAILURES_TO_ACT
end

function backoff.next_start(state)
  local paced = state.last_start + 1000 / state.rate
  if not is_paused(state) then
    return paced
  end
  local gap = math.min(state.last_start - state.streak_began, MAX_PROBE_GAP[state.code])
  return math.max(paced, state.last_start + gap, state.hold_until)
end

function backoff.count_start(limit, state)
  state.last_start = is_paused(state) and clock.now or math.max(backoff.next_start(state), clock.now - TIMER_SLACK)
  backoff.save(limit, state)
end

local function growth(state)
  return math.min(state.rate * GROWTH, MAX_GROWTH)
end

-- `peak` is the most answers a second that the model has lately given. Failures that go on below that rate are not
-- caused by the rate, so they do not lower it: a model that fails at random would otherwise bring it to nothing.
local function count_answer(state)
  if clock.now - state.span_began >= PEAK_SPAN then
    state.span_began, state.answers, state.peak = clock.now, 0, state.peak * PEAK_DECAY
  end
  state.answers = state.answers + 1
  state.peak = math.max(state.peak, state.answers * 1000 / PEAK_SPAN)
end

local function slow_down(state)
  local floor = is_paused(state) and MIN_PAUSED_RATE or math.max(MIN_RATE[state.code], state.peak)
  state.rate = math.max(math.min(state.rate, floor), state.rate - FAILURE_WEIGHT * growth(state))
end

-- Returns whether the pace has risen.
function backoff.succeeded(limit)
  local state = load(limit)
  if not state then
    return
  end
  local was_down = is_paused(state) and state.code == 'model_unavailable'
    and clock.now - state.streak_began > MAX_PROBE_GAP[state.code]
  state.streak = 0
  if not state.rate then
    state.strain = state.strain - 1
    return backoff.save(limit, state.strain > 0 and state)
  end
  count_answer(state)
  state.rate = math.max(state.rate + growth(state), was_down and RATE_AFTER_OUTAGE or 0)
  local needless = state.rate > MAX_RATE
    or (clock.now - state.failed_at > CALM_AFTER and not gates.anyone_waits(limit))
  backoff.save(limit, not needless and state)
  return true
end

-- `outage` is the Outage of steps.py, for a request that was sent at `sent`. `repeated` says that the same step has
-- failed before: the fault may then lie in its own request, so it can neither begin a back-off nor,
-- unless it is rate limited, pause one.
function backoff.failed(limit, outage, sent, repeated)
  local state = load(limit) or { strain = 0, streak = 0 }
  if repeated and not state.rate then
    return
  elseif state.rate and sent > state.began then
    slow_down(state)
  end
  if repeated and outage.code ~= 'model_rate_limited' then
    return backoff.save(limit, state)
  end
  if state.streak == 0 then
    state.streak_began = clock.now
  end
  state.code, state.retry_time, state.failed_at = outage.code, outage.retry_time, clock.now
  state.hold_until = clock.now + math.min(outage.retry_after, MAX_HOLD)
  if not state.rate then
    state.strain = state.strain + STRAIN_OF_FAILURE
    -- Errors come back sooner than answers, so a few among many open requests prove nothing.
    if state.strain >= FAILURES_TO_ACT * STRAIN_OF_FAILURE + outage.in_flight / 2 then
      state.rate, state.began, state.last_start, state.cursor = FIRST_RATE, clock.now, clock.now, '0'
      state.span_began, state.answers, state.peak = clock.now, 0, 0
      timers.set('limit', limit, clock.now)
    end
  end
  state.streak = state.streak + 1
  backoff.save(limit, state)
end

return backoff
