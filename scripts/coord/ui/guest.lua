-- Shared by the commands that attach to a run: finding it, joining it as a guest, and printing.
local activity = require "coord.agent.activity"
local columns = require "coord.runtime.columns"
local directory = require "coord.rundir.directory"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local json = require "coord.json"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local output = require "coord.runtime.output"
local ownership = require "coord.rundir.ownership"
local process = require "coord.runtime.process"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local guest = {}

local JOIN_WITHIN, APPEAR_WITHIN = 10, 30
-- How long to wait for a run that cannot be joined, in case it is about to end.
local ENDING_WITHIN = 1

---@class coord.GuestOptions
---@field run_dir? string
---@field join? string
---@field token_file? string
---@field json? boolean

---@param command table
function guest.define(command)
  command
    :option("--run-dir", "The run's directory; by default that of your one live run.")
    :argname("DIR")
  command:option("--join", "Where the run listens, in place of --run-dir."):argname("HOST:PORT")
  command:option("--token-file", "With --join: a copy of the run's."):argname("F")
  command:flag("--json", "Print JSON.")
end

---The directories of this user's live runs, and the process ids of other users'.
---@return table<string, true> own
---@return table<integer, true> foreign
local function live_runs()
  local _, me = sys.identity()
  local pattern = "@" .. directory.BEACON:gsub("%-", "%%-"):gsub("%%d", "(%%d+)")
  local own, foreign = {}, {}
  for _ = 1, 2 do -- a reading can skip a line when other sockets close meanwhile
    for user, pid, descriptor in (files.read("/proc/net/unix") or ""):gmatch(pattern) do
      local path = tonumber(user) == me and sys.realpath(("/proc/%s/fd/%s"):format(pid, descriptor))
      if path then
        own[path] = true
      elseif tonumber(user) ~= me then
        foreign[tonumber(pid)] = true
      end
    end
  end
  return own, foreign
end

