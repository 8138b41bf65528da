-- What a failure that is not to be mended ends. That is the whole run; but a pool is shared, so
-- there it is only the group, with its torch world, and whoever waits for that is told.
local blame = require "coord.diagnose.blame"
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local lifecycle = require "coord.supervisor.lifecycle"
local torch = require "coord.supervisor.torch"

local failure = {}

---@class coord.GroupFailure
---@field message string
---@field worker? string

---One wait's view of the groups that it names.
---@class coord.FailureWatch
---@field members coord.Member[]
---@field seen? coord.GroupFailure
local Watch = {}
Watch.__index = Watch

---Raises `peer_lost` if one of the groups has failed.
function Watch:check()
  if self.seen then
    error(errors.new("peer_lost", self.seen.message, { worker = self.seen.worker }), 0)
  end
end

function Watch:__close()
  for _, member in ipairs(self.members) do
    member.group.watches[self] = nil
  end
end

---Until the result is closed, a failure of any of their groups wakes whoever waits for one of them.
---@param members coord.Member[]
---@return coord.FailureWatch
function failure.watch(members)
  local watch = setmetatable({ members = members }, Watch)
  for _, member in ipairs(members) do
    member.group.watches[watch], watch.seen = true, watch.seen or member.group.failure
  end
  return watch
end

---@param run coord.State
---@param group coord.Group
---@param account string
---@param worker? string
local function end_group(run, group, account, worker)
  local failed = { message = ("group '%s' has failed: %s"):format(group.name, account) }
  failed.worker = worker
  console.say("%s", failed.message)
  for _, each in ipairs(torch.groups(run, group)) do
    each.failure = each.failure or failed
    for _, member in ipairs(each.members) do
      lifecycle.stop(run, member, 0)
    end
    for watch in pairs(each.watches) do
      for _, member in ipairs(not watch.seen and watch.members or {}) do
        run:notify(member.name)
      end
      watch.seen = watch.seen or failed
    end
  end
end

---A worker of a pool has failed, and is not to be replaced.
---@param run coord.State
---@param member coord.Member
---@param note? string
function failure.of_worker(run, member, note)
  local account = blame.account(member.ending --[[@as coord.Ending]])
  end_group(run, member.group, note and ("%s\n  %s"):format(account, note) or account, member.name)
end

---A group's policy, or what was to start its workers, has failed.
---@param run coord.State
---@param group coord.Group
---@param fault coord.Fault
function failure.of_group(run, group, fault)
  if not run.is_pool then
    return run:fail(fault)
  end
  for _, member in ipairs(group.members) do
    if member.state == "pending" then
      local how = { reason = "start", phrase = "could not be started", fault = fault }
      lifecycle.end_unstarted(run, member, "error", how)
    end
  end
  end_group(run, group, fault.message)
end

return failure
