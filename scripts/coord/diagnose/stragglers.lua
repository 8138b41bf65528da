-- Ranks that keep the others waiting, step after step. They are found from the times at which each
-- rank came to its last collectives, and only when somebody asks or listens.
--
-- A rank is *late* from when half of a process group has come until it comes itself. The time that
-- it has waited for others is taken off, since one that follows a straggler is late through no
-- fault of its own.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local looks = require "coord.diagnose.looks"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local progress = require "coord.diagnose.progress"
local tables = require "coord.runtime.tables"
local worlds = require "coord.diagnose.worlds"

local stragglers = {}

-- A straggler is late for this share of the time, in at least so many spells of about its usual
-- length. The longest few do not count, so that a checkpoint makes none.
local LEAST_SHARE, LEAST_SPELLS, LONGEST_IGNORED = 0.2, 5, 2
-- The spans of time that are tried, in seconds, so that both quick and slow steps are seen.
local WINDOWS, SHORTEST_SPAN = { 10, 60, 600 }, 1
-- So many arrivals are fetched in all, within these bounds for each process group of each rank.
local ARRIVALS, FEWEST_EACH, MOST_EACH = 100000, 100, 2000
-- The pause after a measurement is this many times what it cost a rank.
local PAUSE_FACTOR, LEAST_PAUSE, ANSWER_WITHIN = 200, 2, 1
local SENTENCE = "%s (host %s) kept the others waiting for %s of the last %s: %.0f%% of all waiting"

---@class coord.Straggler
---@field worker string
---@field host string
---@field share number of all the time for which ranks kept each other waiting
---@field seconds number for which it did
---@field of number the seconds that were observed
---@field text string

---@alias coord.Spell { from: number, to: number }

