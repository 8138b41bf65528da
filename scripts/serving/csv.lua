-- Reads CSV files as people and spreadsheets save them: with commas, semicolons or tabs, quotes,
-- blank rows, "# comments", a title above the header, and a total below the rows.
local errors = require "coord.runtime.errors"

local csv = {}

local TOTALS = { total = true, totals = true, ["grand total"] = true }

---@class serving.CsvRow
---@field line integer in the file, from 1
---@field [integer] string its cells

---@param text string from `files.decode`
---@return string[]
local function lines_of(text)
  -- Files that were joined have byte-order marks inside, and no-break spaces may group thousands.
  text = text:gsub("\u{feff}", ""):gsub("\u{a0}", " "):gsub("\u{202f}", " ")
  local lines = {}
  for line in (text .. "\n"):gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line
  end
  return lines
end

---@param line string
---@param separator string
---@return string[]
---@return boolean open whether it ends inside quotes
local function split(line, separator)
  local cells, open = {}, nil
  for piece in (line .. separator):gmatch("([^" .. separator .. "]*)" .. separator) do
    local cell = open and open .. separator .. piece or piece
    open = cell:find('^%s*"') and select(2, cell:gsub('"', "")) % 2 == 1 and cell or nil
    if not open then
      cell = cell:match("^%s*(.*%S)") or ""
      cells[#cells + 1] = cell:match('^"%s*(.-)%s*"$') or cell
    end
  end
  cells[#cells + 1] = open
  return cells, open ~= nil
end

---Returns the row that begins on a line, and its last line: a quoted cell may span several.
---@param lines string[]
---@param first integer
---@param separator string
---@return serving.CsvRow
---@return integer last
local function row_at(lines, first, separator)
  local cells, open = split(lines[first], separator)
  for last = first + 1, open and #lines or 0 do
    if lines[last]:find('"') then
      local joined, still_open = split(table.concat(lines, " ", first, last), separator)
      if not still_open then
        return joined, last
      end
      break
    end
  end
  return cells, first
end

---Returns the header and the rows below it that are not blank. A repeated header, as in files that
---were joined, is one of the rows.
---@param text string from `files.decode`
---@param is_header fun(cells: string[]): boolean
---@return serving.CsvRow[] rows none if there is no header
function csv.rows(text, is_header)
  local rows, lines, separator, taken = {}, lines_of(text), nil, 0
  for number, line in ipairs(lines) do
    for _, candidate in ipairs(separator and {} or { ",", ";", "\t", "|" }) do
      separator = is_header(split(line, candidate)) and candidate or separator
    end
    if separator and number > taken and line:find('[^%s",;|]') and not line:find("^%s*#%s") then
      local row, last = row_at(lines, number, separator)
      row.line, rows[#rows + 1], taken = number, row, last
    end
  end
  if rows[2] and TOTALS[rows[#rows][1]:lower():gsub(":$", "")] then
    rows[#rows] = nil
  end
  return rows
end

---Finds the first cell beyond the last heading. An unquoted comma inside a number causes one.
---@param header string[]
---@param row string[]
---@return integer? column
function csv.extra_cell(header, row)
  local width = #header
  while header[width] == "" do
    width = width - 1
  end
  for at = width + 1, #row do
    if row[at] ~= "" then
      return at
    end
  end
end

---Raises `invalid` for a cell.
---@param file { path: string, number: function } `number` is from `csv.numbers`
---@param row serving.CsvRow
---@param at integer the column
---@param name string the column's heading, or ""
---@param wanted string
function csv.refuse(file, row, at, name, wanted)
  local cell = row[at] or ""
  local column = name ~= "" and ("%d (%s)"):format(at, name) or at
  local found = cell == "" and "nothing" or ("'%s'"):format(cell:sub(1, 60):gsub("%c", "?"))
  local why = select(2, file.number(cell)) or ""
  local text = "%s: row %d, column %s: expected %s, found %s%s"
  errors.raise("invalid", text, file.path, row.line, column, wanted, found, why)
end

---Reads a number with this decimal mark. The other mark, a space or ' may group its thousands.
---@param cell string
---@param mark "."|","
---@return number?
local function read(cell, mark)
  local thousands = mark == "," and "[.' ]" or "[,' ]"
  local whole, rest = cell:match(("^([^%s]*)(.*)$"):format(mark))
  if whole:gsub(thousands .. "%d%d%d", ""):find("^[1-9]%d?%d?$") then
    whole = whole:gsub(thousands, "")
  end
  local number = not whole:find("[.,xX]") and tonumber(whole .. rest:gsub("^,", "."))
  return number and math.abs(number) < math.huge and number or nil
end

---Returns the decimal mark of a cell that is a number with only one of the two marks.
---@param cell string
---@return ("."|",")?
local function mark_of(cell)
  local with_point, with_comma = read(cell, "."), read(cell, ",")
  return with_point and not with_comma and "." or with_comma and not with_point and "," or nil
end

---Returns a function that reads a cell as a number. The numbers that it reads must share one
---decimal mark. "1,200" and "1.200" fit either mark, so they are read only if the file has cells
---with one mark and none with the other. For a cell that it refuses for its mark, the function
---returns nil and a clause that says why.
---@param rows serving.CsvRow[]
---@return fun(cell: string): number?, string?
function csv.numbers(rows)
  local in_file, first_read = {}, {}
  for _, row in ipairs(rows) do
    for _, cell in ipairs(row) do
      in_file[cell:find("[.,]") and mark_of(cell) or "none"] = true
    end
  end
  return function(cell)
    local mark = mark_of(cell)
    if mark then
      local other = first_read[mark == "." and "," or "."]
      if other then
        return nil, (", whose decimal mark differs from that of '%s' before it"):format(other)
      end
      first_read[mark] = first_read[mark] or cell
    elseif in_file["."] == in_file[","] and read(cell, ".") ~= read(cell, ",") then
      return nil,
        (", which could be two numbers: write %s or %s0"):format(cell:gsub("[.,]", ""), cell)
    end
    return read(cell, mark or in_file[","] and "," or ".")
  end
end

return csv
