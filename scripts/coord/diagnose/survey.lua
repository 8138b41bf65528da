-- Who waits for whom: gathered from the engine, which holds most waits, and from the workers, which
-- know the rest and where in their code they are.
local activity = require "coord.diagnose.activity"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local guests = require "coord.diagnose.guests"
local inquiry = require "coord.diagnose.inquiry"
local ops = require "coord.runtime.ops"
local pending = require "coord.diagnose.pending"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

local survey = {}

-- A worker that has room is pending too, until its agent has joined and has started it.
local USUAL_LAUNCH = 5

local PREPARING = "its group's ports, or its `cmd`, `env` or `config` function"
-- What a worker that is being restarted waits for, in the phases in which nothing else shows it.
local OF_RESTARTS = { deciding = "its restart policy", delay = "the delay before its restart" }

---What `run:wait` waits for.
survey.ENDINGS = "workers to end"

---What each worker was doing when it was last surveyed before the run began to stop.
---@type table<coord.Member, string>
survey.last_doing = setmetatable({}, { __mode = "k" })

---@class coord.Wait
---@field worker string
---@field what string
---@field missing string[] shared by the waits at one barrier
---@field seconds number
---@field place? string
---@field verb? string the operation, if the worker itself has told of the wait
---@field key string the same for as long as the wait lasts
---@field tag? integer
---@field timed? number | false seconds until it times out; 0 if the hub will end it
---@field complete_for? number seconds since the last came to its collective, if all have
---@field in_torch? boolean it is inside `torch.distributed`
---@field needs? "all" | "any" of the missing; nil if others could end it too
---@field open_ended? boolean it is meant to last, and is no stall
---@field usual? number seconds that it may last without being one

---@class coord.Outage
---@field hosts string[] two that cannot reach each other, or one that the coordinator cannot
---@field seconds number
---@field error string the system's; may be empty

---@class coord.Survey
---@field outages coord.Outage[]
---@field waits coord.Wait[]
---@field answers table<string, table> by worker
---@field silent table<string, true> those that were asked, and are there still, but did not answer
---@field doing table<string, string> by worker: what each is at, apart from its waits
---@field positions table<string, coord.Position> of those that are outside coord, where known
---@field whole boolean all the workers were asked
---@field unseen table<string, true> those of which not even their agents have said anything
---@field cost number the most that it has taken from a worker, in seconds

---@type table<{ members: coord.Member[], thread: thread, since: number }, true>
local awaiting = {}
local awaiting_meta = {
  __close = function(note)
    awaiting[note] = nil
  end,
}

---Notes, until the result is closed, that the running task waits for workers to end.
---@param members coord.Member[]
---@return table
function survey.note_wait(members)
  local note = { members = members, thread = coroutine.running(), since = engine.now() }
  awaiting[note] = not tasks.current().system or nil
  return setmetatable(note, awaiting_meta)
end

