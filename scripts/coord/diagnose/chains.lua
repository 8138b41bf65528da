-- Following waits to the workers that hold everyone up.
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"

local chains = {}

---Of workers that wait for each other, the one that waits where the fewest do.
---@param members string[]
---@param own table<string, coord.Wait[]>
---@return string
local function odd_one(members, own)
  table.sort(members, names.before)
  local fewest
  for _, alike in
    ipairs(tables.group(members, function(name)
      return own[name][1].what
    end))
  do
    fewest = fewest and #fewest < #alike and fewest or alike
  end
  return fewest[1]
end

---Returns a function that gives the workers at the ends of the chains that begin at a wait: those
---that wait for nobody in particular. Of a chain that only runs in a circle it gives one member.
---@param waits coord.Wait[] all of a survey's
---@return fun(wait: coord.Wait): string[]
function chains.ends_of(waits)
  local own, known = {}, {}
  for _, wait in ipairs(waits) do
    if wait.missing[1] and not wait.open_ended then
      own[wait.worker] = own[wait.worker] or {}
      table.insert(own[wait.worker], wait)
    end
  end
  local function follow(first)
    local lists, seen, ends, passed = { first }, { [first] = true }, {}, {}
    for _, missing in ipairs(lists) do
      for _, name in ipairs(missing) do
        for _, wait in ipairs(not seen[name] and own[name] or {}) do
          lists[#lists + 1], seen[wait.missing] =
            not seen[wait.missing] and wait.missing or nil, true
        end
        if not seen[name] then
          seen[name] = true
          table.insert(own[name] and passed or ends, name)
        end
      end
    end
    return (ends[1] or not passed[1]) and ends or { odd_one(passed, own) }
  end
  return function(wait)
    known[wait.missing] = known[wait.missing] or follow(wait.missing)
    return known[wait.missing]
  end
end

return chains
