-- What a predictor sees of a group. Training and serving both come here, and each model has a slot
-- of its own, so neither depends on the order of a group's ranges.
local problem = require "serving.problem"

---@param into number[]
---@param twin number[] | coord.Tensor
---@param at integer
---@param value number
local function set(into, twin, at, value)
  twin[at] = value -- first, since a tensor may refuse it
  into[at] = value
end

---Returns the function that makes a group's features, and how many there are: a count for each
---model, then the first segment, end, batch size and length in each model's slot, all 0 if it has
---no work. The function fills the list that it is given, and makes each change to `twin` too: a
---search asks about groups that differ in a number or two.
---@param names string[] of the models
---@return fun(group: serving.Group, into: number[], twin?: coord.Tensor): number[]
---@return integer width
return function(names)
  local index, count = {}, #names
  local filled, turn = {}, 0 -- the last turn in which each slot had work
  for i, name in ipairs(names) do
    index[name], filled[i] = i, turn
  end
  return function(group, into, twin)
    twin, turn = twin or into, turn + 1
    for i = 1, #group do
      local range = group[i]
      local slot, first, last = index[range.model], range.first, range.last
      if not slot then
        local known = table.concat(names, ", ")
        problem.raise("not_found", "the predictor is for %s, not for %s", known, range.model)
      elseif first < last then
        if filled[slot] == turn then
          local text = "a group has one range for each model, not two for %s"
          problem.raise("invalid", text, range.model)
        end
        filled[slot] = turn
        local at, batch, length = count + 4 * slot, range.batch, range.length or 0
        if into[slot] ~= 1 then
          set(into, twin, slot, 1)
        end
        if into[at - 3] ~= first then
          set(into, twin, at - 3, first)
        end
        if into[at - 2] ~= last then
          set(into, twin, at - 2, last)
        end
        if into[at - 1] ~= batch then
          set(into, twin, at - 1, batch)
        end
        if into[at] ~= length then
          set(into, twin, at, length)
        end
      end
    end
    for slot = 1, count do
      if filled[slot] ~= turn and into[slot] ~= 0 then
        set(into, twin, slot, 0)
        for at = count + 4 * slot - 3, count + 4 * slot do
          if into[at] ~= 0 then
            set(into, twin, at, 0)
          end
        end
      end
    end
    return into
  end,
    5 * count
end
