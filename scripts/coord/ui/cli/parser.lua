-- The commands and their options. Each is a module in this folder, with a `define` and a `run`.
local argparse = require "coord.argparse"
local engine = require "coord.engine"
local output = require "coord.runtime.output"
local tables = require "coord.runtime.tables"

local parsers = {}

---@class coord.Command
---@field summary string
---@field define fun(command: table)
---@field run fun(options: table): integer
---@field takes_rest? boolean its options end at its first argument

local COMMANDS = {
  "run",
  "exec",
  "check",
  "sim",
  "agent",
  "pool",
  "status",
  "why",
  "stack",
  "debug",
  "logs",
  "top",
  "web",
  "report",
  "stop",
  "ctl",
  "call",
  "load",
  "unload",
  "loads",
  "scale",
  "restart",
  "drain",
  "lua",
}

---Inserts `--` before a command's first argument, so that later words are not read as options.
---@param command table
---@param argv string[]
local function end_options(command, argv)
  local takes_value, at = {}, 2
  for _, option in ipairs(command._options) do
    for _, spelling in ipairs(option._aliases) do
      takes_value[spelling] = option._maxargs > 0
    end
  end
  while argv[at] and argv[at] ~= "--" and argv[at]:find("^%-") do
    at = at + (takes_value[argv[at]] and 2 or 1)
  end
  if argv[at] and argv[at] ~= "--" then
    table.insert(argv, at, "--")
  end
end

---Sets the width of a parser's help, and prints the help through `output`.
---@param parser table
---@return table parser
local function with_help(parser)
  return parser:help_max_width(100):usage_max_width(100):add_help {
    action = function()
      output.write(parser:get_help() .. "\n")
      os.exit(0)
    end,
  }
end

---@param word? string
---@return boolean
function parsers.is_command(word)
  return tables.find(COMMANDS, word) ~= nil
end

---A parser that knows the command which `argv` names, or else all of them.
---@param argv string[]
---@return table
function parsers.new(argv)
  local parser = argparse(
    "coord",
    "Launches, connects and supervises the processes of a distributed experiment."
  )
  with_help(parser):command_target("command")
  parser:flag("--version", "Show the version and exit."):action(function()
    output.line("coord %s", engine.version)
    os.exit(0)
  end)
  parser:flag("--verbose", "Say more about what coord does."):target("verbose_first")
  local known = parsers.is_command(argv[1])
  for _, name in ipairs(COMMANDS) do
    if name == argv[1] or not known then -- the others need not be loaded
      local module = require("coord.ui.cli." .. name) --[[@as coord.Command]]
      local command = with_help(parser:command(name, module.summary))
      module.define(command)
      command:flag("--verbose", "Say more about what coord does.")
      if module.takes_rest and name == argv[1] then
        end_options(command, argv)
      end
    end
  end
  return parser
end

return parsers
