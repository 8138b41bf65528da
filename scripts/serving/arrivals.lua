-- The arrival times of queries: a Poisson process whose rate is constant within each period.
local arguments = require "serving.arguments"
local csv = require "serving.csv"
local files = require "coord.runtime.files"

local arrivals = {}

---@param cells string[]
---@return boolean
local function is_header(cells)
  for _, cell in ipairs(cells) do
    if cell:lower() == "rate" then
      return true
    end
  end
  return false
end

---Reads the column `rate` of a CSV file, which has a row for each period.
---@param path string
---@return number[]
function arrivals.read(path)
  local rows = csv.rows(files.read_text(path), is_header)
  arguments.check(
    rows[2],
    "%s needs a header with the column 'rate', and a row for each period",
    path
  )
  local number, rates, header, column = csv.numbers(rows), {}, rows[1], nil
  for at, cell in ipairs(header) do
    if cell:lower() == "rate" then
      arguments.check(not column, "%s: row %d has the column 'rate' twice", path, header.line)
      column = at
    end
  end
  local function check(holds, row, at, wanted)
    if not holds then
      csv.refuse({ path = path, number = number }, row, at, at == column and "rate" or "", wanted)
    end
  end
  for i = 2, #rows do
    local rate, extra = number(rows[i][column] or ""), csv.extra_cell(header, rows[i])
    check(not extra, rows[i], extra, "no more cells than the header has")
    check(rate and rate >= 0, rows[i], column, "queries a second, 0 or more")
    rates[i - 1] = rate
  end
  return rates
end

---Returns a function that gives each query's time from the start, and nil after the last period.
---@param rates number[] queries a second
---@param period number seconds
---@param random fun(): number
---@return fun(): number?
function arrivals.poisson(rates, period, random)
  local time, at = 0.0, 1
  return function()
    while rates[at] do
      time = time - math.log(1 - random()) / rates[at]
      if time < at * period then
        return time
      end
      time, at = at * period, at + 1 -- a Poisson process is memoryless, so it can restart
    end
  end
end

return arrivals
