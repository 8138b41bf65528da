-- Makes a profile. Each row is added to the file as soon as it is timed, and an existing file is
-- continued.
local arguments = require "serving.arguments"
local device = require "serving.device"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local profile = require "serving.profile"
local sampling = require "serving.sampling"
local stopwatch = require "serving.stopwatch"

local profiler = {}

local DEFAULTS = {
  path = "profile.csv",
  models = {},
  together = false,
  batches = {},
  lengths = {},
  rounds = 100,
  repeats = 20,
  seed = 1,
}

---@class serving.ProfilerOptions: serving.SamplingOptions
---@field path string
---@field repeats integer timings of each group

---@class serving.Profiler
---@field done integer rows in the file
---@field count integer rows in the finished file
---@field package resumed? boolean
---@field package options serving.ProfilerOptions
---@field package next_group fun(): serving.Group
local Profiler = {}
Profiler.__index = Profiler

---@param repeats any
local function check_repeats(repeats)
  local whole = math.type(repeats) == "integer"
  arguments.check(whole and repeats >= 1, "repeats count from 1, not %s", repeats)
end

---Times a group `repeats` times, after one run to warm up.
---@param workers table<string, string> by model
---@param group serving.Group
---@param repeats integer
---@return { median: number, mean: number, deviation: number, p99: number } seconds
function profiler.time(workers, group, repeats)
  check_repeats(repeats)
  arguments.check(type(group) == "table" and group[1], "a group is a list of parts")
  for _, part in ipairs(group) do
    local named = type(workers) == "table" and workers[part.model]
    arguments.check(named, "`workers` must name the worker of %s", part.model)
  end
  return stopwatch.summary(stopwatch.time(device.new { workers = workers }, group, repeats))
end

---Checks the options, and touches no file.
---@param given table
---@return serving.Profiler
function profiler.new(given)
  ---@type serving.ProfilerOptions
  local options = arguments.options(given, DEFAULTS, "profiler.new")
  options.together = options.together or nil
  check_repeats(options.repeats)
  local next_group, count = sampling(options)
  return setmetatable(
    { options = options, next_group = next_group, count = count, done = 0 },
    Profiler
  )
end

---@param group serving.Group
---@return string
local function describe(group)
  local parts = {}
  for _, p in ipairs(group) do
    local text = ("%s %d-%d at batch %d"):format(p.model, p.first, p.last, p.batch)
    text = p.length > 0 and ("%s and length %d"):format(text, p.length) or text
    parts[#parts + 1] = p.first < p.last and text or nil
  end
  return table.concat(parts, " with ")
end

---Reads the rows of a file. It skips an unfinished last line, which a kill or a full disk leaves.
---@param path string
---@return serving.Timing[]
local function rows_in(path)
  local found, text = pcall(files.read_text, path) ---@type boolean, any
  if not found and text.code ~= "not_found" then
    error(text, 0)
  end
  return found and text ~= "" and profile.parse(text:match("^.*\n") or text, path).rows or {}
end

---@param written boolean?
---@param why string?
local function check_written(written, why)
  if not written then
    errors.raise("io", "the profile cannot be written: %s", why)
  end
end

---Continues from the rows in the file. A file that was begun with other options is refused.
function Profiler:resume()
  local path, lines = self.options.path, {}
  local rows = rows_in(path)
  self.next_group, self.resumed = sampling(self.options), false
  for i, row in ipairs(rows) do
    local group = self.next_group()
    if describe(group) ~= describe(row.group) then
      local format = "%s was begun with other arguments: its group %d is %s, not %s; "
        .. "give the same ones, or another file"
      errors.raise("mismatch", format, path, i, describe(row.group), describe(group))
    end
    row.group = group
    lines[i] = profile.line(row) .. "\n"
  end
  self.done = #rows
  if self.done < self.count then
    local width = #sampling(self.options)()
    check_written(files.replace(path, profile.header(width) .. "\n" .. table.concat(lines)))
  end
  self.resumed = true
end

---Times the next group, after `resume`.
---@param workers table<string, string> by model
function Profiler:step(workers)
  arguments.check(
    self.resumed,
    "a profiler must resume before its first step, and after one that failed"
  )
  local group = self.next_group()
  self.resumed = false -- if this step fails, the sampler is one group ahead of the file
  local times = profiler.time(workers, group, self.options.repeats)
  local row =
    { group = group, median = times.median, mean = times.mean, deviation = times.deviation }
  check_written(files.append(self.options.path, profile.line(row) .. "\n"))
  self.done, self.resumed = self.done + 1, true
end

return profiler
