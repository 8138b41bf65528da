-- Whether some hosts can hold some groups at once, and if not, what they lack.
local errors = require "coord.runtime.errors"
local names = require "coord.runtime.names"
local resources = require "coord.supervisor.resources"
local tables = require "coord.runtime.tables"

local fit = {}

---@param spec coord.Demanded
---@return integer
local function size_of(spec)
  return spec.count > 0 and spec.count + spec.spares or 0
end

---What is to be placed of a group.
---@class coord.Demanded: coord.Needs
---@field count integer
---@field spares integer
---@field per_process integer

---Whether every worker finds room, if they are placed as the scheduler would.
---@param groups table<string, coord.Demanded>
---@param descriptions coord.HostDescription[]
---@return boolean
function fit.holds(groups, descriptions)
  local trials, order = {}, errors.names(groups)
  table.sort(order, function(a, b)
    return groups[a].gpus > groups[b].gpus or (groups[a].gpus == groups[b].gpus and a < b)
  end)
  local function trial(at)
    trials[at] = trials[at] or descriptions[at] and resources.new(descriptions[at])
    return trials[at]
  end
  for _, name in ipairs(order) do
    local spec, at = groups[name], 1
    local count = (spec.cpus > 0 or spec.gpus > 0 or spec.memory) and size_of(spec) or 0
    for first = 0, count - 1, spec.per_process do
      local together = math.min(spec.per_process, count - first)
      at = together < spec.per_process and 1 or at
      while trial(at) and not trials[at]:has_room(spec, together) do
        at = at + 1
      end
      if not trials[at] then
        return false
      end
      for _ = 1, together do
        trials[at]:reserve(spec, name)
      end
    end
  end
  return true
end

---@param groups table<string, coord.Demanded>
---@param resource "cpus" | "gpus" | "memory"
---@param show fun(amount: number): string
---@return number total
---@return string shares "learner: 4 x 2, ..."
local function demand(groups, resource, show)
  local total, shares = 0.0, {}
  for _, name in ipairs(errors.names(groups)) do
    local count, each = size_of(groups[name]), groups[name][resource] or 0
    if count > 0 and each > 0 then
      total, shares[#shares + 1] =
        total + 1.0 * count * each, ("%s: %d x %s"):format(name, count, show(each))
    end
  end
  return total, table.concat(shares, ", ")
end

---@param amount number
---@return string
local function plainly(amount)
  return ("%g"):format(amount)
end

---@param groups table<string, coord.Demanded>
---@param resource "cpus" | "memory"
---@return table<string, coord.Demanded> groups as if they needed nothing else
local function only(groups, resource)
  local reduced = {}
  for name, spec in pairs(groups) do
    reduced[name] =
      tables.pick(spec, "count spares per_process " .. resource, { cpus = 0, gpus = 0 })
  end
  return reduced
end

---Says what the hosts lack to hold these groups at once.
---@param subject string
---@param groups table<string, coord.Demanded>
---@param descriptions coord.HostDescription[]
---@return string
function fit.shortage(subject, groups, descriptions)
  local all = { cpus = 0, gpus = 0, memory = 0 }
  all.name = descriptions[2] and names.count(#descriptions, "host") or descriptions[1].name
  for _, each in ipairs(descriptions) do
    if each.cpus > 0 then
      all.cpus, all.gpus = all.cpus + each.cpus, all.gpus + #each.gpus
      all.memory = all.memory + (each.memory or math.huge)
    end
  end
  local memory, sizes = demand(groups, "memory", names.size)
  local apart = ", in shares that do not fit together"
  if all.cpus > 0 and not fit.holds(only(groups, "memory"), descriptions) then
    return ("%s needs %s of memory (%s) and %s is available on %s%s; ask for less"):format(
      subject,
      names.size(memory),
      sizes,
      names.size(all.memory),
      all.name,
      memory <= all.memory and apart or ""
    )
  end
  local resource, available = "gpus", all.gpus
  if demand(groups, "gpus", plainly) == 0 or not fit.holds(only(groups, "cpus"), descriptions) then
    resource, available = "cpus", all.cpus
  end
  local needed, shares = demand(groups, resource, plainly)
  local text = "%s needs %g %ss (%s) and %g are available on %s%s; "
    .. "ask for fewer, or say what there is with --%s"
  return text:format(
    subject,
    needed,
    resource:sub(1, 3):upper(),
    shares,
    available,
    all.name,
    needed <= available and apart or "",
    resource
  )
end

---Raises `invalid` unless the hosts can hold what has to run at once. Groups of lower priority can
---wait for the higher, and gangs for each other, so that is each priority's other groups and any
---one of its gangs.
---@param made coord.Plan
---@param ... coord.HostDescription
function fit.check(made, ...)
  local hosts, order = { ... }, errors.names(made.groups)
  local function check(groups, place, subject)
    if not fit.holds(groups, hosts) then
      errors.raise("invalid", "%s: %s", place, fit.shortage(subject, groups, hosts))
    end
  end
  for _, level in
    ipairs(tables.group(order, function(name)
      return made.groups[name].priority
    end))
  do
    local plain, gangs = {}, {}
    for _, name in ipairs(level) do
      local spec = made.groups[name]
      local key = type(spec.torch) == "string" and spec.torch or "/" .. name
      gangs[key] = gangs[key] or spec.gang and { first = name, groups = {} } or nil
      local into = spec.gang and gangs[key].groups or plain
      into[name] = spec
    end
    check(plain, made.bundle.path, "the plan")
    for _, key in ipairs(errors.names(gangs)) do
      local name, groups = gangs[key].first, gangs[key].groups
      local place = made.place_of { "groups", name, "gang" }
      check(groups, place, ("the gang '%s'"):format(name))
      check(tables.copy(plain, groups), place, "the plan")
    end
  end
end

return fit
