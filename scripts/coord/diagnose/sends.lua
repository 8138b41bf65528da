-- Sends between the members of a team that were not received, and whose sender never heard so.
-- The run fails for one when it would otherwise complete, since until then a failure or a stop of
-- either end may yet account for it.
local sends = {}

---@class coord.LostSend
---@field sender string
---@field receiver string
---@field launches integer[] of the two
---@field code string
---@field message string

---The latest of each pair of workers, by run.
---@type table<coord.State, table<string, coord.LostSend>>
local lost = setmetatable({}, { __mode = "k" })

---@param run coord.State
---@param sender_launch integer
---@param receiver_launch integer
---@param told string[] the sender, the receiver, the code and the message
function sends.note(run, sender_launch, receiver_launch, told)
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
---@param run coord.State
---@param name string
---@param launch integer
---@return string?
local function final_state(run, name, launch)
  local member = run.members[name]
  if not member then
    return name == "main" and "completed" or nil
  end
  return member.process and member.process.launch == launch and member.state or nil
end

---A receiver that was stopped is not expected to have taken all that was sent to it.
---@param run coord.State
---@param send coord.LostSend
---@return boolean
local function is_unexplained(run, send)
  local receiver = final_state(run, send.receiver, send.launches[2])
  return final_state(run, send.sender, send.launches[1]) == "completed"
    and (receiver == "completed" or receiver == "interrupted" and send.code == "mismatch")
end

---Changes the outcome of a run that has completed, if it has lost a send. All workers have ended.
---@param run coord.State
function sends.judge(run)
  local first
  for pair, send in pairs(run.outcome.status == "completed" and lost[run] or {}) do
    first = is_unexplained(run, send) and (not first or pair < first) and pair or first
  end
  if first then
    local send = lost[run][first]
    local ending = {
      worker = send.sender,
      failed = true,
      phrase = "ended without hearing that a send was lost",
      fault = { code = send.code, message = ("%s: %s"):format(send.code, send.message) },
      order = run:tick(),
    }
    run.outcome = { status = "failed", first = ending }
  end
end

return sends
