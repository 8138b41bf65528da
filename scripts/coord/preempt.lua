-- The built-in preemption policies. A policy is given pending workers that fit
-- nowhere, and those that run. It returns the names of those to stop, or nil.
local preempt = {}

-- The search for fewer victims than the greedy choice gives up after this many steps.
local MOST_STEPS = 5000
-- With up to this many hosts, the group's own policy is asked about each that it could do without.
local FEW_HOSTS = 32

---A list of the workers, with the needs of each.
---@class coord.Wanted: coord.Needs
---@field [integer] coord.Worker
---@field group string
---@field priority number
---@field per_process integer
---@field hosts coord.HostView[] those on which room can be made
---@field place fun(names: string[]): string[]? the hosts that it would get if those were gone

---@class coord.Running: coord.Needs
---@field name string
---@field group string
---@field rank integer
---@field attempt integer
---@field host string
---@field priority number
---@field seconds number since it was started
---@field spare boolean
---@field together? string the same for those that stop together: a gang, or a shared process

---@alias coord.PreemptPolicy
---| fun(wanted: coord.Wanted, running: coord.Running[], run: table): string[]?

---Workers that stop together.
---@class coord.Unit
---@field [integer] coord.Running
---@field cost number how many they are; a spare counts for next to nothing
---@field worth number how much of the wanted room they hold, for their cost
---@field number integer

local RESOURCES = { "cpus", "gpus", "memory" }

