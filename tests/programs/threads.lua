-- Starts threads.c again and again, two processes at a time.
local coord = require "coord"

local args = coord.args { program = "", starts = 200 }

return coord.experiment {
  main = function(run)
    for start = 1, args.starts, 2 do
      local name = "start" .. start
      local env = { TSAN_OPTIONS = "atexit_sleep_ms=0 halt_on_error=1" }
      run:start(name, { count = 8, per_process = 4, cmd = { args.program }, env = env })
      run:wait(name)
    end
    return #run:workers()
  end,
}
