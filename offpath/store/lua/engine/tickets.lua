-- Each time that work is admitted it gets a new ticket: "id fence[ limit]". Only the current ticket can change the
-- record, so a duplicate message or a stale worker changes nothing.

local records = require('engine.records')

local tickets = {}

function tickets.issue(record, limit)
  record.fence = (record.fence or 0) + 1
  record.ticket = record.id .. ' ' .. record.fence .. (limit and ' ' .. limit or '')
  return record.ticket
end

-- The limit whose slot it holds, if any.
function tickets.limit(ticket)
  return ticket:match('^%S+ %S+ (.+)$')
end

-- The record that it was issued for, if that still exists.
function tickets.record(ticket)
  return records.load(ticket:match('^%S+'))
end

-- The same, but only while this ticket may change it.
function tickets.running(ticket)
  local record = tickets.record(ticket)
  return record and record.work == 'running' and record.ticket == ticket and record or nil
end

return tickets
