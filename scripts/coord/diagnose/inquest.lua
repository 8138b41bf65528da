-- Finding the rank of `torch.distributed` that is to blame, before the others are stopped. The
-- first to exit is often a victim, which got a closed connection or a timeout from the cause.
--
-- The cause is the rank that first failed by itself. If none did, it is the one that hung, when a
-- victim timed out, and otherwise the one that left early.
local chains = require "coord.diagnose.chains"
local collectives = require "coord.diagnose.collectives"
local future = require "coord.runtime.future"
local looks = require "coord.diagnose.looks"
local progress = require "coord.diagnose.progress"
local queries = require "coord.supervisor.model"
local stacks = require "coord.diagnose.stacks"
local symptoms = require "coord.diagnose.symptoms"
local tables = require "coord.runtime.tables"
local worlds = require "coord.diagnose.worlds"

local inquest = {}

-- How long the news of a rank's end may take, once its process has been seen to be gone.
local DYING_FOR = 0.5

---With no `phrase`, the worker has ended, and its own ending says the rest.
---@class coord.Finding
---@field worker string
---@field reason? string
---@field phrase? string
---@field fault? coord.Fault
---@field stack? string

---@class coord.Suspect
---@field member coord.Member
---@field process? coord.ProcessLook
---@field raised? coord.Exception
---@field symptom? coord.Symptom
---@field left? number
---@field at number when it began to go

---@param member coord.Member
---@param look? coord.Look
---@return coord.Suspect
local function suspect_of(member, look)
  local process = looks.principal(look)
  local state, ending = process and process.torch or {}, not member.launch and member.ending or nil
  local handling = process and process.handling
  local raised = state.raised or handling and symptoms.of_exception(handling) and handling or nil
  local gone = (ending or process and not process.threads[1]) and member.since or nil
  symptoms.raised[member.process] = raised
  return {
    member = member,
    process = process,
    raised = raised,
    symptom = raised and symptoms.of_exception(raised) or symptoms.of(ending),
    left = state.left or gone,
    at = raised and raised.at or state.left or ending and member.since or math.huge,
  }
end

---@param suspects coord.Suspect[]
---@param fits fun(suspect: coord.Suspect): any
---@return coord.Suspect? first of those that are no victims
local function earliest(suspects, fits)
  local first
  for _, suspect in ipairs(suspects) do
    if not suspect.symptom and fits(suspect) and not (first and first.at <= suspect.at) then
      first = suspect
    end
  end
  return first
end

---@param suspect coord.Suspect
---@return coord.Finding
local function as_failed(suspect)
  local member, raised = suspect.member, suspect.raised
  if not raised or not member.launch and member.ending.failed then
    return { worker = member.name }
  end
  local fault = { message = raised.message, traceback = stacks.frames_text(raised.frames) }
  return { worker = member.name, reason = "error", phrase = "raised an error", fault = fault }
end

---@param suspect coord.Suspect
---@return coord.Finding
local function as_left(suspect)
  local member = suspect.member
  local how = not member.launch and "exited with status 0"
    or suspect.process and suspect.process.threads[1] and "left its process group"
    or "lost its Python process"
  return { worker = member.name, reason = "exit", phrase = how .. " while others still needed it" }
end

---Where all have timed out or wait still, one that is alone at its line has called something else.
---@param suspects coord.Suspect[]
---@return coord.Finding?
local function find_odd_one(suspects)
  local function frames_of(suspect)
    local main = suspect.process and suspect.process.threads[1]
    return suspect.raised and suspect.raised.frames or main and main.frames
  end
  local places = tables.group(suspects, function(suspect)
    return looks.place(frames_of(suspect)) or false
  end)
  table.sort(places, function(a, b)
    return #a < #b
  end)
  local odd, usual = places[1][1], #places == 2 and not places[1][2] and places[2][2]
  if usual and frames_of(odd) and frames_of(usual) then
    local phrase = "made a call that does not match the others': it was at %s, and they at %s"
    return {
      worker = odd.member.name,
      reason = "hung",
      phrase = phrase:format(looks.place(frames_of(odd)), looks.place(frames_of(usual))),
      stack = stacks.frames_text(frames_of(odd)),
    }
  end
end

---Whether a rank is blocked where collectives are waited for. It tells when no recorder does.
---@param suspect coord.Suspect
---@return boolean
local function is_in_torch(suspect)
  local main = suspect.process and suspect.process.threads[1] or {}
  local file = main.state == "S" and ((main.frames or {})[1] or {}).file or ""
  return (file:find("^torch/distributed/") or file:find("^torch/autograd/")) ~= nil
end

