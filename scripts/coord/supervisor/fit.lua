-- Whether some hosts can hold all of a plan's groups at once, and if not, what they lack.
local errors = require "coord.runtime.errors"
local names = require "coord.runtime.names"
local resources = require "coord.supervisor.resources"

local fit = {}

---Whether every worker finds room, if they are placed as the scheduler would.
---@param groups table<string, coord.GroupSpec>
---@param descriptions coord.HostDescription[]
---@return boolean
local function fits(groups, descriptions)
  local trials, order = {}, errors.names(groups)
  for i, description in ipairs(descriptions) do
    trials[i] = resources.new(description)
  end
  table.sort(order, function(a, b)
    return groups[a].gpus > groups[b].gpus or (groups[a].gpus == groups[b].gpus and a < b)
  end)
  for _, name in ipairs(order) do
    local spec, at = groups[name], 1
    local count = (spec.cpus > 0 or spec.gpus > 0 or spec.memory) and spec.count or 0
    for first = 0, count - 1, spec.per_process do
      local together = math.min(spec.per_process, count - first)
      at = together < spec.per_process and 1 or at
      while trials[at] and not trials[at]:has_room(spec, together) do
        at = at + 1
      end
      if not trials[at] then
        return false
      end
      for _ = 1, together do
        trials[at]:reserve(spec)
      end
    end
  end
  return true
end

---@param groups table<string, coord.GroupSpec>
---@param resource "cpus" | "gpus" | "memory"
---@param show fun(amount: number): string
---@return number total
---@return string shares "learner: 4 x 2, ..."
local function demand(groups, resource, show)
  local total, shares = 0.0, {}
  for _, name in ipairs(errors.names(groups)) do
    local count, each = groups[name].count, groups[name][resource] or 0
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

---Raises `invalid` unless the hosts can hold all the groups at once.
---@param made coord.Plan
---@param ... coord.HostDescription
function fit.check(made, ...)
  local descriptions, all = { ... }, { cpus = 0, gpus = 0, memory = 0 }
  if fits(made.groups, descriptions) then
    return
  end
  all.name = descriptions[2] and names.count(#descriptions, "host") or descriptions[1].name
  for _, each in ipairs(descriptions) do
    if each.cpus > 0 then
      all.cpus, all.gpus = all.cpus + each.cpus, all.gpus + #each.gpus
      all.memory = all.memory + (each.memory or math.huge)
    end
  end
  local memory, sizes = demand(made.groups, "memory", names.size)
  if memory > all.memory then
    errors.raise(
      "invalid",
      "%s: the plan needs %s of memory (%s) and %s is available on %s; ask for less",
      made.bundle.path,
      names.size(memory),
      sizes,
      names.size(all.memory),
      all.name
    )
  end
  local resource, available = "gpus", all.gpus
  if demand(made.groups, "cpus", plainly) > all.cpus + 1e-9 then
    resource, available = "cpus", all.cpus
  end
  local needed, shares = demand(made.groups, resource, plainly)
  errors.raise(
    "invalid",
    "%s: the plan needs %g %ss (%s) and %g are available on %s%s; "
      .. "ask for fewer, or say what there is with --%s",
    made.bundle.path,
    needed,
    resource:sub(1, 3):upper(),
    shares,
    available,
    all.name,
    needed <= available and ", in shares that do not fit together" or "",
    resource
  )
end

return fit
