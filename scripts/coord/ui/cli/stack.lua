local directory = require "coord.rundir.directory"
local files = require "coord.runtime.files"
local guest = require "coord.ui.guest"
local output = require "coord.runtime.output"

local stack = { summary = "Show the stack of every thread of the workers, like ones once." }

---@param command table
function stack.define(command)
  command:argument("selector", "Which workers; by default all."):args("?")
  guest.define(command)
end

---A run that has ended has the stacks that were kept at its failures.
---@param path string
---@param as_json? boolean
local function show_kept(path, as_json)
  local outcome = guest.outcome(path)
  local text = files.read(path .. "/" .. directory.STACKS) or "no stacks were kept\n"
  if as_json then
    return output.json { format = directory.FORMAT, status = outcome.status, text = text }
  end
  output.lines(guest.heading(outcome))
  for line in text:gmatch("([^\n]*)\n") do
    output.lines { line }
  end
end

---@param options table
---@return integer
function stack.run(options)
  local path = guest.directory(options)
  if path and not guest.is_live(path) then
    show_kept(path, options.json)
    return 0
  end
  return guest.show_report(options, path, "coord.stack", options.selector)
end

return stack
