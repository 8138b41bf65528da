-- Losses that no worker was told of: a team's send that was not received, a write that failed
-- unseen, and a save that failed during a stop. They fail a run that would otherwise complete. They
-- are judged at its end, since until then a failure or a stop may account for them.
local unfinished = require "coord.diagnose.unfinished"

local losses = {}

---@class coord.LostSend
---@field sender string
---@field receiver string
---@field launches integer[] of the two
---@field code string
---@field message string

---The latest of each pair of workers, by run.
---@type table<coord.Run, table<string, coord.LostSend>>
local lost = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param sender_launch integer
---@param receiver_launch integer
---@param told string[] the sender, the receiver, the code and the message
function losses.note_send(run, sender_launch, receiver_launch, told)
  local sender, receiver, code, message = table.unpack(told)
  lost[run] = lost[run] or {}
  lost[run][("%s %s %s"):format(sender, receiver, code)] = {
    sender = sender,
    receiver = receiver,
    launches = { sender_launch, receiver_launch },
    code = code,
    message = message,
  }
end

---The state that a launch of a worker ended in; nil if the worker has been started again since.
---@param run coord.Run
---@param name string
---@param launch integer
---@return string?
local function final_state(run, name, launch)
  local member = run.model.members[name]
  if not member then
    return name == "main" and "completed" or nil
  end
  return member.process and member.process.launch == launch and member.state or nil
end

---A receiver that was stopped is not expected to have taken all that was sent to it.
---@param run coord.Run
---@param send coord.LostSend
---@return boolean
local function is_unexplained(run, send)
  local receiver = final_state(run, send.receiver, send.launches[2])
  return final_state(run, send.sender, send.launches[1]) == "completed"
    and (receiver == "completed" or receiver == "interrupted" and send.code == "mismatch")
end

---@param run coord.Run
---@return coord.Event? failure
local function find_lost_send(run)
  local first
  for pair, send in pairs(lost[run] or {}) do
    first = is_unexplained(run, send) and (not first or pair < first) and pair or first
  end
  local send = first and lost[run][first]
  return send
    and {
      type = "fail",
      worker = send.sender,
      phrase = "ended without hearing that a send was lost",
      fault = { code = send.code, message = ("%s: %s"):format(send.code, send.message) },
    }
end

---@param run coord.Run
---@return coord.Event? failure
local function find_unsaved(run)
  for _, member in ipairs(run.model.is_pool and {} or run:everyone()) do
    local unsaved = member.unsaved
    if unsaved and not member.ending.failed then
      return { type = "fail", worker = member.name, phrase = unsaved.phrase, fault = unsaved.fault }
    end
  end
end

---Fails a run that has completed, if it has lost something. All its workers have ended.
---@param run coord.Run
function losses.judge(run)
  local failure = run.model.outcome.status == "completed"
    and (find_lost_send(run) or find_unsaved(run) or unfinished.find(run))
  if failure then
    failure.overrule = true
    run:dispatch(failure)
  end
end

return losses
