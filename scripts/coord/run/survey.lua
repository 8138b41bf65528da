-- Who waits for whom: gathered from the engine, which holds most waits, and from the workers, which
-- know the rest and where in their code they are. A worker that does not answer is computing.
local engine = require "coord.engine"
local errors = require "coord.errors"
local launcher = require "coord.run.launcher"
local names = require "coord.names"
local ops = require "coord.ops"
local process = require "coord.process"

local survey = {}

local ANSWER_WITHIN = 0.3
local DETAILED = 8

---@class coord.Wait
---@field worker string
---@field what string
---@field missing string[] shared by the waits at one barrier
---@field seconds number
---@field place? string
---@field key string the same for as long as the wait lasts
---@field tag? integer
---@field timed? boolean
---@field needs? "all" | "any" of the missing; nil if others could end it too

---@class coord.Survey
---@field waits coord.Wait[]
---@field answers table<string, table> by worker

---@param run coord.State
---@param asked string[]
---@return table<string, table>
local function ask(run, asked)
  local answers, attached = { main = process.waits() }, {}
  for _, name in ipairs(asked) do
    attached[#attached + 1] = (run.members[name] or {}).attached and name or nil
  end
  for _, reply in
    ipairs(ops.rpc.call_all(attached, "coord.waits", nil, { timeout = ANSWER_WITHIN }))
  do
    answers[reply.worker] = reply.value
  end
  answers.main.certain = false
  return answers
end

---@param answers table<string, table>
---@return coord.Wait[]
local function merge(answers)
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
      wait.needs = not held.open and (held.barrier and "all" or "any") or nil
      waits[#waits + 1] = wait
    end
  end
  return waits
end

---Workers that have yet to start or to become ready wait too.
---@param run coord.State
---@param waits coord.Wait[]
local function add_unstarted(run, waits)
  for _, group in ipairs(run.order) do
    local awaited, spec = {}, group.spec
    for i, member in ipairs(group.pending > 0 and launcher.dependencies(run, group) or {}) do
      awaited[i] = member.name
    end
    local what = awaited[1] and ("'%s' to be ready"):format(table.concat(spec.after, "' and '"))
      or ("a host (each needs %g CPUs and %g GPUs, and the placement policy's consent)"):format(
        spec.cpus,
        spec.gpus
      )
    for _, member in ipairs(group.members) do
      local starting = member.state == "starting" and spec.ready ~= "started"
      if starting or (member.state == "pending" and not member.held) then
        local sign = spec.ready == "call" and "its own call of coord.ready()"
          or ("its port '%s' to answer"):format(spec.ready.port)
        waits[#waits + 1] = {
          worker = member.name,
          what = starting and sign or what,
          missing = starting and {} or awaited,
          seconds = engine.now() - member.since,
          key = ("%s %s %d"):format(member.name, member.state, member.attempt),
        }
      end
    end
  end
end

---@param run coord.State
---@param asked? string[] the workers to ask; all of them if it is left out
---@return coord.Survey
function survey.take(run, asked)
  if not asked then
    asked = {}
    for i, member in ipairs(run:everyone()) do
      asked[i] = member.name
    end
  end
  local answers = ask(run, asked)
  local waits = merge(answers)
  add_unstarted(run, waits)
  return { waits = waits, answers = answers }
end

---What a worker that others wait for is doing.
---@param run coord.State
---@param taken coord.Survey
---@param waiting table<string, coord.Wait>
---@param name string
---@return table
local function describe(run, taken, waiting, name)
  local member, answer = run.members[name], taken.answers[name]
  local place = answer and (answer.place or (answer.waits[1] or {}).place)
  local doing = waiting[name] and "waiting for " .. waiting[name].what
    or answer and "not waiting for anyone" .. (place and ", at " .. place or "")
    or member and member.attached and "busy outside coord"
    or member and member.launch and "running, and not attached to the run"
    or member and member.state
  return {
    name = name,
    host = member and member.host and member.host.name,
    pid = member and member.launch and member.pid or nil,
    doing = doing,
  }
end

---The waits with like ones made one, as `coord why --json` shows them.
---@param run coord.State
---@param taken coord.Survey
---@return table[]
function survey.grouped(run, taken)
  local groups, by_likeness, waiting, texts = setmetatable({}, engine.list_meta), {}, {}, {}
  for _, wait in ipairs(taken.waits) do
    waiting[wait.worker] = waiting[wait.worker] or wait
  end
  for _, wait in ipairs(taken.waits) do
    texts[wait.missing] = texts[wait.missing] or table.concat(wait.missing, ",")
    local likeness = ("%s\0%s\0%s"):format(wait.what, wait.place, texts[wait.missing])
    local group = by_likeness[likeness]
    if not group then
      group = {
        what = wait.what,
        place = wait.place,
        seconds = 0,
        workers = {},
        seen = {},
        missing = setmetatable({}, engine.list_meta),
      }
      for i, name in ipairs(wait.missing) do
        group.missing[i] = describe(run, taken, waiting, name)
      end
      by_likeness[likeness], groups[#groups + 1] = group, group
    end
    group.workers[#group.workers + 1] = not group.seen[wait.worker] and wait.worker or nil
    group.seen[wait.worker], group.seconds = true, math.max(group.seconds, wait.seconds)
  end
  for _, group in ipairs(groups) do
    group.seen = nil
    table.sort(group.workers, names.before)
  end
  return groups
end

---@param missing table[]
---@return string
local function missing_text(missing)
  local lines, rest = {}, {}
  for i, other in ipairs(missing) do
    local where = other.host
        and (" (host %s%s)"):format(other.host, other.pid and ", pid " .. other.pid or "")
      or ""
    if i <= DETAILED then
      lines[i] = ("\n  missing: %s%s, which is %s"):format(
        other.name,
        where,
        other.doing or "not waiting"
      )
    else
      rest[#rest + 1] = other.name
    end
  end
  return table.concat(lines) .. (rest[1] and "\n  missing too: " .. names.brief(rest) or "")
end

---@param report { waits: table[], cycles: { workers: string[], certain: boolean }[] }
---@return string
function survey.text(report)
  local lines = {}
  for i, group in ipairs(report.waits) do
    local who = #group.workers > 1
        and ("%s (%d workers) have"):format(names.brief(group.workers), #group.workers)
      or group.workers[1] .. " has"
    lines[i] = ("%s waited %s for %s%s%s"):format(
      who,
      names.duration(group.seconds),
      group.what,
      group.place and ", at " .. group.place or "",
      missing_text(group.missing)
    )
  end
  for _, cycle in ipairs(report.cycles) do
    local chain = #cycle.workers <= DETAILED
        and table.concat(cycle.workers, " -> ") .. " -> " .. cycle.workers[1]
      or names.brief(cycle.workers)
    lines[#lines + 1] = ("%s: %s"):format(
      cycle.certain and "deadlock" or "suspected deadlock",
      chain
    )
  end
  return lines[1] and table.concat(lines, "\n") or "nobody is waiting"
end

return survey
