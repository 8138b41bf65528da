-- Hosts that join the run, leave it, or are lost.
local agenda = require "coord.supervisor.agenda"
local processes = require "coord.supervisor.processes"
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"

local hosts = {}

-- What a host has beside its description.
local OF_ITS_AGENT = "agent address interface executable folder run_dir own has_script inspectable"

---Makes a host part of the run, unless its agent has gone meanwhile.
---@param model coord.Model
---@param number integer
---@param about table a coord.HostDescription, with the fields of its agent and the agent's `pid`
function hosts.joined(model, number, about)
  if model.departed[number] then
    return
  end
  local host = tables.pick(about, OF_ITS_AGENT, resources.new(about))
  host.number, model.numbered[number], model.named[host.name] = number, host, host
  host.drained, model.freed = model.drained[host.name], model.freed + 1
  table.insert(model.hosts, host)
  local record = { host = host.name, state = "joined", address = host.address, pid = about.pid }
  record.cpus, record.gpus = host.cpus, #host.gpus
  step.emit(model, "host", host, record)
  step.emit(model, "order", "name_host", number, host.name)
  agenda.changed(model)
end

---Keeps only these hosts, in this order. The end of any other's agent is then no loss.
---@param model coord.Model
---@param numbers integer[]
function hosts.keep(model, numbers)
  local before = model.numbered
  model.hosts, model.numbered, model.named = {}, {}, {}
  for i, number in ipairs(numbers) do
    model.hosts[i], model.numbered[number] = before[number], before[number]
    model.named[before[number].name] = before[number]
  end
end

---@param model coord.Model
---@param host coord.Host
---@param reason string
---@return coord.Ending? first of the workers that were on it
local function lose_processes(model, host, reason)
  local first
  for _, launch in ipairs(tables.sorted_keys(host.launches)) do
    local member = queries.living(host.launches[launch])[1]
    processes.exited(model, member.process, { lost = reason })
    first = first or member.ending
  end
  return first
end

---@param model coord.Model
---@param number integer
---@param reason string
function hosts.lost(model, number, reason)
  local host = model.numbered[number]
  if not host then
    model.departed[number] = true
    return
  end
  reason = host.leaving and "it has left the run"
    or host.abandoned and "it is out of reach"
    or reason
  table.remove(model.hosts, tables.find(model.hosts, host))
  host.lost, model.numbered[number], model.gone[host.name] = true, nil, true
  step.note_room(model, host)
  model.named[host.name] = model.named[host.name] ~= host and model.named[host.name] or nil
  agenda.changed(model)
  local state = host.leaving and "left" or "lost"
  step.emit(model, "host", host, { host = host.name, state = state, reason = reason })
  if host.has_script then
    local text = host.leaving and "%s has left" or "host %s is lost: %s"
    step.emit(model, "say", text:format(host.name, reason))
  end
  local first, is_vital = lose_processes(model, host, reason), host.own or #model.hosts == 0
  if is_vital and first then
    step.conclude(model, { status = "failed", first = first })
  elseif is_vital then
    local which = model.hosts[1] and "own" or "only"
    local phrase = ("lost the agent of its %s host: %s"):format(which, reason)
    step.fail(model, { host = host.name, phrase = phrase })
  end
end

---Two hosts that live have been out of each other's reach for `lost_after`.
---@param model coord.Model
---@param numbers integer[]
---@param message string
function hosts.outage(model, numbers, message)
  local first, second = model.numbered[numbers[1]], model.numbered[numbers[2]]
  step.emit(model, "say", message)
  for _, host in pairs { first, second } do
    host.severed_at = model.now
  end
  if first and second then
    model.severed[first.name .. "\0" .. second.name] = true
    model.severed[second.name .. "\0" .. first.name] = true
    local both = { first.name, second.name }
    table.sort(both)
    step.emit(model, "record", "outage", { hosts = both, message = message })
  end
end

return hosts
