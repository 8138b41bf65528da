-- Telling a rank that failed by itself from one whose peer failed it. PyTorch gives such errors no
-- code, and NCCL's end the process, so they are known by their text.
local output = require "coord.rundir.output"

local symptoms = {}

local SIGABRT = 6
-- What marks a line as an error of a connection between ranks.
local OF_CONNECTIONS = {
  "gloo/transport/",
  "Gloo connectFullMesh",
  "caused pair closure", -- gloo gives this one without its place
  "RuntimeError: Socket Timeout",
  "monitoredBarrier",
  "DistNetworkError",
  "DistStoreError",
  "ncclRemoteError",
  "remote process exited",
  "NCCL communicator was aborted",
  "retrieving ncclUniqueId",
  "Watchdog caught collective operation timeout",
  "Watchdog::run",
  "ncclCommWatchdog",
}

---@alias coord.Symptom "closed" | "timeout"

---@param text string
---@return coord.Symptom?
local function in_text(text)
  local found
  for line in text:gmatch("[^\n]+") do
    for _, mark in ipairs(OF_CONNECTIONS) do
      if
        line:find(mark, 1, true)
        and not line:find("EnforceNotMet")
        and not line:find("enforce fail")
      then
        local lower = line:lower()
        local late = lower:find("time[d ]*out")
          or lower:find("watchdog")
          or lower:find("failed to pass")
        found = late and "timeout" or found or "closed"
      end
    end
  end
  return found
end

---@param raised coord.Exception
---@return coord.Symptom?
function symptoms.of_exception(raised)
  return in_text(raised.message .. "\n" .. raised.causes)
end

---The exceptions that probes have told of. They say more than the last lines do.
---@type table<coord.Process, coord.Exception>
symptoms.raised = setmetatable({}, { __mode = "k" })

---@param ending? coord.Ending
---@return coord.Symptom?
function symptoms.of(ending)
  if not (ending and ending.output) then
    return nil
  end
  local raised = symptoms.raised[ending.output.process]
  if raised then
    return symptoms.of_exception(raised)
  elseif ending.fault then
    return in_text(ending.fault.message)
  elseif ending.signal == SIGABRT or (ending.exit_code or 0) > 0 then
    return in_text(table.concat(output.last_lines(ending), "\n"))
  end
end

return symptoms
