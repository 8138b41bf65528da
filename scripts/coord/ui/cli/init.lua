-- The command line: parses the arguments, runs the command, and prints any error.
local errors = require "coord.runtime.errors"
local output = require "coord.runtime.output"
local parsers = require "coord.ui.cli.parser"

local WRONG_CALL = 2

---Adds a hint to an error of argparse's. Such an error has no code, but if it blames a word and has
---no suggestion of its own, it ends with that word in quotes.
---@param problem string
---@param argv string[]
---@return string
local function explain(problem, argv)
  local command = parsers.is_command(argv[1]) and argv[1]
  local blamed = problem:match("^[^']*'(.*)'$") or ""
  local file = not command and blamed:match("^[^-].*%.lua$")
  local key = (command == "run" or command == "check" or command == "sim")
    and blamed:match("^%-%-([^']*)$")
  local hint = file and ("; did you mean `coord run %s`?"):format(file) or ""
  if key then
    local value = ("\0" .. table.concat(argv, "\0")):match(
      "\0%-%-" .. key:gsub("%p", "%%%0") .. "=([^\0]*)"
    )
    hint = ("; for an argument of the script, write %s=%s"):format(key, value or "VALUE")
  end
  return ("%s%s (see `coord %s--help`)"):format(
    problem:gsub("\n(%u)", function(initial)
      return "; " .. initial:lower()
    end),
    hint,
    command and command .. " " or ""
  )
end

---@param argv string[]
---@return integer status
local function perform(argv)
  local parser = parsers.new(argv)
  if not argv[1] then
    io.stderr:write(parser:get_help(), "\n")
    return WRONG_CALL
  end
  local parsed, options = parser:pparse(argv)
  if not parsed then
    output.say("%s", explain(options, argv))
    return WRONG_CALL
  end
  options.verbose = options.verbose or options.verbose_first
  return require("coord.ui.cli." .. options.command).run(options)
end

---@param argv string[]
---@return integer status
return function(argv)
  local ran, status = pcall(perform, argv)
  if ran then
    return status
  elseif not errors.is(status) then
    error(status, 0)
  end
  local problem = status --[[@as coord.Error]]
  local traceback = (problem.traceback or "") ~= "" and "\n" .. problem.traceback or ""
  output.say("%s%s", problem.message, traceback)
  return problem.code == "invalid" and WRONG_CALL or 1
end
