-- When each worker last showed progress: a call of `coord.progress`, a metric, or a collective that
-- completed. Only its present attempt counts.
local engine = require "coord.engine"

local progress = {}

---@type table<coord.Member, { attempt: integer, at: number }>
local signs = setmetatable({}, { __mode = "k" })

---@param member coord.Member
---@return number? at nil if its attempt has shown none
function progress.last(member)
  local sign = signs[member]
  return sign and sign.attempt == member.attempt and sign.at or nil
end

---@param run coord.Run
---@param member coord.Member
---@param at? number by default now
function progress.note(run, member, at)
  local before = progress.last(member)
  at = at or engine.now()
  signs[member] = { attempt = member.attempt, at = math.max(at, before or at) }
  if not before and run.definitions[member.group].spec.hung_after then
    run:notify("progress")
  end
end

---The workers that have begun to join a world of `torch.distributed`.
---@type table<coord.Member, { launch: integer, since: number }> with the time of their last news
local ranks = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param member coord.Member
---@param at? number when it last completed a collective
function progress.note_rank(run, member, at)
  if not progress.is_rank(member) then
    ranks[member] = { launch = member.launch, since = engine.now() }
    run:look_into("main") -- so that the stall detector begins to count
  end
  if at then
    ranks[member].since = at
    progress.note(run, member, at)
  end
end

---Takes in a look at a world. A rank that was stopped before it could tell of its first collectives
---has had its part in those of the others.
---@param run coord.Run
---@param world coord.World
function progress.note_world(run, world)
  local latest, silent = nil, {}
  for _, rank in pairs(world.ranks) do
    local process = rank.member.launch and rank.process
    local at = process and process.torch.progressed
    if at then
      latest = math.max(latest or at, at)
      progress.note_rank(run, rank.member, at)
    elseif process and not process.answered and not progress.last(rank.member) then
      table.insert(silent, rank.member)
    end
  end
  for _, member in ipairs(latest and silent or {}) do
    progress.note_rank(run, member, latest)
  end
end

---@param member coord.Member
---@return boolean
function progress.is_rank(member)
  return ranks[member] ~= nil and ranks[member].launch == (member.process or {}).launch
end

---@return coord.Member[] ranks those that are running
function progress.ranks()
  local running = {}
  for member, rank in pairs(ranks) do
    running[#running + 1] = member.launch == rank.launch and member or nil
  end
  return running
end

---A rank cannot say that it waits, but then it completes no collective either.
---@return number? seconds the longest that a running rank has gone without doing so
function progress.longest_quiet()
  local longest
  for _, member in ipairs(progress.ranks()) do
    longest = math.max(longest or 0, engine.now() - ranks[member].since)
  end
  return longest
end

return progress