---Of the ranks that are neither victims nor waiting: one that the rest still wait for, or else the
---one that has gone longest without progress.
---@param run coord.Run
---@param suspects coord.Suspect[]
---@return coord.Finding?
local function find_hung(run, suspects)
  local seen =
    looks.take(tables.pluck(suspects, "member"), { question = "collectives", force = true })
  local waits, waiting, awaited = collectives.waits(worlds.of(run.model, seen)), {}, {}
  local ends_of = chains.ends_of(waits)
  for _, wait in ipairs(waits) do
    waiting[wait.worker] = true
    for _, name in ipairs(ends_of(wait)) do
      awaited[name] = true
    end
  end
  local idle = tables.map(suspects, function(suspect)
    local member = suspect.member
    local at = awaited[member.name] and -math.huge or progress.last(member) or 0
    local waits_too = waiting[member.name] or is_in_torch(suspect)
    local stuck = member.launch and not suspect.left and not waits_too
    return stuck and tables.copy({ at = at }, tables.copy(suspect)) or nil
  end)
  local hung = earliest(idle, next)
  if hung then
    local position = looks.position(hung.member, seen[hung.member]) or { doing = "not answering" }
    local phrase = "kept the others waiting until they timed out: it was " .. position.doing
    local stack = stacks.of_one(stacks.take({ hung.member }, seen), hung.member.name)
    return { worker = hung.member.name, reason = "hung", phrase = phrase, stack = stack }
  end
end

---@param run coord.Run
---@param suspects coord.Suspect[]
---@param first coord.Suspect the one that ended first
---@return coord.Finding?
local function judge(run, suspects, first)
  local failed = earliest(suspects, function(suspect)
    local member, raised = suspect.member, suspect.raised
    local own = not member.launch and member.ending.failed and not member.excused
    return own or raised and (first.symptom or raised.uncaught and member.launch)
  end)
  if failed or not first.symptom then
    return failed and as_failed(failed)
  end
  local timed_out = tables.find(tables.pluck(suspects, "symptom"), "timeout")
  local left = earliest(suspects, function(suspect)
    return suspect.left
  end)
  return timed_out and find_hung(run, suspects)
    or left and as_left(left)
    or timed_out and find_odd_one(suspects)
    or nil
end

---@param run coord.Run
---@param members coord.Member[]
---@param seen table<coord.Member, coord.Look>
local function await_the_dying(run, members, seen)
  run:catch_up()
  run:await("exit", function()
    for _, member in ipairs(members) do
      local process = member.launch and looks.principal(seen[member])
      local dead = process and (process.threads[1] or { state = "Z" }).state == "Z"
      if dead or member.launch and member.verdict then
        return false
      end
    end
    return true
  end, DYING_FOR)
end

---The workers of the run that have the probe.
---@param run coord.Run
---@return coord.Member[]
local function probed(run)
  return tables.map(run:everyone(), function(member)
    local spec = member.pid and run.definitions[member.group].spec
    return spec and spec.cmd and spec.probe and member.host.inspectable and member
  end)
end

---@param run coord.Run
---@param failed coord.Member
---@return coord.Finding?
local function hold(run, failed)
  local everyone = probed(run)
  local members = tables.map(worlds.members(run.model, failed), function(member)
    return member.pid and member
  end)
  local seen = looks.take(everyone, { force = true })
  stacks.keep(run, stacks.take(everyone, seen), failed.name .. " had failed")
  await_the_dying(run, members, seen)
  local suspects, first = {}, nil
  for _, member in ipairs(members) do
    suspects[#suspects + 1] = member.pid and suspect_of(member, seen[member]) or nil
    first = member == failed and member.pid and suspects[#suspects] or first
  end
  return first and judge(run, suspects, first)
end

---@type table<table, coord.Future>
local open = setmetatable({}, { __mode = "k" })

---Returns what `body` does, or what the call that is already under way for that key does.
---@param key table
---@param body function
---@return any
local function share(key, body, ...)
  if not open[key] or future.settled(open[key]) then
    open[key] = future.spawn(true, body, ...)
  end
  return open[key]:wait()
end

---Whether a worker is a rank whose failure may be another's fault. In an elastic group it is not,
---since the others survive a loss, and a replacement must not wait for an inquest.
---@param member coord.Member
---@return boolean
function inquest.is_due(member)
  local is_rank = member.group.spec.torch or progress.is_rank(member) or symptoms.of(member.ending)
  local is_own = member.ending.reason == "hung" or member.group.spec.elastic
  return is_rank and member.pid and member.host.inspectable and not is_own or false
end

---Keeps the stacks of the run's Python workers, and finds the cause of a rank's failure. Ranks that
---fail together share one inquest.
---@param run coord.Run
---@param failed coord.Member
---@return coord.Finding? nil if it is that rank's own
function inquest.hold(run, failed)
  local key = queries.world(run.model, failed.group)[1] or failed.group
  local finding = share(key, hold, run, failed)
  return finding and (finding.worker ~= failed.name or finding.phrase) and finding or nil
end

---Keeps the stacks of the run's Python workers, which a failure is about to stop.
---@param run coord.Run
---@param failed coord.Member
function inquest.keep_stacks(run, failed)
  share(run, function()
    stacks.keep(run, stacks.take(probed(run)), failed.name .. " had failed")
  end)
end

return inquest
