-- Workers that coord does not start. One is `pending` until a guest asks to be it, and from then on
-- its attachment stands for its process: it has ended when that has.
local command = require "coord.policy.command"
local errors = require "coord.runtime.errors"
local queries = require "coord.supervisor.model"

local external = {}

---@class coord.Applicant
---@field host integer the number of the host whose agent it came by; 0 if it came by none
---@field pid? integer
---@field member? coord.Member the worker that it has been told to attach as

---@type table<string, coord.Applicant> the guests that are attached, by name
local guests = {}
---@type table<coord.Member, coord.Applicant> those who have been admitted, and have yet to attach
local arriving = {}

---@param run coord.Run
---@param name string
---@return coord.Member
local function find_member(run, name)
  local member = run.model.members[name]
  if not member then
    local known = {}
    for _, each in ipairs(run:everyone()) do
      known[#known + 1] = each.group.spec.external and each.name or nil
    end
    local hint = known[1] and errors.hint(name, known) or "it has no `external` group"
    errors.raise("not_found", "this run has no worker '%s'; %s", name, hint)
  elseif not member.group.spec.external then
    errors.raise("denied", "coord starts %s itself: its group is not `external`", name)
  end
  return member
end

---Whether the worker can be taken now. Raises if waiting would not help.
---@param run coord.Run
---@param member coord.Member
---@return boolean
local function is_vacant(run, member)
  local held, hopeless = queries.gate(run.model, member.group)
  if run.model.outcome then
    errors.raise("stopped", "the run is being stopped")
  elseif member.launch and not member.stop_order then
    errors.raise("exists", "%s is attached already", member.name)
  elseif member.settled and not run.model.restart then
    errors.raise(
      "closed",
      "%s has ended (%s), and is not to be replaced",
      member.name,
      member.state
    )
  elseif hopeless and not run.model.restart then
    errors.raise("peer_lost", "%s ended before it was ready", hopeless.name)
  end
  return member.state == "pending" and not member.restart and not held and run.model.hosts[1] ~= nil
end

---Lets a guest be an external worker, once that may start.
---@param run coord.Run
---@param asked { worker: string, pid: integer }
---@param caller string
---@return integer launch what it is to attach with
function external.admit(run, asked, caller)
  run:catch_up()
  local member, guest = find_member(run, asked.worker), guests[caller]
  local function may_enter()
    return not guests[caller] or is_vacant(run, member)
  end
  local profile, host
  repeat -- a `config` that is a function may wait
    run:await("placement", may_enter)
    if not guests[caller] then
      errors.raise("closed", "%s has gone", caller)
    end
    local attempt = member.attempt
    host = run.model.numbered[guest.host] or run.model.hosts[1]
    local placed = command.as_placed(member, { host = host, local_rank = member.rank }, attempt)
    profile = command.full_profile(run, placed)
  until guests[caller] and is_vacant(run, member) and member.attempt == attempt and not host.lost
  guest.member, arriving[member] = member, guest
  guest.pid = guest.host == host.number and asked.pid or nil
  run:dispatch { type = "admit", worker = member.name, host = host.number }
  local launch = assert(member.launch)
  profile.rounds = nil -- the engine has them
  run:order("expect", member.name, launch, profile)
  run:catch_up() -- the engine must expect it before it comes
  return launch
end

---Follows who attaches and who goes.
---@param run coord.Run
---@param name string
---@param attached boolean
---@param launch integer
---@param host integer
function external.note(run, name, attached, launch, host)
  local member, guest = run.model.members[name], guests[name]
  if member and member.group.spec.external and member.launch == launch then
    local applicant = arriving[member]
    arriving[member] = nil
    if attached then
      return run:dispatch { type = "started", launch = launch, pid = applicant.pid }
    end
    return run:dispatch { type = "disconnected", worker = name, launch = launch }
  elseif name:find("^guest/") then
    guests[name] = attached and { host = host } or nil
  end
  local admitted = guest and guest.member
  if admitted and arriving[admitted] == guest then
    arriving[admitted] = nil
    run:dispatch { type = "disconnected", worker = admitted.name, launch = admitted.launch }
  end
end

return external
