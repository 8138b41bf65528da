-- Reading a table of text as people and spreadsheets save it: with commas, semicolons or tabs, any
-- line ending, quotes, a byte-order mark, blank rows, "# comments", a title above the header, and a
-- total below the rows.
local sheet = {}

local TOTALS = { total = true, totals = true, ["grand total"] = true }

---@class serving.SheetRow
---@field line integer in the file, from 1
---@field [integer] string its cells

---@param text string
---@return string[]
local function lines_of(text)
  if text:find("^\xff\xfe") or text:find("^\xfe\xff") then
    text = text:sub(3):gsub("%z", "") -- UTF-16; every cell that is read is ASCII
  end
  text = text:gsub("\u{feff}", ""):gsub("\x1a$", ""):gsub("\u{a0}", " "):gsub("\u{202f}", " ")
  local lines = {}
  for line in (text:gsub("\r*\n", "\n") .. "\n"):gmatch("([^\r\n]*)[\r\n]") do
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

---The row that begins on a line, and the line on which it ends: a quoted cell may have several.
---@param lines string[]
---@param first integer
---@param separator string
---@return serving.SheetRow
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

---The header and the rows below it that are not blank. A header that comes again, as in files that
---were joined, is one of the rows.
---@param text string
---@param is_header fun(cells: string[]): boolean
---@return serving.SheetRow[] rows none if there is no header
function sheet.rows(text, is_header)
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

---The first cell of a row that lies beyond the last heading, as after a comma inside a number.
---@param header string[]
---@param row string[]
---@return integer? column
function sheet.extra_cell(header, row)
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

---A cell as a message shows it.
---@param cell string
---@return string
function sheet.show(cell)
  return cell == "" and "nothing" or ("'%s'"):format(cell:sub(1, 60):gsub("%c", "?"))
end

---A cell as a number with this decimal mark. The other mark, a space or ' may group its thousands.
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

---A function that reads the rows' numbers, by the decimal mark that most of them show. "1,200" and
---"1.200" show none, and are read only if all the others agree. For a cell that is not read it
---returns nil, and for one of those also advice.
---@param rows serving.SheetRow[]
---@return fun(cell: string): number?, string?
function sheet.numbers(rows)
  local points, commas = 0, 0
  for _, row in ipairs(rows) do
    for _, cell in ipairs(row) do
      if cell:find("[.,]") then
        local with_point, with_comma = read(cell, "."), read(cell, ",")
        points = points + (with_point and not with_comma and 1 or 0)
        commas = commas + (with_comma and not with_point and 1 or 0)
      end
    end
  end
  local mark, agreed = commas > points and "," or ".", (points > 0) ~= (commas > 0)
  return function(cell)
    local whole, digits = cell:match("^([1-9]%d?%d?)[.,](%d%d%d)$")
    if whole and not agreed then
      return nil, (", which could be two numbers: write %s%s or %s0"):format(whole, digits, cell)
    end
    return read(cell, mark)
  end
end

return sheet
