-- Profiles: how long operator groups took, in the CSV layout of the authors of Abacus. A row has
-- five columns for each model, and then three times in microseconds.
local csv = require "serving.csv"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local models = require "serving.models"
local tables = require "coord.runtime.tables"

local profile = {}

---@class serving.Timing
---@field group serving.Group without the ranges that are empty
---@field median number seconds, as are the others
---@field mean number
---@field deviation number

---@class serving.Profile
---@field models string[] in alphabetical order
---@field segments table<string, integer> of each; for one that is not defined, the highest end
---@field combinations string[][] the sets of models that share a row, each in alphabetical order
---@field rows serving.Timing[]

local RANGE_COLUMNS = { "model", "start", "end", "bs", "seq_len" }
local TIME_COLUMNS = { "median", "mean", "var" } -- the last holds the standard deviation
local MICROSECONDS, LARGEST = 1e6, 1 << 24

---The header of a profile with this many models in a row.
---@param width integer
---@return string
function profile.header(width)
  return (table.concat(RANGE_COLUMNS, ",") .. ","):rep(width) .. table.concat(TIME_COLUMNS, ",")
end

---Formats a row. Its group must have a range, possibly empty, for each model of the header.
---@param row serving.Timing
---@return string
function profile.line(row)
  local cells = {}
  for i, r in ipairs(row.group) do
    cells[i] = ("%s,%d,%d,%d,%d,"):format(r.model, r.first, r.last, r.batch, r.length)
  end
  return ("%s%.1f,%.1f,%.1f"):format(
    table.concat(cells),
    row.median * MICROSECONDS,
    row.mean * MICROSECONDS,
    row.deviation * MICROSECONDS
  )
end

---Maps each name in a header to its columns. pandas renames a second "model" to "model.1".
---@param cells string[]
---@return table<string, integer[]>
local function columns_of(cells)
  local columns = {}
  for at, cell in ipairs(cells) do
    local name = cell:lower():gsub("[._ ]?%d+$", ""):gsub("[ -]", "_")
    columns[name] = columns[name] or {}
    table.insert(columns[name], at)
  end
  return columns
end

---@param cells string[]
---@return boolean
local function is_header(cells)
  local columns = columns_of(cells)
  return columns.model ~= nil and (columns.start or columns.median) ~= nil
end

---The state of a file that is being read.
---@class serving.ProfileReader
---@field path string
---@field number fun(cell: string): number?, string?
---@field header serving.CsvRow
---@field columns table<string, integer[]>
---@field row serving.CsvRow
local Reader = {}
Reader.__index = Reader

---@param row serving.CsvRow
function Reader:take_header(row)
  self.header, self.columns = row, columns_of(row)
  local width = 0
  for _, name in ipairs(RANGE_COLUMNS) do
    width = math.max(width, #(self.columns[name] or {}))
  end
  for _, names in ipairs { RANGE_COLUMNS, TIME_COLUMNS } do
    local wanted = names == RANGE_COLUMNS and width or 1
    for _, name in ipairs(names) do
      local found = #(self.columns[name] or {})
      if found ~= wanted then
        local format = "%s: row %d: the header needs the column '%s' %s, and has it %s"
        local times = { [0] = "nowhere", "once", "twice" }
        local needed, had = times[wanted] or wanted .. " times", times[found] or found .. " times"
        errors.raise("invalid", format, self.path, row.line, name, needed, had)
      end
    end
  end
end

---@param at integer a column
---@param wanted string
function Reader:refuse(at, wanted)
  csv.refuse(self, self.row, at, self.header[at] or "", wanted)
end

---@param at integer
---@param least integer
---@param most? integer
---@return integer
function Reader:whole(at, least, most)
  local number = math.tointeger((self.number(self.row[at] or "")))
  if not number or number < least or number > (most or LARGEST) then
    self:refuse(at, ("a whole number from %d to %d"):format(least, most or LARGEST))
  end
  return number --[[@as integer]]
end

---@param name string of a column
---@return number seconds
function Reader:time(name)
  local at = self.columns[name][1]
  local number = self.number(self.row[at] or "")
  if not number or number < 0 or number == 0 and name ~= "var" then
    self:refuse(at, name == "var" and "microseconds, 0 or more" or "microseconds, above 0")
  end
  return number / MICROSECONDS
end

---@param slot integer
---@param named table<string, true> the models before it in this row
---@return serving.Part
function Reader:range(slot, named)
  local columns = self.columns
  local at = columns.model[slot]
  local name = self.row[at] or ""
  name = models.find(name:lower()) and not models.find(name) and name:lower() or name
  if not name:find("^%a[%w_.-]*$") or name:find("[.-]$") then
    self:refuse(at, "a model's name")
  elseif named[name] then
    self:refuse(at, "a model that is not in this row already")
  end
  local segments = (models.find(name) or {}).segments
  local first = self:whole(columns.start[slot], 0, segments)
  local last = self:whole(columns["end"][slot], first, segments)
  return {
    model = name,
    first = first,
    last = last,
    batch = self:whole(columns.bs[slot], first < last and 1 or 0),
    length = self:whole(columns.seq_len[slot], 0),
  }
end

---@param row serving.CsvRow
---@param segments table<string, integer> is updated with the highest ends in this row
---@return serving.Timing
---@return string[] combination
function Reader:timing(row, segments)
  self.row = row
  local group, named, combination = {}, {}, {}
  for slot = 1, #self.columns.model do
    local range = self:range(slot, named)
    local name = range.model
    named[name], combination[slot] = true, name
    segments[name] = math.max(segments[name] or (models.find(name) or {}).segments or 0, range.last)
    group[#group + 1] = range.first < range.last and range or nil
  end
  local extra = csv.extra_cell(self.header, row)
  if extra then
    self:refuse(extra, "no more cells than the header has")
  end
  table.sort(combination)
  local median, mean, deviation = self:time("median"), self:time("mean"), self:time("var")
  return { group = group, median = median, mean = mean, deviation = deviation }, combination
end

---@param text string from `files.decode`
---@param path string the file's name in messages
---@return serving.Profile
function profile.parse(text, path)
  local rows = csv.rows(text, is_header)
  if #rows == 0 then
    errors.raise(
      "invalid",
      "%s is not a profile: it has no header such as %s",
      path,
      profile.header(1)
    )
  end
  local reader = setmetatable({ path = path, number = csv.numbers(rows) }, Reader)
  local read, seen = { models = {}, segments = {}, combinations = {}, rows = {} }, {}
  for _, row in ipairs(rows) do
    if is_header(row) then
      reader:take_header(row)
    else
      local timing, combination = reader:timing(row, read.segments)
      local key = table.concat(combination, ",")
      read.combinations[#read.combinations + 1] = not seen[key] and combination or nil
      read.rows[#read.rows + 1], seen[key] = timing, true
    end
  end
  read.models = tables.sorted_keys(read.segments)
  return read
end

---@param path string
---@return serving.Profile
function profile.read(path)
  local read = profile.parse(files.read_text(path), path)
  if #read.rows == 0 then
    errors.raise("invalid", "%s has a header and no rows", path)
  end
  return read
end

return profile
