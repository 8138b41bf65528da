-- The stacks of Lua workers. One that is inside a call into coord answers by itself. Its agent asks
-- any other with a signal, except in a simulation, where computing takes no time.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local tables = require "coord.runtime.tables"

local lua_stacks = {}

local SIGNAL_AFTER, AGENT_WITHIN, WITHIN = 0.05, 0.45, 0.5
local SIMULATED = package.preload["coord.sim.world"] ~= nil

---@param call coord.Future
---@return any answer nil unless it has come
local function conclude(call)
  local answer = future.settled(call) and not future.fault(call) and call:wait() or nil
  call:cancel()
  return answer
end

---@param member coord.Member
---@return boolean
local function runs_lua(member)
  local spec = member.group.spec
  return member.attached and member.pid and not (spec.command or spec.external) or false
end

---Asks only by the signal, for workers that are known to take no messages.
---@param members coord.Member[] of which those that run Lua are asked
---@return table<string, coord.LuaTask[]> by worker
function lua_stacks.of_silent(members)
  local pids, calls, found = {}, {}, {}
  for _, member in ipairs(SIMULATED and {} or members) do
    if runs_lua(member) then
      pids[member.host.agent] = pids[member.host.agent] or {}
      pids[member.host.agent][member.name] = member.pid
    end
  end
  for agent, of_agent in pairs(pids) do
    calls[#calls + 1] = ops.rpc.call(agent, "coord.lua_stacks", of_agent, { async = true })
  end
  future.gather(calls, #calls, AGENT_WITHIN)
  for _, call in ipairs(calls) do
    tables.copy(conclude(call) or {}, found)
  end
  return found
end

---Takes about half a second at most. A worker that is stopped, out of reach, or in a long C
---function other than a read or a wait for a child, is left out.
---@param members coord.Member[] of which those that run Lua are asked
---@return table<string, coord.LuaTask[]> by worker; a task that is running comes first
function lua_stacks.take(members)
  local asked, calls, deadline = {}, {}, engine.now() + WITHIN
  for _, member in ipairs(members) do
    if runs_lua(member) then
      asked[#asked + 1] = member
      calls[#asked] = ops.rpc.call(member.name, "coord.stacks", nil, { async = true })
    end
  end
  future.gather(calls, #calls, SIGNAL_AFTER)
  local silent, late = {}, {}
  for i, member in ipairs(asked) do
    silent[#silent + 1] = not future.settled(calls[i]) and member or nil
  end
  local found = lua_stacks.of_silent(silent)
  for i, member in ipairs(asked) do -- one that was only short of a CPU has the rest of the time
    late[#late + 1] = not found[member.name] and calls[i] or nil
  end
  future.gather(late, #late, math.max(deadline - engine.now(), 0))
  for i, member in ipairs(asked) do
    found[member.name] = conclude(calls[i]) or found[member.name]
  end
  return found
end

return lua_stacks
