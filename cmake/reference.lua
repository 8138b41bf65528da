-- A build step: writes the man page and the shells' completions from the command line's own parser.
--   coord check reference.lua folder=DIR
local coord = require "coord"

local args = coord.args { folder = "." }
local parser = require("coord.ui.cli.parser").new {}

---@param text string
---@return string
local function roff(text)
  return (text:gsub("[\\%-]", { ["\\"] = "\\e", ["-"] = "\\-" }):gsub("^[.']", "\\&%0"))
end

local PAGE = [[
.TH COORD 1 "" "coord @version@" "User Commands"
.nh
.ad l
.SH NAME
coord \- launch, connect and supervise the processes of a distributed experiment
.SH SYNOPSIS
.B coord
.I command
.RI [ option ...]
.SH DESCRIPTION
An experiment is a Lua script that declares groups of workers, which are Lua functions or any
commands.
.B coord run
starts them, on one host or many, gives them barriers, queues, calls and collectives, and
restarts them by the script's policies.
When a run seems stuck,
.B coord why
says who waits for whom.
.PP
Every command takes \fB\-\-help\fR and \fB\-\-verbose\fR.
.SH COMMANDS
@commands@
.SH EXIT STATUS
.TP
0
The run completed, or the command worked.
.TP
1
The run, or the command, failed.
.TP
2
A wrong call, a wrong script, or a plan that cannot fit.
.TP
128 + n
Signal n stopped the run.
.SH ENVIRONMENT
.TP
.B COORD_RUN_DIR
The run that a command attaches to when it is given none.
.TP
.B COORD_ACTOR_PYTHON
The interpreter with which an agent starts a pool's actors.
.TP
.B CUDA_VISIBLE_DEVICES
The GPUs that this host offers.
.TP
.B NO_COLOR
Turns colours off.
.SH FILES
.TP
.I runs/NAME\-TIME
A run's directory, with its logs, events, metrics and
.IR result.json .
.SH SEE ALSO
The manual and the examples, in
.I share/doc/coord
under the prefix where coord is installed.
]]

---@param lines string[]
---@param element table an argument or an option
local function describe(lines, element)
  local words = table.concat(element:_get_argument_list(), " ")
  if element._aliases then
    local spellings = table.concat(element._aliases, ", "):gsub(", [%w-]*_.*", "")
    words = ("%s %s"):format(spellings, words)
  end
  table.move({ ".TP", "\\fB" .. roff(words) .. "\\fR" }, 1, 2, #lines + 1, lines)
  lines[#lines + 1] = roff(element:_get_description())
end

---@return string
local function man_page()
  local lines = {}
  for _, command in ipairs(parser._commands) do
    lines[#lines + 1] = (".SS coord %s\n%s"):format(command._name, roff(command._description))
    for _, argument in ipairs(command._arguments) do
      describe(lines, argument)
    end
    for _, option in ipairs(command._options) do
      if not (option._hidden or option._name == "-h" or option._name == "--verbose") then
        describe(lines, option)
      end
    end
  end
  return (PAGE:gsub("@(%a+)@", { version = coord.version, commands = table.concat(lines, "\n") }))
end

for name, text in pairs {
  ["coord.1"] = man_page(),
  ["coord.bash"] = parser:get_bash_complete(),
  ["coord.zsh"] = parser:get_zsh_complete(),
  ["coord.fish"] = parser:get_fish_complete(),
} do
  local file = assert(io.open(args.folder .. "/" .. name, "w"))
  assert(file:write(text))
  assert(file:close())
end

return coord.experiment {}
