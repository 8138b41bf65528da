-- A survey as `coord why` shows it: similar waits together, whom they wait for, and what the
-- other workers are doing.
local activity = require "coord.diagnose.activity"
local columns = require "coord.runtime.columns"
local deadlock = require "coord.diagnose.deadlock"
local names = require "coord.runtime.names"
local standstill = require "coord.diagnose.standstill"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local explanation = {}

-- Up to this many similar workers, or similar waits, are shown one by one.
local FEW = 3
local LONGEST_CHAIN, MOST_OUTAGES = 8, 8

---@class coord.Sighting
---@field name string
---@field host? string
---@field pid? integer
---@field doing string
---@field place? string the line of the user's code that it is at
---@field children? string[] what its other threads and processes are doing

---@class coord.WaitGroup
---@field workers string[]
---@field what string
---@field variants integer how many things, whose names differ in their numbers, `what` stands for
---@field place? string
---@field seconds number the longest
---@field missing coord.Sighting[]

---@class coord.Explanation
---@field waits coord.WaitGroup[]
---@field others coord.Sighting[] those who run, and neither wait nor are missed
---@field cycles coord.Cycle[]
---@field outages coord.Outage[]
---@field standstill? true every worker waits for something that none of them will give
---@field text string

---@param set table<string, true>
---@return string[]
local function in_order(set)
  return tables.list(tables.sorted_keys(set, names.before))
end

---@param waits coord.Wait[] similar ones
---@param variants integer
---@param sight fun(name: string): coord.Sighting
---@return coord.WaitGroup
local function join(waits, variants, sight)
  local workers, missed, seen, seconds = {}, {}, {}, 0
  for _, wait in ipairs(waits) do
    workers[wait.worker], seconds = true, math.max(seconds, wait.seconds)
    for _, name in ipairs(seen[wait.missing] and {} or wait.missing) do
      missed[name] = true
    end
    seen[wait.missing] = true
  end
  return {
    workers = in_order(workers),
    what = waits[1].what,
    variants = variants,
    place = waits[1].place,
    seconds = math.floor(seconds * 1000) / 1000,
    missing = tables.list(tables.map(in_order(missed), sight)),
  }
end

