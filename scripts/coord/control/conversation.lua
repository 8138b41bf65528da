-- Joins this process's standard input to a debugger, for the coordinator and for `coord debug`. The
-- input is read only while the debugger waits for a line.
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local sys = require "coord.sys"

local conversation = {}

local INPUT, BACKGROUND_PAUSE = 0, 0.2
local unread = ""

---Whether the input is no terminal, and has nothing more.
conversation.exhausted = false

---What the debugger has done since the last news.
---@class coord.DebugNews
---@field output string
---@field prompt? string it waits for a line
---@field nested? boolean an end of file is for the debugger, and does not leave it
---@field ended? string why the conversation is over

---@class coord.DebugDisplay
---@field show fun(news: coord.DebugNews)
---@field answered fun(echo: string?) with the line, unless a terminal has shown it as it was typed

---The input may block, since other processes share it. And reading a terminal from the background
---would stop this process.
---@return string? line nil at the end, or after Ctrl-D
local function read_line()
  while not unread:find("\n") do
    ops.worker.poll(INPUT)
    if sys.in_background() then
      ops.worker.sleep(BACKGROUND_PAUSE)
    elseif sys.poll({ INPUT }, 0) then
      local more = sys.read(INPUT)
      if not more and unread == "" then
        return nil
      end
      unread = unread .. (more or "\n")
    end
  end
  local line
  line, unread = unread:match("^([^\n]*)\n(.*)")
  return line
end

---Lasts until the debugger ends it, or the input ends.
---@param ask fun(order: coord.DebugOrder): any
---@param display coord.DebugDisplay
---@return string? ended as in the last news; nil if the input has ended
function conversation.hold(ask, display)
  local typed, over = (sys.stat(INPUT) or {}).terminal, future.new()
  local answering ---@type coord.Future?
  local function answer(nested)
    local echoed = typed and unread == "" and not sys.poll({ INPUT }, 0) -- it is not typed ahead
    local line = read_line()
    answering, conversation.exhausted = nil, not line and not typed
    display.answered(not (line and echoed) and (line or "") or nil)
    if line or nested then
      ask { verb = "line", line = line }
    else
      future.settle(over, true)
    end
  end
  local listening = future.spawn(true, function()
    repeat
      local news = ask { verb = "news" }
      display.show(news)
      if news.prompt and not answering then
        answering = future.spawn(true, pcall, answer, news.nested)
      elseif news.ended then
        return news.ended
      end
    until false
  end)
  local waited = pcall(future.gather, { listening, over }, 1, math.huge)
  if answering then
    answering:cancel()
    display.answered("")
  end
  if future.settled(listening) or not waited then -- the last news may come as the run ends
    return listening:wait()
  end
  listening:cancel()
end

return conversation
