-- Choosing hosts for the processes of a launch, by the group's placement policy or gang function.
local command = require "coord.policy.command"
local errors = require "coord.runtime.errors"
local policy = require "coord.policy"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"
local trials = require "coord.policy.trial"

local hosts = {}

---One try at placing some processes.
---@class coord.Placing
---@field run coord.Run
---@field trial coord.Trial
---@field among? table<string, true> the only hosts that are offered
---@field chosen coord.Host[] so far
---@field overtaken? boolean the hosts have changed under an answer

---@param placing coord.Placing
---@param views coord.HostView[]
---@return coord.HostView[] list a new one
local function offered(placing, views)
  return not placing.among and { table.unpack(views) }
    or tables.map(views, function(view)
      return placing.among[view.name] and view
    end)
end

---Finds the host that an answer names. Refuses one that is unknown or has no room, unless it may
---have been right when the policy was asked.
---@param placing coord.Placing
---@param trial coord.Trial
---@param name any
---@param block coord.Member[]
---@param asked_at integer the model's count of changes then
---@return coord.Host?
local function find_host(placing, trial, name, block, asked_at)
  local model = placing.run.model
  local host = model.named[name]
  if host and trial:state(host):has_room(block[1].group.spec, #block) then
    return host
  elseif model.room_changes.count ~= asked_at then
    placing.overtaken = true
    return nil
  elseif not host then
    local hint = errors.hint(name, errors.names(model.named))
    policy.refuse(
      "it chose %s for %s, and there is no such host; %s",
      errors.show(name),
      block[1].name,
      hint
    )
  end
  policy.refuse(
    "it chose %s for %s, and that host %s",
    name,
    block[1].name,
    host.drained and "is drained" or "has no room for it"
  )
end

---The host may have filled while a policy waited. The answer is then overtaken, and is not used.
---@param trial coord.Trial
---@param host coord.Host
---@param block coord.Member[]
local function reserve(trial, host, block)
  local state = trial:change(host)
  for _, member in ipairs(block) do
    if state:has_room(member.group.spec) then
      state:reserve(member.group.spec, member.name)
    end
  end
end
hosts.reserve = reserve

---Asks the placement policy about one process.
---@param placing coord.Placing
---@param block coord.Member[]
---@return coord.Host?
---@return "full"? full
local function ask_placement(placing, block)
  local run, first, asked_at = placing.run, block[1], 0
  local function views()
    return placing.trial:offer(first.group.spec, #block).views
  end
  if not (placing.among and offered(placing, views()) or views())[1] then
    return nil, "full"
  end
  return policy.ask(run, first.group, "placement", function(choice)
    if choice ~= nil and (type(choice) ~= "table" or type(choice.name) ~= "string") then
      local text = "it returned %s, and not one of the hosts it was given, or nil"
      errors.raise("invalid", text, errors.show(choice))
    end
    return choice and find_host(placing, placing.trial, choice.name, block, asked_at)
  end, function()
    asked_at = run.model.room_changes.count
    return command.unplaced(run, first), offered(placing, views())
  end)
end

---Asks a gang function about all the processes.
---@param placing coord.Placing
---@param group coord.Group whose function it is
---@param blocks coord.Member[][]
---@return coord.Host[]?
local function ask_gang(placing, group, blocks)
  local run, members, asked_at = placing.run, {}, 0
  for _, block in ipairs(blocks) do
    tables.append(members, block)
  end
  local function check(answer)
    if answer == nil then
      return nil
    elseif type(answer) ~= "table" or tables.count(answer) ~= #members or #answer ~= #members then
      local shown = type(answer) == "table" and "a table of " .. tables.count(answer)
        or errors.show(answer)
      policy.refuse(
        "it returned %s, and not a list of a host for each of %d workers, or nil",
        shown,
        #members
      )
    end
    local trial, chosen, at = placing.trial:fork(), {}, 0
    for i, block in ipairs(blocks) do
      for _, member in ipairs(block) do
        at = at + 1
        local choice = answer[at]
        local name = type(choice) == "table" and choice.name or choice or false
        local host = find_host(placing, trial, name, { member }, asked_at)
        if not host then
          return nil
        elseif host ~= (chosen[i] or host) then
          policy.refuse(
            "it chose two hosts for %s and %s, which share a process",
            block[1].name,
            member.name
          )
        end
        chosen[i] = host
        reserve(trial, host, { member })
      end
    end
    return chosen
  end
  return policy.ask(run, group, "gang", check, function()
    local views, specs = {}, tables.pluck(tables.pluck(members, "group"), "spec")
    local distinct = tables.set(specs)
    for _, host in ipairs(run.model.hosts) do
      local state, fits = placing.trial:state(host), false
      for spec in pairs(distinct) do
        fits = fits or state:has_room(spec)
      end
      views[#views + 1] = fits and state:view(specs[1]) or nil
    end
    asked_at = run.model.room_changes.count
    local shown = tables.map(members, function(member)
      return command.unplaced(run, member)
    end)
    return shown, offered(placing, views)
  end)
end

---Whether each group of a gang would fit by itself.
---@param placing coord.Placing
---@param blocks coord.Member[][]
---@return boolean
local function may_fit(placing, blocks)
  local wanted = {}
  for _, block in ipairs(blocks) do
    wanted[block[1].group] = (wanted[block[1].group] or 0) + #block
  end
  for group, count in pairs(wanted) do
    for _, view in ipairs(placing.trial:offer(group.spec, 1).views) do
      count = count - ((not placing.among or placing.among[view.name]) and view.room or 0)
      if count <= 0 then
        break
      end
    end
    if count > 0 then
      return false
    end
  end
  return true
end

---Finds a host for each process. The trial is left as it was.
---@param run coord.Run
---@param blocks coord.Member[][]
---@param trial coord.Trial
---@param among? table<string, true> the only hosts to offer
---@return coord.Host[]? chosen
---@return coord.LaunchResult? why_not
function hosts.try(run, blocks, trial, among)
  local placing = { run = run, trial = blocks[2] and trial:fork() or trial, among = among }
  local chosen, full, task = {}, nil, tasks.current()
  local outer = task.trial
  task.trial = placing.trial
  local _ <close> = errors.finally(function()
    task.trial = outer
  end)
  local deciding = policy.gang_function_of(run, blocks)
  if (deciding or blocks[2]) and not may_fit(placing, blocks) then
    return nil, "full"
  elseif deciding then
    chosen = ask_gang(placing, deciding, blocks) or {}
    placing.overtaken = placing.overtaken or deciding ~= policy.gang_function_of(run, blocks)
  end
  for i, block in ipairs(deciding and {} or blocks) do
    chosen[i], full = ask_placement(placing, block)
    if not chosen[i] then
      break
    elseif blocks[i + 1] then
      reserve(placing.trial, chosen[i], block)
    end
  end
  if chosen[#blocks] then
    return chosen
  end
  return nil, full or placing.overtaken and "overtaken" or "declined"
end

---Finds a host for each process of a launch. The room of a group's spares is free for its workers,
---and the hosts where those wait are offered first.
---@param run coord.Run
---@param blocks coord.Member[][]
---@return coord.Host[]? chosen
---@return coord.LaunchResult? why_not
function hosts.choose(run, blocks)
  local first, trial = blocks[1][1], trials.actual(run.model)
  local spares = not first.spare and first.group.spares.list or {}
  if spares[1] then
    local waiting, ready = {}, {}
    trial = trial:fork()
    for _, spare in ipairs(spares) do
      trial:release(spare)
      waiting[spare.host.name], ready[spare.host.name] = true, spare.ready or ready[spare.host.name]
    end
    local chosen = hosts.try(run, blocks, trial, next(ready) and ready or waiting)
    if chosen then
      return chosen
    end
  end
  return hosts.try(run, blocks, trial)
end

return hosts
