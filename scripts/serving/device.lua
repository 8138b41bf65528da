-- A device: one worker for each model. The parts of an operator group start together on them, and
-- the group ends when all have.
local coord = require "coord"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"

local device = {}

---A range of one query's segments.
---@class serving.Part
---@field model string
---@field first integer from 0
---@field last integer excluded
---@field batch integer
---@field length integer of a sequence, or 0
---@field query? integer the id under which its worker keeps the activation
---@field input? coord.Tensor sent when `first` is 0

---@alias serving.Group serving.Part[] at most one part of each model

---@class serving.Device
---@field workers table<string, string> by model
---@field private options table for its calls
---@field simulated? boolean the first part's worker gets the whole group, and sleeps for its time
local Device = {}
Device.__index = Device

---@param fields { workers: table<string, string>, timeout: number?, simulated: boolean? }
---@return serving.Device
function device.new(fields)
  local options = { timeout = fields.timeout, async = true }
  local self = { workers = fields.workers, options = options, simulated = fields.simulated }
  return setmetatable(self, Device)
end

---Whether a worker's answer to a later part of a query says that it has no activation for it.
---@param answer any
---@return boolean
function device.has_forgotten(answer)
  return type(answer) == "table" and answer.forgotten == true
end

---@param group serving.Group
---@return serving.Group
local function described(group)
  local parts = {}
  for i, p in ipairs(group) do
    parts[i] =
      { model = p.model, first = p.first, last = p.last, batch = p.batch, length = p.length }
  end
  return parts
end

---Starts a group, none of whose parts is empty.
---@param group serving.Group
---@return coord.Future[] calls one for each part; a model's last segment returns its output
function Device:start(group)
  local calls = {}
  for i = 1, #group do
    local part = group[i]
    calls[i] = coord.call(self.workers[part.model], "run", {
      query = part.query,
      first = part.first,
      last = part.last,
      batch = part.batch,
      length = part.length,
      input = part.first == 0 and part.input or nil,
      group = i == 1 and self.simulated and described(group) or nil,
    }, self.options)
  end
  return calls
end

---Runs a group to its end, and raises the error of the first part that failed.
---@param group serving.Group
---@return table<integer, any> outputs by part
function Device:run(group)
  local calls, outputs = self:start(group), {}
  coord.wait(calls, { count = #calls })
  for i, call in ipairs(calls) do
    outputs[i] = call:wait()
    if group[i].first > 0 and device.has_forgotten(outputs[i]) then
      errors.raise("peer_lost", "%s was replaced within a query", self.workers[group[i].model])
    end
  end
  return outputs
end

---Has a worker discard a query's activation, or all activations.
---@param model string
---@param query? integer
---@return coord.Future done
function Device:forget(model, query)
  local done = coord.call(self.workers[model], "forget", { query = query }, { async = true })
  future.ignore(done) -- a worker that is gone keeps nothing
  return done
end

return device
