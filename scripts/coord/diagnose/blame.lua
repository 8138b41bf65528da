-- Why a run failed. The failure that ended it may only follow from another, so `peer_lost` and
-- `missing` are followed to their source; those who failed because of that are its victims.
local directory = require "coord.rundir.directory"
local json = require "coord.json"
local names = require "coord.runtime.names"
local output = require "coord.rundir.output"
local queries = require "coord.supervisor.model"
local survey = require "coord.diagnose.survey"
local symptoms = require "coord.diagnose.symptoms"
local tables = require "coord.runtime.tables"

local blame = {}

local OTHERS_SHOWN = 3

local indented = queries.indented

---@class coord.Verdict
---@field cause coord.Ending
---@field alike string[] those who failed in the same way, the cause among them
---@field victims string[]
---@field others coord.Ending[] failures that have nothing to do with it

---How it ended, in a line.
---@param ending coord.Ending
---@return string
function blame.message(ending)
  if ending.fault and ending.reason ~= "start" then
    return ending.fault.message
  end
  local lines = output.last_lines(ending)
  local last = ending.reason == "exit"
    and (not ending.blamed or (ending.exit_code or 0) > 0)
    and lines[#lines]
  return last and ("%s: %s"):format(ending.phrase, last) or ending.phrase
end

---@param member coord.Member?
---@return coord.Ending? failure its own, and not merely an answer to being stopped
local function failure_of(member)
  local ending = member and member.ending
  if ending and (ending.failed or (ending.fault and ending.fault.code ~= "stopped")) then
    return ending
  end
end

---A worker that did not fail, and is the cause all the same.
---@param member coord.Member
---@param phrase string
---@return coord.Ending
local function bystander(member, phrase)
  local ending = member.ending or {}
  local own = member.state == "completed" and ending or {}
  return {
    worker = member.name,
    host = ending.host,
    pid = ending.pid,
    failed = false,
    phrase = phrase,
    exit_code = own.exit_code,
    output = ending.output,
    order = 0,
  }
end

---The one at the end of a chain of waits that begins at `name`.
---@param name string
---@param waits coord.Wait[]
---@param seen table<string, true>
---@return string
local function end_of_chain(name, waits, seen)
  seen[name] = true
  for _, wait in ipairs(waits) do
    for _, other in ipairs(wait.worker == name and not wait.open_ended and wait.missing or {}) do
      if not seen[other] then
        return end_of_chain(other, waits, seen)
      end
    end
  end
  return name
end

---What a failure follows from, if anything.
---@param run coord.Run
---@param ending coord.Ending
---@return coord.Ending?
local function source_of(run, ending)
  if ending.source or ending.blamed then
    return ending.source
  elseif ending.culprit then
    return failure_of(run.model.members[ending.culprit])
  end
  local fault = ending.fault or {}
  local name = fault.code == "peer_lost" and fault.worker
    or fault.code == "timeout" and (fault.missing or {})[1]
  if fault.code == "timeout" and name then
    name = end_of_chain(name, run.model.outcome.waits or {}, { [ending.worker] = true })
  end
  local member = run.model.members[name or false]
  if name == "main" and fault.code == "timeout" then
    member = { name = name, ending = { host = run.model.hosts[1] and run.model.hosts[1].name } }
  elseif not member then
    return nil
  end
  local failure = failure_of(member)
  local pair = tostring(ending.host) .. "\0" .. tostring((member.ending or {}).host)
  if
    fault.code == "peer_lost"
    and run.model.severed[pair]
    and not (failure and failure.failed and failure.order < ending.order)
  then
    return nil -- it was the network
  elseif failure and (failure.failed or failure.order < ending.order) then
    return failure
  elseif fault.code == "timeout" then
    local doing = run.model.outcome.waits and survey.last_doing[member]
    return bystander(
      member,
      ("kept others waiting%s: %s %s"):format(
        doing and (" (it was %s)"):format(doing) or "",
        ending.worker,
        (fault.message:gsub("^timeout: ", ""):gsub("; missing: .*", ""))
      )
    )
  end
  return member.last_failure
    or bystander(
      member,
      ("%s while others still needed it: %s"):format(
        member.ending and member.ending.phrase or "left",
        fault.message
      )
    )
end

---@param run coord.Run
---@param ending coord.Ending
---@return coord.Ending
local function root_of(run, ending)
  local seen = {}
  while true do
    seen[ending.worker] = true
    local source = source_of(run, ending)
    if not source or seen[source.worker] then
      return ending
    end
    ending = source
  end
end

---Two failures are alike if they differ at most in numbers, such as ranks, other than those of
---lines and exit statuses.
---@param ending coord.Ending
---@return string
local function likeness(ending)
  local text = blame.message(ending):gsub("([^:%d])%d+", "%1#")
  return ("%s %s"):format(not ending.fault and ending.exit_code, text)
end

---Whether a command that was being stopped exited just as the cause did, with the same last words.
---@param ending coord.Ending?
---@param cause coord.Ending
---@return boolean
local function echoes(ending, cause)
  local both_exited = ending and cause.reason == "exit" and ending.reason == "exit"
  if not (ending and both_exited and output.last_lines(ending)[1]) then
    return false
  end
  local unstopped = setmetatable({ phrase = cause.phrase }, { __index = ending })
  return ending.exit_code == cause.exit_code and likeness(unstopped) == likeness(cause)
end

---@param run coord.Run
---@return coord.Verdict
function blame.judge(run)
  local first = run.model.outcome.first --[[@as coord.Ending]]
  local cause = root_of(run, first)
  local failures = { first.worker == "main" and first or nil }
  for _, member in ipairs(run:everyone()) do
    local failure = failure_of(member)
    failures[#failures + 1] = failure
    -- A command cannot say that it failed for want of a peer; the one that went first is the cause.
    if
      failure
      and cause.reason == "exit"
      and not cause.blamed
      and not symptoms.of(failure)
      and failure.failed
      and failure.order < cause.order
      and not member.excused
    then
      cause = root_of(run, failure)
    end
  end
  ---@param ending coord.Ending?
  local function is_symptom(ending)
    return symptoms.of(ending) and (cause.blamed or not symptoms.of(cause))
  end
  local verdict = { cause = cause, alike = { cause.worker }, victims = {}, others = {} }
  for _, failure in ipairs(failures) do
    local code = failure.fault and failure.fault.code
    if failure.worker ~= cause.worker then
      if
        root_of(run, failure).worker == cause.worker
        or code == "peer_lost"
        or is_symptom(failure)
      then
        table.insert(verdict.victims, failure.worker)
      elseif likeness(failure) == likeness(cause) then
        table.insert(verdict.alike, failure.worker)
      elseif not (run.model.members[failure.worker] or {}).excused then
        table.insert(verdict.others, failure)
      end
    end
  end
  for _, member in ipairs(run:everyone()) do
    local stopped = not failure_of(member) and member.name ~= cause.worker and member.ending or nil
    if stopped and is_symptom(stopped) then
      table.insert(verdict.victims, member.name)
    elseif echoes(stopped, cause) then
      table.insert(verdict.alike, member.name)
    end
  end
  table.sort(verdict.alike, names.before)
  table.sort(verdict.victims, names.before)
  return verdict
end

---A line for each of the first few kinds of failure that have nothing to do with the cause.
---@param others coord.Ending[]
---@return string[]
local function other_lines(others)
  local lines, unshown = {}, 0
  for i, alike in ipairs(tables.group(others, likeness)) do
    if i <= OTHERS_SHOWN then
      local workers = names.brief(tables.pluck(alike, "worker"))
      lines[i] = ("%s failed too: %s"):format(workers, blame.message(alike[1]):match("[^\n]*"))
    else
      unshown = unshown + #alike
    end
  end
  lines[#lines + 1] = unshown > 0 and ("%d more failed; see their logs"):format(unshown) or nil
  return lines
end

---One line for the victims, and for those who were only stopped.
---@param run coord.Run
---@param verdict coord.Verdict
---@return string?
local function rest_line(run, verdict)
  local failed = tables.append(tables.pluck(verdict.others, "worker"), verdict.victims)
  local accounted, stopped, parts = tables.set(tables.append(failed, verdict.alike)), {}, {}
  for _, member in ipairs(run:everyone()) do
    if member.state == "interrupted" and not accounted[member.name] then
      stopped[#stopped + 1] = member.name
    end
  end
  parts[1] = verdict.victims[1] and "failed because of it: " .. names.brief(verdict.victims)
  parts[#parts + 1] = stopped[1] and "stopped: " .. names.brief(stopped)
  return parts[1] and table.concat(parts, "; ")
end

---The last screen of a failed run: the cause first, then a line for everyone else.
---@param run coord.Run
---@param verdict coord.Verdict
---@return string[] messages
function blame.summary(run, verdict)
  local cause = verdict.cause
  local text = "the run failed: " .. queries.account(cause)
  if #verdict.alike > 1 then
    text = text
      .. indented(("the same on %d workers: %s"):format(#verdict.alike, names.brief(verdict.alike)))
  end
  text = text .. (run.model.outcome.note and indented(run.model.outcome.note) or "")
  local last_lines = output.last_lines(cause)
  if last_lines[1] then
    text = text .. indented("its last lines:" .. indented(table.concat(last_lines, "\n")))
  end
  local lines = other_lines(verdict.others)
  table.insert(lines, 1, text)
  lines[#lines + 1] = rest_line(run, verdict)
  lines[#lines + 1] = run.kept_stacks
      and ("the workers' stacks are in %s/%s"):format(run.directory.shown, directory.STACKS)
    or nil
  return lines
end

---The cause, as `result.json` has it.
---@param verdict coord.Verdict
---@return table cause
function blame.record(verdict)
  local cause = verdict.cause
  return {
    worker = cause.worker,
    host = cause.host or json.null,
    exit_code = cause.exit_code or json.null,
    signal = cause.signal or json.null,
    message = blame.message(cause),
    reason = cause.reason or json.null,
    traceback = cause.stack or cause.fault and cause.fault.traceback or json.null,
    last_lines = tables.list(output.last_lines(cause)),
    alike = verdict.alike,
  }
end

return blame
