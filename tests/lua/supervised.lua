-- A supervisor with nothing round it, for tests that give it events and compare what it does.
-- A trace has a line for each event, after ">", and one for each effect that matters to a reader.
local supervisor = require "coord.supervisor"
local queries = require "coord.supervisor.model"

local Bench = {}
Bench.__index = Bench

local function who(members)
  local names = {}
  for i, member in ipairs(members) do
    names[i] = member.name
  end
  return table.concat(names, " ")
end

local SIGNALS, LEVELS = { [9] = "SIGKILL", [15] = "SIGTERM" }, { "with notice", "now" }

local ORDERS = {}

function ORDERS.stop(_, name, level)
  return ("tell %s to stop %s"):format(name, LEVELS[level])
end

function ORDERS.signal(self, _, launch, number)
  return ("%s to %s"):format(SIGNALS[number], self.launched[launch])
end

function ORDERS.retire(_, name, phrase)
  return ("retire %s, which %s"):format(name, phrase)
end

function ORDERS.reset(_, group)
  return "reset " .. group
end

local SHOWN = {}

function SHOWN.order(self, verb, ...)
  return ORDERS[verb] and ORDERS[verb](self, ...)
end

function SHOWN.state(_, view)
  local host = view.state == "starting" and " on " .. view.host or ""
  return ("%s#%d %s%s"):format(view.name, view.attempt, view.state, host)
end

function SHOWN.say(_, text)
  return "say: " .. text:match("[^\n]*$"):gsub("^ +", "")
end

function SHOWN.timer(self, owner, seconds, event)
  self.timers[owner.name or "restart"] = event
  return ("timer for %s: %s, %s s"):format(owner.name or "restart", event.phase or "delay", seconds)
end

function SHOWN.ask_restart(self, restart)
  self.asked[restart.cause.name] = restart.id
  return "ask the restart policy about " .. restart.cause.name
end

function SHOWN.ask_placement(self, launch)
  self.launch = launch
  return "ask for a host for " .. who(launch.members)
end

function SHOWN.prepare(_, launch)
  return "prepare " .. who(launch.members)
end

function SHOWN.start(self, process)
  self.launched[process.launch] = who(process.members)
end

function SHOWN.free_ports(_, host)
  return "free ports on " .. host.name
end

for _, name in ipairs { "stop_main", "restart_main", "survey", "watch_frozen" } do
  SHOWN[name] = function()
    return (name:gsub("_", " "))
  end
end

function Bench:step(words, event)
  event.now = self.model.now + 1
  self.lines[#self.lines + 1] = words and "> " .. words
  for _, effect in ipairs(supervisor.step(self.model, event)) do
    local show = SHOWN[effect[1]]
    self.lines[#self.lines + 1] = show and show(self, table.unpack(effect, 2, effect.n))
  end
end

-- Looks at the groups that are due, until one asks for a host.
function Bench:schedule()
  self.launch = nil
  while queries.has_scheduling(self.model) and not self.launch do
    self:step(nil, { type = "schedule" })
  end
  return self.launch
end

-- Answers with a host for each process, or with none.
function Bench:place(...)
  local event = { type = "placed", launch = self.launch.id, seen = self.model.answers }
  event.hosts, event.result = ... and { ... }, "full"
  self:step(... and "placed on h" .. table.concat(event.hosts, " h") or "no host has room", event)
end

function Bench:prepared(ports)
  self:step("prepared", { type = "prepared", launch = self.launch.id, ports = { ports } })
end

-- Launches all that can be, on the hosts in turn, and has their processes begin.
function Bench:launch_all()
  local turn, hosts = 0, self.model.hosts
  while self.launch and self.model.launches[self.launch.id] or self:schedule() do
    if self.launch.phase == "placing" then
      local numbers = {}
      for i in ipairs(self.launch.blocks) do
        numbers[i], turn = hosts[turn % #hosts + 1].number, turn + 1
      end
      self:place(table.unpack(numbers))
    else
      self:prepared()
    end
  end
  for _, member in ipairs(queries.everyone(self.model)) do
    if member.launch and not member.pid then
      self:step(nil, { type = "started", launch = member.launch, pid = 100 + member.launch })
    end
  end
end

function Bench:exit(name, how)
  local words = how.signal and "dies of " .. SIGNALS[how.signal] or "exits with " .. how.code
  local event = { type = "exited", launch = self.model.members[name].launch, exit = how }
  self:step(("%s %s"):format(name, words), event)
end

function Bench:report(name, kind, value)
  local event = { type = "report", worker = name, kind = kind, value = value }
  event.launch = self.model.members[name].launch
  self:step(("%s reports %s"):format(name, kind), event)
end

function Bench:decide(name, action, delay)
  local event =
    { type = "decided", restart = self.asked[name], action = action, delay = delay or 0 }
  self:step(("the policy says %s for %s"):format(action, name), event)
end

function Bench:stop(name, notice)
  self:step("stop " .. name, { type = "stop", workers = { name }, notice = notice or 0 })
end

function Bench:scale(name, count)
  self:step(
    ("scale %s to %d"):format(name, count),
    { type = "resize", group = name, count = count }
  )
end

function Bench:lose(host)
  self:step(("h%d is lost"):format(host), { type = "host_lost", host = host, reason = "silent" })
end

function Bench:fire(owner)
  self:step("timer for " .. owner, self.timers[owner])
end

function Bench:add(name, fields)
  local spec =
    { cpus = 1, gpus = 0, per_process = 1, ready = "started", after = {}, command = true }
  spec.priority, spec.spares, spec.gang = 0, 0, false
  spec.max_restarts = { count = 3, per = math.huge }
  for field, value in pairs(fields) do
    spec[field] = value
  end
  self:step(nil, { type = "add_group", group = name, spec = spec })
  self:step(nil, { type = "resize", group = name, count = fields.count or 1 })
end

-- Compares what has happened since the last call with a trace. With none, it only forgets that.
function Bench:expect(trace)
  local actual = table.concat(self.lines, "\n")
  local expected = trace and trace:gsub("\n +", "\n"):match("^%s*(.-)%s*$")
  self.lines = {}
  if expected and actual ~= expected then
    error("the trace is:\n" .. actual, 2)
  end
end

-- A run on the hosts h1 and h2, each with two CPUs, whose group `g` is pending.
return function(fields)
  local model = supervisor.new { grace = 20, notice = 0, is_pool = fields.in_pool }
  local self =
    setmetatable({ model = model, lines = {}, timers = {}, asked = {}, launched = {} }, Bench)
  for number = 1, 2 do
    local about = { name = "h" .. number, cpus = 2, gpus = {}, labels = {}, own = number == 1 }
    self:step(nil, { type = "host_joined", host = number, about = about })
  end
  self:add("g", fields)
  self:expect()
  return self
end