---@param waits coord.Wait[]
local function add_awaiting(waits)
  for note in pairs(awaiting) do
    local missing = {}
    for _, member in ipairs(note.members) do
      missing[#missing + 1] = not member.settled and member.name or nil
    end
    waits[#waits + 1] = {
      worker = "main",
      what = survey.ENDINGS,
      missing = missing,
      seconds = engine.now() - note.since,
      place = errors.place(errors.users_frames(debug.traceback(note.thread, "", 0))),
      key = tostring(note),
      open_ended = true,
    }
  end
end

---@param answers table<string, table>
---@param outage boolean whether there is one
---@return coord.Wait[]
local function merge(answers, outage)
  local waits, own, at_barrier = {}, {}, {}
  for _, name in ipairs(errors.names(answers)) do
    for _, wait in ipairs(answers[name].waits) do
      wait.worker, wait.key = name, ("%s %d %d"):format(name, wait.id, wait.tag)
      wait.place = wait.place or answers[name].place
      own[name .. " " .. wait.id] = wait
      if wait.what then
        wait.needs, waits[#waits + 1] = "all", wait
      end
    end
  end
  for _, held in ipairs(ops.control.waits()) do
    local wait = own[held.worker .. " " .. held.id] or { worker = held.worker }
    if not held.idle and (held.worker ~= "main" or wait.key) then
      if held.barrier then
        at_barrier[held.barrier] = at_barrier[held.barrier] or held.missing
      end
      wait.what, wait.seconds, wait.missing =
        held.what, held.seconds, at_barrier[held.barrier or false] or held.missing
      wait.key = held.worker .. " " .. held.id
      wait.timed = wait.timed or held.timed and 0
      wait.needs = not held.open and (held.all and "all" or "any") or nil
      waits[#waits + 1] = wait
    end
  end
  for _, name in ipairs(outage and errors.names(answers) or {}) do
    for _, wait in ipairs(answers[name].waits) do
      if wait.fetch and not wait.what then
        wait.what, wait.missing, waits[#waits + 1] = wait.fetch, {}, wait
      end
    end
  end
  return waits
end

---@param restart coord.Restart
---@return string[]
local function still_running(restart)
  return tables.map(restart.members, function(member)
    return member.launch and member.name
  end)
end

---Workers that have yet to start or to become ready wait too.
---@param run coord.Run
---@param group coord.Group
---@param waits coord.Wait[]
local function add_unstarted(run, group, waits)
  local spec, awaits = group.spec, run.definitions[group].awaits
  local dependencies = group.pending > 0 and queries.dependencies(run.model, group) or {}
  local awaited, left = tables.pluck(dependencies, "name"), nil
  local what = awaited[1] and ("'%s' to be ready"):format(table.concat(spec.after, "' and '"))
    or group.pending > 0 and awaits and awaits()
    or group.launch and group.launch.phase == "preparing" and PREPARING
    or spec.external and "a thread or process to attach as it"
    or group.pending > 0 and pending.describe(run, group)
  for _, member in ipairs(group.members) do
    local starting = member.state == "starting" and spec.ready ~= "started"
    if starting or (member.state == "pending" and not member.restart) then
      local sign = spec.ready == "call" and "its own call of coord.ready()"
        or ("its port '%s' to answer"):format(spec.ready.port)
      waits[#waits + 1] = {
        worker = member.name,
        what = starting and sign or what,
        missing = starting and {} or awaited,
        seconds = engine.now() - member.since,
        usual = not starting and not awaited[1] and USUAL_LAUNCH or nil,
        key = member.name .. " " .. member.state,
      }
    elseif
      member.restart
      and member.restart.groups
      and member.restart.phase == "stopping"
      and not member.launch
    then
      left = left or still_running(member.restart)
      waits[#waits + 1] = {
        worker = member.name,
        what = "the rest of its group to end, before all of it starts again",
        missing = left,
        seconds = engine.now() - member.since,
        key = member.name .. " restart",
        open_ended = true,
      }
    elseif member.restart and OF_RESTARTS[member.restart.phase] then
      waits[#waits + 1] = {
        worker = member.name,
        what = OF_RESTARTS[member.restart.phase],
        missing = {},
        seconds = engine.now() - member.since,
        key = member.name .. " restart",
        open_ended = true,
      }
    end
  end
end

---Only a survey of all the workers sees what they do outside coord.
---@param run coord.Run
---@param asked? string[] the workers to ask; all of them if it is left out
---@param options? coord.LookOptions
---@return coord.Survey
function survey.take(run, asked, options)
  local members, attached = asked and {} or run:everyone(), {}
  for _, name in ipairs(asked or {}) do
    members[#members + 1] = run.model.members[name]
  end
  local attempts, silent = {}, {}
  for _, member in ipairs(members) do
    attached[#attached + 1], attempts[member] = member.attached and member or nil, member.attempt
  end
  local of_guests, answers = asked and {} or guests.ask(), inquiry.ask(attached)
  for _, member in ipairs(attached) do
    local same = member.attached and member.attempt == attempts[member]
    silent[member.name] = same and not answers[member.name] or nil
  end
  answers.main = process.waits()
  answers.main.certain = false
  local outages = ops.control.outages()
  local waits, positions, cost = merge(tables.copy(answers, of_guests), outages[1] ~= nil), {}, 0.0
  if not asked then
    positions, cost = activity.look_inside(run, answers, waits, options or {})
    activity.find_lua_lines(run, silent, positions)
  end
  for _, group in ipairs(run.model.order) do
    if group.unsettled > 0 then
      add_unstarted(run, group, waits)
    end
  end
  for _, wait in ipairs(waits) do -- a replacement numbers its operations as the one before did
    wait.key = ("%s %d"):format(wait.key, (run.model.members[wait.worker] or process.self).attempt)
  end
  add_awaiting(waits)
  local shortage = run.cluster and run.cluster:shortage()
  waits[#waits + 1] = shortage
    and {
      worker = "main",
      what = shortage,
      missing = {},
      seconds = 0,
      key = "hosts",
      open_ended = true,
    }
  local doing, unseen =
    activity.describe(members, answers, silent, inquiry.unreached(outages), positions)
  for _, member in ipairs(run.model.outcome and {} or members) do
    survey.last_doing[member] = doing[member.name]
  end
  return {
    waits = waits,
    answers = answers,
    silent = silent,
    doing = doing,
    outages = outages,
    positions = positions,
    unseen = unseen,
    whole = not asked,
    cost = cost,
  }
end

return survey
