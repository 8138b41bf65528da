-- The guarantees that hold whatever the workload: on timeouts, deaths, restarts, hosts and stops.

local SLACK = 0.01 -- for messages that are held up

-- When a fault of one of these kinds first struck the host, and how long all such lasted.
local function struck(history, host, kinds)
  local first, seconds = nil, 0
  for _, fault in ipairs(history:notes_of("fault")) do
    if kinds[fault[1]] and fault[4] == host then
      first, seconds = first or fault.at, seconds + (fault[1] == "crash" and math.huge or fault[5])
    end
  end
  return first, seconds
end

-- What a host sent during a partition arrives when that ends, even if it has crashed since.
local function last_heard(history, host, crashed)
  local time = history:time(crashed)
  for _, fault in ipairs(history:notes_of("fault")) do
    if fault[1] == "partition" and fault[4] == host and fault.at < crashed then
      time = math.max(time, history:time(fault.at) + fault[5])
    end
  end
  return time
end

local function check_hosts(history, plan)
  for host, at in pairs(history.lost) do
    local first, seconds = struck(history, host, { crash = true, partition = true })
    -- Its silence may have begun earlier, by the time between two heartbeats and by delays.
    local silent = first and history:time(at) - history:time(first) > plan.lost_after * 0.4
    local enough = silent and seconds > plan.lost_after * 0.2
    history:expect(enough, at, "%s is lost, though it has not been silent for long", host)
  end
  for _, life in ipairs(history.lives) do
    local lost, crashed = history.lost[life.host], struck(history, life.host, { crash = true })
    local patience = plan.lost_after * 1.5 + SLACK
    if lost and life.last then
      local outlived = history:time(life.last) - history:time(lost)
      history:expect(outlived < patience, life.last, "%s runs on, on a lost host", life.who)
    end
    if crashed and not life.unseen then
      local late = history:time(life.seen) - last_heard(history, life.host, crashed)
      history:expect(late < patience, life.seen, "%s was missed late", life.who)
    end
  end
end

local function check_end(history, plan, life)
  local state, faults = life.state, life.faults
  local restarted = plan.restart == "group" and life.epoch < #history.resets or life.unseen
  local explained = state == "completed"
    or state == "error" and faults.kill
    or state == "lost" and history.lost[life.host]
    or state == "interrupted"
      and (faults.stop or restarted or life.rank >= (plan.least or math.huge))
  history:expect(
    explained or life.unseen,
    life.seen,
    "%s ended as %s for no cause",
    life.who,
    state
  )
  history:expect(
    state == "lost" or life.unseen or (life.last or 0) < life.seen,
    life.seen,
    "%s runs on after its end",
    life.who
  )
  for _, call in pairs(life.calls) do
    local stopped = call.code == "stopped" and not call.details.completed
    if stopped and not restarted and life.rank < (plan.least or math.huge) then
      history:expect(
        faults.stop and history:time(call.to) >= history:time(faults.stop) + plan.notice,
        call.to,
        "%s was stopped without its notice",
        life.who
      )
    end
  end
end

-- Whether it, or a worker that shared its process, has failed.
local function failed_with(history, life)
  for _, mate in ipairs(history:mates_of(life)) do
    if mate.state == "error" or mate.state == "lost" then
      return true
    end
  end
  return false
end

local function check_succession(history, plan, life, before)
  local together = life.epoch > before.epoch
  if life.born and (together or life.name == before.name) then
    history:expect(before.seen < life.born, life.born, "%s overlaps %s", life.who, before.who)
  end
  if not together and life.name == before.name and life.rank < (plan.least or math.huge) then
    history:expect(
      failed_with(history, before) and plan.restart == "worker" or before.faults.restart,
      before.seen,
      "%s was replaced for no cause",
      before.who
    )
    for _, mate in ipairs(life.born and history:mates_of(before) or {}) do
      local over = mate.seen < life.born
      history:expect(over, life.born, "%s overlaps the process of %s", life.who, mate.who)
    end
  end
end

local function check_hopeless(history, call)
  history:expect(
    call.details.worker == call.depends and history:gone_for_good(call.depends, call),
    call.to,
    "%s is said to be lost, but has yet to end for good",
    call.details.worker
  )
end

-- Resets and short cuts alone end nobody, and raise nothing. The models say which other errors the
-- workers may have brought about themselves, as by closing a queue or by completing.
local function check_undisturbed(history, plan)
  for host, at in pairs(history.lost) do
    history:expect(false, at, "%s is lost to an outage shorter than lost_after", host)
  end
  for _, life in ipairs(history.lives) do
    local removed = life.rank >= (plan.least or math.huge)
    history:expect(life.state == "completed" or removed, life.seen, "%s did not complete", life.who)
  end
  for _, call in ipairs(history.calls) do
    local blames = call.code and call.details.network or call.code == "io"
    history:expect(not blames, call.to or call.from, "the network has failed a call")
  end
end

return function(history, plan)
  if plan.network then
    check_undisturbed(history, plan)
  end
  check_hosts(history, plan)
  for i, life in ipairs(history.lives) do
    check_end(history, plan, life)
    for j = 1, i - 1 do
      check_succession(history, plan, life, history.lives[j])
    end
  end
  for _, call in ipairs(history.calls) do
    if call.code == "timeout" then
      local waited = history:time(call.to) - history:time(call.from)
      history:expect(waited > (call.timeout or math.huge) - 1e-8, call.to, "it timed out early")
    elseif call.code == "cancelled" then
      history:expect(call.cancelled, call.to, "nobody cancelled this call")
    elseif call.code == "peer_lost" and call.depends and call.details.worker then
      check_hopeless(history, call)
    end
  end
end
