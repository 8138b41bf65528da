-- A run's metrics, read from `metrics.jsonl` as it grows. Memory is bounded: past a number of
-- points, neighbours are merged, which keeps their mean and their extremes.
local directory = require "coord.rundir.directory"
local errors = require "coord.runtime.errors"
local json = require "coord.json"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"
local tracks = require "coord.tracks"

local series = {}

local MOST_POINTS = 2000000
local SHORTEST_THINNED = 16
local SPELLED = { NaN = 0 / 0, Infinity = math.huge, ["-Infinity"] = -math.huge }

---@class coord.Reading
---@field worker string
---@field value number
---@field step? number
---@field time number

---@class coord.Series
---@field offset integer the bytes that it has been given
---@field skipped integer lines that were cut off or damaged
---@field tracks table<string, table<string, coord.Track>> by name, then by worker
---@field private orders table<string, string[]> by name, its workers
---@field private rest string
---@field private most integer
---@field private counted integer the offset at which the points were last counted
local Series = {}
Series.__index = Series

---@param most? integer the points that it may keep
---@return coord.Series
function series.new(most)
  local self = { offset = 0, counted = 0, skipped = 0, rest = "", most = most or MOST_POINTS }
  self.tracks, self.orders = {}, {}
  return setmetatable(self, Series)
end

---@private
---@param line string
function Series:add_line(line)
  local parsed, record = pcall(json.decode, line)
  record = parsed and type(record) == "table" and record or {}
  local name, worker, time = record.name, record.worker, record.time
  local value = SPELLED[record.value] or record.value
  local whole = type(name) == "string" and type(worker) == "string"
  if type(record.format) == "number" and record.format > directory.FORMAT then
    local problem = "metrics.jsonl has format %s, from a newer release; this one reads format %d"
    errors.raise("invalid", problem, record.format, directory.FORMAT)
  elseif not (whole and type(value) == "number" and type(time) == "number") then
    self.skipped = self.skipped + (line:find("%S") and 1 or 0)
    return
  end
  self.tracks[name] = self.tracks[name] or {}
  if not self.tracks[name][worker] then
    self.tracks[name][worker], self.orders[name] = tracks.new(), nil
  end
  self.tracks[name][worker]:add(value, type(record.step) == "number" and record.step or nil, time)
end

---@private
function Series:keep_within_bounds()
  local kept, long = 0, {}
  for _, by_worker in pairs(self.tracks) do
    for _, track in pairs(by_worker) do
      local _, _, points = track:counts()
      kept, long[#long + 1] = kept + points, points >= SHORTEST_THINNED and track or nil
    end
  end
  for _, track in ipairs(kept > self.most and long or {}) do
    local _, _, points = track:counts()
    if points * #long * 2 >= kept then -- only the longer tracks are thinned
      track:thin()
    end
  end
  self.counted = self.offset
end

---Takes the next bytes of the file.
---@param text string
function Series:feed(text)
  local function add_line(line)
    self:add_line(line)
  end
  local first = text:find("\n", 1, true) -- joining only the first line avoids copying the rest
  self.rest = tracks.scan(self.rest .. text:sub(1, first), self.tracks, add_line)
  if first then
    self.rest = tracks.scan(text, self.tracks, add_line, first)
  end
  self.offset = self.offset + #text
  if self.offset - self.counted > self.most * 8 then -- about `most` / 10 lines
    self:keep_within_bounds()
  end
end

---@return string[]
function Series:names()
  return tables.list(errors.names(self.tracks))
end

---The workers that have reported a metric, in natural order.
---@param name string
---@return string[]
function Series:workers(name)
  if self.tracks[name] and not self.orders[name] then
    local keys, by_key = {}, {}
    for worker in pairs(self.tracks[name]) do
      keys[#keys + 1] = names.naturally(worker)
      by_key[keys[#keys]] = worker
    end
    table.sort(keys)
    for i, key in ipairs(keys) do
      keys[i] = by_key[key]
    end
    self.orders[name] = keys
  end
  return self.orders[name] or {}
end

---@param number? number
---@return number?
local function plain(number)
  return number and math.abs(number) < 2 ^ 53 and math.tointeger(number) or number
end

---Each worker's latest value of a metric.
---@param name string
---@return coord.Reading[]
function Series:latest(name)
  local readings = tables.list()
  for i, worker in ipairs(self:workers(name)) do
    local value, step, time = self.tracks[name][worker]:last()
    readings[i] = { worker = worker, value = plain(value), step = plain(step), time = time }
  end
  return readings
end

return series