---@param world coord.World
---@return { size: integer, [integer]: { rank: integer, at: number } }[] each collective's arrivals
local function arrivals_of(world)
  local by_key, all = {}, {}
  for number, rank in pairs(world.ranks) do
    for _, group in ipairs(rank.process and rank.process.torch.arrivals or {}) do
      local own = by_key[group.key] or {}
      by_key[group.key] = own
      for i, collective in ipairs(group.numbers) do
        if not own[collective] then
          own[collective] = { size = #(group.ranks or world.all) }
          table.insert(all, own[collective])
        end
        table.insert(own[collective], { rank = number, at = group.at + group.times[i] / 1e6 })
      end
    end
  end
  return all
end

---@param spells coord.Spell[]
---@return coord.Spell[] spells in order, with those that overlap made one
local function merged(spells)
  local kept = {}
  table.sort(spells, function(a, b)
    return a.from < b.from
  end)
  for _, spell in ipairs(spells) do
    local last = kept[#kept]
    if last and spell.from <= last.to then
      last.to = math.max(last.to, spell.to)
    elseif spell.to > spell.from then
      kept[#kept + 1] = spell
    end
  end
  return kept
end

---@param world coord.World
---@return table<integer, { late: coord.Spell[], waiting: coord.Spell[] }> by rank
---@return number first the time of the first collective
local function spells_of(world)
  local spells, first = {}, math.huge
  local function sooner(a, b)
    return a.at < b.at
  end
  for _, arrivals in ipairs(arrivals_of(world)) do
    table.sort(arrivals, sooner)
    local half, last = arrivals[(#arrivals + 1) // 2].at, arrivals[#arrivals].at
    for _, arrival in ipairs(#arrivals == arrivals.size and arrivals or {}) do
      local own = spells[arrival.rank] or { late = {}, waiting = {} }
      spells[arrival.rank], first = own, math.min(first, arrival.at)
      table.insert(own.late, { from = half, to = arrival.at })
      table.insert(own.waiting, { from = arrival.at, to = last })
    end
  end
  for _, own in pairs(spells) do
    own.late, own.waiting = merged(own.late), merged(own.waiting)
  end
  return spells, first
end

---@param spells coord.Spell[]
---@param since number
---@return number[] lengths of those that began since then, the longest first
---@return number total
local function lengths_of(spells, since)
  local lengths, total = {}, 0
  for _, spell in ipairs(spells) do
    if spell.from >= since then
      lengths[#lengths + 1], total = spell.to - spell.from, total + spell.to - spell.from
    end
  end
  table.sort(lengths, function(a, b)
    return a > b
  end)
  return lengths, total
end

---@param own { late: coord.Spell[], waiting: coord.Spell[] }
---@param since number
---@param now number
---@return boolean
local function straggles(own, since, now)
  local lengths, late = lengths_of(own.late, since)
  local _, waited = lengths_of(own.waiting, since)
  local _, lately = lengths_of(own.late, now - (now - since) / 3)
  local usual = lengths[LONGEST_IGNORED + 1] or 0
  for i = 1, math.min(LONGEST_IGNORED, #lengths) do
    late = late - (lengths[i] - usual)
  end
  return (lengths[LEAST_SPELLS] or 0) > usual / 4
    and late - waited >= LEAST_SHARE * (now - since)
    and lately >= LEAST_SHARE * (now - since) / 6
end

---@param world coord.World
---@param now number
---@return coord.Straggler[]
function stragglers.find(world, now)
  local spells, first = spells_of(world)
  for _, window in ipairs(now - first >= SHORTEST_SPAN and WINDOWS or {}) do
    local since, found, total = math.max(first, now - window), {}, 0
    for _, own in pairs(spells) do
      total = total + select(2, lengths_of(own.late, since))
    end
    for _, rank in ipairs(tables.sorted_keys(spells)) do
      if straggles(spells[rank], since, now) then
        local member, _, seconds = world.ranks[rank].member, lengths_of(spells[rank].late, since)
        local one = { worker = member.name, host = member.host.name, share = seconds / total }
        one.seconds, one.of = seconds, now - since
        one.text = SENTENCE:format(
          one.worker,
          one.host,
          names.duration(seconds),
          names.duration(one.of),
          100 * one.share
        )
        found[#found + 1] = one
      end
    end
    if found[1] then
      return found
    end
  end
  return {}
end

---@class coord.StragglerWatch
---@field found coord.Straggler[]
---@field attempts table<string, integer> of those that were found
---@field due number
---@field at_work? coord.Future

---@param run coord.Run
---@param self coord.StragglerWatch
local function measure(run, self)
  local ranks, found, attempts = progress.ranks(), tables.list(), {}
  local most = math.max(FEWEST_EACH, math.min(MOST_EACH, ARRIVALS // math.max(#ranks, 1)))
  local seen, cost = looks.take(ranks, { question = "arrivals " .. most, exact = true })
  local began = os.clock()
  for _, world in ipairs(worlds.of(run.model, seen)) do
    tables.append(found, stragglers.find(world, engine.now()))
  end
  local before = self.attempts
  self.found, self.attempts = found, attempts
  self.due = engine.now()
    + math.max(LEAST_PAUSE, PAUSE_FACTOR * math.max(cost, (os.clock() - began) / 4))
  for _, straggler in ipairs(found) do
    attempts[straggler.worker] = run.model.members[straggler.worker].attempt
    if before[straggler.worker] ~= attempts[straggler.worker] and not run.model.outcome then
      run:record("straggler", tables.pick(straggler, "worker host share seconds of"))
      run:announce("straggler", straggler)
    end
  end
end

---The stragglers, measured again if that is due.
---@param run coord.Run
---@return coord.Straggler[]
function stragglers.current(run)
  local self = run.stragglers
  if not self then
    return tables.list()
  elseif engine.now() >= self.due and (not self.at_work or future.settled(self.at_work)) then
    self.at_work = process.background(true, measure, run, self)
  end
  future.gather({ self.at_work }, 1, ANSWER_WITHIN)
  return tables.list(tables.map(self.found, function(straggler)
    local member = run.model.members[straggler.worker]
    return member and member.launch and member.attempt == self.attempts[member.name] and straggler
  end))
end

---Begins to watch, when the run's first rank appears.
---@param run coord.Run
function stragglers.watch(run)
  if run.stragglers then
    return
  end
  run.stragglers = { found = {}, attempts = {}, due = 0 }
  process.background(true, function()
    while true do
      ops.worker.sleep(LEAST_PAUSE)
      if run.listeners.straggler[1] then
        stragglers.current(run)
      end
    end
  end)
end

return stragglers
