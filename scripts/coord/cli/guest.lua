-- What the commands that attach to a run share: finding it, joining it as a guest, and printing.
local directory = require "coord.run.directory"
local engine = require "coord.engine"
local errors = require "coord.errors"
local files = require "coord.files"
local future = require "coord.future"
local json = require "coord.json"
local ops = require "coord.ops"
local process = require "coord.process"
local sys = require "coord.sys"

local guest = {}

local JOIN_WITHIN, APPEAR_WITHIN = 10, 5

---@param command table
function guest.define(command)
  command
    :option("--run-dir", "The run's directory; by default that of your one live run.")
    :argname("DIR")
  command:flag("--json", "Print JSON.")
end

---The directories of this user's live runs, and the process ids of other users'.
---@return string[] own
---@return table<integer, true> foreign
local function live_runs()
  local _, me = sys.identity()
  local pattern = "@" .. directory.BEACON:gsub("%-", "%%-"):gsub("%%d", "(%%d+)")
  local own, foreign = {}, {}
  for user, pid, descriptor in (files.read("/proc/net/unix") or ""):gmatch(pattern) do
    if tonumber(user) == me then
      own[#own + 1] = sys.realpath(("/proc/%s/fd/%s"):format(pid, descriptor))
    else
      foreign[tonumber(pid)] = true
    end
  end
  table.sort(own)
  return own, foreign
end

---@param options { run_dir: string? }
---@return string
function guest.directory(options)
  if
    options.run_dir
    and not (sys.stat(options.run_dir .. "/run.json") or guest.is_live(options.run_dir))
  then
    errors.raise("invalid", "%s is not a run directory", options.run_dir)
  elseif options.run_dir then
    return options.run_dir
  end
  local found = live_runs()
  if #found == 0 then
    errors.raise(
      "invalid",
      "you have no live run on this host; for one that has ended, give its --run-dir"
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

---Whether a run holds the directory. Asking takes no lock, so it cannot turn a new run away.
---@param path string
---@return boolean
function guest.is_live(path)
  local wanted, own, foreign = sys.realpath(path), live_runs()
  for _, found in ipairs(own) do
    if found == wanted then
      return true
    end
  end
  if next(foreign) and foreign[(directory.read(path .. "/live.json") or {}).pid or false] then
    errors.raise("denied", "the run in %s belongs to another user", path)
  end
  return false
end

---Joins the run in `path`, and returns what `body` does as a task.
---@param path string
---@param body fun(): integer
---@return integer status
function guest.attach(path, body)
  local deadline = engine.now() + APPEAR_WITHIN
  local live = directory.read(path .. "/live.json")
  while not live and guest.is_live(path) and engine.now() < deadline do
    sys.pause(0.01) -- its agent has yet to join
    live = directory.read(path .. "/live.json")
  end
  if not live or not guest.is_live(path) then
    error(errors.new("not_found", ("the run in %s has ended"):format(path)), 0)
  end
  engine.connect { address = live.address, token_file = live.token_file, timeout = JOIN_WITHIN }
  local status = process.run(body)
  engine.close()
  return status or 1
end

---Makes a call, and on a terminal shows that it is taking long.
---@param worker string
---@param method string
---@param args any
---@param timeout? number
---@return any
function guest.call(worker, method, args, timeout)
  local began, shown = engine.now(), false
  local call = ops.rpc.call(worker, method, args, { async = true, timeout = timeout })
  while not future.gather({ call }, 1, 1) do
    if (sys.stat(2) or {}).terminal then
      shown = io.stderr:write(
        ("\r\27[Kcoord: waiting for an answer (%.0f s)"):format(engine.now() - began)
      ) and true
    elseif not shown and engine.now() - began > 10 then
      shown = io.stderr:write(("coord: still waiting for %s to answer\n"):format(worker))
        and "plain"
    end
  end
  io.stderr:write(shown == true and "\r\27[K" or "")
  return call:wait()
end

---@param text? string
---@return any
function guest.parse_json(text)
  if text == nil then
    return nil
  end
  local parsed, value = pcall(json.decode, text)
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

---@param value any
function guest.print_json(value)
  print(json.encode(value, true))
end

return guest
