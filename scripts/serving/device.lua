-- A device: one worker for each model. The parts of an operator group start together on them, and
-- the group ends when all have.
local coord = require "coord"

local device = {}

---A range of one query's segments.
---@class serving.Part
---@field model string
---@field first integer from 0
---@field last integer excluded
---@field batch integer
---@field length integer of a sequence, or 0
---@field query? integer what its worker knows the activation by
---@field input? coord.Tensor sent when `first` is 0

---@alias serving.Group serving.Part[] at most one part of each model

---@class serving.WorkerReply
---@field ok boolean
---@field value? any the model's output, after its last segment
---@field error? { code: string, message: string }

---@class serving.Device
---@field workers table<string, string> by model
---@field timeout? number for a group
---@field simulated? boolean the first part's worker is told the whole group, and takes its time
local Device = {}
Device.__index = Device

---@param fields { workers: table<string, string>, timeout: number?, simulated: boolean? }
---@return serving.Device
function device.new(fields)
  local self = { workers = fields.workers, timeout = fields.timeout, simulated = fields.simulated }
  return setmetatable(self, Device)
end

---@param part serving.Part
---@return table
local function range_of(part)
  return { first = part.first, last = part.last, batch = part.batch, length = part.length }
end

---Starts a group, none of whose parts is empty.
---@param group serving.Group
---@return coord.Future ended gives a serving.WorkerReply for each part, in order
function Device:start(group)
  local names, each = {}, {}
  for i, part in ipairs(group) do
    local request = range_of(part)
    request.query, request.input = part.query, part.first == 0 and part.input or nil
    names[i] = self.workers[part.model]
    each[names[i]] = request
  end
  if self.simulated then
    local whole = {}
    for i, part in ipairs(group) do
      whole[i] = range_of(part)
      whole[i].model = part.model
    end
    each[names[1]].group = whole
  end
  return coord.call_all(names, "run", nil, { each = each, timeout = self.timeout, async = true })
end

---Runs a group, and raises the error of the first part that failed.
---@param group serving.Group
---@return serving.WorkerReply[]
function Device:run(group)
  local replies = self:start(group):wait()
  for _, reply in ipairs(replies) do
    if not reply.ok then
      error(reply.error, 0)
    end
  end
  return replies
end

---Has a worker let go of a query's activation, or of all that it keeps.
---@param model string
---@param query? integer
---@return coord.Future done
function Device:forget(model, query)
  return coord.call(self.workers[model], "forget", { query = query }, { async = true })
end

return device
