-- Encodes a group as a predictor's input, for both training and serving. Each model has its own
-- slot, so the order of a group's ranges does not matter.
local errors = require "coord.runtime.errors"

---@param into number[]
---@param tensor number[] | coord.Tensor
---@param at integer
---@param value number
local function set(into, tensor, at, value)
  tensor[at] = value -- first, since a tensor may refuse it
  into[at] = value
end

---Returns the function that makes a group's features, and how many there are: a count for each
---model, then the first segment, end, batch size and length in each model's slot, all 0 if it has
---no work. The function updates the list `into`, and writes only what has changed to `tensor`,
---because a search asks about groups that differ in a number or two.
---@param names string[] of the models
---@return fun(group: serving.Group, into: number[], tensor?: coord.Tensor): number[]
---@return integer width
return function(names)
  local index, count = {}, #names
  local filled, call = {}, 0 -- the last call in which each slot had work
  for i, name in ipairs(names) do
    index[name], filled[i] = i, call
  end
  return function(group, into, tensor)
    tensor, call = tensor or into, call + 1
    for i = 1, #group do
      local range = group[i]
      local slot, first, last = index[range.model], range.first, range.last
      if not slot then
        local known = table.concat(names, ", ")
        errors.raise("not_found", "the predictor is for %s, not for %s", known, range.model)
      elseif first < last then
        if filled[slot] == call then
          local text = "a group has one range for each model, not two for %s"
          errors.raise("invalid", text, range.model)
        end
        filled[slot] = call
        local at, batch, length = count + 4 * slot, range.batch, range.length or 0
        if into[slot] ~= 1 then
          set(into, tensor, slot, 1)
        end
        if into[at - 3] ~= first then
          set(into, tensor, at - 3, first)
        end
        if into[at - 2] ~= last then
          set(into, tensor, at - 2, last)
        end
        if into[at - 1] ~= batch then
          set(into, tensor, at - 1, batch)
        end
        if into[at] ~= length then
          set(into, tensor, at, length)
        end
      end
    end
    for slot = 1, count do
      if filled[slot] ~= call and into[slot] ~= 0 then
        set(into, tensor, slot, 0)
        for at = count + 4 * slot - 3, count + 4 * slot do
          if into[at] ~= 0 then
            set(into, tensor, at, 0)
          end
        end
      end
    end
    return into
  end,
    5 * count
end
