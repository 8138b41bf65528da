-- The supervisor's model of a run, and the questions that can be asked of it. The model is plain
-- data, with no functions, tasks or descriptors. Anyone may read it; only `supervisor.step` writes.
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"

local queries = {}

---How one incarnation of a worker ended.
---@class coord.Ending
---@field worker string
---@field host? string
---@field pid? integer
---@field failed boolean
---@field reason? string
---@field phrase string "exited with status 3"
---@field exit_code? integer
---@field signal? integer
---@field fault? coord.Fault
---@field output? coord.OutputSource where its last lines are found
---@field order integer the model's clock when it began to end
---@field stack? string where it hung
---@field source? coord.Ending the failure of another rank, which this one follows from
---@field blamed? boolean it is such a source
---@field with? string[] the others that failed as its process ended
---@field culprit? string the worker that brought down the process that they shared

---@class coord.OutputSource
---@field process coord.Process
---@field rank integer
---@field shared? boolean the process failed as a whole, so lines that are no worker's come first

---A process, and the workers that it was started with.
---@class coord.Process
---@field launch integer its number, which no other process of the run has
---@field host coord.Host
---@field members coord.Member[]
---@field by_rank table<integer, coord.Member>
---@field living integer how many have not ended; at least one until it has been reaped
---@field untold integer how many of those a stop has not yet reached with SIGTERM
---@field terminated? boolean it has been sent SIGTERM, or is not to be
---@field condemned? coord.Member the worker because of which it has been sent SIGKILL
---@field attached? boolean one of its workers has attached
---@field restart? coord.Restart one that waits for it to be reaped
---@field spare? coord.Spare its one member, while that is no worker

---A stop under way. A worker that has reported an error is `failing` until it ends or is stopped.
---@class coord.Stop
---@field phase "failing" | "notice" | "terminate" | "grace"
---@field deadline? number nil for a notice that lasts while workers finish their steps

---A failure that is being dealt with, or an eviction. Its workers stay unsettled and are not
---launched meanwhile.
---@class coord.Restart
---@field id integer
---@field scope "worker" | "process" | "group" | "run"
---@field phase "deciding" | "surveying" | "stopping" | "delay" | "main"
---@field members coord.Member[] it holds those whose `restart` it still is
---@field cause? coord.Member the worker that the policy is asked about
---@field ending? coord.Ending that worker's
---@field eviction? coord.Eviction
---@field note? string why it is not restarted
---@field process? coord.Process
---@field groups? coord.Group[]
---@field attempt? integer the highest among a group's workers
---@field delay? number
---@field deadline? number the end of the delay

---A worker, through all its attempts.
---@class coord.Member: coord.Attempt
---@field name string
---@field group coord.Group
---@field rank integer
---@field state string
---@field since number when it entered its state
---@field started? number when it was last launched
---@field attempt integer
---@field settled boolean it has ended, and no replacement is coming
---@field vital? boolean the run waits for it, as it does not for a daemon
---@field restart? coord.Restart the one that holds it
---@field queued? boolean it is in its group's `queue` or `declined`
---@field standing? "awaited" | "hopeless" what it is to the groups that come `after` its own
---@field local_rank? integer
---@field ports table<string, integer>
---@field gpus string[]
---@field signals table<integer, true> those that a stop has sent it
---@field launch? integer its process's number, until it ends
---@field reservation? coord.Reservation
---@field kept? { host: coord.Host, reservation: coord.Reservation } the room of its last attempt
---@field standby? coord.Spare the one whose process it is about to have
---@field spare? boolean it is no worker, but a coord.Spare
---@field attached? boolean
---@field last_failure? coord.Ending

---What is known of a worker's present attempt, and is forgotten when the next begins.
---@class coord.Attempt
---@field process? coord.Process
---@field host? coord.Host
---@field pid? integer
---@field replacing? boolean a restart has brought it back
---@field was_ready? boolean
---@field heeded_at? number when it first asked `coord.stopping()`
---@field meets? boolean it has used gossip, or PyTorch's collectives
---@field stranded? boolean it has been told that its elastic team cannot go on
---@field abandoned? string what an asynchronous write waited for when the worker exited
---@field withdrawn? string the object of the first write that a stop has ended
---@field unsaved? { phrase: string, fault: coord.Fault } what it has lost
---@field result any
---@field gave_bytes? boolean its result is bytes, and not a string
---@field stats? table
---@field fault? coord.Fault the error that it reported
---@field finished? string the final state that it reported
---@field left? boolean it has closed its client in a shared process
---@field exiting? boolean it has said that its process is about to exit
---@field went? integer the model's clock when it began to end by itself
---@field stop_order? integer the model's clock when it was told to stop
---@field stop? coord.Stop
---@field dismissed? boolean it was stopped for good, and does not come back with its group
---@field sent? integer the last signal that `run:signal` sent it
---@field verdict? { reason: string, phrase: string, stack: string? } why coord counts it as failed
---@field excused? boolean it failed, and its policy let the run go on
---@field ending? coord.Ending