---What may be stopped: the best bargains first, then the lowest priority, then the youngest.
---@param wanted coord.Wanted
---@param running coord.Running[]
---@return coord.Unit[]
local function units_below(wanted, running)
  local all, by_key, units = {}, {}, {}
  for _, worker in ipairs(running) do
    local unit = by_key[worker.together or worker] or { cost = 0, worth = 0, number = #all + 1 }
    all[unit.number], by_key[worker.together or worker] = unit, unit
    unit[#unit + 1], unit.cost = worker, unit.cost + (worker.spare and 2 ^ -20 or 1)
    unit.safe = unit.safe or worker.priority >= wanted.priority
    for _, resource in ipairs(RESOURCES) do
      local need = wanted[resource] * #wanted
      unit.worth = unit.worth + (need > 0 and math.min(worker[resource] / need, 1) or 0)
    end
  end
  for _, unit in ipairs(all) do
    units[#units + 1], unit.worth = not unit.safe and unit or nil, unit.worth / unit.cost
  end
  table.sort(units, function(a, b)
    if a.worth ~= b.worth then
      return a.worth > b.worth
    elseif a[1].priority ~= b[1].priority then
      return a[1].priority < b[1].priority
    end
    return a[1].seconds < b[1].seconds or (a[1].seconds == b[1].seconds and a.number > b.number)
  end)
  return units
end

---Counts the room that there would be, as units are taken away and put back.
---@param wanted coord.Wanted
---@return fun(unit: coord.Unit, sign: 1 | -1): number move returns how many workers still lack room
---@return number lacking at first
local function counter(wanted)
  local free, lacking, block = {}, #wanted, math.min(wanted.per_process, #wanted)
  local function recount(host)
    local room = #wanted + block - 1
    for _, resource in ipairs(RESOURCES) do
      local need = wanted[resource]
      room = need > 0 and math.min(room, (host[resource] + 1e-9) / need) or room
    end
    room = room // block * block
    lacking, host.room = lacking + host.room - room, room
  end
  for _, host in ipairs(wanted.hosts) do
    free[host.name] =
      { cpus = host.free_cpus, gpus = host.free_gpus, memory = host.free_memory, room = 0 }
    recount(free[host.name])
  end
  local function move(unit, sign)
    for _, worker in ipairs(unit) do
      local host = free[worker.host]
      for _, resource in ipairs(host and RESOURCES or {}) do
        host[resource] = host[resource] + sign * worker[resource]
      end
      if host then
        recount(host)
      end
    end
    return math.max(lacking, 0)
  end
  return move, math.max(lacking, 0)
end

---The units that have a worker on each host.
---@param wanted coord.Wanted
---@param units coord.Unit[]
---@return coord.Unit[][]
local function by_host(wanted, units)
  local lists, of_host = {}, {}
  for _, host in ipairs(wanted.hosts) do
    of_host[host.name] = {}
  end
  for _, unit in ipairs(units) do
    for _, worker in ipairs(unit) do
      local list = of_host[worker.host]
      if list and list[#list] ~= unit then
        lists[#lists + 1], list[#list + 1] = not list[1] and list or nil, unit
      end
    end
  end
  return lists
end

---Takes, again and again, the units of one host that give the most room for their cost.
---@param wanted coord.Wanted
---@param units coord.Unit[]
---@return coord.Unit[]? chosen
local function greedy(wanted, units)
  local move, lacking = counter(wanted)
  local lists, chosen, taken = by_host(wanted, units), {}, {}
  local alone = {} -- what a unit gains by itself, so that a gang is not tried for each of its hosts
  local function bargain(list)
    local step, cost, left = {}, 0, lacking
    for _, unit in ipairs(list) do
      if not step[1] and not taken[unit] and alone[unit] then
        return alone[unit], { unit }
      elseif left == lacking and not taken[unit] then
        step[#step + 1], cost, left = unit, cost + unit.cost, move(unit, 1)
      end
    end
    for _, unit in ipairs(step) do
      move(unit, -1)
    end
    local ratio = left < lacking and (lacking - left) / cost or 0
    alone[step[1] or step] = ratio > 0 and not step[2] and ratio or nil
    return ratio, step
  end
  while lacking > 0 do
    local best, ratios = 0, {}
    for i, list in ipairs(lists) do
      ratios[i] = bargain(list)
      best = math.max(best, ratios[i])
    end
    if best == 0 then
      return nil
    end
    for i, list in ipairs(lists) do
      while lacking > 0 and ratios[i] >= best do
        local ratio, step = bargain(list)
        for _, unit in ipairs(ratio >= best and step or {}) do
          chosen[#chosen + 1], taken[unit], lacking, alone = unit, true, move(unit, 1), {}
        end
        ratios[i] = ratio
      end
    end
  end
  for i = #chosen, 1, -1 do -- a later choice may have made an earlier one needless
    if move(chosen[i], -1) > 0 then
      move(chosen[i], 1)
    else
      table.remove(chosen, i)
    end
  end
  return chosen
end

---@param units coord.Unit[]
---@return number
local function cost_of(units)
  local cost = 0
  for _, unit in ipairs(units) do
    cost = cost + unit.cost
  end
  return cost
end

---Searches all the choices for one that is cheaper than `best`, for as long as it has steps.
---@param wanted coord.Wanted
---@param units coord.Unit[]
---@param best? coord.Unit[]
---@param will_do? fun(chosen: coord.Unit[]): any is asked about those that free enough
---@return coord.Unit[]? cheapest
local function improve(wanted, units, best, will_do)
  local move, path, steps, least = counter(wanted), {}, 0, best and cost_of(best) or 0
  local function search(first, cost)
    for i = first, #units do
      local unit = units[i]
      if cost + unit.cost < least and steps < MOST_STEPS then
        path[#path + 1] = unit
        local enough = move(unit, 1) == 0
        steps = steps + #unit + (enough and will_do and #wanted + #wanted.hosts or 0)
        if enough and (not will_do or will_do(path)) then
          best, least = { table.unpack(path) }, cost + unit.cost
        else
          search(i + 1, cost + unit.cost)
        end
        move(table.remove(path), -1)
      end
    end
  end
  search(1, 0)
  return best
end

---@param lists coord.Unit[][]
---@return coord.Unit[] units each once, in the order of the lists
local function joined(lists)
  local units, seen = {}, {}
  for _, list in ipairs(lists) do
    for _, unit in ipairs(list) do
      units[#units + 1], seen[unit] = not seen[unit] and unit or nil, true
    end
  end
  return units
end

---@param units coord.Unit[]
---@return string[]
local function names_of(units)
  local names = {}
  for _, unit in ipairs(units) do
    for _, worker in ipairs(unit) do
      names[#names + 1] = worker.name
    end
  end
  return names
end

---Spares as many of the lists as it can, trying halves of them at a time, and the last first.
---@param wanted coord.Wanted
---@param lists coord.Unit[][] without all of which it can be placed
---@return coord.Unit[] needed
local function pare(wanted, lists)
  local function try(first, last)
    local rest = table.move(lists, last + 1, #lists, first, table.move(lists, 1, first - 1, 1, {}))
    if wanted.place(names_of(joined(rest))) then
      lists = rest
    elseif first < last then
      try((first + last) // 2 + 1, last)
      try(first, (first + last) // 2)
    end
  end
  try(1, #lists)
  return joined(lists)
end

---Nobody is stopped to make room.
---@type coord.PreemptPolicy
function preempt.never() end

---Few units without which the group's own policy places it, when freeing any room is not enough.
---@param wanted coord.Wanted
---@param units coord.Unit[]
---@param used string[] the hosts that it gets without all the units
---@param place fun(chosen: coord.Unit[]?): string[]?
---@return coord.Unit[]
local function needed_by_policy(wanted, units, used, place)
  local function on_used_hosts()
    local among, narrowed = {}, { hosts = {} }
    for _, name in ipairs(used) do
      among[name] = true
    end
    for _, host in ipairs(wanted.hosts) do
      narrowed.hosts[#narrowed.hosts + 1] = among[host.name] and host or nil
    end
    return setmetatable(narrowed, {
      __index = wanted,
      __len = function()
        return #wanted
      end,
    })
  end
  local lists, singly = by_host(wanted, units), {}
  if #lists <= FEW_HOSTS then
    table.sort(lists, function(a, b)
      return cost_of(a) < cost_of(b) or (cost_of(a) == cost_of(b) and a[1].number > b[1].number)
    end)
    units = pare(wanted, lists)
    used = place(units) or used
  end
  local fewest = greedy(on_used_hosts(), units)
  if fewest and place(fewest) then
    return fewest
  end
  for i, unit in ipairs(units) do
    singly[i] = { unit }
  end
  return pare(wanted, singly)
end

---Stops the fewest workers of lower priority that make room, and a gang whole.
---@type coord.PreemptPolicy
function preempt.priority(wanted, running)
  local units = units_below(wanted, running)
  local function place(chosen)
    return chosen and chosen[1] and wanted.place(names_of(chosen))
  end
  local cheapest = units[1] and improve(wanted, units, greedy(wanted, units))
  if not cheapest or place(cheapest) then
    return cheapest and names_of(cheapest)
  end
  local used = place(units)
  return used
    and names_of(improve(wanted, units, needed_by_policy(wanted, units, used, place), place) or {})
end

return preempt