---@param waits coord.Wait[]
---@param sight fun(name: string): coord.Sighting
---@return coord.WaitGroup[]
local function group(waits, sight)
  local groups = tables.list()
  local function shape(wait)
    return ("%s\0%s"):format(wait.place, (wait.what:gsub("%d+", "0")))
  end
  local function what(wait)
    return wait.what
  end
  for _, similar in ipairs(tables.group(waits, shape)) do
    local variants = tables.group(similar, what)
    for _, same in ipairs(#variants > FEW and { similar } or variants) do
      groups[#groups + 1] = join(same, #variants > FEW and #variants or 1, sight)
    end
  end
  return groups
end

---"a/0 (host h, pid 1) is computing", or for many "a/0-7 are computing".
---@param sightings coord.Sighting[]
---@return string[]
local function sighting_lines(sightings)
  local lines = {}
  local function doing(sighting)
    return (
      sighting.doing:gsub("^(waiting for )(.*)", function(verb, what)
        return verb .. what:gsub("%d+", "0")
      end)
    )
  end
  for _, alike in ipairs(tables.group(sightings, doing)) do
    if #alike > FEW then
      local workers = names.brief(tables.pluck(alike, "name"))
      lines[#lines + 1] = ("%s are %s"):format(workers, alike[1].doing)
    else
      for _, one in ipairs(alike) do
        local where = one.pid and (" (host %s, pid %d)"):format(one.host, one.pid) or ""
        lines[#lines + 1] = ("%s%s is %s"):format(one.name, where, one.doing)
        for _, child in ipairs(one.children or {}) do
          lines[#lines + 1] = "  " .. child
        end
      end
    end
  end
  return lines
end

---@param waits coord.WaitGroup
---@return string
local function headline(waits)
  local count, ending = #waits.workers, waits.what == survey.ENDINGS
  return ("%s%s %s waited %s for %s%s%s"):format(
    names.brief(waits.workers),
    count > FEW + 1 and (" (%d workers)"):format(count) or "",
    count > 1 and "have" or "has",
    names.duration(waits.seconds),
    ending and names.brief(tables.pluck(waits.missing, "name")) .. " to end" or waits.what,
    waits.variants > 1 and (" and %d more like it"):format(waits.variants - 1) or "",
    waits.place and ", at " .. waits.place or ""
  )
end

---The missing that are worth a line: not those who only wait in the same way, as in gossip.
---@param waits coord.WaitGroup
---@return coord.Sighting[]
local function holdouts(waits)
  local within, outside = tables.set(waits.workers), {}
  for _, sighting in ipairs(waits.missing) do
    outside[#outside + 1] = not within[sighting.name] and sighting or nil
  end
  return waits.what == survey.ENDINGS and {} or outside[1] and outside or waits.missing
end

---@param outage coord.Outage
---@return string
function explanation.outage_line(outage)
  local first, second = table.unpack(outage.hosts)
  local function called(name)
    return name == "" and "a guest" or "host " .. name
  end
  local pair = second
    and (
      first ~= "" and ("hosts %s and %s"):format(first, second)
      or "a guest and " .. called(second)
    )
  return ("network: %s for %s%s"):format(
    pair and pair .. " have been out of each other's reach"
      or called(first) .. " has been out of the coordinator's reach",
    names.duration(outage.seconds),
    outage.error ~= "" and ": " .. outage.error or ""
  )
end

---@param report coord.Explanation
---@return string
local function text_of(report)
  local lines =
    { not report.waits[1] and "nobody is waiting" or report.standstill and standstill.TEXT or nil }
  for _, waits in ipairs(report.waits) do
    lines[#lines + 1] = headline(waits)
    for _, line in ipairs(sighting_lines(holdouts(waits))) do
      lines[#lines + 1] = (line:find("^ ") and "  " or "  missing: ") .. line
    end
  end
  tables.append(lines, sighting_lines(report.others))
  for i = 1, math.min(#report.outages, MOST_OUTAGES) do
    lines[#lines + 1] = explanation.outage_line(report.outages[i])
  end
  if #report.outages > MOST_OUTAGES then
    lines[#lines + 1] = "and " .. names.count(#report.outages - MOST_OUTAGES, "more outage")
  end
  for i, cycle in ipairs(report.cycles) do
    local chain = #cycle.workers > LONGEST_CHAIN and names.brief(cycle.workers)
      or table.concat(cycle.workers, " -> ") .. " -> " .. cycle.workers[1]
    local line = (cycle.certain and "deadlock: " or "suspected deadlock: ") .. chain
    lines[#lines + 1] = i <= FEW and line or nil
  end
  if #report.cycles > FEW then
    lines[#lines + 1] = "and " .. names.count(#report.cycles - FEW, "more cycle")
  end
  return table.concat(tables.map(lines, columns.clean), "\n")
end

---Workers in order, and last of all main's waits for their end.
---@param a coord.Wait
---@param b coord.Wait
---@return boolean
local function before(a, b)
  if a.open_ended ~= b.open_ended then
    return not a.open_ended
  elseif a.worker ~= b.worker then
    return names.before(a.worker, b.worker)
  end
  return a.seconds > b.seconds
end

---@param run coord.Run
---@param taken coord.Survey
---@return coord.Explanation
---@return fun(name: string): coord.Sighting
function explanation.make(run, taken)
  local waits, waiting, shown = table.move(taken.waits, 1, #taken.waits, 1, {}), {}, {}
  table.sort(waits, before)
  for _, wait in ipairs(waits) do
    -- One that did not answer is not in its wait: it has gone on to compute, or has been stopped.
    local present = wait.in_torch or not taken.silent[wait.worker]
    waiting[wait.worker] = waiting[wait.worker] or present and wait or nil
  end
  local function sight(name)
    local member, position = run.model.members[name] or {}, taken.positions[name] or {}
    return {
      name = name,
      host = member.host and member.host.name,
      pid = member.launch and member.pid,
      doing = waiting[name] and "waiting for " .. waiting[name].what
        or taken.doing[name]
        or "not waiting",
      place = (waiting[name] or position).place
        or taken.answers[name] and activity.place_of(taken.answers[name]),
      children = not waiting[name] and position.children or nil,
    }
  end
  local report = { waits = group(waits, sight), others = tables.list(), cycles = tables.list() }
  report.outages = tables.append(tables.list(), taken.outages)
  for _, each in ipairs(report.waits) do
    for _, sighting in ipairs(holdouts(each)) do
      shown[sighting.name] = true
    end
  end
  for _, member in ipairs(run:everyone()) do
    if member.launch and not waiting[member.name] and not shown[member.name] then
      table.insert(report.others, sight(member.name))
    end
  end
  local certain = deadlock.certain(run, taken)
  for _, cycle in ipairs(deadlock.cycles(taken, certain)) do
    report.cycles[#report.cycles + 1] = (cycle.certain or not taken.outages[1]) and cycle or nil
  end
  report.standstill = not next(certain) and standstill.holds(run, taken) or nil
  report.text = text_of(report)
  return report, sight
end

return explanation
