-- Asking workers about their waits. One that is inside a call into coord answers; of one that does
-- not, its agent says whether it is computing, stopped, or only short of a CPU and yet to answer.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local tables = require "coord.runtime.tables"

local inquiry = {}

-- Silent workers are given up after this many rounds in which none answers or waits for a CPU.
local QUIET_ROUNDS, ROUND = 4, 0.1
local LONGEST, AGENT_WITHIN = 5, 2
-- A process that has had this many hundredths of a second, and has not answered, is computing.
local ENOUGH_TICKS = 5

---An answer says only whether its worker has heard from a peer since its last answer. Several
---surveys may be asking, so those answers are counted here, where all of them see the count.
---@type table<coord.Member, integer>
local times_heard = setmetatable({}, { __mode = "k" })

---@param outages? coord.Outage[] by default those of this moment
---@return table<string, true> hosts that the coordinator cannot reach, by name
function inquiry.unreached(outages)
  local hosts = {}
  for _, outage in ipairs(outages or ops.control.outages()) do
    hosts[outage.hosts[1]] = hosts[outage.hosts[1]] or not outage.hosts[2] or nil
  end
  return hosts
end

---Asks the agents of several hosts at once. One that is out of reach is not waited for.
---@generic T
---@param orders table<coord.Host, T>
---@param ask fun(host: coord.Host, order: T): any
---@return table<coord.Host, any> answers of those that gave one
function inquiry.ask_agents(orders, ask)
  local calls, answers, unreached = {}, {}, {}
  local hosts = tables.sorted_keys(orders, function(a, b)
    return a.number < b.number
  end)
  for _, host in ipairs(hosts) do
    calls[host] = future.spawn(true, ask, host, orders[host])
  end
  for _, host in ipairs(hosts) do
    local call = calls[host]
    while not unreached[host.name] and not future.gather({ call }, 1, ROUND) do
      unreached = inquiry.unreached()
    end
    answers[host] = future.settled(call) and not future.fault(call) and call:wait() or nil
    call:cancel()
  end
  return answers
end

---What the agents say of the workers' processes.
---@param members coord.Member[]
---@return table<string, coord.Activity> by worker
function inquiry.activities(members)
  local pids, found = {}, {}
  for _, member in ipairs(members) do
    local host = member.launch and member.pid and member.host
    if host then
      pids[host] = pids[host] or {}
      pids[host][member.name] = member.pid
    end
  end
  local answers = inquiry.ask_agents(pids, function(host, own)
    return ops.rpc.call(host.agent, "coord.activity", own, { timeout = AGENT_WITHIN })
  end)
  for _, activities in pairs(answers) do
    tables.copy(activities, found)
  end
  return found
end

---@param silent coord.Member[]
---@param first_ticks table<string, integer> filled in here
---@return boolean explained all of them are stopped, computing or out of reach
---@return boolean short one has yet to be given a CPU
local function look_at(silent, first_ticks)
  local activities, explained, short = inquiry.activities(silent), true, false
  local unreached = inquiry.unreached()
  for _, member in ipairs(silent) do
    local activity = activities[member.name] or { ticks = 0 }
    first_ticks[member.name] = first_ticks[member.name] or activity.ticks
    local computing = activity.ticks - first_ticks[member.name] >= ENOUGH_TICKS
    explained = explained
      and (
        computing
        or activity.state == "T"
        or member.host and unreached[member.host.name]
        or false
      )
    short = short or (activity.state == "R" and not computing)
  end
  return explained, short
end

---@param members coord.Member[]
---@param calls table<coord.Member, coord.Future>
---@return coord.Member[] silent
---@return coord.Future[] their calls
local function unanswered(members, calls)
  local silent, open = {}, {}
  for _, member in ipairs(members) do
    if not future.settled(calls[member]) then
      silent[#silent + 1], open[#open + 1] = member, calls[member]
    end
  end
  return silent, open
end

---@param members coord.Member[] that are attached
---@return table<string, table> answers by worker, from those that gave one; `heard` is a count
function inquiry.ask(members)
  local calls, first_ticks, deadline = {}, {}, engine.now() + LONGEST
  for _, member in ipairs(members) do
    local call = ops.rpc.call(member.name, "coord.waits", nil, { async = true })
    future.listen(call, function()
      local heard = future.fault(call) or call:wait().heard -- a lost answer may have said so
      times_heard[member] = (times_heard[member] or 0) + (heard and 1 or 0)
    end)
    calls[member] = call
  end
  local silent, open = unanswered(members, calls)
  local quiet_rounds = 0
  while quiet_rounds < QUIET_ROUNDS and engine.now() < deadline do
    if future.gather(open, #open, ROUND) then
      break
    end
    local before = #silent
    silent, open = unanswered(silent, calls)
    local explained, short = look_at(silent, first_ticks)
    quiet_rounds = explained and QUIET_ROUNDS
      or (short or #silent < before) and 0
      or quiet_rounds + 1
  end
  local answers = {}
  for member, call in pairs(calls) do
    local answer = future.settled(call) and not future.fault(call) and call:wait() or nil
    if answer then
      answer.heard = times_heard[member] or 0
    end
    answers[member.name] = answer
    call:cancel()
  end
  return answers
end

return inquiry
