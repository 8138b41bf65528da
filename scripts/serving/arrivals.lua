-- When queries are due: a Poisson process whose rate is constant within each period of a table.
local files = require "serving.files"
local problem = require "serving.problem"
local sheet = require "serving.sheet"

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

---The column `rate` of a CSV file, which has a row for each period.
---@param path string
---@return number[]
function arrivals.read(path)
  local rows = sheet.rows(files.read(path), is_header)
  problem.check(
    rows[2],
    "%s needs a header with the column 'rate', and a row for each period",
    path
  )
  local number, rates, column = sheet.numbers(rows), {}, nil
  for at, cell in ipairs(rows[1]) do
    column = column or cell:lower() == "rate" and at
  end
  for i = 2, #rows do
    local cell = rows[i][column] or ""
    local rate = number(cell)
    local text = "%s: row %d, column %d (rate): expected queries a second, 0 or more, found '%s'"
    problem.check(rate and rate >= 0, text, path, rows[i].line, column, cell:sub(1, 60))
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
      time, at = at * period, at + 1 -- the process has no memory, so it can start afresh
    end
  end
end

return arrivals
