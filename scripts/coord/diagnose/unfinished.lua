-- Work that an elastic team has left undone, in a run that would otherwise complete. A team goes on
-- without a member that is lost in one of its steps. But nobody makes up for the loss of them all,
-- or for an error after the last step, as in saving the model.
local tables = require "coord.runtime.tables"

local unfinished = {}

---The launch of each member of each team's latest step, by run.
---@type table<coord.Run, table<integer, table<string, integer | false>>>
local last_steps = setmetatable({}, { __mode = "k" })
---The launch in which a worker came to its team too late.
---@type table<coord.Member, integer>
local came_late = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param team integer
---@param names string[]
function unfinished.note_members(run, team, names)
  local launches = {}
  for _, name in ipairs(names) do
    launches[name] = (run.model.members[name] or {}).launch or false
  end
  last_steps[run] = last_steps[run] or {}
  last_steps[run][team] = launches
end

---@param member coord.Member
---@param launch integer
function unfinished.note_latecomer(member, launch)
  came_late[member] = launch
end

---@param member coord.Member
---@param launch integer | false
---@return coord.Ending? failure of that launch, if no later one has done any work
local function failure_in(member, launch)
  local is_late = member.process and came_late[member] == member.process.launch
  local is_lost = member.group.spec.elastic and member.excused
  local function ended(ending)
    return ending and ending.output and (ending.output.process or {}).launch == launch and ending
  end
  return is_lost and ended(member.ending)
    or (is_late or is_lost) and ended(member.last_failure)
    or nil
end

---@param run coord.Run
---@param launches table<string, integer | false>
---@return coord.Ending[] failures of a last step's members that nobody has made up for, in order
local function failures_after(run, launches)
  local failures = {}
  for name, launch in pairs(launches) do
    failures[#failures + 1] = run.model.members[name]
      and failure_in(run.model.members[name], launch)
  end
  table.sort(failures, function(a, b)
    return a.order < b.order
  end)
  return failures
end

---@param run coord.Run
---@param launches table<string, integer | false>
---@return coord.Ending? cause
---@return string? note
local function judge(run, launches)
  local failures = failures_after(run, launches)
  if #failures == tables.count(launches) then
    return failures[1], "all who held its team's state were lost"
  end
  for _, failure in ipairs(failures) do
    if failure.reason == "error" or failure.reason == "exit" then
      return failure, "its team took no step after that, so nobody has done its work"
    end
  end
end

---@param run coord.Run whose workers have all ended
---@return coord.Event? failure
function unfinished.find(run)
  local teams = last_steps[run] or {}
  for _, team in ipairs(tables.sorted_keys(teams)) do
    local cause, note = judge(run, teams[team])
    if cause then
      return { type = "fail", ending = cause, note = note }
    end
  end
end

---@param run coord.Run that has completed
---@return string[] names of the workers that were killed or lost after their team's last step
function unfinished.cut_short(run)
  local teams, names = last_steps[run] or {}, {}
  for _, team in ipairs(tables.sorted_keys(teams)) do
    tables.append(names, tables.pluck(failures_after(run, teams[team]), "worker"))
  end
  return names
end

return unfinished
