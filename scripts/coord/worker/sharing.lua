-- One of several Lua workers in a process, each with its own state. They share the standard
-- streams, so every line is prefixed with a mark of the worker's rank, which rundir/output.lua
-- removes.
local capture = require "coord.runtime.capture"
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"

local STREAMS = { [0] = io.stdout, io.stderr }

return function()
  local mark = ("\30%s\31"):format(engine.self():match("%d+$"))
  local write, exit = io.stdout.write, os.exit
  local release = capture {
    lines = function(stream, lines)
      write(STREAMS[stream], mark .. lines:sub(1, -2):gsub("\n", "\n" .. mark) .. "\n")
    end,
    redraw = function(stream, text)
      write(STREAMS[stream], mark .. text .. "\r"):flush()
    end,
  }
  rawset(os, "exit", function(status)
    future.shielded(ops.worker.report, "exiting")
    release()
    exit(status)
  end)
  require("coord.worker")(nil, true)
  release()
end
