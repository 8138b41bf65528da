-- Which workers take another step during a notice, and which are told to stop.
--
-- A worker that asks `coord.stopping()` gets no answer while another is in the middle of a step,
-- since that step may need it. It is told to go on if the other is seen to wait for something that
-- it could give. coord cannot see every wait, such as those in PyTorch's own collectives. So it is
-- also told to go on to a step that another worker of its group has begun, or may have begun.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"

local steps = {}

local HOLD = 1

---The parties of one group.
---@class coord.Cohort
---@field since? number when it was first kept waiting
---@field finished integer the highest step that one of them is known to have finished
---@field meets? boolean they may be many steps apart, and wait for each other unseen
---@field uneven? boolean they have been found to count their steps differently
---@field guessed? boolean they have taken a step for one whose count is unknown
---@field over? boolean one has been told to stop

---A worker that loops until `coord.stopping()`, during its notice.
---@class coord.Party
---@field member? coord.Member nil for `main`
---@field launch? integer
---@field cohort coord.Cohort
---@field began number
---@field seconds number the most that its notice lasts
---@field asking? coord.Future
---@field steps? integer that it has begun; nil until it first asks
---@field pace? number the mean seconds of its steps
---@field due? number when it should have finished a step that another already has
---@field missed? boolean by one that is at rest in a wait
---@field told? boolean to stop
---@field kinds table<integer, true> of the waits that it has been seen in

---@param party coord.Party
---@return number
local function due_of(party)
  return engine.now() + HOLD + 2 * party.pace
end

---@param party coord.Party
---@param stop boolean
function steps.answer(party, stop)
  future.settle(party.asking, true, stop)
  party.asking, party.told, party.steps = nil, stop, party.steps + (stop and 0 or 1)
  party.missed = nil
  local behind = not stop and party.steps <= party.cohort.finished
  party.due = behind and due_of(party) or nil
end

---Steps are begun in the first half of a notice, which leaves the second for saving.
---@param party coord.Party
---@return number seconds
local function time_left(party)
  return party.began + party.seconds / 2 - engine.now()
end

