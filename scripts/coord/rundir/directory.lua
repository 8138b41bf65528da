-- The run directory: one live run holds it at a time. A failure to write never stops the run: the
-- lines are kept for later. Nothing of an earlier run is changed until this one begins.
-- docs/formats.md describes its files.
local backlog = require "coord.rundir.backlog"
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local json = require "coord.json"
local ownership = require "coord.rundir.ownership"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local directory = {}

directory.FORMAT = 1
directory.KEYS = "keys.sqlite"
directory.STACKS = "stacks.txt"
directory.TRACE = { "trace.json", "trace-summary.json" }
-- The name by which a live run is found: its user, its process and its descriptor of the directory.
-- It is an abstract socket's, so the system forgets it however the run ends.
directory.BEACON = "coord-run:%d:%d:%d"

local TENSORS = "result-tensors"
-- This file exists while a run that has not begun holds the directory of an earlier one.
local WAITING = "/.coord-waiting"

-- What a fresh start moves aside, to `earlier/N`. Logs stay, and grow. `run.json` goes last, as it
-- says whose the others are.
local OF_ONE_RUN = {
  "result.json",
  TENSORS,
  "events.jsonl",
  "metrics.jsonl",
  "report.html",
  directory.STACKS,
  directory.TRACE[1],
  directory.TRACE[2],
  directory.KEYS,
  directory.KEYS .. "-journal",
  "run.json",
}
local WRITTEN = { "live.json", ".projects", table.unpack(OF_ONE_RUN) }

-- Room that is kept for `result.json`, should the logs fill the disk.
local RESERVE = 64 << 10
local MOST_READ = 16 << 20
local GONE = { [2] = "ENOENT", [116] = "ESTALE" }

---@class coord.Directory
---@field path string absolute
---@field shown string as the user would write it
---@field lock? coord.Lock
---@field handle string a path through its descriptor, which never leads to another run's directory
---@field used boolean it held an earlier run when it was taken
---@field about? table what `run.json` says, once the run has begun
---@field early table[] the records from before then, each with the name of its file
---@field live? table what `live.json` says
---@field beacon? integer
---@field reserve? integer a file with no name
---@field resumed boolean
---@field backlogs table<string, coord.Backlog> one for the logs, and one for each other file
---@field appender coord.Appender
---@field lost table<string, integer> lines that never could be written, by backlog
---@field problem? string why
---@field torn table<string, true> files that end in the middle of a line
local Directory = {}
Directory.__index = Directory

---Reads a JSON file's text, or one line of a record. Raises if it is from a newer release.
---@param text string
---@param path string
---@return table? content nil if it is damaged
function directory.parse(text, path)
  local parsed, content = pcall(json.decode, text)
  if not parsed or type(content) ~= "table" or math.type(content.format) ~= "integer" then
    return nil
  elseif content.format > directory.FORMAT then
    errors.raise(
      "invalid",
      "%s has format %d, from a newer release; this one reads format %d",
      path,
      content.format,
      directory.FORMAT
    )
  end
  return content
end

---Reads one of the directory's JSON files. Raises if it is damaged or from a newer release.
---@param path string
---@param lenient? boolean one that is damaged counts as missing
---@return table? content nil if there is no such file
function directory.read(path, lenient)
  local text = files.read(path)
  local content = text and directory.parse(text, path)
  if text and not content and not lenient then
    errors.raise("invalid", "%s is damaged, or was not written by coord", path)
  end
  return content
end

---Up to `limit` bytes of a log or of a record, and the size of all of it. One that is not there is
---empty.
---@param path string the directory
---@param name string
---@param offset integer
---@param limit integer
---@return { text: string, size: integer }
function directory.range(path, name, offset, limit)
  if not (name:find("^logs/[^/%z]+%.log$") or name:find("^[%l-]+%.jsonl?$")) then
    errors.raise("invalid", "'%s' is not one of a run's logs or records", name)
  end
  local is_earlier = sys.stat(path .. WAITING) and ownership.is_locked(path)
  local file <close> = not is_earlier and io.open(path .. "/" .. name, "rb") or nil
  local size = file and file:seek("end") or 0
  local wanted = math.min(limit, size - offset, MOST_READ)
  local text = file and wanted > 0 and file:seek("set", offset) and file:read(wanted)
  return { text = text or "", size = size }