---@param name string
---@return string?
local function setting(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---The user's one live run, among those below the folder COORD_RUNS if that is set.
---@return string
local function only_run()
  local folder, found = setting("COORD_RUNS"), {}
  local root = folder and (sys.realpath(folder) or folder) or "/"
  for _, path in ipairs(errors.names((live_runs()))) do
    found[#found + 1] = files.below(root, path) and path
  end
  if #found == 0 then
    errors.raise(
      "invalid",
      "you have no live run %s; for one that has ended, give its --run-dir",
      folder and ("below %s (COORD_RUNS)"):format(folder) or "on this host"
    )
  elseif #found > 1 then
    errors.raise(
      "invalid",
      "you have %d live runs; choose one with --run-dir:\n  %s",
      #found,
      table.concat(found, "\n  ")
    )
  end
  return found[1]
end

---The directory of the run that the options or the environment name.
---@param options coord.GuestOptions
---@return string? path nil with --join
function guest.directory(options)
  if options.join and options.run_dir then
    errors.raise("invalid", "give either --run-dir or --join, not both")
  elseif (options.join == nil) ~= (options.token_file == nil) then
    errors.raise("invalid", "--join and --token-file go together")
  elseif options.join then
    return nil
  end
  local path = options.run_dir or setting("COORD_RUN_DIR")
  local recorded = path and (sys.stat(path .. "/run.json") or sys.stat(path .. "/events.jsonl"))
  if path and not (recorded or guest.is_live(path)) then
    errors.raise("invalid", "%s is not a run directory", path)
  end
  return path or only_run()
end

---@param pid any
---@param path string? as from realpath
---@return boolean
local function holds_open(pid, path)
  local folder = math.type(pid) == "integer" and ("/proc/%d/fd/"):format(pid)
  for _, descriptor in ipairs(path and folder and sys.list(folder) or {}) do
    if sys.realpath(folder .. descriptor) == path then
      return true
    end
  end
  return false
end

---Whether a live run owns the directory. This takes no lock, so it cannot make a new run fail.
---@param path string
---@return boolean
function guest.is_live(path)
  local wanted, pid = sys.realpath(path), (directory.read(path .. "/live.json", true) or {}).pid
  if holds_open(pid, wanted) then
    return true
  end
  local own, foreign = live_runs()
  if foreign[pid or false] then
    errors.raise("denied", "the run in %s belongs to another user", path)
  end
  return own[wanted or false] or false
end

---Whether a run that could not be joined has ended, or does so in a moment.
---@param path string
---@param within? number
---@return boolean
function guest.has_ended(path, within)
  local deadline = engine.now() + (within or ENDING_WITHIN)
  while guest.is_live(path) do
    if engine.now() > deadline then
      return false
    end
    sys.pause(0.01) -- its agent has gone, and it is writing its result
  end
  return true
end

---The outcome of a run that cannot be joined, from its `result.json`. With no such file the run was
---killed, or else it is running on another host or in a simulation.
---@param path string
---@return table
function guest.outcome(path)
  local unfinished = ownership.is_locked(path) and "running" or "killed"
  local result = directory.read(path .. "/result.json") or { status = unfinished }
  result.format = directory.FORMAT
  result.name = result.name or (directory.read(path .. "/run.json") or {}).name or path
  result.workers = result.workers or tables.list()
  return result
end

---Prints the outcome as JSON. `result.json` is copied as text, since decoding would drop its nulls.
---@param path string
function guest.print_outcome(path)
  local outcome = guest.outcome(path)
  local text = files.read(path .. "/result.json") or json.encode(outcome, true) .. "\n"
  output.write(output.escape_json(text))
end

---A run's name, status and cause, as the first lines of a report.
---@param report table
---@return string[]
function guest.heading(report)
  local lines = {
    ("%s: %s%s"):format(
      report.name,
      report.status,
      report.seconds and ", " .. names.duration(report.seconds) or ""
    ),
  }
  if type(report.cause) == "table" and report.cause.worker then
    local cause = ("cause: %s: %s"):format(report.cause.worker, report.cause.message)
    for line in columns.clean_message(cause):gmatch("[^\n]+") do
      lines[#lines + 1] = line
    end
  end
  if report.victims and report.victims[1] then
    lines[#lines + 1] = "failed because of it: " .. names.brief(report.victims)
  end
  return lines
end

---Joins the run.
---@param options coord.GuestOptions
---@param path string? as from `guest.directory`
function guest.connect(options, path)
  if not path then
    local token_file = options.token_file
    return engine.connect { address = options.join, token_file = token_file, timeout = JOIN_WITHIN }
  end
  local deadline = engine.now() + APPEAR_WITHIN
  local live = directory.read(path .. "/live.json")
  while not live and guest.is_live(path) and engine.now() < deadline do
    sys.pause(0.01) -- its agent has yet to join
    live = directory.read(path .. "/live.json")
  end
  if not guest.is_live(path) and guest.outcome(path).status == "running" then
    local text =
      "the run in %s is on another host, or is a simulation; reach a real one with --join"
    error(errors.new("denied", text:format(path)), 0)
  elseif not guest.is_live(path) then
    error(errors.new("not_found", ("the run in %s has ended"):format(path)), 0)
  elseif not live then
    error(errors.new("timeout", ("the run in %s has not started its agent"):format(path)), 0)
  elseif (activity({ main = live.pid }).main or {}).state == "T" then
    errors.raise(
      "io",
      "the run in %s is suspended, as by Ctrl-Z; `kill -CONT %d` lets it go on",
      path,
      live.pid
    )
  end
  engine.connect { address = live.address, token_file = live.token_file, timeout = JOIN_WITHIN }
end

---Joins the run, runs `body` as a task, and returns its result.
---@param options coord.GuestOptions
---@param path string? as from `guest.directory`
---@param body fun(): integer
---@return integer status
function guest.attach(options, path, body)
  guest.connect(options, path)
  local status = process.run(body)
  engine.close()
  return status or 1
end

---Makes a call, and tells the user if the answer takes long.
---@param worker string
---@param method string
---@param args any
---@param timeout? number
---@return any
function guest.call(worker, method, args, timeout)
  local began, shown, terminal = engine.now(), false, (sys.stat(2) or {}).terminal
  local call = ops.rpc.call(worker, method, args, { async = true, timeout = timeout })
  while not future.gather({ call }, 1, 1) do
    local seconds = engine.now() - began
    if terminal then
      io.stderr:write(("\r\27[Kcoord: waiting for an answer (%.0f s)"):format(seconds))
      shown = true
    elseif not shown and seconds > 10 then
      output.say("still waiting for %s to answer '%s'", worker, method)
      shown = true
    end
  end
  io.stderr:write(terminal and shown and "\r\27[K" or "")
  local answered, value = pcall(call.wait, call)
  if not answered then
    -- An unknown worker or method is a usage error, and gets that exit status.
    error(errors.is(value, "not_found") and errors.new("invalid", value.message) or value, 0)
  end
  return value
end

---Joins the run, asks the coordinator for a report, and prints its text or else the rest as JSON.
---@param options table
---@param path? string
---@param method string
---@param question any
---@return integer status
function guest.show_report(options, path, method, question)
  return guest.attach(options, path, function()
    local report = guest.call("main", method, question)
    if options.json then
      report.format, report.status, report.text = directory.FORMAT, "running", nil
      output.json(report)
    else
      output.write(report.text .. "\n")
    end
    return 0
  end)
end

---Joins the run, gives the coordinator one order, and prints the answer.
---@param options coord.GuestOptions
---@param method string without "coord."
---@param order any
---@param lines_of fun(answer: table): string[] what is printed without --json
---@return integer status
function guest.order(options, method, order, lines_of)
  return guest.attach(options, guest.directory(options), function()
    local answer = guest.call("main", "coord." .. method, order)
    if options.json then
      answer.format = directory.FORMAT
      output.json(answer)
    else
      output.lines(lines_of(answer))
    end
    return 0
  end)
end

---@param text? string
---@return any
function guest.parse_json(text)
  if text == nil then
    return nil
  end
  local parsed, value = pcall(json.decode, text, true)
  if not parsed then
    errors.raise(
      "invalid",
      "the arguments are %s; a string needs its quotes, as in '\"text\"'",
      value.message
    )
  end
  return value
end

---@param text string
---@return number? seconds
---@return string? problem
function guest.seconds(text)
  local seconds = tonumber(text)
  if seconds and seconds >= 0 then
    return seconds
  end
  return nil, ("--timeout takes a number of seconds, not '%s'"):format(text)
end

return guest
