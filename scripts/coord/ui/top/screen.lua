-- The terminal of `coord top`. Its modes are restored however the command ends.
local columns = require "coord.runtime.columns"
local sys = require "coord.sys"

local screen = {}

---@alias coord.Tone "title" | "heading" | "chosen" | "bad" | "warning" | "faint"
---@alias coord.ScreenLine { text: string, tone: (coord.Tone | false)? }

local TONES = { title = 1, heading = "1;36", chosen = 7, bad = 31, warning = 33, faint = 2 }
-- Enters and leaves the alternate screen, with the cursor hidden and line wrapping off.
local ENTER, LEAVE = "\27[?1049h\27[?25l\27[?7l", "\27[?7h\27[?25h\27[?1049l"
local KEYBOARD = 0
-- The rest of a key's sequence comes within this long of its first byte.
local SEQUENCE_WITHIN = 0.05

local SEQUENCES = { A = "up", B = "down", C = "right", D = "left", H = "home", F = "end" }
SEQUENCES["1~"], SEQUENCES["4~"], SEQUENCES["7~"], SEQUENCES["8~"] = "home", "end", "home", "end"
SEQUENCES["5~"], SEQUENCES["6~"] = "page_up", "page_down"
local CONTROLS = { ["\27"] = "escape", ["\n"] = "enter", ["\r"] = "enter", ["\t"] = "tab" }
CONTROLS["\127"], CONTROLS["\b"] = "backspace", "backspace"

---@class coord.Screen
---@field width integer
---@field height integer
---@field plain boolean
---@field signals integer
---@field modes? string the terminal's original modes; nil if keys cannot be read
---@field drawn string[]
local Screen = {}
Screen.__index = Screen

---@param text string
local function send(text)
  io.stdout:write(text)
  io.stdout:flush()
end

function Screen:measure()
  local width, height = sys.terminal_size()
  self.width, self.height, self.drawn = width or 80, height or 24, {}
end

function Screen:take()
  self.modes = sys.take_keys()
  send(ENTER)
  self:measure()
end

function Screen:__close()
  send(LEAVE)
  if self.modes then
    sys.release_keys(self.modes)
  end
end

---@return coord.Screen
function screen.open()
  local self = { plain = (os.getenv("NO_COLOR") or "") ~= "" }
  self.signals = assert(sys.catch_signals(true))
  io.stdout:setvbuf("full", 1 << 16)
  setmetatable(self, Screen):take()
  return self
end

---Draws the lines that have changed.
---@param lines coord.ScreenLine[]
function Screen:draw(lines)
  local changes = {}
  for row = 1, self.height do
    local line = lines[row] or { text = "" }
    local text, tone = columns.cut(line.text, self.width), not self.plain and TONES[line.tone]
    text = tone and ("\27[%sm%s\27[m"):format(tone, text) or text
    changes[#changes + 1] = text ~= self.drawn[row] and ("\27[%d;1H\27[K%s"):format(row, text)
      or nil
    self.drawn[row] = text
  end
  send(table.concat(changes))
end

---@param typed string
---@return string[] keys each a character, or the name of a special key
local function decode(typed)
  local keys, at = {}, 1
  while at <= #typed do
    local sequence, after = typed:match("^\27[%[O]([%d;]*[@-~])()", at)
    local character = typed:match("^.[\x80-\xbf]*", at)
    keys[#keys + 1] = SEQUENCES[sequence]
      or not sequence and (CONTROLS[character] or not character:find("%c") and character)
      or nil
    at = after or at + #character
  end
  return keys
end

---@return integer? signal one that ends the program
function Screen:take_signals()
  for number in (sys.read(self.signals) or ""):gmatch(".") do
    local name = sys.signal_name(number:byte())
    if name == "SIGTSTP" then
      self:__close()
      sys.suspend()
      self:take()
    elseif name == "SIGWINCH" or name == "SIGCONT" then
      self:measure()
    else
      return number:byte()
    end
  end
end

---Waits for keys, or for a reason to draw again.
---@param seconds number
---@return string[] keys
---@return integer? signal one that ends the program
function Screen:await(seconds)
  local ready = sys.poll({ self.signals, self.modes and KEYBOARD }, seconds)
  if ready ~= KEYBOARD then
    return {}, ready and self:take_signals()
  end
  local typed = sys.read(KEYBOARD)
  if not typed then
    return {}, 1 -- the terminal has hung up
  end
  if typed:find("\27[%[O]?[%d;]*$") and sys.poll({ KEYBOARD }, SEQUENCE_WITHIN) then
    typed = typed .. (sys.read(KEYBOARD) or "")
  end
  return decode(typed)
end

---How far a key moves in a list.
---@param key string
---@param page integer
---@return integer?
function screen.movement(key, page)
  local all = 1 << 30
  local moves = { up = -1, k = -1, down = 1, j = 1, home = -all, g = -all, G = all }
  moves.page_up, moves.page_down, moves[" "], moves["end"] = -page, page, page, all
  return moves[key]
end

return screen