---The fields of a group that the supervisor acts on. coord.GroupSpec has the rest.
---@class coord.GroupRules: coord.Needs
---@field per_process integer
---@field command boolean it runs a program of the user's
---@field actor? boolean its worker is launched when the pool's queue says so
---@field external? boolean
---@field daemon boolean
---@field managed boolean
---@field manual boolean
---@field torch boolean | string
---@field gang boolean
---@field elastic? boolean it has had the restart policy "elastic", or that answer from one
---@field priority number
---@field spares integer
---@field ready "started" | "call" | { port: string, http: string?, timeout: number? }
---@field after string[]
---@field max_restarts { count: number, per: number }

---@class coord.Group
---@field name string
---@field number integer lower for one that was added earlier
---@field spec coord.GroupRules a new table each time that the name is given to a group
---@field namespace? string in which its workers name objects and keys
---@field count integer
---@field members coord.Member[] by rank + 1; those past `count` were removed
---@field unsettled integer
---@field pending integer
---@field running integer how many have a process
---@field standings { awaited: integer, hopeless: integer } how many members have each
---@field retired? boolean its name is free for `run:start`
---@field failure? coord.GroupFailure in a pool, where that does not end the run
---@field told_loss? string the last kind of loss at a stop that was shown for one of its workers
---@field restart? coord.Restart one that waits for its workers to end
---@field restarts integer how many it has had
---@field spent coord.Fifo the times of those that count against `max_restarts`
---@field queue coord.Fifo the pending members that are to be placed
---@field declined coord.Member[] those that the placement policy has kept pending
---@field scheduling? coord.Scheduling nil while it has neither
---@field turn? coord.Turn while it is due
---@field blocked? "full" | "declined" why its last pass left workers without a host
---@field spares coord.Spares
---@field pass? coord.Pass the scheduler's present or last go through its queue
---@field launch? coord.PendingLaunch
---@field place? coord.Place while it waits for room
---@field dependents coord.Linked the names of the groups that wait for it to be ready

---@class coord.GroupFailure
---@field message string
---@field worker? string

---@class coord.Outcome
---@field status "completed" | "failed" | "interrupted"
---@field signal? integer
---@field first? coord.Ending the failure that ended the run
---@field waits? coord.Wait[] at that moment
---@field note? string

---@class coord.Settings
---@field grace number
---@field notice? number
---@field is_pool? boolean it is `coord pool`, which no failure of a client's ends

---@class coord.Model: coord.Settings
---@field now number the time of the last event
---@field clock integer counts what happens, to put it in order
---@field reserved? integer the launch number that was last given to a waiting interpreter
---@field groups table<string, coord.Group>
---@field order coord.Group[] up to half may have been forgotten, and have no members
---@field made integer how many groups it has had
---@field forgotten integer how many of `order` have been forgotten
---@field worlds table<string, coord.Linked> the names of the groups of each named torch world
---@field namespaces table<string, coord.Linked> the names of the groups in each
---@field members table<string, coord.Member>
---@field size integer the counts of all groups together
---@field unsettled { all: integer, vital: integer } workers
---@field processes table<integer, coord.Process> by launch
---@field launches table<integer, coord.PendingLaunch> by id
---@field restarts table<integer, coord.Restart> by id
---@field restart? coord.Restart one of the whole run
---@field agenda coord.Agenda
---@field hosts coord.Host[]
---@field numbered table<integer, coord.Host> the same hosts, by the engine's numbers
---@field departed table<integer, true> agents that went before they were admitted
---@field severed table<string, true> pairs of hosts, by both names, whose links an outage has ended
---@field named table<string, coord.Host> and by their names
---@field gone table<string, true> the names of those that have left or been lost
---@field drained table<string, true> by name, so that a host which joins again is still closed
---@field room_changes coord.HostChanges
---@field freed integer counts the times that room came free, or a higher priority asked for it
---@field answers integer counts the launches that have been placed
---@field least_priority number of all the groups that it has had
---@field claims table<integer, coord.Claim> by id
---@field outcome? coord.Outcome
---@field killed? boolean
---@field effects? coord.Effect[] during a step
---@field advancing? coord.Restart[] during a step: those whose waits may be over
---@field thinned? coord.Group[] during a step: the elastic groups in which a worker has settled

