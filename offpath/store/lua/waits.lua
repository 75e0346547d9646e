-- A step's wait for a model that is overloaded or down, by itself or behind the shared back-off (backoff.lua).
--
-- `turn.wait` lasts until the step has an outcome: { code, gives_up, working_time }. Between attempts the
-- turn's clock runs to `gives_up`, and `working_time` keeps what was left on it. A timer of its own would be
-- simpler, but a worker of the last release could neither fire nor clear it.

local function set_clock(turn, time_left)
  turns.run_clock(turn, false)
  turn.time_left = time_left
  turns.run_clock(turn, true)
end

-- `code` is shown to anyone, and `detail`, which may quote the provider, only to holders of a key.
function waits.explain(turn, code, detail)
  if turn.reason ~= code then
    turn.reason = code
    turns.show_status(turn, nil, detail)
  end
end

function waits.begin(turn, code, retry_time)
  local wait = turn.wait or { gives_up = now + retry_time }
  turn.wait, wait.code = wait, code
  if not wait.working_time then
    turns.run_clock(turn, false)
    wait.working_time = turn.time_left
    set_clock(turn, wait.gives_up - now)
  end
end

function waits.resume_clock(turn)
  local wait = turn.wait
  if wait and wait.working_time then
    set_clock(turn, wait.working_time)
    wait.working_time = nil
  end
end

-- The caller shows the status that follows.
function waits.forget(turn)
  waits.resume_clock(turn)
  if turn.outages then
    records.put(turn, 'last_error', nil)
  end
  turn.wait, turn.reason, turn.lane = nil, nil, nil
end

-- The turn's clock has run out. Returns the error that it fails with, or nothing if it goes on.
function waits.give_up(turn)
  if turn.work == 'delayed' or (turn.work == 'gated' and backoff.in_force(turn.limit)) then
    local cause = turn.wait.code == 'model_rate_limited' and 'rate limited' or 'unavailable'
    return records.get(turn, 'last_error') or json_error(turn.wait.code,
      'The model was ' .. cause .. ' for other turns, and this one waited longer than OFFPATH_MODEL_RETRY_TIME allows.')
  end
  waits.resume_clock(turn)
  if turn.work == 'gated' then -- The back-off is over, and it only stands in line at a configured limit.
    turn.wait = nil
    turns.run_clock(turn, false)
    waits.explain(turn, nil)
  end
end
