-- The command line. Each command is a module in this folder, with a `define` and a `run`.
local argparse = require "coord.argparse"
local engine = require "coord.engine"
local errors = require "coord.errors"

---@class coord.Command
---@field summary string
---@field define fun(command: table)
---@field run fun(options: table): integer
---@field separate? fun(argv: string[], takes_value: table<string, boolean>) ends its options

local COMMANDS = {
  "run",
  "exec",
  "check",
  "sim",
  "agent",
  "pool",
  "status",
  "why",
  "logs",
  "top",
  "web",
  "report",
  "stop",
  "ctl",
  "call",
  "load",
}
local WRONG_CALL = 2

---@param command table
---@return table<string, boolean>
local function options_with_values(command)
  local takes_value = {}
  for _, option in ipairs(command._options) do
    for _, spelling in ipairs(option._aliases) do
      takes_value[spelling] = option._maxargs > 0
    end
  end
  return takes_value
end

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
  parser:flag("--verbose", "Say more about what coord does."):target("verbose_first")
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
      if module.separate and name == argv[1] then
        module.separate(argv, options_with_values(command))
      end
    end
  end
  return parser
end

---The parser's complaint, with what may have been meant.
---@param problem string
---@param argv string[]
---@return string
local function explain(problem, argv)
  local file = problem:match("^unknown command '(.*%.lua)'")
  local command = not problem:find("^unknown command") and argv[1]:match("^%a+$")
  local key = (command == "run" or command == "check" or command == "sim")
    and problem:match("^unknown option '%-%-(.*)'$")
  local hint = file and ("; did you mean `coord run %s`?"):format(file) or ""
  if key then
    local value = ("\0" .. table.concat(argv, "\0")):match(
      "\0%-%-" .. key:gsub("%p", "%%%0") .. "=([^\0]*)"
    )
    hint = ("; for an argument of the script, write %s=%s"):format(key, value or "VALUE")
  end
  return ("%s%s (see `coord %s--help`)"):format(
    problem:gsub("\nDid you", "; did you"),
    hint,
    command and command .. " " or ""
  )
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
    io.stderr:write("coord: ", explain(options, argv), "\n")
    return WRONG_CALL
  end
  options.verbose = options.verbose or options.verbose_first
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
