local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local plan = require "coord.script.plan"
local planning = require "coord.ui.cli.planning"
local queueing = require "coord.queueing"
local running = require "coord.ui.cli.run"
local script = require "coord.script"

local pool = { summary = "Keep a run with no groups up, for hosts to join and guests to use." }

---@param command table
function pool.define(command)
  planning.define_host(command)
  running.define_run(command)
  planning.define_lost_after(command)
  command
    :option("--policy", "Which waiting actor goes next; by default first_come.")
    :argname("first_come|fair_share|FILE")
end

---@param name string a built-in policy's, or a file's
---@return coord.QueuePolicy
local function queue_policy(name)
  local source, problem = files.read(name)
  if queueing[name] then
    return queueing[name]
  elseif not source then
    local hint = name:find("[./]") and problem or errors.hint(name, errors.names(queueing))
    errors.raise("invalid", "--policy takes a built-in policy or a Lua file; %s", hint)
  end
  local made = script.run { path = name, source = source or "" }
  if type(made) ~= "function" then
    local text = "%s returns %s, and must return a function(requests)"
    errors.raise("invalid", text, name, errors.show(made))
  end
  return made
end

---@param options table
---@return integer
function pool.run(options)
  if not (options.listen and options.token_file) then
    errors.raise("invalid", "a pool needs --listen HOST:PORT and --token-file F")
  end
  options.stay, options.pool = true, { policy = options.policy and queue_policy(options.policy) }
  local lost_after = planning.seconds(options.lost_after, "--lost-after")
  local made = plan.of(script.experiment { name = "pool", lost_after = lost_after })
  return (running.carry_out(made, running.arrange(options), options))
end

return pool
