-- The end of one worker's log in `coord top`, which follows it as it grows.
local columns = require "coord.runtime.columns"
local screen = require "coord.ui.top.screen"

local pager = {}

local PIECE, MOST_LINES, LONGEST_LINE, SCROLL_COLUMNS = 512 << 10, 5000, 4096, 20

---@class coord.Pager
---@field worker string
---@field offset? integer
---@field lines string[]
---@field back integer how many lines lie below those shown
---@field across integer how many cells lie to their left
local Pager = {}
Pager.__index = Pager

---@param worker string
---@return coord.Pager
function pager.new(worker)
  return setmetatable({ worker = worker, lines = {}, back = 0, across = 0 }, Pager)
end

---Reads the new lines. If there are too many to show, it skips to the end of the log.
---@param source coord.Watched
function Pager:refresh(source)
  local text, offset = source:log(self.worker, self.offset, PIECE)
  if self.offset and #text > PIECE // 2 then
    self.lines, self.back = {}, 0
    text, offset = source:log(self.worker, nil, PIECE)
  end
  local lines, before = self.lines, #self.lines
  for line in text:gmatch("([^\n]*)\n?") do
    lines[#lines + 1] = text ~= "" and line:sub(1, LONGEST_LINE) or nil
  end
  self.offset, self.back = offset, self.back > 0 and self.back + #lines - before or 0
  self.lines = #lines > MOST_LINES and table.move(lines, #lines - MOST_LINES + 1, #lines, 1, {})
    or lines
end

---@param key string
---@param height integer
---@return boolean stays
function Pager:press(key, height)
  self.back = math.max(self.back - (screen.movement(key, height - 2) or 0), 0)
  self.across = math.max(self.across + SCROLL_COLUMNS * (({ left = -1, right = 1 })[key] or 0), 0)
  return key ~= "q" and key ~= "escape" and key ~= "enter"
end

---@param width integer
---@param height integer
---@return coord.ScreenLine[]
function Pager:render(width, height)
  local room = height - 2
  self.back = math.min(self.back, math.max(#self.lines - room, 0))
  local place = self.back > 0 and ("%d lines back"):format(self.back) or "following"
  local title = ("log of %s (%s)"):format(columns.clean(self.worker), place)
  local shown, last = { { text = title, tone = "title" } }, #self.lines - self.back
  for i = math.max(last - room + 1, 1), last do
    local text = columns.clean((self.lines[i]:gsub("\t", "    ")))
    shown[#shown + 1] = { text = columns.cut(text, width, self.across) }
  end
  shown[2] = shown[2] or { text = "(it has printed nothing)", tone = "faint" }
  shown[height] = { text = "q back  arrows scroll  G follow", tone = "faint" }
  return shown
end

return pager
