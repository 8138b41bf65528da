-- The hosts other than the coordinator's own: admitting their agents, waiting for enough of them,
-- and letting them go. joining.lua is the other side.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local fit = require "coord.supervisor.fit"
local future = require "coord.runtime.future"
local hosts = require "coord.agent.host"
local jobs = require "coord.cluster.jobs"
local meeting = require "coord.cluster.meeting"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local rpc = require "coord.runtime.rpc"
local shipping = require "coord.runtime.shipping"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local cluster = {}

local LOOK_EVERY, MOVED_EVERY, LEFT = 0.25, 0.01, "this host has left the run"
-- Files that the coordinator has yet to write when the hosts' own come back.
local RESERVED = { ["result.json"] = true, ["keys.sqlite"] = true }

---How a run gets its hosts.
---@class coord.ClusterOptions
---@field listen string
---@field advertise? string
---@field hosts? integer how many are waited for, its own among them
---@field launch? coord.Launch
---@field token_file? string
---@field stay? boolean
---@field meeting? integer the socket on which the token is handed out
---@field job? string its --rdzv-id
---@field range? coord.HostRange its group follows the hosts, so that any other may leave
---@field as_torchrun? boolean the other hosts run the same command
---@field unfit? boolean set here if the plan does not fit the hosts that came

---What an agent is told, from which it sees whether it shares the coordinator's disks.
---@class coord.Terms
---@field name string
---@field run_dir string
---@field live string? the text of its live.json
---@field folder string
---@field inode string?
---@field has_files boolean

---@class coord.Dismissal
---@field words string
---@field status integer
---@field fetched boolean what its workers wrote has come back

---@class coord.Cluster
---@field run coord.Run
---@field options coord.ClusterOptions
---@field address string where it listens
---@field manifests table<string, coord.Shipped[]> by the agent that is fetching one
---@field jobs? coord.LaunchJobs
---@field formed? boolean
---@field partings table<coord.Host, coord.Future> of the hosts that have asked to leave
local Cluster = {}
Cluster.__index = Cluster

---Ends a run that has not begun.
---@param phrase string
function Cluster:give_up(phrase)
  self.run:dispatch { type = "fail", phrase = phrase }
end

---@param about table
---@return string? why the host cannot be part of the run
function Cluster:objection(about)
  if about.version ~= engine.version then
    local text = "%s has coord %s, and the coordinator has %s: use the same release on every host"
    return text:format(about.name, about.version, engine.version)
  elseif self.run.model.outcome then
    return "the run is ending"
  elseif about.job and about.job ~= (self.options.job or about.job) then
    local text = "another job meets there, whose --rdzv-id is %s: choose another port"
    return text:format(errors.show(self.options.job))
  end
  for _, host in ipairs(self.run.model.hosts) do
    if about.place and about.place == host.place then
      return ("%s has --node-rank %d already: give each host its own"):format(host.name, host.place)
    elseif host.name == about.name and not about.as_torchrun then
      return ("a host named '%s' is part of the run already: give this one another --name"):format(
        about.name
      )
    end
  end
  if about.place and about.place >= (self.options.hosts or math.huge) then
    return ("--node-rank %d is not below the run's --nnodes %d"):format(
      about.place,
      self.options.hosts
    )
  end
end

---Raises unless the host may join.
---@param about table
function Cluster:vet(about)
  self.run:await_host()
  self.run:catch_up() -- the host that had its name may have just gone
  local why = self:objection(about)
  if why then
    if not (self.jobs and self.jobs:awaits(about.name)) then
      console.say("an agent at %s was turned away: %s", about.address, why)
    end
    errors.raise("denied", "%s", why)
  end
end

---@return coord.Terms
function Cluster:terms()
  local made, where = self.run.plan, self.run.directory.path
  return {
    name = made.name,
    run_dir = where,
    live = files.read(where .. "/live.json") or "",
    folder = made.folder,
    inode = (sys.stat(made.folder) or { identity = "" }).identity:match(":.*"),
    has_files = made.files[1] ~= nil,
  }
end

---The experiment's `files` as they are now, without the directories of runs.
---@return coord.Shipped[]
function Cluster:manifest()
  local made, paths, listed = self.run.plan, {}, { [""] = true }
  for _, glob in ipairs(made.files) do
    local found = shipping.glob(made.folder, glob)
    if not found[1] then
      errors.raise("not_found", "files: '%s' no longer matches anything in %s", glob, made.folder)
    end
    tables.append(paths, found)
    listed[found[1]] = listed[found[1]] or not glob:find("[*?[]") -- by its own name
  end
  local manifest = shipping.manifest(made.folder, paths, function(path, real)
    return listed[path] or not (sys.stat(real .. "/run.json") and sys.stat(real .. "/events.jsonl"))
  end)
  for _, name in ipairs(errors.names(made.groups)) do
    local cwd = files.below(made.folder, made.groups[name].cwd --[[@as string]])
    if shipping.stays_inside(cwd) then
      table.insert(manifest, { path = cwd, mode = tonumber("755", 8), folder = true })
    end
  end
  return manifest
