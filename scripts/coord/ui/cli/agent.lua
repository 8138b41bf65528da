local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local host = require "coord.agent.host"
local planning = require "coord.ui.cli.planning"
local sys = require "coord.sys"

local agent = { summary = "Join this host to a run or a pool, until that ends." }

-- On a shared file system, a coordinator that is also starting may be about to write the token
-- file.
local TOKEN_WITHIN = 5

---@param command table
function agent.define(command)
  command:option("--join", "Where the coordinator listens."):argname("HOST:PORT"):count(1)
  command
    :option("--token-file", "The run's secret; - reads it from standard input.")
    :argname("F")
    :count(1)
  planning.define_host(command)
  planning.define_links(command)
  command:option("--timeout", "How long to keep trying to join.", "30"):argname("S")
  command:flag("--quiet", "Say nothing but what goes wrong.")
end

---@param description coord.HostDescription
---@param options coord.JoinOptions
---@return integer status
function agent.join(description, options)
  local path, deadline = options.token_file, engine.now() + TOKEN_WITHIN
  while path ~= "-" and not options.handed and not sys.stat(path) do
    if engine.now() > deadline then
      errors.raise(
        "invalid",
        "there is no token file %s: copy the coordinator's to this host",
        path
      )
    end
    sys.pause(0.02)
  end
  return require("coord.agent.joining").run(description, options)
end

---@param options table
---@return integer
function agent.run(options)
  if options.join:find("^[@*]") then
    errors.raise("invalid", "--join takes the coordinator's HOST:PORT, not '%s'", options.join)
  end
  options.timeout = planning.seconds(tostring(options.timeout), "--timeout")
  return agent.join(host.describe(options), options)
end

return agent
