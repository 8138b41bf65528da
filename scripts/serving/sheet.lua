-- Reading a table of text as people and spreadsheets save it: with commas, semicolons or tabs, any
-- line ending, quotes, a byte-order mark, blank rows, "# comments", and a title above the header.
local sheet = {}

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
  return cells
end

---The header and the rows below it that are not blank. A header that comes again, as in files that
---were joined, is one of the rows.
---@param text string
---@param is_header fun(cells: string[]): boolean
---@return serving.SheetRow[] rows none if there is no header
function sheet.rows(text, is_header)
  local rows, separator = {}, nil
  for number, line in ipairs(lines_of(text)) do
    for _, candidate in ipairs(separator and {} or { ",", ";", "\t", "|" }) do
      separator = is_header(split(line, candidate)) and candidate or separator
    end
    if separator and line:find('[^%s",;|]') and not line:find("^%s*#%s") then
      local row = split(line, separator) --[[@as serving.SheetRow]]
      row.line, rows[#rows + 1] = number, row
    end
  end
  return rows
end

---The decimal mark that a number shows. "1,234" and "1.234" show none: it may group thousands.
---@param cell string
---@return string?
local function mark_of(cell)
  if not cell:find("^[1-9]%d?%d?[.,]%d%d%d$") and not cell:find("([.,])%d%d%d%1") then
    return cell:match("^[%d.,' ]*%d([.,])%d+[eE]?[-+]?%d*$")
  end
end

---A function that reads the rows' numbers, by the decimal mark that most of them show. It returns
---nil for a cell that is no number, or that could be two.
---@param rows serving.SheetRow[]
---@return fun(cell: string): number?
function sheet.numbers(rows)
  local shown = { ["."] = 0, [","] = 0 }
  for _, row in ipairs(rows) do
    for _, cell in ipairs(row) do
      local mark = mark_of(cell)
      if mark then
        shown[mark] = shown[mark] + 1
      end
    end
  end
  local commas = shown[","] > shown["."]
  local thousands = commas and "[.' ]" or shown["."] > 0 and "[,' ]" or "[' ]"
  return function(cell)
    local whole, rest = cell:match(commas and "^([^,]*)(.*)$" or "^([^.]*)(.*)$")
    if whole:gsub(thousands .. "%d%d%d", ""):find("^[1-9]%d?%d?$") then
      whole = whole:gsub(thousands, "")
    end
    local number = not whole:find("[.xX]") and tonumber(whole .. rest:gsub("^,", "."))
    return number and math.abs(number) < math.huge and number or nil
  end
end

return sheet