end

---The workers that have a log.
---@param path string the directory
---@return string[]
function directory.logs(path)
  return tables.map(sys.list(path .. "/logs") or {}, function(file)
    local stem = file:match("^(.*)%.log$")
    return stem and (stem:gsub("%.(%d+)$", "/%1"):gsub("%.(spare%d+)$", "/%1"))
  end)
end

---Makes a new directory, named after the experiment and the time.
---@param parent string
---@param name string the experiment's
---@return string
function directory.make(parent, name)
  local short = #name > 200 and name:sub(1, 201):gsub("[^\x80-\xbf]?[\x80-\xbf]*$", "") or name
  local stem = ("%s/%s-%s"):format(parent, short:gsub("[/%c]", "_"), os.date("%Y%m%d-%H%M%S"))
  local made, problem = files.make_folders(parent)
  for count = 1, made and 10000 or 0 do
    local path = count == 1 and stem or ("%s-%d"):format(stem, count)
    made, problem = sys.mkdir(path)
    if made then
      return path
    elseif not sys.stat(path) then
      break
    end
  end
  local text = "the run directory cannot be made: %s; choose another with --run-dir"
  error(errors.new("invalid", text:format(problem)), 0)
end

---@param names string[]
function Directory:move_earlier_aside(names)
  local number, folder = 1, nil
  while sys.stat(("%s/earlier/%d"):format(self.path, number)) do
    number = number + 1
  end
  for _, name in ipairs(names) do
    if sys.stat(self.path .. "/" .. name) then
      folder = folder or ("%s/earlier/%d"):format(self.path, number)
      files.make_folders(folder)
      local moved, problem = os.rename(self.path .. "/" .. name, folder .. "/" .. name)
      if not moved then
        errors.raise("invalid", "the run directory cannot be used again: %s", problem)
      end
    end
  end
end

