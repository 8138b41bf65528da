-- The main view of `coord top`. The focused pane has the cursor and the lower part of the screen,
-- and the other panes share the rest.
local columns = require "coord.runtime.columns"
local panes = require "coord.ui.top.panes"
local screen = require "coord.ui.top.screen"

local overview = {}

local KEYS = "q quit  s sort  r reverse  / filter  enter log  tab next pane"
local MOST_HEADING = 4
-- The share of the screen that the pane with the cursor may claim.
local CLAIM = 0.4

---@class coord.Overview: coord.Arrangement
---@field snapshot coord.Snapshot
---@field panes coord.Pane[]
---@field focus string the name of the pane with the cursor
---@field cursor integer
---@field top integer the first line of it that is shown
---@field page integer how many of its lines are shown
---@field chosen? string the worker that the cursor stays with, once it has been moved
---@field typing? boolean
local Overview = {}
Overview.__index = Overview

---@return coord.Overview
function overview.new()
  local self = { filter = "", sort = 1, reversed = false, focus = "workers" }
  self.cursor, self.top, self.page = 1, 1, 1
  return setmetatable(self, Overview)
end

---@return coord.Pane
---@return integer place
function Overview:focused()
  for i, pane in ipairs(self.panes) do
    if pane.name == self.focus then
      return pane, i
    end
  end
  self.focus = "workers"
  return self:focused()
end

---@param snapshot coord.Snapshot
function Overview:show(snapshot)
  self.snapshot, self.panes = snapshot, panes.make(snapshot, self)
  local pane = self:focused()
  for i, worker in ipairs(pane.name == "workers" and pane.workers or {}) do
    self.cursor = worker == self.chosen and i or self.cursor
  end
  self.cursor = math.max(math.min(self.cursor, #pane.lines), 1)
end

---Moves on to the next column that any worker has a value in.
---@param step 1 | -1
function Overview:next_sort(step)
  for _ = 1, #panes.WORKER_COLUMNS do
    self.sort = (self.sort + step - 1) % #panes.WORKER_COLUMNS + 1
    for _, worker in ipairs(self.snapshot.workers) do
      if worker[panes.WORKER_COLUMNS[self.sort].field] then
        return
      end
    end
  end
end

---@param key string
function Overview:type(key)
  self.typing = key ~= "enter" and key ~= "escape"
  if key == "escape" then
    self.filter = ""
  elseif key == "backspace" then
    self.filter = self.filter:gsub("[^\x80-\xbf][\x80-\xbf]*$", "")
  elseif utf8.len(key) == 1 then
    self.filter = self.filter .. key
  end
end

---@param key string
---@return boolean | string | nil outcome true to quit, or the worker whose log is to be opened
function Overview:press(key)
  local pane, place = self:focused()
  local movement = screen.movement(key, self.page)
  if self.typing or key == "escape" then
    self:type(key)
  elseif movement then
    self.cursor = math.max(math.min(self.cursor + movement, #pane.lines), 1)
    self.chosen = pane.workers[self.cursor] or nil
    return nil
  elseif key == "q" or key == "enter" or key == "l" then
    return key == "q" or pane.workers[self.cursor] or nil
  elseif key == "tab" then
    self.focus = self.panes[place % #self.panes + 1].name
  elseif key == "s" or key == "S" then
    self:next_sort(key == "s" and 1 or -1)
    self.reversed = false
  elseif key == "r" then
    self.reversed = not self.reversed
  elseif key == "/" then
    self.typing, self.filter = true, ""
  else
    return nil
  end
  self.cursor, self.chosen = 1, nil
  self:show(self.snapshot)
end

---Divides `room` rows among the panes: first a heading and a line for each, then one line at a
---time.
---@param others coord.Pane[]
---@param room integer
---@return integer[] lines of each
---@return integer left
local function deal(others, room)
  local given = {}
  for i = 1, #others do
    given[i] = room >= 2 and 1 or 0
    room = room - 2 * given[i]
  end
  repeat
    local before = room
    for i, pane in ipairs(others) do
      local more = room > 0 and given[i] > 0 and given[i] < #pane.lines and 1 or 0
      given[i], room = given[i] + more, room - more
    end
  until room == before
  return given, room
end

---@return string
function Overview:footer()
  if self.typing then
    return "filter: " .. columns.clean(self.filter) .. "_"
  end
  local order = panes.WORKER_COLUMNS[self.sort].title:lower()
  local sorted = self.sort > 1 or self.reversed
  return (self.filter ~= "" and ("[filter: %s]  "):format(columns.clean(self.filter)) or "")
    .. (sorted and ("[by %s%s]  "):format(order, self.reversed and ", reversed" or "") or "")
    .. KEYS
end

---@param pane coord.Pane
---@param first integer
---@param count integer
---@param lines coord.ScreenLine[] it is added to these
---@param cursor? integer
local function add_pane(pane, first, count, lines, cursor)
  local last = math.min(first + count - 1, #pane.lines)
  local part = count < #pane.lines and ("  (%d-%d of %d)"):format(first, last, #pane.lines) or ""
  lines[#lines + 1] = { text = " " .. pane.heading .. part, tone = "heading" }
  for i = first, last do
    local text = (i == cursor and ">" or " ") .. pane.lines[i]
    lines[#lines + 1] = { text = text, tone = i == cursor and "chosen" or pane.tones[i] }
  end
end

---@param height integer
---@return coord.ScreenLine[]
function Overview:render(height)
  local lines, others, focused = {}, {}, self:focused()
  for i, text in ipairs(panes.heading(self.snapshot)) do
    lines[i] = i <= MOST_HEADING and { text = text, tone = i == 1 and "title" or "bad" } or nil
  end
  for _, pane in ipairs(self.panes) do
    others[#others + 1] = pane ~= focused and pane or nil
  end
  local claimed = 1 + math.min(#focused.lines, math.ceil(CLAIM * height))
  local given, left = deal(others, height - #lines - 1 - claimed)
  local gap = left > #others and { text = "" } or nil
  lines[#lines + 1] = gap
  for i, pane in ipairs(others) do
    if given[i] > 0 then
      add_pane(pane, 1, given[i], lines)
      lines[#lines + 1] = gap
    end
  end
  self.page = math.max(height - #lines - 2, 1)
  self.top = math.min(self.top, self.cursor, #focused.lines - self.page + 1)
  self.top = math.max(self.top, self.cursor - self.page + 1, 1)
  add_pane(focused, self.top, self.page, lines, self.cursor)
  lines[math.max(height, 2)] = { text = self:footer(), tone = not self.typing and "faint" }
  return lines
end

return overview
