-- How a worker has ended, judged from its process's end and from what it said before that.
local names = require "coord.runtime.names"
local queries = require "coord.supervisor.model"
local step = require "coord.supervisor.step"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local ending = {}

---The errors that a stop itself brings.
local CONSEQUENCES = { stopped = true, cancelled = true, peer_lost = true, closed = true }

---@class coord.Exit
---@field code? integer
---@field signal? integer
---@field unstarted? string why the process could not start
---@field lost? string why its host is lost
---@field shared? boolean a shared process has failed, and not because of this worker

---@param member coord.Attempt
---@param exit coord.Exit
---@return string? reason nil if it did not fail
---@return string phrase
local function judge(member, exit)
  if exit.lost then
    return "lost", ("was lost with its host: %s"):format(exit.lost)
  elseif exit.unstarted then
    return "start", ("could not be started: %s"):format(exit.unstarted)
  elseif member.verdict then
    return member.verdict.reason, member.verdict.phrase
  elseif member.fault then
    return "error", "raised an error"
  elseif exit.signal then
    local origin = exit.signal == member.sent and " from run:signal"
      or exit.signal == queries.SIGKILL
        and " from outside coord (a kill -9, or the system out of memory)"
    return "signal", ("was killed by %s%s"):format(sys.signal_name(exit.signal), origin or "")
  elseif exit.code and exit.code ~= 0 then
    return "exit", ("exited with status %d"):format(exit.code)
  elseif member.abandoned then
    local text = "exited without closing its client, while an asynchronous write waited for %s"
    return "exit", text:format(member.abandoned)
  end
  return nil, "completed"
end

---@param exit coord.Exit
---@return string phrase
function ending.of_spare(exit)
  local reason, phrase = judge({}, exit)
  return reason and phrase or "exited with status 0, and did not wait to become a worker"
end

---Whether it ended because it was told to, and had not begun to go before that.
---@param member coord.Member
---@param exit coord.Exit
---@return boolean
local function was_stopped(member, exit)
  if member.finished == "interrupted" then
    return true
  elseif not member.stop_order or member.verdict or exit.lost then
    return false
  elseif not member.went or member.went > member.stop_order then
    return true
  end
  local by_us = member.signals[exit.signal or (exit.code or 0) - 128]
  return by_us and not member.finished and not member.fault or false
end

---@param model coord.Model
---@param member coord.Member
---@param exit coord.Exit
---@return coord.Ending
---@return string state
function ending.of(model, member, exit)
  local first = model.outcome and model.outcome.first
  local lost = first and first.fault and first.fault.code == "peer_lost" and first.fault.worker
  if first and lost == member.name and (member.fault or {}).code ~= "stopped" then
    -- A peer saw it go before the coordinator did.
    member.went = math.min(member.went or math.huge, first.order - 1)
  end
  local stopped = was_stopped(member, exit)
  local output = { process = member.process, rank = member.rank, shared = exit.shared }
  if member.finished and member.signals[exit.signal] then
    exit = { code = 0 } -- its work was done before the signal came
  elseif member.fault and member.signals[exit.signal] and not stopped then
    exit = { code = 1 } -- it had failed, and other threads kept its process
  end
  local reason, phrase = judge(member, exit)
  local made = {
    worker = member.name,
    host = member.host.name,
    pid = member.pid,
    failed = reason ~= nil and not stopped,
    reason = reason,
    phrase = stopped and "was stopped" or phrase,
    exit_code = exit.code,
    signal = exit.signal,
    fault = member.fault,
    stack = member.verdict and member.verdict.stack,
    output = output,
    order = member.went or step.tick(model),
  }
  return made,
    stopped and "interrupted" or exit.lost and "lost" or reason and "error" or "completed"
end

---Makes a rank the cause of others' failures. One that still runs will end as failed, however it
---ends, if `convict` is set.
---@param model coord.Model
---@param finding coord.Finding
---@param convict boolean
---@return coord.Ending source
function ending.blame(model, finding, convict)
  local member = model.members[finding.worker]
  local source = tables.copy(member.ending or {}, {
    worker = member.name,
    host = member.host.name,
    pid = member.pid,
    output = { process = member.process, rank = member.rank },
  })
  if finding.phrase then
    tables.pick(finding, "reason phrase fault stack", source)
    source.exit_code = finding.fault and 1 or member.state == "completed" and 0 or nil
  end
  source.failed, source.blamed, source.order = true, true, 0
  if convict and member.launch then
    member.verdict = member.verdict or tables.pick(finding, "reason phrase stack")
    member.fault, member.went = member.fault or finding.fault, member.went or step.tick(model)
  end
  return source
end

---The exit that a worker which has left a shared process would have had in a process of its own.
---@param member coord.Member
---@return coord.Exit
function ending.on_leaving(member)
  local fault, said = member.fault, member.finished or member.group.spec.command
  return { code = (fault and fault.code == "stopped" or not fault and said) and 0 or 1 }
end

---The worker that has brought a shared process down, if that is known.
---@param process coord.Process
---@param exit coord.Exit
---@return coord.Member?
function ending.culprit(process, exit)
  for _, member in ipairs(queries.living(process)) do
    if
      member == process.condemned
      or (exit.signal and exit.signal == member.sent)
      or (exit.code and member.exiting and not member.group.spec.command)
    then
      return member
    end
  end
end

---What the end of a shared process means for a worker that was still in it. Status 0 does not
---complete a worker that was cut short, or that no thread took.
---@param member coord.Member
---@param exit coord.Exit
---@param culprit? coord.Member
---@return coord.Exit
function ending.share_of(member, exit, culprit)
  local process = member.process --[[@as coord.Process]]
  local is_lua, phrase = not member.group.spec.command, nil
  if exit.code == 0 and member.left then
    return ending.on_leaving(member)
  elseif member.stop_order or member.verdict or member == culprit then
    return exit
  elseif culprit and (culprit == process.condemned or exit.code == 0) then
    phrase = ("ended with %s, whose process it shared"):format(culprit.name)
  elseif exit.code == 0 and is_lua then
    phrase = "had not finished when its process exited"
  elseif exit.code == 0 and process.attached and member.attached == nil then
    local text = "was taken by no thread: its process has %s, and each needs one that connects"
    phrase = text:format(names.count(#process.members, "worker"))
  end
  member.verdict = phrase and { reason = exit.signal and "signal" or "exit", phrase = phrase }
  return tables.copy(exit, { shared = exit.code ~= 0 })
end

---What a worker that has been stopped may have lost by that.
---@param member coord.Member
---@return string? phrase
---@return boolean? unsaved it was to save, and has raised an error of its own
function ending.loss_of(member)
  local fault, signal, heeding = member.fault, member.ending.signal, member.heeded_at ~= nil
  if fault and not CONSEQUENCES[fault.code or false] then
    return "raised an error as it was stopped: " .. fault.message, heeding
  elseif member.unsaved then
    return "has lost a write as it was stopped: " .. member.unsaved.fault.message
  elseif member.withdrawn then
    return ("was stopped with asynchronous writes to '%s' under way"):format(member.withdrawn)
  elseif heeding and fault then
    return "was stopped before it could finish: " .. fault.message
  elseif heeding and signal and not member.signals[signal] then
    return ("was killed by %s as it was stopped"):format(sys.signal_name(signal))
  end
end

return ending