queries.SIGKILL, queries.SIGTERM = 9, 15
-- How far a worker's stop has come, as the engine's order `stop` takes it.
queries.NOT_STOPPED, queries.NOTICE, queries.NOW = 0, 1, 2

---Every worker that the run has had, by group and rank.
---@param model coord.Model
---@return coord.Member[]
function queries.everyone(model)
  local all = {}
  for _, group in ipairs(model.order) do
    tables.append(all, group.members)
  end
  return all
end

---The workers of a process that have not ended.
---@param process coord.Process
---@return coord.Member[]
function queries.living(process)
  local living = {}
  for _, member in ipairs(process.members) do
    living[#living + 1] = member.launch == process.launch and member or nil
  end
  return living
end

---The workers and spares that have a process on a host, in the order in which they were launched.
---@param host coord.Host
---@return coord.Member[]
function queries.residents(host)
  local members = {}
  for _, launch in ipairs(tables.sorted_keys(host.launches)) do
    tables.append(members, queries.living(host.launches[launch]))
  end
  return members
end

---Whether a worker is running, and has asked `coord.stopping()`.
---@param member coord.Member
---@return boolean
function queries.heeds(member)
  return member.launch ~= nil and member.heeded_at ~= nil
end

---@param model coord.Model
---@param set? coord.Linked of names
---@return coord.Group[]
function queries.groups_in(model, set)
  local groups = {}
  for name in set and set.next or next, set or {} do
    table.insert(groups, model.groups[name])
  end
  return groups
end

---The groups of a group's torch world, in the order of their ranks. Any other group is alone.
---@param model coord.Model
---@param group { spec: { torch: boolean | string } }
---@return coord.Group[]
function queries.world(model, group)
  if type(group.spec.torch) ~= "string" then
    return { group }
  end
  local groups = {}
  for _, other in ipairs(queries.groups_in(model, model.worlds[group.spec.torch])) do
    groups[#groups + 1] = not other.retired and other or nil
  end
  table.sort(groups, function(a, b)
    return a.number < b.number
  end)
  return groups
end

---The groups that one comes `after`. A pool may have forgotten some, which ended long ago.
---@param model coord.Model
---@param group coord.Group
---@return coord.Group[]
function queries.earlier(model, group)
  local groups = {}
  for _, name in ipairs(group.spec.after) do
    groups[#groups + 1] = model.groups[name]
  end
  return groups
end

---The workers that a group's start is waiting for, and one of them that will never be ready.
---@param model coord.Model
---@param group coord.Group
---@return coord.Member[] awaited
---@return coord.Member? hopeless
function queries.dependencies(model, group)
  local awaited = {}
  for _, other in ipairs(queries.earlier(model, group)) do
    for rank = 1, other.count do
      local member = other.members[rank]
      if member.standing == "hopeless" then
        return awaited, member
      end
      awaited[#awaited + 1] = member.standing and member or nil
    end
  end
  return awaited
end

---@param model coord.Model
---@param group coord.Group
---@return boolean held its workers cannot start yet
---@return coord.Member? hopeless a worker that it comes after, and that will never be ready
function queries.gate(model, group)
  local held = group.restart ~= nil
  for _, other in ipairs(queries.earlier(model, group)) do
    if other.standings.hopeless > 0 then
      return false, select(2, queries.dependencies(model, group))
    end
    held = held or other.standings.awaited > 0
  end
  return held
end

---Whether a group's pending workers are placed together, and its running ones evicted together.
---@param group { spec: { gang: any, torch: boolean | string } }
---@return boolean
function queries.is_gang(group)
  return (group.spec.gang or group.spec.torch) and true or false
end

---@param member coord.Member
---@return boolean whether it waits only to be placed
function queries.is_free(member)
  return member.state == "pending" and not member.restart
end

---The workers that are to share a process with this one: those of its block of `per_process` ranks
---that are waiting to start.
---@param member coord.Member
---@return coord.Member[]
function queries.block_of(member)
  local group, size, members = member.group, member.group.spec.per_process, {}
  local first = member.rank - member.rank % size
  for rank = first, math.min(first + size, #group.members) - 1 do
    local each = group.members[rank + 1]
    members[#members + 1] = queries.is_free(each) and each or nil
  end
  return members
end

---The processes that must start together with a pending worker's: its own, or those of its gang.
---While a part of the gang runs, replacements do not wait for ranks that have been added.
---@param model coord.Model
---@param member coord.Member
---@return coord.Member[][]? blocks nil while anything holds a part of the gang back
function queries.launched_with(model, member)
  if not queries.is_gang(member.group) then
    return { queries.block_of(member) }
  end
  local blocks, replacements = {}, {}
  for _, group in ipairs(queries.world(model, member.group)) do
    local held, hopeless = queries.gate(model, group)
    local next_rank = 0
    for _, each in ipairs(group.members) do
      local pending, begun = each.state == "pending", group.spec.torch and each.launch
      if group.launch or begun or each.restart or (pending and (held or hopeless)) then
        return nil
      elseif pending and each.rank >= next_rank then
        local block = queries.block_of(each)
        blocks[#blocks + 1], next_rank = block, block[#block].rank + 1
        replacements[#replacements + 1] = each.replacing and block or nil
      end
    end
  end
  return member.group.running > 0 and replacements[1] and replacements or blocks
end

---The workers that a group has gone on without, in the order in which they failed.
---@param group coord.Group
---@param restart? coord.Restart whose workers are about to be among them
---@return coord.Member[]
function queries.lost(group, restart)
  local lost = {}
  for _, member in ipairs(table.move(group.members, 1, group.count, 1, {})) do
    lost[#lost + 1] = (member.excused or restart and member.restart == restart) and member or nil
  end
  table.sort(lost, function(a, b)
    return a.ending.order < b.ending.order
  end)
  return lost
end

---Whether an eviction would start a worker again: it runs, or the run has gone on without it.
---@param model coord.Model
---@param member coord.Member
---@return boolean
function queries.can_restart(model, member)
  local group = member.group
  local foreign = group.spec.actor or group.spec.external
  local ending = model.outcome or model.restart or group.failure or group.restart
  local taken = member.restart or member.dismissed or member.rank >= group.count
  return not (foreign or ending or taken) and (member.launch ~= nil or member.excused == true)
end

---@param member coord.Member one that has a process
---@return boolean whether it is being stopped, and its room will then be free
function queries.is_going(member)
  local eviction = member.restart and (member.restart.eviction or {})
  return member.stop_order ~= nil and (not eviction or eviction.frees == true)
end

---The highest priority among the groups that are being placed.
---@param model coord.Model
---@return number
function queries.active_priority(model)
  local highest = -math.huge
  for _, priority in pairs(model.agenda.active) do
    highest = math.max(highest, priority)
  end
  return highest
end

---Whether the event `schedule` is due: a group may be able to launch more of its workers.
---@param model coord.Model
---@return boolean
function queries.has_scheduling(model)
  local own, turn = model.agenda, model.agenda.turns[1]
  return (own.last or own.stale or turn and turn.priority >= queries.active_priority(model))
      and true
    or false
end

---A worker as `run:workers` shows it.
---@param member coord.Member
---@return table
function queries.view(member)
  local ending = member.ending or {}
  return {
    name = member.name,
    group = member.group.name,
    rank = member.rank,
    state = member.state,
    attempt = member.attempt,
    result = member.result,
    exit_code = ending.exit_code,
    signal = ending.signal,
    host = member.host and member.host.name,
    address = member.host and member.host.address,
    ports = tables.copy(member.ports),
    gpus = tables.append(tables.list(), member.gpus),
    pid = member.pid,
    stats = member.stats,
  }
end

---@param text string
---@return string text on lines of its own, below a heading
function queries.indented(text)
  return "\n  " .. text:gsub("\n", "\n  ")
end

---Says who ended, where, how, and with what error.
---@param ending coord.Ending
---@return string
function queries.account(ending)
  local indented, pid = queries.indented, ending.pid and (", pid %d"):format(ending.pid) or ""
  local where = ending.host and (" (host %s%s)"):format(ending.host, pid) or ""
  local text = ("%s%s %s"):format(ending.worker, where, ending.phrase)
  local fault = ending.reason ~= "start" and ending.fault
  if fault then
    text = text .. ":" .. indented(fault.message)
    text = text .. (fault.traceback and fault.traceback ~= "" and indented(fault.traceback) or "")
  end
  return text
    .. (ending.stack and indented(ending.stack) or "")
    .. (ending.with and indented("its process also held " .. names.brief(ending.with)) or "")
end

return queries
