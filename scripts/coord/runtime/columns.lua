-- Text for a terminal: measures widths, aligns columns, and removes control characters.
local sys = require "coord.sys"

local columns = {}

---Removes escape sequences, and replaces other control characters and invalid UTF-8 with `?`.
---@param text string
---@return string
function columns.clean(text)
  if not text:find("[^ -~]") then
    return text
  end
  text = text:gsub("\27%[[0-?]*[ -/]*[@-~]", ""):gsub("[\t\n]", " "):gsub("%c", "?")
  local pieces, from = {}, 1
  while true do
    local _, wrong = utf8.len(text, from)
    pieces[#pieces + 1] = text:sub(from, wrong and wrong - 1)
    if not wrong then
      return (table.concat(pieces, "?"):gsub("\xc2[\x80-\x9f]", "?"))
    end
    from = wrong + 1
  end
end

---Like `clean`, for a message of several lines. Lines after the first are indented, so that none
---can be mistaken for another message.
---@param text string
---@return string
function columns.clean_message(text)
  return (text:gsub("[^\n]+", columns.clean):gsub("\n(%S)", "\n  %1"))
end

---@param text string clean
---@return integer
function columns.width(text)
  if not text:find("[\x80-\xff]") then
    return #text
  end
  local width = 0
  for _, code in utf8.codes(text) do
    width = width + sys.wcwidth(code)
  end
  return width
end

---@param text string
---@param skipped? integer how many bytes at its start are passed over
---@return integer
function columns.count_lines(text, skipped)
  return (select(2, text:sub((skipped or 0) + 1):gsub("\n", "")))
end

---The part of a text that lies in `width` cells, after the first `skipped`.
---@param text string clean
---@param width integer
---@param skipped? integer
---@return string
function columns.cut(text, width, skipped)
  local used, first = 0, nil
  for at, code in utf8.codes(text) do
    first = first or used >= (skipped or 0) and at or nil
    used = used + sys.wcwidth(code)
    if used > (skipped or 0) + width then
      return text:sub(first or at, at - 1)
    end
  end
  return first and text:sub(first) or ""
end

---Aligns rows into columns. A column whose cells are all "-" is left out.
---@param rows string[][] the first is the heading
---@param to_right? table<integer, boolean> the columns that are right-aligned
---@return string[] lines
function columns.set(rows, to_right)
  local cleaned, widths, used, lines = {}, {}, {}, {}
  for r, row in ipairs(rows) do
    cleaned[r] = {}
    for i, cell in ipairs(row) do
      cleaned[r][i] = columns.clean(cell)
      widths[i] = math.max(widths[i] or 0, columns.width(cleaned[r][i]))
      used[i] = used[i] or (r > 1 and cell ~= "-") or (i == 1 and #rows == 1)
    end
  end
  for r, row in ipairs(cleaned) do
    local cells = {}
    for i, cell in ipairs(row) do
      local gap = (" "):rep(widths[i] - columns.width(cell))
      cells[#cells + 1] = used[i] and (to_right and to_right[i] and gap .. cell or cell .. gap)
        or nil
    end
    lines[r] = table.concat(cells, "  "):match("^.*%S") or ""
  end
  return lines
end

return columns
