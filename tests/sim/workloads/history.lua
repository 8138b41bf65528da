-- Reading the history. A *position* is a line's number in it, and a *life* is one attempt of one
-- worker. An *epoch* ends with a restart of the group or of the run.
--
--   life  name, rank, host, pid, epoch, state (its last), born, last (its own last line), seen
--         (where `main` saw it end), faults (by kind), calls
--   call  life, op, args, timeout, from (where it began), to (where it was answered), cancelled,
--         and `results`, or `code` and `details`; or with none of the last four, no answer
--   note  life, kind, at, and its own fields as a list
local journal = require "journal"

local History = {}
History.__index = History

local FINAL = { completed = true, interrupted = true, error = true, lost = true }

-- Raises, as the failure of this seed, unless `holds`.
function History:expect(holds, position, what, ...)
  if not holds then
    error(("history.lua, line %d: %s"):format(math.floor(position), what:format(...)), 2)
  end
end

function History:time(position)
  return self.lines[math.min(math.ceil(position), #self.lines)][1]
end

-- A position after all lines that are earlier than `time`, and before the rest.
function History:position(time)
  local low, high = 0, #self.lines
  while low < high do
    local middle = (low + high + 1) // 2
    if self.lines[middle][1] < time then
      low = middle
    else
      high = middle - 1
    end
  end
  return low + 0.5
end

function History:life(name, attempt)
  local who = attempt and name .. "#" .. attempt or name
  if not self.by_who[who] then
    local life = { who = who, name = who:match("[^#]*"), epoch = #self.resets, faults = {} }
    life.rank, life.calls = tonumber(who:match("/(%d+)")), {}
    self.by_who[who] = life
    self.lives[#self.lives + 1] = life.rank and life or nil
  end
  return self.by_who[who]
end

-- The lives of a worker in an epoch.
function History:lives_of(name, epoch)
  local lives = {}
  for _, life in ipairs(self.lives) do
    lives[#lives + 1] = life.name == name and life.epoch == epoch and life or nil
  end
  return lives
end

-- The lives that shared a process with this one, and itself.
function History:mates_of(life)
  local mates = {}
  for _, other in ipairs(self.lives) do
    mates[#mates + 1] = (other == life or life.pid and other.pid == life.pid) and other or nil
  end
  return mates
end

-- The earliest position at which the life can have ended.
function History.ending(life)
  return math.min((life.last or 0) + 0.25, life.seen - 0.25)
end

-- Whether the life had completed during the call, or before, and its process had yet to fail. Only
-- that failure brings a replacement.
function History:rested(life, call)
  for _, mate in ipairs(life.state == "completed" and self:mates_of(life) or {}) do
    if mate.state ~= "completed" and call.from < mate.seen then
      return History.ending(life) < call.to
    end
  end
  return false
end

-- Whether the worker can have ended, with no replacement coming, before the call was answered.
function History:gone_for_good(name, call)
  local last
  for _, life in ipairs(self.lives) do
    last = life.name == name and life.epoch <= call.life.epoch and life or last
    if last == life and self:rested(life, call) then
      return true
    end
  end
  return last ~= nil and History.ending(last) < call.to
end

-- `main` does not see a host being lost while the run restarts.
function History:may_have_lost(host, position)
  for _, fault in ipairs(self.plan.restart == "run" and self:notes_of("fault") or {}) do
    if (fault[1] == "crash" or fault[1] == "partition") and fault[4] == host then
      return fault.at < position
    end
  end
  return (self.lost[host] or math.huge) < position
end

function History:notes_of(kind)
  return self.notes[kind] or {}
end

-- How often each kind of call has had each kind of answer.
function History:tally()
  local counts = {}
  for _, call in ipairs(self.calls) do
    local key = call.op .. " " .. (call.results and "ok" or call.code or "unanswered")
    counts[key] = (counts[key] or 0) + 1
  end
  return counts
end

-- How many notes there are of each kind.
function History:count_notes()
  local counts = {}
  for kind, notes in pairs(self.notes) do
    counts[kind] = #notes
  end
  return counts
end

local READ = {}

function READ.start(_, at, life, host)
  life.host, life.born = host, at
end

function READ.call(self, at, life, id, op, args, options)
  life.calls[id] = { life = life, op = op, args = args, from = at, timeout = options.timeout }
  life.calls[id].depends = options.from
  table.insert(self.calls, life.calls[id])
end

function READ.cancel(_, at, life, id)
  life.calls[id].cancelled = at
end

READ["return"] = function(_, at, life, id, results)
  life.calls[id].to, life.calls[id].results = at, results
end

function READ.error(_, at, life, id, code, details)
  life.calls[id].to, life.calls[id].code, life.calls[id].details = at, code, details
end

function READ.raised(self, at, life, message)
  self:expect(false, at, "%s raised: %s", life.who, message)
end

-- `main` does not see the workers end while the run restarts.
function READ.begin(self, at)
  for _, life in ipairs(self.lives) do
    life.seen, life.unseen = life.seen or at - 0.5, not life.seen or life.unseen
  end
  self.resets[#self.resets + 1] = at > 1 and at or nil
end

function READ.worker(self, at, _, name, attempt, state, host, pid)
  if self.plan.restart == "group" and attempt > self.attempt then
    self.resets[#self.resets + 1], self.attempt = at, attempt
  end
  local life = self:life(name, attempt)
  life.state, life.host, life.seen = state, host or life.host, FINAL[state] and at or nil
  life.pid = pid or life.pid
end

function READ.host(self, at, _, name, state)
  self:expect(not self.lost[name], at, "%s was lost, and now it is %s", name, state)
  self.lost[name] = state == "lost" and at or nil
end

function READ.fault(self, at, _, kind, name, attempt)
  local struck = self:life(name, attempt)
  for _, life in ipairs(kind == "stop" and { struck } or self:mates_of(struck)) do
    life.faults[kind] = life.faults[kind] or at
    life.faults.stop = life.faults.stop or life.faults.restart -- A restart begins with a stop.
  end
  self.faults[kind] = (self.faults[kind] or 0) + 1
end

function READ.outage(self, _, _, kind)
  self.faults[kind] = (self.faults[kind] or 0) + 1
end

function History.read(path, plan)
  local file <close> = assert(io.open(path))
  local self = setmetatable({ plan = plan, attempt = 0, show = journal.show }, History)
  self.lines = assert(load("return {" .. file:read("a") .. "}", "=history.lua", "t", {}))()
  self.lives, self.by_who, self.calls, self.notes = {}, {}, {}, {}
  self.resets, self.lost, self.faults = {}, {}, {}
  for at, line in ipairs(self.lines) do
    local life, kind, note = self:life(line[2]), line[3], line[4]
    life.last = at
    if READ[kind] then
      READ[kind](self, at, life, table.unpack(note))
    end
    note.life, note.kind, note.at = life, kind, at
    self.notes[kind] = self.notes[kind] or {}
    table.insert(self.notes[kind], note)
  end
  for _, life in ipairs(self.lives) do
    self:expect(life.seen, #self.lines, "the group has ended, but not %s", life.who)
  end
  return self
end

return History