---Raises unless a run may write in the directory.
---@param path string
---@param name string the experiment's
---@param resume boolean
local function check_usable(path, name, resume)
  local earlier = resume and directory.read(path .. "/run.json")
  if earlier and earlier.name ~= name then
    errors.raise(
      "invalid",
      "%s holds the experiment '%s', and cannot be resumed as '%s'",
      path,
      earlier.name,
      name
    )
  end
  local names = {}
  for _, each in ipairs(ownership.is_used(path) and {} or WRITTEN) do
    -- Keys that were copied here to be resumed are checked as they are loaded.
    names[#names + 1] = not (resume and each:find(directory.KEYS, 1, true)) and each or nil
  end
  local taken = names[1] and ownership.first_taken(path, names)
  if taken then
    errors.raise(
      "invalid",
      "%s is not a run directory, and a run would write over its %s: choose another with --run-dir",
      path,
      taken
    )
  end
end

---@param path string
---@param lock coord.Lock
function Directory:hold(path, lock)
  self:release()
  self.lock, self.handle = lock, "/proc/self/fd/" .. lock.folder
  self.path, self.shown = sys.realpath(path) or path, path
end

---Lets this user's commands find the run.
function Directory:advertise()
  local pid, user = sys.identity()
  if self.live then
    self:write("live.json", json.encode(self.live) .. "\n")
  else
    os.remove(self.handle .. "/live.json")
  end
  self.beacon = self.beacon or sys.claim(directory.BEACON:format(user, pid, self.lock.folder))
end

---Takes a directory for a run, changing no earlier run's files. Raises if it cannot be used.
---@param path string?
---@param name string the experiment's
---@param resume boolean
---@return coord.Directory
function directory.take(path, name, resume)
  if resume and not path then
    errors.raise("invalid", "--resume needs the --run-dir of the run to go on with")
  elseif path == "" then
    errors.raise("invalid", "--run-dir was given an empty name")
  end
  path = path or directory.make("runs", name)
  if not ownership.is_locked(path) then
    check_usable(path, name, resume) -- so that one that is refused gets no lock file
  end
  local lock = ownership.lock(path)
  local usable, problem = pcall(check_usable, path, name, resume)
  if not usable then
    ownership.unlock(lock)
    error(problem, 0)
  end
  local self = { resumed = resume, used = ownership.is_used(path), lost = {}, backlogs = {} }
  function self.appender(file, text)
    return Directory.try_append(self, file, text)
  end
  self.early, self.torn = {}, {}
  setmetatable(self, Directory):hold(path, lock)
  return self
end

---Has readers pass over the earlier run's records, until this one begins.
function Directory:postpone()
  files.replace(self.handle .. WAITING, "")
  self:advertise()
end

---@param name string
---@param text string
---@param options? { sync: boolean? }
---@return boolean? written
---@return string? problem
function Directory:write(name, text, options)
  local written, problem = files.replace(self.handle .. "/" .. name, text, options)
  return written, problem and ("%s/%s: %s"):format(self.shown, name, problem:match("[^:]*$"):sub(2))
end

---@param written boolean?
---@param problem string?
local function check_written(written, problem)
  if not written then
    errors.raise("invalid", "the run directory cannot be written: %s", problem)
  end
end

---Removes the last run's `result.json`, and the files of tensors that it names.
function Directory:remove_result()
  local path, has_tensors = self.path .. "/result.json", sys.stat(self.path .. "/" .. TENSORS)
  local text = has_tensors and files.read(path) or ""
  for number in text:gmatch('\n *"file": "result%-tensors/(%d+)%.bin"') do
    os.remove(("%s/%s/%s.bin"):format(self.path, TENSORS, number))
  end
  os.remove(self.path .. "/" .. TENSORS) -- if it is empty
  os.remove(path)
end

---A `result.json` that a worker or the user has put there is kept, under another name.
function Directory:spare_foreign_result()
  local path = self.handle .. "/result.json"
  local aside = sys.stat(path) and not ownership.is_own_result(path) and files.set_aside(path)
  if aside then
    local text = "%s had a result.json that coord did not write; it is now %s"
    console.say(text, self.shown, aside:match("[^/]*$"))
  end
end

---Makes the directory ready, but for the durable keys of a run that is resumed.
---@param about table for `run.json`
function Directory:begin(about)
  about.format = directory.FORMAT
  self:advertise()
  check_written(files.make_folders(self.path .. "/logs"))
  check_written(self:write(".coord-run", json.encode(about, true) .. "\n"))
  if self.resumed then
    self:spare_foreign_result()
    self:remove_result()
  else
    self:move_earlier_aside(OF_ONE_RUN)
  end
  check_written(os.rename(self.path .. "/.coord-run", self.path .. "/run.json"))
  os.remove(self.path .. WAITING)
  self.about = about
  self:touch("events.jsonl")
  self:touch("metrics.jsonl")
  self.reserve = sys.open(self.path .. "/.coord-reserve", "append")
  if self.reserve then
    os.remove(self.path .. "/.coord-reserve")
    sys.write(self.reserve, ("\0"):rep(RESERVE))
  end
  self:record("events.jsonl", {
    event = "run",
    status = "started",
    name = about.name,
    resumed = self.resumed,
  })
  for _, each in ipairs(self.early) do
    self:record(each[1], each[2])
  end
  self.early = {}
end

---Makes a removed directory again: in its place, or beside it if that has been taken.
function Directory:make_again()
  local removed, place = self.shown, self.path
  for count = 1, 100 do
    local path = count == 1 and place or ("%s-%d"):format(place, count)
    local locked, lock = false, nil
    if not ownership.first_taken(path, WRITTEN) then
      locked, lock = pcall(ownership.lock, path)
    end
    if locked then
      self:hold(path, lock --[[@as coord.Lock]])
      self.shown, self.torn = count == 1 and removed or path, {}
      self:write("run.json", json.encode(self.about, true) .. "\n")
      self:advertise()
      local text = "%s has been removed, with all that the run had saved there; the rest goes to %s"
      return console.say(text, removed, self.shown)
    end
  end
end

---Follows a directory that has been moved, and makes again what has been removed.
function Directory:repair()
  local place = sys.realpath(self.handle)
  if not place then
    self:make_again()
  elseif place ~= self.path then
    self.path, self.shown = place, place
  end
  sys.mkdir(self.handle .. "/logs")
end

---Makes sure that a file of lines is there, and that the next line will begin on its own.
---@param name string
function Directory:touch(name)
  local file <close> = io.open(self.handle .. "/" .. name, "a+b")
  self.torn[name] = file and file:seek("end", -1) and file:read(1) ~= "\n" or nil
end

---@param name string
---@param lines string
---@return integer bytes of them that have been written
function Directory:try_append(name, lines)
  local file, problem, number = sys.open(self.handle .. "/" .. name, "append")
  if GONE[number or false] then
    self:repair()
    file, problem = sys.open(self.handle .. "/" .. name, "append")
  end
  local start = self.torn[name] and "\n" or ""
  local written, reached = nil, 0 ---@type integer?, integer?
  if file then
    written, problem, reached = sys.write(file, start .. lines)
    sys.close(file)
  end
  reached = written and #start + #lines or reached or 0
  self.torn[name] = reached == 0 and self.torn[name] or nil
  if not written then
    local reason = tostring(problem):match("[^: ][^:]*$")
    if not self.problem then
      console.say("%s/%s cannot be written: %s", self.shown, name, reason)
    end
    self.problem = reason
  end
  return math.max(reached - #start, 0)
end

---Logs share one backlog, so that a flood of output takes no room from the records.
---@param name string
---@param lines string
function Directory:append(name, lines)
  local kind = name:match("^[^/]*")
  self.backlogs[kind] = self.backlogs[kind] or backlog.new()
  self.backlogs[kind]:write(name, lines, self.appender)
end

---@param name "events.jsonl" | "metrics.jsonl"
---@param record table
function Directory:record(name, record)
  if not self.about then
    return table.insert(self.early, { name, record })
  end
  record.format, record.time = directory.FORMAT, math.floor(sys.time() * 1e5) / 1e5
  self:append(name, json.encode(record) .. "\n")
end

---@param worker string
---@return string
function directory.log_name(worker)
  return ("logs/%s.log"):format((worker:gsub("/", ".")))
end

---Lets this user's commands join the run.
---@param address string
---@param token_file string
---@param listen? string where other hosts join
function Directory:publish(address, token_file, listen)
  local live =
    { format = directory.FORMAT, address = address, token_file = token_file, pid = sys.identity() }
  live.listen = listen
  self.live = live
  self:advertise()
end

---Writes `result.json`, and a file for each large tensor in it. A run that never began has none.
---@param result table
---@return string? problem
function Directory:finish(result)
  result.format, self.live = directory.FORMAT, nil
  os.remove(self.handle .. "/live.json")
  os.remove(self.handle .. WAITING)
  if not self.about then
    return nil
  end
  for _, kind in ipairs { "metrics.jsonl", "events.jsonl", "logs" } do -- the most precious first
    self.lost[kind] = self.backlogs[kind] and self.backlogs[kind]:finish(self.appender)
  end
  if self.reserve then
    sys.close(self.reserve)
    self.reserve = nil
  end
  self:repair()
  if not sys.stat(self.handle .. "/run.json") then
    self:write("run.json", json.encode(self.about, true) .. "\n")
  end
  local count, unstored = 0, nil
  local text = json.encode(result, true, function(bytes)
    local name
    repeat -- a worker may have put a file of its own there
      count = count + 1
      name = ("%s/%d.bin"):format(TENSORS, count)
    until not sys.stat(self.handle .. "/" .. name)
    sys.mkdir(self.handle .. "/" .. TENSORS)
    local written, problem = self:write(name, bytes, { sync = true })
    unstored = unstored or problem
    return written and name or nil
  end)
  self:spare_foreign_result()
  return select(2, self:write("result.json", text .. "\n", { sync = true })) or unstored
end

---Lets another run have the directory, while this process lives on.
function Directory:release()
  for _, field in ipairs { "reserve", "beacon" } do
    if self[field] then
      sys.close(self[field])
      self[field] = nil
    end
  end
  if self.lock then
    ownership.unlock(self.lock)
    self.lock = nil
  end
end

return directory