end

---A coordinator that listens on every interface is known by the one that leads to the others.
---@param other coord.Host
function Cluster:learn_own_address(other)
  local own = self.run.model.hosts[1]
  for _, host in ipairs(self.run.model.hosts) do
    own = host.own and host or own
  end
  if self.address:find("^%*") and hosts.is_loopback(own.address) then
    local address = sys.route(other.address) or own.address
    local event = { type = "host_address", host = own.number, address = address }
    event.interface, process.self.address = sys.interface(address), address
    self.run:dispatch(event)
  end
end

---@param about table
---@param caller string
---@return string name
function Cluster:enter(about, caller)
  local run = self.run
  self.manifests[caller] = nil
  self:vet(about)
  local name, taken = about.name, tables.set(tables.pluck(run.model.hosts, "name"))
  for count = 2, #run.model.hosts + 1 do -- torchrun's nodes may share a machine
    name = taken[name] and ("%s.%d"):format(about.name, count) or name
  end
  about.name, about.own, about.has_script = name, nil, true
  about.place = about.place or self.jobs and self.jobs:arrived(name)
  local host = run:admit(about, caller)
  if host then
    self:learn_own_address(host)
    local tell = self.jobs and not self.formed and console.detail or console.say
    tell("%s has joined from %s (%s)", name, host.address, hosts.summary(host))
  end
  return name
end

---Fetches what a host's workers have written into a run directory of their own. A file whose name
---is taken here goes to `hosts/NAME`.
---@param host coord.Host
function Cluster:fetch_written(host)
  local root = self.run.directory.path
  local draft, aside =
    ("%s/.host%d"):format(root, host.number), ("%s/hosts/%s/"):format(root, host.name)
  shipping.fetch(ops.rpc.call(host.agent, "coord.manifest"), {
    draft = draft,
    read = function(cursor)
      return ops.rpc.call(host.agent, "coord.stretch", cursor)
    end,
    folder = function(path)
      return files.make_folders(root .. "/" .. path) or files.make_folders(aside .. path)
    end,
    file = function(path)
      if not RESERVED[path] and sys.link(draft, root .. "/" .. path) then
        return true
      end
      files.make_folders(files.folder_of(aside .. path))
      return os.rename(draft, aside .. path)
    end,
  })
end

---Moves the large values of buffers and queues that a host keeps to the coordinator's host.
---@param host coord.Host
function Cluster:evacuate(host)
  for _, own in ipairs(self.run.model.hosts) do
    while
      own.own
      and not self.run.model.outcome
      and ops.control.evacuate(host.number, own.number) > 0
    do
      ops.worker.sleep(MOVED_EVERY)
    end
  end
end

---What the run is short of, if it waits for hosts.
---@return string?
function Cluster:shortage()
  local needed, count = self.options.range and self.options.range.least or 0, 0
  for _, host in ipairs(self.run.model.hosts) do
    count = count + (host.cpus > 0 and not (host.leaving or host.drained) and 1 or 0)
  end
  return count < needed and ("hosts to join (it has %d, and needs %d)"):format(count, needed) or nil
end

---Lets a host go. Its agent kills what still runs there.
---@param host coord.Host
---@param words string
---@param status integer
function Cluster:let_go(host, words, status)
  local fetched, problem = true, nil
  self.run:dispatch { type = "host_leaving", host = host.number }
  if host.run_dir then
    fetched, problem = pcall(self.fetch_written, self, host)
  end
  if not fetched then
    local why = errors.message(problem)
    console.say("what was written into %s on %s stays there: %s", host.run_dir, host.name, why)
  end
  self:evacuate(host)
  local dismissal = { words = words, status = status, fetched = fetched }
  pcall(ops.rpc.call, host.agent, "coord.leave", dismissal) -- a host that is silent is lost
  self.run:order("dismiss", host.number)
end

---Lets a host go once its workers have had their notice, which spends no restart.
---@param host coord.Host
---@param words string
---@param status integer
function Cluster:release(host, words, status)
  local run = self.run
  local event = { type = "evict", workers = tables.pluck(queries.residents(host), "name") }
  event.reason = host.name .. " is leaving"
  run:dispatch { type = "host_leaving", host = host.number }
  run:dispatch(event)
  run:await("placement", function()
    return not next(host.launches)
  end)
  self:let_go(host, words, status)
end

---Whether a signal to a host's agent means only that the host is to leave. If so, it is let go.
---@param host coord.Host
---@param signal string
---@return boolean
function Cluster:may_leave(host, signal)
  local follows = self.options.range and not self.jobs -- a launcher's signal is for the whole job
  local leaves = not host.own and (self.options.stay or follows or signal == "SIGINT") or false
  if leaves and not host.leaving then
    local let_go = self.options.range and self.release or self.let_go
    self.partings[host] = process.background(true, let_go, self, host, LEFT, 0)
  end
  return leaves
