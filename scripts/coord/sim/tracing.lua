-- `coord sim --trace`. The records are gathered outside the simulated world, and become a timeline
-- once it has ended. All its hosts have one clock.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local output = require "coord.runtime.output"
local summary = require "coord.diagnose.trace.summary"
local timeline = require "coord.diagnose.trace.timeline"

---As `simulator.run`.
---@param settings coord.SimSettings
---@return integer status
---@return coord.SimSummary?
---@return string? bound
return function(settings)
  local spool <close>, problem = io.tmpfile()
  if not spool then
    error(errors.new("io", "no temporary file could be made for the trace: " .. problem), 0)
  end
  local status, outcome, bound = engine.simulator().run(settings, spool, timeline.MOST_SPOOLED)
  local folder = outcome and outcome.run_dir or not outcome and settings.run_dir
  if not folder then
    return status, outcome, bound
  end
  local made, failure = timeline.new(folder, settings.hosts[1].name, 0)
  if made then
    local _, unwritten = spool:flush()
    local full = spool:seek() > timeline.MOST_SPOOLED - 1024
    spool:seek("set")
    while not made.full and made:take_from(spool) do
    end
    made.full, made.problem = made.full or full, made.problem or unwritten
  end
  local text = made and summary(made, { path = folder, shown = folder })
  output.say("%s", text or ("the trace cannot be written: " .. failure))
  return status, outcome, bound
end
