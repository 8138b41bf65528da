-- The coordinator's standard output and error. Writing never waits: what a slow reader has not
-- taken is queued, and past a bound whole lines are dropped and counted.
local columns = require "coord.runtime.columns"
local engine = require "coord.engine"
local fifo = require "coord.runtime.fifo"
local future = require "coord.runtime.future"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local sys = require "coord.sys"

local console = {}

local MOST_QUEUED = 16 << 20
-- At the end of a run, a reader that takes nothing for this long is given up.
local GIVE_UP_AFTER = 2
local CLEAR_LINE, PROGRESS_WIDTH = "\r\27[K", 79

---@class coord.Sink
---@field descriptor integer
---@field shared boolean it may block, as others use it too
---@field terminal boolean
---@field queue coord.Fifo of texts
---@field offset integer into the first
---@field queued integer
---@field dropped integer
---@field moved_at number
---@field silent? boolean
---@field draining? coord.Future
---@field transient? boolean its last line is to be drawn over
---@field prompt? string a debugger's, which stays below whatever else a terminal shows
---@field prompt_shown? boolean the last line is that prompt
local Sink = {}
Sink.__index = Sink

---@param descriptor integer
---@return coord.Sink
local function new_sink(descriptor)
  local about = sys.stat(descriptor) or {}
  -- Opening a pipe or terminal anew gives one that can be made not to block for this process alone.
  local own = about.kind == "other" and sys.open("/proc/self/fd/" .. descriptor, "stream")
  return setmetatable({
    descriptor = own or descriptor,
    shared = about.kind == "other" and not own,
    terminal = about.terminal and os.getenv("TERM") ~= "dumb",
    queue = fifo.new(),
    offset = 0,
    queued = 0,
    dropped = 0,
    moved_at = 0,
  }, Sink)
end

function Sink:discard()
  while self.queue:size() > 0 do
    self.dropped = self.dropped + columns.count_lines(self.queue:peek(), self.offset)
    self.offset = 0
    self.queue:drop()
  end
  self.queued = 0
end

---@return boolean empty
function Sink:push()
  while self.queue:size() > 0 do
    local text = self.queue:peek()
    local offset = sys.write(self.descriptor, text, self.offset, self.shared)
    if not offset then
      self:discard()
    elseif offset < #text then
      self.moved_at, self.offset = offset > self.offset and engine.now() or self.moved_at, offset
      return false
    else
      self.queue:drop()
      self.offset, self.queued, self.moved_at = 0, self.queued - #text, engine.now()
    end
  end
  return true
end

---@param text string
---@param vital? boolean it is queued whatever the bound
function Sink:write(text, vital)
  if self.silent then
    return
  elseif self.queued > MOST_QUEUED and not vital then
    self.dropped = self.dropped + columns.count_lines(text)
    return
  end
  text, self.transient = self.transient and CLEAR_LINE .. text or text, false
  if self.prompt_shown and self.terminal then
    text = CLEAR_LINE .. text .. self.prompt
  elseif self.prompt_shown then
    text, self.prompt_shown = "\n" .. text, false
  end
  self.queue:push(text)
  self.queued = self.queued + #text
  if self.draining or self:push() then
    return
  end
  self.draining = future.spawn(true, function()
    repeat
      ops.worker.poll(self.descriptor, true)
    until self:push()
    self.draining = nil
    console.own_up()
  end)
end

---@type coord.Sink[] output, then error
local sinks = {}
---@type table<string, number> when each source last showed a line that is being redrawn
local shown_at = {}

console.verbose = false

---One queue serves both streams if they lead to the same place, so that their lines stay whole.
---@param silent? boolean nothing is to be written
function console.open(silent)
  if silent then
    sinks[1] = setmetatable({ silent = true, queue = fifo.new(), dropped = 0 }, Sink)
    sinks[2] = sinks[1]
    return
  end
  sinks[1] = new_sink(1)
  sinks[2] = (sys.stat(1) or {}).identity == (sys.stat(2) or {}).identity and sinks[1]
    or new_sink(2)
end

---@return boolean
function console.is_terminal()
  return sinks[2].terminal
end

---@param stream 0 | 1 output or error
---@param text string whole lines
function console.write(stream, text)
  if sinks[2].transient then
    sinks[2]:write("")
  end
  sinks[stream + 1]:write(text)
end

---Shows a line that will be replaced: in place on a terminal, and otherwise once a second.
---@param stream 0 | 1
---@param source string
---@param text string
function console.redraw(stream, source, text)
  local sink = sinks[stream + 1]
  if sink.terminal and sinks[1].prompt then
    return -- it would be drawn over what is being typed
  elseif sink.terminal then
    local cut = utf8.len(text) and utf8.offset(text, PROGRESS_WIDTH + 1) or PROGRESS_WIDTH + 1
    console.write(stream, text:sub(1, cut - 1))
    sink.transient = true
  elseif engine.now() - (shown_at[source] or -1) >= 1 then
    shown_at[source] = engine.now()
    sink:write(text .. "\n")
  end
end

---Shows a debugger's prompt on standard output, until `end_prompt`.
---@param text string
function console.prompt(text)
  console.end_prompt("")
  console.progress()
  sinks[1]:write(text, true)
  sinks[1].prompt, sinks[1].prompt_shown = text, true
end

---@param echo? string the rest of the prompt's line, unless a terminal has shown that as typed
function console.end_prompt(echo)
  local sink = sinks[1]
  local prompt, shown = sink.prompt, sink.prompt_shown
  sink.prompt, sink.prompt_shown = nil, false
  if prompt and echo and (shown or echo ~= "") then
    sink:write((shown and "" or prompt) .. echo .. "\n", true)
  end
end

---Shows coord's own progress, on a terminal only; with no text, takes it away.
---@param text? string
function console.progress(text)
  if sinks[2].terminal and text then
    console.redraw(1, "coord", "coord: " .. columns.clean(text))
  elseif sinks[2].transient then
    sinks[2]:write("")
  end
end

---@param format string
---@return string
local function line_of(format, ...)
  return "coord: " .. columns.clean_message(format:format(...)) .. "\n"
end

---@param format string
function console.say(format, ...)
  sinks[2]:write(line_of(format, ...), true)
end

---@param format string
function console.detail(format, ...)
  if console.verbose then
    console.write(1, line_of(format, ...))
  end
end

---Says how many lines have been dropped since that was last said.
function console.own_up()
  local dropped = sinks[1].dropped + (sinks[2] ~= sinks[1] and sinks[2].dropped or 0)
  sinks[1].dropped, sinks[2].dropped = 0, 0
  if dropped > 0 then
    console.say(
      "dropped %s that the console did not take; the logs have them",
      names.count(dropped, "line")
    )
  end
end

---Waits for the readers, for as long as they read.
function console.close()
  console.end_prompt("")
  for _, sink in ipairs(sinks) do
    sink.moved_at = engine.now()
    while sink.draining and engine.now() - sink.moved_at < GIVE_UP_AFTER do
      future.gather({ sink.draining }, 1, GIVE_UP_AFTER / 4)
    end
    sink:discard()
    console.own_up()
  end
end

---Closes the descriptors that `open` made. Nothing is written after it.
function console.release()
  for _, sink in ipairs(sinks) do
    if not sink.silent and sink.descriptor > 2 then
      sys.close(sink.descriptor)
    end
    sink.silent = true
  end
end

return console
