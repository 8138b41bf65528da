-- `run:restart`, `run:drain` and `run:undrain`: stopping workers so that they start again.
local awaiting = require "coord.control.awaiting"
local columns = require "coord.runtime.columns"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"

local evicting = {}

---Waits for the end of the attempts that workers are in, where those are being stopped. A policy
---does not wait, since that could take longer than its budget.
---@param caller coord.Caller
---@param members coord.Member[]
---@param options { timeout: number?, async: boolean? }
---@param names string[] is returned
---@return string[] | coord.Future
local function await_ends(caller, members, options, names)
  local deadline, attempts = awaiting.deadline(options), {}
  for _, member in ipairs(members) do
    attempts[member] = member.stop_order and member.attempt
  end
  local function ended(member)
    return member.attempt ~= attempts[member] or member.settled
  end
  return future.maybe_async(options, function()
    local awaited = (options.async or not caller.in_policy) and members or {}
    awaiting.all(caller.run, awaited, { verb = "end", reached = ended }, deadline)
    return tables.list(names)
  end)
end

---@param run coord.Run
---@param event coord.Event
---@return coord.Member[] evicted
local function evict(run, event)
  run:check_going()
  run.evicted = {}
  run:dispatch(event)
  return run.evicted
end

---@param caller coord.Caller
---@param members coord.Member[]
---@param options any
---@return string[] | coord.Future names of those that start again
function evicting.restart(caller, members, options)
  options = errors.options(options, "run:restart", "reason")
  errors.expect(options.reason or "", "string", "a reason")
  local own = tables.map(members, function(member)
    return not (member.group.spec.actor or member.group.spec.external) and member.name
  end)
  if members[1] and not own[1] then
    local kind = members[1].group.spec.actor and "an actor" or "an external worker"
    errors.raise("invalid", "%s is %s, which coord cannot start again", members[1].name, kind)
  end
  local reason = options.reason and columns.clean_message(options.reason):gsub("\n", " ")
  local evicted = evict(caller.run, { type = "evict", workers = own, reason = reason })
  return await_ends(caller, evicted, options, tables.pluck(evicted, "name"))
end

---@param caller coord.Caller
---@param host any a name, or a host as `run:hosts` has it
---@param method string
---@return string name
local function host_name(caller, host, method)
  local run, name = caller.run, type(host) == "table" and host.name or host
  errors.expect(name, "string", "a host's name")
  run:await_host()
  if run.model.is_pool and caller.namespace then
    errors.raise(
      "denied",
      "one client cannot %s a host of a pool, which others share: use `coord drain`",
      method
    )
  elseif not (run.model.named[name] or run.model.gone[name]) then
    local hint = errors.hint(name, errors.names(run.model.named))
    errors.raise("not_found", "there is no host '%s'; %s", name, hint)
  end
  return name
end

---@param caller coord.Caller
---@param host any
---@param options any
---@return string[] | coord.Future names of the workers that start again
function evicting.drain(caller, host, options)
  options = errors.options(options, "run:drain")
  local run, name = caller.run, host_name(caller, host, "drain")
  local was_drained = run.model.drained[name]
  local evicted = evict(run, { type = "drain", host = name, drained = true })
  if not was_drained then
    table.insert(caller.undo or {}, function()
      evicting.undrain({ run = run }, name)
    end)
  end
  local leaving = tables.map(
    run.model.named[name] and queries.residents(run.model.named[name]) or {},
    function(member)
      return not member.spare and member
    end
  )
  return await_ends(caller, tables.append(leaving, evicted), options, tables.pluck(evicted, "name"))
end

---@param caller coord.Caller
---@param host any
function evicting.undrain(caller, host)
  caller.run:dispatch { type = "drain", host = host_name(caller, host, "undrain"), drained = false }
end

return evicting
