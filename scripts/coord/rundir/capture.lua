-- What Lua code on the coordinator writes to its standard streams goes to the console and to
-- `logs/main.log`, in whole lines. So it keeps its place among the workers', and cannot block.
local capture = require "coord.runtime.capture"
local console = require "coord.rundir.console"
local directory = require "coord.rundir.directory"

local LOG = directory.log_name("main")

---@param where coord.Directory
---@return fun() release ends the unfinished lines, and gives the streams back
return function(where)
  local touched = false
  return capture {
    lines = function(stream, lines)
      if not touched then
        where:touch(LOG)
        touched = true
      end
      console.write(stream, lines)
      where:append(LOG, lines)
    end,
    redraw = function(stream, text)
      console.redraw(stream, "main", text)
    end,
  }
end
