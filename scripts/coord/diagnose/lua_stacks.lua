-- The stacks of Lua workers. One that is inside a call into coord answers by itself. Its agent asks
-- any other with a signal, except in a simulation, where computing takes no time.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"

local lua_stacks = {}

local SIGNAL_AFTER, WITHIN = 0.05, 0.5
local SIMULATED = package.preload["coord.sim.world"] ~= nil

---@param call coord.Future
---@return any answer nil unless it has come
local function conclude(call)
  local answer = future.settled(call) and not future.fault(call) and call:wait() or nil
  call:cancel()
  return answer
end

---@param members coord.Member[]
---@param calls coord.Future[] to each of them
---@return coord.Future[] calls to the agents of those that have not answered
local function ask_agents(members, calls)
  local pids, asked = {}, {}
  for i, member in ipairs(members) do
    local agent = member.launch and member.pid and member.host.agent
    if agent and not future.settled(calls[i]) then
      pids[agent] = pids[agent] or {}
      pids[agent][member.name] = member.pid
    end
  end
  for agent, of_agent in pairs(pids) do
    asked[#asked + 1] = ops.rpc.call(agent, "coord.lua_stacks", of_agent, { async = true })
  end
  return asked
end

---@param member coord.Member
---@return boolean
function lua_stacks.is_lua(member)
  return not member.group.spec.command and not member.group.spec.external
end

---Takes about half a second at most. A worker that is stopped, out of reach, or in a long C
---function other than a read or a wait for a child, is left out.
---@param members coord.Member[] running Lua workers
---@return table<string, coord.LuaTask[]> by worker; a task that is running comes first
function lua_stacks.take(members)
  local calls, found, deadline = {}, {}, engine.now() + WITHIN
  for i, member in ipairs(members) do
    calls[i] = ops.rpc.call(member.name, "coord.stacks", nil, { async = true })
  end
  local signalled = {}
  if not future.gather(calls, #calls, SIMULATED and WITHIN or SIGNAL_AFTER) and not SIMULATED then
    signalled = ask_agents(members, calls)
    future.gather(signalled, #signalled, math.max(deadline - engine.now(), 0))
  end
  local by_signal = {}
  for _, call in ipairs(signalled) do
    for name, answer in pairs(conclude(call) or {}) do
      by_signal[name] = answer
    end
  end
  local late = {} -- a worker that was only short of a CPU has the rest of the time
  for i, member in ipairs(members) do
    late[#late + 1] = not by_signal[member.name] and calls[i] or nil
  end
  future.gather(late, #late, math.max(deadline - engine.now(), 0))
  for i, member in ipairs(members) do
    found[member.name] = conclude(calls[i]) or by_signal[member.name]
  end
  return found
end

return lua_stacks
