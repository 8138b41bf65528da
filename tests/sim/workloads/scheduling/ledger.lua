-- What the history has said up to a line. A *phase* is a burst of actions and the rest after it.
--
--   worker  name, group, state, host, since (when it entered its state), answers (of its policy,
--           since then), late (it may have been added to a gang that runs)
--   phase   began, highest (the priority of any worker that has been pending), preempts and
--           whimsical (such a policy has been in force), draining (by host), and by world: caused
--           (its workers may be stopped), scaled, changed (its rules were) and failed
local room = require "scheduling.room"

local Ledger = {}
Ledger.__index = Ledger

function Ledger.is_live(w)
  return w.state == "starting" or w.state == "running"
end

function Ledger:rules_of(name)
  return self.rules[room.group_of(name)]
end

-- The name of the torch world of a worker or group, or else of the group.
function Ledger:world_of(name)
  return (self:rules_of(name) or {}).world or room.group_of(name)
end

-- The pending workers in the world of a worker or group, and those that have a process.
function Ledger:peers(name)
  local pending, live = {}, {}
  for _, w in pairs(self.workers) do
    if self:world_of(w.name) == self:world_of(name) then
      table.insert(w.state == "pending" and pending or Ledger.is_live(w) and live or {}, w)
    end
  end
  return pending, live
end

local TAKE = {}

function TAKE.rules(self, _, group, rules)
  local before = self.rules[group]
  self.rules[group] = rules
  self.phase.changed[self:world_of(group)] = before and true
  for _, w in ipairs(before and self:peers(group) or {}) do
    w.late = w.late or not before.gang
  end
end

function TAKE.removed(self, _, group)
  for name, w in pairs(self.workers) do
    self.workers[name] = w.group ~= group and w or nil
    self.stopped[name] = w.group ~= group and self.stopped[name] or nil
  end
  self.rules[group] = nil
end

function TAKE.state(self, note, name, state, host)
  local w = self.workers[name] or { name = name, group = room.group_of(name) }
  local answers = {} -- A policy may be asked before the callbacks hear that the worker is pending.
  for _, answer in ipairs(w.answers or {}) do
    answers[#answers + 1] = answer.time == note.time and answer or nil
  end
  w.state, w.host, w.since, w.answers = state, host or w.host, note.time, answers
  w.late = self.phase.scaled[self:world_of(name)]
  self.workers[name] = w
end

function TAKE.answer(self, note, name)
  table.insert(self.workers[name] and self.workers[name].answers or {}, note)
end

function TAKE.cause(self, _, group)
  self.phase.caused[self:world_of(group)] = true
end

function TAKE.scale(self, _, group)
  self.phase.scaled[self:world_of(group)] = true
end

function TAKE.failure(self, _, name)
  self.phase.failed[self:world_of(name)] = true
end

function TAKE.stop(self, _, name)
  self.stopped[name] = true
end

function TAKE.draining(self, _, host)
  self.phase.draining[host] = true
end

function TAKE.drained(self, _, host, drained)
  self.drained[host] = drained
end

function TAKE.preempt(self, _, name)
  self.preempt = name
  self.phase.preempts = self.phase.preempts or name ~= "never"
  self.phase.whimsical = self.phase.whimsical or name == "whimsical"
end

function TAKE.rest(self, note)
  self.phase = { caused = {}, scaled = {}, changed = {}, failed = {}, draining = {} }
  self.phase.began, self.phase.highest = note.time, 0
  TAKE.preempt(self, note, self.preempt)
end

-- Takes the next line in.
function Ledger:take(note)
  if TAKE[note.kind] then
    TAKE[note.kind](self, note, table.unpack(note))
  end
  for name, w in pairs(note.kind ~= "asked" and note.kind ~= "answer" and self.workers or {}) do
    local priority = w.state == "pending" and self:rules_of(name).priority or 0
    self.phase.highest = math.max(self.phase.highest, priority)
  end
end

function Ledger.new()
  local self = { rules = {}, workers = {}, drained = {}, stopped = {}, preempt = "never" }
  TAKE.rest(self, { time = 0 })
  return setmetatable(self, Ledger)
end

return Ledger
