-- What a predictor sees of a group. Training and serving both come here, and each model has a slot
-- of its own, so neither depends on the order of a group's ranges.
local problem = require "serving.problem"

---Returns the function that makes a group's features, and how many there are: a count for each
---model, then the first segment, end, batch size and length in each model's slot, all 0 if it has
---no work. The function fills the list that it is given.
---@param names string[] of the models
---@return fun(group: serving.Group, into: number[]): number[]
---@return integer width
return function(names)
  local index, count = {}, #names
  for i, name in ipairs(names) do
    index[name] = i
  end
  local width = 5 * count
  return function(group, into)
    for i = 1, width do
      into[i] = 0
    end
    for i = 1, #group do
      local range = group[i]
      local slot, first, last = index[range.model], range.first, range.last
      if not slot then
        local known = table.concat(names, ", ")
        problem.raise("not_found", "the predictor is for %s, not for %s", known, range.model)
      elseif first < last then
        if into[slot] == 1 then
          problem.raise(
            "invalid",
            "a group has one range for each model, not two for %s",
            range.model
          )
        end
        local at = count + 4 * slot
        into[slot], into[at - 3], into[at - 2] = 1, first, last
        into[at - 1], into[at] = range.batch, range.length or 0
      end
    end
    return into
  end,
    width
end
