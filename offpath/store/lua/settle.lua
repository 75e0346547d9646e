-- Settling a call that waits for someone. A call can be decided once (approve or deny) and answered once (a result).
-- The first settlement wins; its fingerprint tells a harmless repeat from a conflict.

-- A link's token reaches the calls of its own turn only.
local function find(request)
  local call = records.find('call', request.id, request.tenant)
  return call and (not request.turn or call.turn == request.turn) and call
end

local function settle(request, slot, may, is_open, apply)
  local call = find(request)
  if not call then
    return refuse('not_found')
  elseif request.turn and not may(call) then
    return refuse('not_yours_to_settle')
  elseif call[slot] ~= request.fingerprint then
    if not is_open(call) then
      return refuse('call_not_waiting', call.status)
    end
    call[slot] = request.fingerprint
    apply(call)
  end
  -- A batch folds its calls away as they end.
  return records.load(call.id) and calls.render(call) or nil
end

local function decide(request, approved, apply)
  local function record_and_apply(call)
    call.decided = true
    records.put(call, 'decision', '{"approved":' .. tostring(approved) .. ',"by":' .. json_text(request.by)
      .. ',"reason":' .. json_text(request.reason) .. ',"at":' .. json_time(now) .. '}')
    apply(call)
  end
  return settle(request, 'decision', function(call) return call.approver == 'user' end,
    function(call) return call.status == 'needs_approval' end, record_and_apply)
end

function ops.approve(request)
  return decide(request, true, function(call)
    if request.arguments then
      call.edited, call.screen, call.status_text = true, true, nil
      call.signature = request.signature or call.signature
      calls.revise(call, request.arguments)
    end
    call.approved_by = request.turn and 'user' or 'operator'
    calls.queue(call)
    if call.turn then
      deliveries.announce(records.load(call.turn), 'turn.progress')
    end
  end)
end

function ops.deny(request)
  return decide(request, false, function(call)
    calls.finish(call, { status = 'rejected', error = request.error })
  end)
end

function ops.give_result(request)
  local function is_open(call)
    -- Only the tool hands out its callback URL, so that may be used before the tool has returned.
    return call.status == 'needs_result' or (request.by_callback and not call.ended)
  end
  return settle(request, 'answer', function(call) return call.client end, is_open, function(call)
    work.stop(call, true)
    calls.finish(call, request.outcome)
  end)
end

function ops.call(request)
  local call = find(request)
  return call and calls.render(call) or refuse('not_found')
end
