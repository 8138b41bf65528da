-- `coord run --trace`. Batches of records wait in a file with no name, and go into the timeline
-- at a pace that the run does not feel. Meanwhile other hosts' clocks are read against this one's.
local clocks = require "coord.diagnose.clocks"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local summary = require "coord.diagnose.trace.summary"
local timeline = require "coord.diagnose.trace.timeline"

local tracing = {}

-- The pause after a batch is this many times the CPU time it took.
local PAUSE_FACTOR = 20
-- A clock is read this many times, and the quickest answer counts.
local READINGS, READ_EVERY = 16, 10
-- Whoever sends SIGTERM may soon send SIGKILL, and the result has yet to be written.
local SIGINT, WRITE_WITHIN = 2, 5

---@class coord.Tracing
---@field run coord.Run
---@field timeline coord.Timeline
---@field spool file*
---@field read integer
---@field written integer
---@field measuring table<string, true> the hosts whose clocks have yet to be read
---@field ended? boolean
local Tracing = {}
Tracing.__index = Tracing

---@return integer
local function clock()
  return math.floor(engine.now() * 1e9)
end

---@param batch any
function Tracing:take(batch)
  if self.ended or not timeline.is_batch(batch) then
    return
  elseif self.written >= timeline.MOST_SPOOLED then
    self.timeline.full = true
    return
  end
  self.spool:seek("set", self.written)
  local written, problem = self.spool:write(batch)
  if written then
    written, problem = self.spool:flush()
  end
  self.written = self.written + (written and #batch or 0)
  self.timeline.problem = self.timeline.problem or not written and problem or nil
  self.run:notify("trace")
end

---@return boolean more
function Tracing:convert_one()
  local taken = self.read < self.written
    and self.spool:seek("set", self.read)
    and self.timeline:take_from(self.spool)
  self.read = taken and self.spool:seek() or self.written
  if self.read == self.written then
    self.read, self.written = 0, 0
  end
  self.timeline:flush()
  return self.written > 0
end

function Tracing:convert()
  while not self.ended do
    local began = os.clock()
    if next(self.measuring) or not self:convert_one() then
      self.run:next_change("trace"):wait()
    else
      ops.worker.sleep(PAUSE_FACTOR * (os.clock() - began))
    end
  end
end

---Clocks drift, so a reading is trusted less with each one that follows.
---@param host coord.Host
function Tracing:follow_clock(host)
  local doubt = math.huge
  while not (host.lost or self.ended) do
    local read, offset, took = pcall(clocks.read, host, READINGS)
    doubt = doubt * 2
    if read and took <= doubt and not self.ended then
      self.timeline.offsets[host.name], doubt = math.floor(offset * 1e9), took
    end
    self.measuring[host.name] = nil
    self.run:notify("trace")
    ops.worker.sleep(READ_EVERY)
  end
end

---@param host coord.Host
function Tracing:admit(host)
  if not host.own then
    self.measuring[host.name] = true
    process.background(true, self.follow_clock, self, host)
  end
end

---@param member coord.Member that has just gone
function Tracing:note_end(member)
  self.timeline.endings[member.name .. " " .. member.attempt] = clock()
end

---Raises if the trace cannot be written.
---@param run coord.Run
---@return coord.Tracing
function tracing.start(run)
  local path, made = run.directory.path .. "/.coord-trace", nil
  local spool, problem = io.open(path, "w+b")
  os.remove(path)
  if spool then
    made, problem = timeline.new(run.directory.path, process.self.host, run.began)
  end
  if not made then
    errors.raise("invalid", "the trace cannot be written: %s", problem)
  end
  local self = { run = run, timeline = made, spool = spool, read = 0, written = 0, measuring = {} }
  ops.worker.trace()
  process.background(true, Tracing.convert, setmetatable(self, Tracing))
  for _, host in ipairs(run.model.hosts) do
    self:admit(host)
  end
  return self
end

---Ends the timeline, once every worker has gone.
function Tracing:stop()
  ops.worker.trace()
  self.run:catch_up()
  self.ended = true
  local now = clock()
  if self.written - self.read > 16 << 20 then
    console.say("writing the trace; Ctrl-C cuts it short")
  end
  local terminated = (self.run.model.outcome.signal or SIGINT) ~= SIGINT
  local deadline = terminated and engine.now() + WRITE_WITHIN or math.huge
  self.run.signalled = true
  while self:convert_one() do
    ops.worker.sleep(0)
    if self.run.model.killed or engine.now() > deadline then
      self.timeline.full = true
      break
    end
  end
  self.spool:close()
  console.say("%s", summary(self.timeline, self.run.directory, now))
end

return tracing
