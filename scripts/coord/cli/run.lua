local errors = require "coord.errors"
local files = require "coord.files"
local planning = require "coord.cli.planning"
local sys = require "coord.sys"

local run = { summary = "Run an experiment." }

---@param path string
local function ensure_token(path)
  if sys.stat(path) then
    return
  end
  local random <close> = assert(io.open("/dev/urandom", "rb"))
  local token = ("%02x"):rep(32):format(random:read(32):byte(1, 32))
  local written, problem = files.create(path, token .. "\n", tonumber("600", 8))
  if not written and not sys.stat(path) then -- another run may have made it meanwhile
    errors.raise("invalid", "the token file cannot be made: %s", problem)
  end
end

---The options of every command that is a run's coordinator.
---@param command table
function run.define_run(command)
  command
    :option("--run-dir", "Where logs and results go; by default runs/<name>-<time>.")
    :argname("DIR")
  command:flag("--resume", "Go on with the durable keys that the run directory holds.")
  command
    :option("--transport", "With tls, even one host's traffic goes through TLS.")
    :choices({ "auto", "tls" })
    :default("auto")
  command
    :option("--token-file", "The secret that authenticates links; it is created if it is missing.")
    :argname("F")
end

---@param command table
function run.define(command)
  planning.define(command)
  run.define_run(command)
end

---@param plan coord.Plan
---@param description coord.HostDescription
---@param options table
---@return integer status
function run.carry_out(plan, description, options)
  if options.token_file then
    ensure_token(options.token_file)
  end
  return require("coord.run.coordinator").run(plan, description, options)
end

---@param options table
---@return integer
function run.run(options)
  local plan, description = planning.load(options)
  return run.carry_out(plan, description, options)
end

return run
