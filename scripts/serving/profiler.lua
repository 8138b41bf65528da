-- Making a profile. A row is added to the file as soon as it is timed, and a file that is there
-- already is continued.
local draws = require "serving.draws"
local files = require "serving.files"
local problem = require "serving.problem"
local profile = require "serving.profile"
local stopwatch = require "serving.stopwatch"

local profiler = {}

---@class serving.ProfilerOptions: serving.DrawOptions
---@field path string
---@field repeats integer timings of each group

---@class serving.Profiler
---@field done integer rows in the file
---@field count integer rows to be there
---@field package options serving.ProfilerOptions
---@field package next_group fun(): serving.Group
local Profiler = {}
Profiler.__index = Profiler

---Checks the options, and touches no file.
---@param options serving.ProfilerOptions
---@return serving.Profiler
function profiler.new(options)
  problem.check(options.repeats >= 1, "repeats count from 1, not %s", options.repeats)
  local next_group, count = draws(options)
  return setmetatable(
    { options = options, next_group = next_group, count = count, done = 0 },
    Profiler
  )
end

---@param group serving.Group
---@return string
local function work_of(group)
  local parts = {}
  for _, p in ipairs(group) do
    local text = ("%s %d-%d at batch %d"):format(p.model, p.first, p.last, p.batch)
    text = p.length > 0 and ("%s and length %d"):format(text, p.length) or text
    parts[#parts + 1] = p.first < p.last and text or nil
  end
  return table.concat(parts, " with ")
end

---The rows of a file, but for a last line that a kill or a full disk may have cut short.
---@param path string
---@return serving.Timing[]
local function rows_in(path)
  local found, text = pcall(files.read, path) ---@type boolean, any
  if not found and text.code ~= "not_found" then
    error(text, 0)
  end
  return found and text ~= "" and profile.parse(text:match("^.*[\r\n]") or text, path).rows or {}
end

---Takes over the rows that the file has. One that was begun with other options is left as it is.
function Profiler:resume()
  local path, lines = self.options.path, {}
  local rows = rows_in(path)
  for i, row in ipairs(rows) do
    local group = self.next_group()
    if work_of(group) ~= work_of(row.group) then
      local format = "%s was begun with other arguments: its group %d is %s, not %s; "
        .. "give the same ones, or another file"
      problem.raise("mismatch", format, path, i, work_of(row.group), work_of(group))
    end
    row.group = group
    lines[i] = profile.line(row) .. "\n"
  end
  self.done = #rows
  if self.done < self.count then
    local width = #draws(self.options)()
    files.replace(path, profile.header(width) .. "\n" .. table.concat(lines))
  end
end

---Times the next group, after `resume`.
---@param device serving.Device
function Profiler:step(device)
  local group = self.next_group()
  local times = stopwatch.summary(stopwatch.time(device, group, self.options.repeats))
  local row =
    { group = group, median = times.median, mean = times.mean, deviation = times.deviation }
  files.append(self.options.path, profile.line(row) .. "\n")
  self.done = self.done + 1
end

return profiler