end

---@param run coord.Run
---@param options coord.ClusterOptions
---@param contact coord.Contact
---@return coord.Cluster
function cluster.start(run, options, contact)
  local self = setmetatable({ run = run, options = options, manifests = {} }, Cluster)
  self.partings = setmetatable({}, { __mode = "k" })
  self.address, run.open = contact.address:match("%S+$"), not options.hosts
  rpc.provide {
    apply = function(about)
      self:vet(about)
      return self:terms()
    end,
    manifest = function(_, caller)
      self.manifests[caller] = self:manifest()
      return self.manifests[caller]
    end,
    stretch = function(cursor, caller)
      return shipping.read(run.plan.folder, self.manifests[caller] or {}, cursor)
    end,
    withdraw = function(about, caller)
      self.manifests[caller] = nil
      console.say("%s could not join: %s", about.name, about.why)
    end,
    enter = function(about, caller)
      return self:enter(about, caller)
    end,
  }
  local name = self.address:match("^(%a[^:]*):%d+$")
  local meant = name
    and name ~= "localhost"
    and not options.advertise
    and select(2, sys.route(name))
  if meant and hosts.is_loopback(meant) then
    local text = "%s means %s here, which other hosts cannot reach; for them, --listen on :%s"
    console.say(text, name, meant, self.address:match("%d+$"))
  end
  if options.meeting then
    process.background(true, meeting.serve, options.meeting, contact.token_file)
  end
  if options.launch then
    self.jobs = jobs.start(options.launch, self.address, contact.token_file)
  elseif options.as_torchrun then
    console.say("listening on %s for the other hosts' commands", self.address)
  else
    console.say(
      "listening on %s%s; on another host: coord agent --join %s --token-file %s",
      self.address,
      (options.hosts or 1) > 1 and (" for %s"):format(names.count(options.hosts - 1, "more host"))
        or "",
      self.address:gsub("^%*", (select(3, sys.identity()):gsub("%%", "%%%%"))),
      options.token_file
    )
  end
  return self
end

---Hosts that came together are put in an order that does not depend on who was faster.
---@param a coord.Host
---@param b coord.Host
---@return boolean
local function comes_before(a, b)
  if (a.place or math.huge) ~= (b.place or math.huge) then
    return (a.place or math.huge) < (b.place or math.huge)
  elseif a.own or b.own then
    return a.own and not b.own or false
  end
  return names.naturally(a.name) < names.naturally(b.name)
end

---Waits for the hosts that the run is to begin with, and ends it if they cannot hold its plan.
function Cluster:await()
  local run, wanted = self.run, self.options.hosts
  local remind_at = engine.now() + run.plan.stall_after
  while wanted and #run.model.hosts < wanted and not run.model.outcome do
    future.gather({ run:next_change("placement"), run:next_change("run") }, 1, LOOK_EVERY)
    local failure = self.jobs and self.jobs:failure()
    if failure then
      self:give_up(failure)
    elseif engine.now() > remind_at then
      remind_at = engine.now() + 2 * (engine.now() - run.began)
      console.say("%d of %d hosts have joined at %s so far", #run.model.hosts, wanted, self.address)
    end
  end
  self.formed = true
  if wanted and not run.model.outcome then
    local ordered = table.move(run.model.hosts, 1, #run.model.hosts, 1, {})
    table.sort(ordered, comes_before)
    run:dispatch { type = "keep_hosts", hosts = tables.pluck(ordered, "number") }
    local fits, problem = pcall(fit.check, run.plan, table.unpack(run.model.hosts))
    if not fits then
      self.options.unfit = true
      self:give_up("cannot start: " .. errors.message(problem))
    end
  end
end

---Returns once the other hosts' agents have been told to end, and those that it started have.
function Cluster:stop()
  local run, partings, staying = self.run, {}, {}
  local outcome = assert(run.model.outcome)
  local words = ("the run has ended: %s"):format(outcome.status)
  local status = outcome.signal and 128 + outcome.signal or outcome.status == "failed" and 1 or 0
  for _, host in ipairs(run.model.hosts) do
    staying[#staying + 1] = host.own and host.number or nil
    if not host.own then
      local parting = self.partings[host]
      table.insert(partings, parting or future.spawn(true, self.let_go, self, host, words, status))
    end
  end
  run:dispatch { type = "keep_hosts", hosts = staying }
  for _, parting in ipairs(partings) do
    while not (parting:ready() or run.model.killed) do
      future.gather({ parting, run:next_change("run") }, 1, math.huge)
    end
  end
  if self.jobs then
    self.jobs:stop()
  end
end

return cluster
