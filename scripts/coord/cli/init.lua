-- The command line. Each command is a module in this folder, with a `define` and a `run`.
local argparse = require "coord.argparse"
local engine = require "coord.engine"
local errors = require "coord.errors"

---@class coord.Command
---@field summary string
---@field define fun(command: table)
---@field run fun(options: table): integer

local COMMANDS = { "run", "check", "status", "why", "logs", "stop", "ctl", "call", "load" }
local WRONG_CALL = 2

---@param argv string[]
---@return table
local function make_parser(argv)
  local parser = argparse(
    "coord",
    "Launches, connects and supervises the processes of a distributed experiment."
  )
  parser:command_target("command"):help_max_width(100):usage_max_width(100)
  parser:flag("--version", "Show the version and exit."):action(function()
    print("coord " .. engine.version)
    os.exit(0)
  end)
  parser:flag("--verbose", "Say more about what coord does.")
  local known = false
  for _, name in ipairs(COMMANDS) do
    known = known or name == argv[1]
  end
  for _, name in ipairs(COMMANDS) do
    if name == argv[1] or not known then -- the others need not be loaded
      local module = require("coord.cli." .. name) --[[@as coord.Command]]
      local command = parser:command(name, module.summary):help_max_width(100):usage_max_width(100)
      module.define(command)
      command:flag("--verbose", "Say more about what coord does.")
    end
  end
  return parser
end

---@param argv string[]
---@return integer status
return function(argv)
  local parser = make_parser(argv)
  if not argv[1] then
    io.stderr:write(parser:get_help(), "\n")
    return WRONG_CALL
  end
  local parsed, options = parser:pparse(argv)
  if not parsed then
    local help = argv[1]:find("^%a+$")
        and not options:find("^unknown command")
        and argv[1] .. " --help"
      or "--help"
    io.stderr:write(
      ("coord: %s (see `coord %s`)\n"):format(options:gsub("\nDid you", "; did you"), help)
    )
    return WRONG_CALL
  end
  local ran, status = pcall(require("coord.cli." .. options.command).run, options)
  if ran then
    return status
  elseif not errors.is(status) then
    error(status, 0)
  end
  io.stderr:write(
    "coord: ",
    status.message,
    "\n",
    status.traceback and status.traceback ~= "" and status.traceback .. "\n" or ""
  )
  return status.code == "invalid" and WRONG_CALL or 1
end
