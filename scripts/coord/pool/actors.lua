-- Actors. Each is the one worker of a group of its own, which the queue starts. It lives while its
-- client does and somebody holds a handle on it; a handle on its way counts as its sender's.
local blame = require "coord.diagnose.blame"
local clients = require "coord.pool.clients"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local history = require "coord.pool.history"
local ops = require "coord.runtime.ops"
local placement = require "coord.placement"
local process = require "coord.runtime.process"
local queue = require "coord.pool.queue"
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"
local topology = require "coord.topology"

local actors = {}

local MOST_WAITING = 10000
-- An actor that is no longer wanted has this long before its method is interrupted.
local INTERRUPT_AFTER, SIGINT = 0.5, 2

-- Within this many seconds, an idle actor reports that it is waiting for its writes.
local DRAINS_WITHIN = 1

-- The client's interpreter, if the host has it. It finds the package where it is installed, or else
-- in one of the folders that follow the program.
local SHELL = 'exec "${COORD_ACTOR_PYTHON:-$(command -v "$0" || echo python3)}" -P -c "$@"'
local PROGRAM = "import sys; own = sys.path[:]; sys.path += sys.argv[1:]; "
  .. "import coord._actor_server as server; server.main(own)"

---How a client's actors are to run.
---@class coord.Python
---@field executable string
---@field library string the folder that has `coord` in it
---@field project integer

---@class coord.Actor
---@field member coord.Member
---@field spec coord.GroupSpec
---@field needs string those of its spec, in words
---@field key string the same, exactly
---@field class string
---@field client coord.Client
---@field python coord.Python
---@field queued? boolean
---@field running? boolean it holds a slot
---@field holders table<string, integer> how many handles each has
---@field held_in table<table, true> those of the pool's `holdings` that have it
---@field transfers table<string, string | false> the sender of each handle on its way, or false if
---its arrival was reported first
---@field dismissal? string why it was ended

