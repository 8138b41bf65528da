-- The run directory: held by one live run at a time, and never a reason to stop one. What cannot be
-- written is counted, and said. docs/formats.md describes its files.
local errors = require "coord.errors"
local files = require "coord.files"
local json = require "coord.json"
local sys = require "coord.sys"

local directory = {}

directory.FORMAT = 1
directory.KEYS = "keys.sqlite"
directory.TRACE = { "trace.json", "trace-summary.json" }
-- The name by which a live run is found: its user, its process and its descriptor of the directory.
-- It is an abstract socket's, so the system forgets it however the run ends.
directory.BEACON = "coord-run:%d:%d:%d"

-- What a fresh start moves aside, to `earlier/N`. Logs stay, and grow. `run.json` goes last, as it
-- says whose the others are.
local OF_ONE_RUN = {
  "result.json",
  "events.jsonl",
  "metrics.jsonl",
  "report.html",
  directory.TRACE[1],
  directory.TRACE[2],
  directory.KEYS,
  directory.KEYS .. "-journal",
  "run.json",
}

-- Room that is kept for `result.json`, should the logs fill the disk.
local RESERVE = 64 << 10
local MOST_READ = 16 << 20

---@class coord.Directory
---@field path string absolute
---@field shown string as the user would write it
---@field lock integer
---@field beacon? integer
---@field reserve? integer a file with no name
---@field resumed boolean
---@field lost integer lines that could not be written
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
  local file <close> = io.open(path .. "/" .. name, "rb")
  local size = file and file:seek("end") or 0
  local wanted = math.min(limit, size - offset, MOST_READ)
  local text = file and wanted > 0 and file:seek("set", offset) and file:read(wanted)
  return { text = text or "", size = size }
end

---The workers that have a log.
---@param path string the directory
---@return string[]
function directory.logs(path)
  local workers = {}
  for _, file in ipairs(sys.list(path .. "/logs") or {}) do
    local stem = file:match("^(.*)%.log$")
    workers[#workers + 1] = stem and stem:gsub("%.(%d+)$", "/%1")
  end
  return workers
end

---@param name string the experiment's
---@return string
local function make_default(name)
  local short = #name > 200 and name:sub(1, 201):gsub("[^\x80-\xbf]?[\x80-\xbf]*$", "") or name
  local stem = ("runs/%s-%s"):format(short:gsub("[/%c]", "_"), os.date("%Y%m%d-%H%M%S"))
  local made, problem = files.make_folders("runs")
  for count = 1, made and 10000 or 0 do
    local path = count == 1 and stem or ("%s-%d"):format(stem, count)
    made, problem = sys.mkdir(path)
    if made then
      return path
    elseif not sys.stat(path) then
      break
    end
  end
  error(
    errors.new(
      "invalid",
      ("the run directory cannot be made: %s; choose another with --run-dir"):format(problem)
    ),
    0
  )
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

---Takes a directory for a run, changing nothing in it yet. Raises if it cannot be used.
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
  path = path or make_default(name)
  local made, problem = files.make_folders(path)
  local lock = made and sys.open(path, "read")
  if not lock then
    error(
      errors.new("invalid", ("the run directory cannot be made: %s"):format(problem or path)),
      0
    )
  elseif not sys.lock(lock) then
    sys.close(lock)
    errors.raise(
      "invalid",
      "%s is in use by a live run: stop that with `coord stop --run-dir %s`, or choose another",
      path,
      path
    )
  end
  local read, earlier = true, nil
  if resume then
    read, earlier = pcall(directory.read, path .. "/run.json")
  end
  if not read then
    sys.close(lock)
    error(earlier, 0)
  elseif earlier and earlier.name ~= name then
    sys.close(lock)
    errors.raise(
      "invalid",
      "%s holds the experiment '%s', and cannot be resumed as '%s'",
      path,
      earlier.name,
      name
    )
  end
  return setmetatable(
    { path = sys.realpath(path), shown = path, lock = lock, resumed = resume, lost = 0, torn = {} },
    Directory
  )
end

---Makes the directory ready, but for the durable keys of a run that is resumed.
---@param about table for `run.json`
function Directory:begin(about)
  local pid, user = sys.identity()
  os.remove(self.path .. "/live.json")
  self.beacon = sys.claim(directory.BEACON:format(user, pid, self.lock))
  if self.resumed then
    os.remove(self.path .. "/result.json")
  else
    self:move_earlier_aside(OF_ONE_RUN)
  end
  about.format = directory.FORMAT
  local written, problem = files.make_folders(self.path .. "/logs")
  if written then
    written, problem = files.replace(self.path .. "/run.json", json.encode(about, true) .. "\n")
  end
  if not written then
    errors.raise("invalid", "the run directory cannot be written: %s", problem)
  end
  self:touch("events.jsonl")
  self:touch("metrics.jsonl")
  self.reserve = sys.open(self.path .. "/.reserve", "append")
  if self.reserve then
    os.remove(self.path .. "/.reserve")
    sys.write(self.reserve, ("\0"):rep(RESERVE))
  end
end

---Makes sure that a file of lines is there, and that the next line will begin on its own.
---@param name string
function Directory:touch(name)
  local file <close> = io.open(self.path .. "/" .. name, "a+b")
  self.torn[name] = file and file:seek("end", -1) and file:read(1) ~= "\n" or nil
end

---@param name string
---@param lines string
function Directory:append(name, lines)
  local text = self.torn[name] and "\n" .. lines or lines
  local file, problem = sys.open(self.path .. "/" .. name, "append")
  local written, reached = nil, 0 ---@type integer?, integer?
  if file then
    written, problem, reached = sys.write(file, text)
    sys.close(file)
  end
  if written then
    self.torn[name] = nil
    return
  end
  reached = reached or 0
  self.problem = problem
  self.lost = self.lost + select(2, text:sub(math.max(reached, #text - #lines) + 1):gsub("\n", ""))
  if reached > 0 then
    self.torn[name] = text:sub(reached, reached) ~= "\n" or nil
  end
end

---@param name "events.jsonl" | "metrics.jsonl"
---@param record table
function Directory:record(name, record)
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
  files.replace(self.path .. "/live.json", json.encode(live) .. "\n")
end

---@param result table
---@return boolean? written
---@return string? problem
function Directory:finish(result)
  result.format = directory.FORMAT
  os.remove(self.path .. "/live.json")
  if self.reserve then
    sys.close(self.reserve)
    self.reserve = nil
  end
  files.make_folders(self.path) -- it may have been removed meanwhile
  return files.replace(
    self.path .. "/result.json",
    json.encode(result, true) .. "\n",
    { sync = true }
  )
end

---Lets another run have the directory, while this process lives on.
function Directory:release()
  for _, field in ipairs { "reserve", "beacon", "lock" } do
    if self[field] then
      sys.close(self[field])
      self[field] = nil
    end
  end
end

return directory
