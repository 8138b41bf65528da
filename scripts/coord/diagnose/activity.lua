-- What each worker is doing, apart from its waits in coord: from its own answer to a survey, or
-- else from its agent's look into it.
local collectives = require "coord.diagnose.collectives"
local errors = require "coord.runtime.errors"
local inquiry = require "coord.diagnose.inquiry"
local looks = require "coord.diagnose.looks"
local lua_stacks = require "coord.diagnose.lua_stacks"
local progress = require "coord.diagnose.progress"
local tables = require "coord.runtime.tables"
local worlds = require "coord.diagnose.worlds"

local activity = {}

local IDLE = { sleep = "sleeping", serve = "serving calls" }

---@param answer table
---@return string doing
---@return string? place
local function idle_text(answer)
  local doing, place = answer.place and "waiting for a future", answer.place
  for _, wait in ipairs(answer.waits) do
    if IDLE[wait.verb] and not (place and doing ~= "waiting for a future") then
      doing, place = IDLE[wait.verb], wait.place
    end
  end
  return (doing or "running") .. (place and ", at " .. place or ""), place
end

---Where a worker is that has answered, and waits for nobody.
---@param answer table
---@return string?
function activity.place_of(answer)
  return (select(2, idle_text(answer)))
end

---@param members coord.Member[]
---@param answers table<string, table>
---@param silent table<string, true>
---@param unreached table<string, true> hosts
---@param positions table<string, coord.Position>
---@return table<string, string> doing
---@return table<string, true> unseen
function activity.describe(members, answers, silent, unreached, positions)
  local unheard, doing = {}, { main = idle_text(answers.main) }
  for _, member in ipairs(members) do
    unheard[#unheard + 1] = not (answers[member.name] or (positions[member.name] or {}).doing)
        and member
      or nil
  end
  local activities, unseen = inquiry.activities(unheard), {}
  for _, member in ipairs(unheard) do
    unseen[member.name] = member.launch and member.host.inspectable and not activities[member.name]
      or nil
  end
  for _, member in ipairs(members) do
    local answer, seen = answers[member.name], activities[member.name] or {}
    local at_rest = member.state == "paused" or member.state == "ready"
    doing[member.name] = answer and (at_rest and member.state or idle_text(answer))
      or member.launch and unreached[member.host.name] and "out of reach"
      or (positions[member.name] or {}).doing
      or member.attached and not silent[member.name] and "running" -- it came too late to be asked
      or member.launch and looks.STATES[seen.state]
      or member.attached and "blocked in a call that is not coord's"
      or member.launch and "running, not attached to coord"
      or member.state
    local position = positions[member.name] or {}
    if position.place and not position.doing then
      doing[member.name] = ("%s, at %s"):format(doing[member.name], position.place)
    end
  end
  return doing, unseen
end

---Adds the waits inside `torch.distributed`, and finds where commands are that did not answer.
---@param run coord.Run
---@param answers table<string, table>
---@param waits coord.Wait[]
---@param options coord.LookOptions
---@return table<string, coord.Position>
---@return number cost
function activity.look_inside(run, answers, waits, options)
  local members = tables.map(run:everyone(), function(member)
    local spec = member.launch and member.group.spec or {}
    local is_rank = spec.torch or progress.is_rank(member)
    return spec.command and (is_rank or not answers[member.name]) and member
  end)
  local seen, cost = looks.take(members, tables.copy(options, { question = "collectives" }))
  local positions = {}
  for member, look in pairs(seen) do
    positions[member.name] = not answers[member.name] and looks.position(member, look) or nil
  end
  local found = worlds.of(run.model, seen)
  for _, world in ipairs(found) do
    progress.note_world(run, world)
  end
  tables.append(waits, collectives.waits(found))
  return positions, cost
end

---Adds the lines of Lua workers that did not answer.
---@param run coord.Run
---@param silent table<string, true>
---@param positions table<string, coord.Position>
function activity.find_lua_lines(run, silent, positions)
  local members = tables.map(errors.names(silent), function(name)
    return run.model.members[name]
  end)
  local found, busy = lua_stacks.of_silent(members), {}
  for _, member in ipairs(members) do
    local task = member.process and (found[member.name] or {})[1]
    if task and task.running then
      busy[member.process], positions[member.name] = member, { place = looks.place(task.frames) }
    end
  end
  for _, member in ipairs(members) do
    local task, holder = (found[member.name] or {})[1], busy[member.process or false]
    if task and holder and holder ~= member then
      local place = looks.place(task.frames)
      local doing = ("held up by %s, which shares its process, at %s"):format(holder.name, place)
      positions[member.name] = { doing = doing, place = place, held_by = holder }
    end
  end
end

return activity
