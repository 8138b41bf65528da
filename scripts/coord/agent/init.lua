-- The agent on the coordinator's host. joining.lua is the agent on every other host.
local services = require "coord.agent.services"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local probes = require "coord.agent.probes"
local process = require "coord.runtime.process"
local sys = require "coord.sys"

---@param address string the coordinator's
---@param token_file string
---@param transport string
---@return integer status
return function(address, token_file, transport)
  local _ <close> = errors.finally(probes.remove_folder)
  local guarded = engine.guard()
  if guarded then
    return guarded
  end
  sys.survive_writes()
  local listening, own_token_file =
    engine.host { join = address, token_file = token_file, transport = transport }
  process.run(function()
    services.provide(listening:match("%[?([^ *%[%]]+)%]?:%d+$"))
    ops.rpc.call("main", "coord.join", {
      pid = sys.identity(),
      executable = sys.realpath("/proc/self/exe"),
      address = listening,
      token_file = own_token_file,
    })
    pcall(ops.worker.sleep, math.huge) -- this raises when the link to the coordinator ends
    return 0
  end)
  engine.close()
  return 0
end