---@param given coord.Notice
---@return table[] waits of the parties that are in the middle of a step, and were last time too
local function lasting_waits(given)
  local before, now, lasting, at_barrier = given.waits, engine.now(), {}, {}
  given.waits = {}
  for _, wait in ipairs(ops.control.waits()) do
    local party, key = not wait.idle and given.parties[wait.worker], wait.worker .. " " .. wait.id
    if wait.barrier and not at_barrier[wait.barrier] then
      at_barrier[wait.barrier] = wait.missing -- the first there alone lists them
    end
    if party and not party.asking and not party.told and time_left(party) > 0 then
      wait.since, party.kinds[wait.kind] = before[key] and before[key].since or now, true
      given.waits[key], lasting[#lasting + 1] = wait, before[key] and wait
      if before[key] and wait.barrier then
        wait.missing, at_barrier[wait.barrier] = at_barrier[wait.barrier], {}
      end
    end
  end
  for key, wait in pairs(before) do
    if not given.waits[key] then
      given.moved[wait.kind] = now
    end
  end
  return lasting
end

---Finds whom the lasting waits need. A wait counts for HOLD seconds from when it began, or from
---when another wait of its kind ended.
---@param given coord.Notice
---@return table<string, coord.Party> named for each missing worker, a party that waits for it
---@return table<integer, true> open the kinds of the waits that any worker could end
local function find_needs(given)
  local named, open = {}, {}
  for _, wait in ipairs(lasting_waits(given)) do
    if engine.now() - math.max(wait.since, given.moved[wait.kind] or 0) < HOLD then
      open[wait.kind] = open[wait.kind] or wait.open or not (wait.barrier or wait.missing[1]) or nil
      for _, name in ipairs(wait.missing) do
        named[name] = given.parties[wait.worker]
      end
    end
  end
  return named, open
end

---Whether another step of this party could end a wait. It could not if the party waits for the same
---kind of thing itself, or has already taken the step that the waiter is in.
---@param party coord.Party
---@param waiter? coord.Party that misses it by name
---@param open table<integer, true>
---@return boolean
local function is_needed(party, waiter, open)
  for kind in pairs(open) do
    if not party.kinds[kind] then
      return true
    end
  end
  local comparable = waiter and waiter.cohort == party.cohort and not party.cohort.uneven
  return waiter ~= nil and not (comparable and waiter.steps and waiter.steps <= party.steps)
end

---Where the parties of a cohort stand.
---@class coord.Standing
---@field askers coord.Party[]
---@field ahead integer the highest step that one is known to be in the middle of
---@field unknown? boolean one is in the middle of a step whose number is unknown
---@field due? number when the first of those that are catching up should have asked again

---@param given coord.Notice
---@return table<coord.Cohort, coord.Standing>
---@return boolean stepping whether any party is in the middle of a step
local function take_standings(given)
  local standings, stepping = {}, false
  for _, party in pairs(given.parties) do
    local standing = standings[party.cohort] or { askers = {}, ahead = 0 }
    standings[party.cohort] = standing
    if party.asking then
      table.insert(standing.askers, party)
    elseif not party.told then
      local passed = party.steps and party.steps < party.cohort.finished
      party.due = party.due or passed and due_of(party) or nil
      stepping, standing.unknown = true, standing.unknown or not party.steps
      standing.ahead = math.max(standing.ahead, party.steps or 0)
      standing.due = party.due and math.min(party.due, standing.due or party.due) or standing.due
    end
  end
  return standings, stepping
end

---@param party coord.Party
---@param standing coord.Standing
---@return boolean
local function is_behind(party, standing)
  local cohort = party.cohort
  local gap = math.max(standing.ahead, cohort.finished) - party.steps
  local in_reach = cohort.meets and gap > 0 and gap * party.pace < time_left(party)
  return not cohort.uneven and (in_reach or gap == 1 and time_left(party) > 0)
end

---@param cohort coord.Cohort
---@param standing coord.Standing
---@return boolean whether all that ask take another step, for one that may be waiting unseen
local function may_be_awaited(cohort, standing)
  if standing.due and not cohort.uneven then -- a step that others took alone turns out to need them
    cohort.uneven = engine.now() > standing.due
    return cohort.uneven
  end
  local guess = standing.unknown and (cohort.meets or not cohort.guessed) or false
  cohort.guessed = cohort.guessed or guess
  return guess
end

---@param cohort coord.Cohort
---@param standing coord.Standing
---@param stepping boolean
local function answer_cohort(cohort, standing, stepping)
  local now, askers = engine.now(), standing.askers
  cohort.since = cohort.since or now
  local held = now - cohort.since >= math.min(HOLD, askers[1].seconds / 4)
  local late = cohort.over or time_left(askers[1]) <= 0
  local go_on = held and not late and may_be_awaited(cohort, standing)
  if go_on or late or not stepping then
    cohort.over = not go_on
    for _, party in ipairs(askers) do
      steps.answer(party, not go_on)
    end
  end
end

---Takes a survey's waits, which include those that the hub does not see, such as gossip's. A party
---may wait for another through workers that are not being stopped.
---@param given coord.Notice
---@param resting table<string, coord.Rest>
---@return boolean whether a blocked party waits for one that has had no answer yet
function steps.note_missed(given, resting)
  local any, blocked, waiters = false, {}, {}
  for name in pairs(resting) do
    local party = given.parties[name]
    if party and not party.asking and not party.told and time_left(party) > 0 then
      blocked[#blocked + 1], waiters[name] = name, party
    end
  end
  for _, name in ipairs(blocked) do
    local waiter = waiters[name]
    for _, wait in ipairs(resting[name].waits) do
      for _, missing in ipairs(wait.missing or {}) do
        local party = given.parties[missing]
        if party and party.asking then
          local same = party.cohort == waiter.cohort and waiter.steps
          party.missed, any = true, true
          party.cohort.uneven = party.cohort.uneven or same and waiter.steps <= party.steps or nil
        elseif not party and resting[missing] and not waiters[missing] then
          blocked[#blocked + 1], waiters[missing] = missing, waiter
        end
      end
    end
  end
  return any
end

---Answers those that ask, unless they are to be kept waiting.
---@param given coord.Notice
function steps.decide(given)
  local standings, stepping = take_standings(given)
  local named, open = {}, {}
  if stepping then
    named, open = find_needs(given)
  end
  for name, party in pairs(given.parties) do
    local cohort = party.cohort
    local needed = party.asking and (party.missed or is_needed(party, named[name], open))
    if party.asking and (needed and not cohort.over or is_behind(party, standings[cohort])) then
      steps.answer(party, false)
    end
  end
  standings, stepping = take_standings(given)
  for cohort, standing in pairs(standings) do
    if standing.askers[1] then
      answer_cohort(cohort, standing, stepping)
    end
  end
end

return steps
