local errors = require "coord.errors"
local plan = require "coord.plan"
local planning = require "coord.cli.planning"
local running = require "coord.cli.run"
local script = require "coord.script"

local pool = { summary = "Keep a run with no groups up, for hosts to join and guests to use." }

---@param command table
function pool.define(command)
  planning.define_host(command)
  running.define_run(command)
  planning.define_lost_after(command)
end

---@param options table
---@return integer
function pool.run(options)
  if not (options.listen and options.token_file) then
    errors.raise("invalid", "a pool needs --listen HOST:PORT and --token-file F")
  end
  options.stay = true
  local lost_after = planning.seconds(options.lost_after, "--lost-after")
  local made = plan.of(script.experiment { name = "pool", lost_after = lost_after })
  return (running.carry_out(made, running.arrange(options), options))
end

return pool