---Keeps the hosts with free GPUs for those who need them, and otherwise spreads the actors.
---@param gpus number
---@return coord.PlacementPolicy
local function placement_for(gpus)
  return function(w, hosts)
    local plain = {}
    for _, host in ipairs(gpus == 0 and hosts or {}) do
      plain[#plain + 1] = host.free_gpus <= 0 and host or nil
    end
    return placement.spread(w, plain[1] and plain or hosts)
  end
end

---@param run coord.Run
---@param python coord.Python
---@return function
local function command_for(run, python)
  return function(w)
    local words = { "/bin/sh", "-c", SHELL, python.executable, PROGRAM, python.library }
    for _, host in ipairs(run.model.hosts) do
      if host.name == w.host then -- a wheel has the binary in its package, and a build beside it
        local above = files.folder_of(files.folder_of(host.executable))
        table.insert(words, above:find("/coord$") and files.folder_of(above) or above .. "/python")
      end
    end
    return words
  end
end

---@param pool coord.Pool
---@param actor coord.Actor
---@param patient? boolean it may wait for a host that has yet to join
local function check_room(pool, actor, patient)
  local run = pool.run
  if run.model.outcome or run.model.restart then
    errors.raise("stopped", "the run is being stopped")
  elseif run.model.size >= fields.MOST_WORKERS then
    errors.raise("limit", "a run has at most %d workers and actors", fields.MOST_WORKERS)
  elseif pool.waiting.size >= MOST_WAITING then
    errors.raise("limit", "at most %d actors wait for a slot", MOST_WAITING)
  end
  local hopeful = run.open and (patient or queue.capacity(run).cpus == 0)
  if not hopeful and not queue.prospects(run)(actor).possible then
    errors.raise(
      "limit",
      "an actor of %s needs %s, and no host has that much%s",
      actor.class,
      actor.needs,
      run.open and "; give a `timeout` to wait for one that has to join" or ""
    )
  end
end

---@param pool coord.Pool
---@param class string
---@return string
local function next_name(pool, class)
  local stem = (#class <= 100 and class or "Actor"):gsub("[^%w_\x80-\xff]", "_")
  local name
  repeat
    pool.made.actors = pool.made.actors + 1
    name = ("%s-%d"):format(stem, pool.made.actors)
  until not pool.run.model.groups[name]
  return name
end

---@param pool coord.Pool
---@param actor coord.Actor
local function follow(pool, actor)
  pool.run:await(actor.member.name, function()
    return actor.member.settled
  end)
  actor.client.actors[actor] = nil
  for held in pairs(actor.held_in) do
    held[actor] = nil
  end
  history.add(pool, actor.member.group, actor)
  pool.run:notify("placement")
end

---Stops it as any worker is stopped, so that it has the run's grace to tidy up.
---@param pool coord.Pool
---@param actor coord.Actor
---@param why string
local function dismiss(pool, actor, why)
  local run, member = pool.run, actor.member
  if member.settled or actor.dismissal then
    return
  end
  actor.dismissal = not member.ending and why or nil
  run:stop({ member }, 0)
end

---Interrupts the method of an actor that is being stopped, unless it ends soon. It waits.
---@param run coord.Run
---@param member coord.Member
---@param notice number seconds
function actors.interrupt(run, member, notice)
  run:await(member.name, function()
    return member.settled
  end, notice + INTERRUPT_AFTER)
  if member.launch and not queries.heeds(member) then
    run:order("signal", member.host.number, member.launch, SIGINT, false)
  end
end

---@param pool coord.Pool
---@param actor coord.Actor
---@param holder string
local function hold(pool, actor, holder)
  pool.holdings[holder] = pool.holdings[holder] or {}
  pool.holdings[holder][actor], actor.holders[holder] = true, (actor.holders[holder] or 0) + 1
  actor.held_in[pool.holdings[holder]] = true
end

---@param actor coord.Actor
---@return boolean
local function is_dropped(actor)
  for _, sender in pairs(actor.transfers) do
    if sender then
      return false
    end
  end
  return not next(actor.holders)
end

---Waits for an idle actor's asynchronous writes. An actor that is in a method is not waited for.
---@param run coord.Run
---@param member coord.Member
local function await_writes(run, member)
  local call = future.spawn(true, pcall, ops.rpc.call, member.name, "coord.act", { ":drain" })
  if
    not pcall(call.wait, call, { timeout = DRAINS_WITHIN }) and (run.draining or {})[member.name]
  then
    call:wait()
  end
end

---@param pool coord.Pool
---@param actor coord.Actor
local function dismiss_if_dropped(pool, actor)
  if is_dropped(actor) and not actor.member.attached then
    dismiss(pool, actor, "was dropped")
  elseif is_dropped(actor) and not actor.dismissal then
    process.background(true, function()
      await_writes(pool.run, actor.member)
      return is_dropped(actor) and dismiss(pool, actor, "was dropped")
    end)
  end
end

---Puts a new actor in the queue.
---@param pool coord.Pool
---@param order { class: string, needs: table, python: coord.Python?, patient: boolean? }
---@param caller string
---@return string name
function actors.create(pool, order, caller)
  local run = pool.run
  errors.expect(order.class, "string", "an actor's class")
  errors.expect(order.needs, "table", "an actor's needs")
  run:await_host()
  local client = clients.of(pool, caller)
  local python = pool.actors[caller] and pool.actors[caller].python or order.python
  errors.expect(python, "table", "an actor's Python")
  ---@cast python coord.Python
  local class, needs = order.class:gsub("%c", "?"), order.needs
  local spec = fields.group("actor", {
    cpus = needs.cpus or 1,
    gpus = needs.gpus,
    memory = needs.memory,
    cmd = command_for(run, python),
    cwd = "/",
    config = { python = python, cpus = needs.cpus or 1 },
    daemon = true,
    restart = "ignore",
    placement = placement_for(needs.gpus or 0),
  }, { class })
  local actor = { spec = spec, needs = resources.describe(spec), class = class, client = client }
  actor.python, actor.holders, actor.transfers, actor.held_in = python, {}, {}, {}
  actor.key = resources.key(spec)
  check_room(pool, actor, order.patient)

  local namespace = clients.namespace_of(pool, caller)
  local group = run:add_group(next_name(pool, class), spec, { namespace = namespace, actor = true })
  run.definitions[group].awaits = function()
    local why = queue.reason(actor, queue.prospects(run)(actor))
    return ("a slot in the pool's queue, for %s (%s)"):format(client.name, why)
  end
  run:resize(group, 1, topology.schedules(spec.topology.rounds, 1, 1))
  actor.member = group.members[1]
  pool.actors[actor.member.name], client.actors[actor] = actor, true
  queue.track(pool, actor)
  hold(pool, actor, caller)
  process.background(true, follow, pool, actor)
  run:look_into("main")
  run:catch_up() -- the engine must know the name before it is called
  return actor.member.name
end

---A handle is being sent. Its receiver may have reported its arrival already, but its sender has
---not dropped it yet.
---@param pool coord.Pool
---@param order { actor: string, transfer: string }
---@param caller string
function actors.send_handle(pool, order, caller)
  local actor = pool.actors[order.actor or false]
  if actor and actor.transfers[order.transfer] == false then
    actor.transfers[order.transfer] = nil
  elseif actor and actor.holders[caller] then
    actor.transfers[order.transfer] = caller
  end
end

---A handle has arrived.
---@param pool coord.Pool
---@param order { actor: string, transfer: string }
---@param caller string
function actors.receive_handle(pool, order, caller)
  local actor = pool.actors[order.actor or false]
  if actor and not actor.member.settled then
    if actor.transfers[order.transfer] then
      actor.transfers[order.transfer] = nil
    else
      actor.transfers[order.transfer] = false
    end
    hold(pool, actor, caller)
    pool.run:catch_up()
    return not pool.run.attached[caller] and actors.drop_all(pool, caller) or nil
  end
end

---One of the caller's handles has gone.
---@param pool coord.Pool
---@param order { actor: string }
---@param caller string
function actors.drop(pool, order, caller)
  local actor = pool.actors[order.actor or false]
  if actor and actor.holders[caller] then
    actor.holders[caller] = actor.holders[caller] > 1 and actor.holders[caller] - 1 or nil
    dismiss_if_dropped(pool, actor)
  end
end

---Drops the handles of a process that has gone, and ends its actors if it was a client.
---@param pool coord.Pool
---@param name string
function actors.drop_all(pool, name)
  local held = pool.holdings[name] or {}
  pool.holdings[name] = nil
  for actor in pairs(pool.clients[name] and pool.clients[name].actors or {}) do
    dismiss(pool, actor, ("was ended with its client, %s"):format(name))
  end
  for actor in pairs(held) do
    actor.holders[name], actor.held_in[held] = nil, nil
    for transfer, sender in pairs(actor.transfers) do
      if sender == name then
        actor.transfers[transfer] = nil
      end
    end
    dismiss_if_dropped(pool, actor)
  end
end

---How the actor has ended, once it has; or why it waits, if that is asked for.
---@param pool coord.Pool
---@param order { actor: string, waiting: boolean? }
---@return string?
function actors.fate(pool, order)
  local actor = pool.actors[order.actor or false]
  if not actor then
    return not order.waiting and "has ended" or nil
  elseif order.waiting then
    return actor.queued and queue.reason(actor, queue.prospects(pool.run)(actor)) or nil
  end
  pool.run:catch_up()
  local severed_at = actor.member.attached and actor.member.host.severed_at
  if severed_at and engine.now() - severed_at < pool.run.plan.lost_after then
    return nil -- it lives, and its caller has been told of the outage
  end
  pool.run:await(actor.member.name, function()
    return actor.member.settled
  end)
  local ending = actor.member.ending --[[@as coord.Ending]]
  if ending.fault and ending.failed then
    return ("%s: %s"):format(ending.phrase, ending.fault.message)
  end
  return actor.dismissal
    or ending.phrase == "completed" and "exited with status 0"
    or blame.message(ending)
end

---Ends the actor, whoever holds it, and returns once its slot is free.
---@param pool coord.Pool
---@param order { actor: string }
function actors.release(pool, order)
  if pool.actors[order.actor or false] then
    dismiss(pool, pool.actors[order.actor], "was released")
    actors.fate(pool, { actor = order.actor })
  end
end

return actors
