-- The agent's end of the probes in Python processes. It writes the probe's files into a temporary
-- folder, which goes on the PYTHONPATH of commands. Each process then connects to a Unix socket,
-- says what it is in a line of JSON, and goes on in such lines. scripts/probe/ is the other end.
local engine = require "coord.engine"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local json = require "coord.json"
local ops = require "coord.runtime.ops"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local probes = {}

local PRIVATE = tonumber("700", 8)
-- It is named before the guard forks, so that both know it.
local FOLDER = files.temporary_name("coord-probe-")
local PACKAGE = { "__init__", "stacks", "pytorch", "debugger", "imports", "warm" }
-- What a rank last said is kept for this many seconds after its end, to find who was to blame.
local REMEMBERED_FOR = 60
-- Signs of progress go to the coordinator together, at most this often.
local REPORT_EVERY = 0.1

---What the coordinator needs to start a command with the probe.
---@class coord.ProbeSettings
---@field folder? string nil if it could not be written
---@field socket? string
---@field python_path? string this host's own

---@class coord.ProbeConnection
---@field descriptor integer
---@field pid integer
---@field unread string

---@class coord.Probe: coord.ProbeConnection
---@field launch integer
---@field folder? string its working directory
---@field dump integer its descriptor of the file that `faulthandler` writes to
---@field dump_is string that file's identity
---@field thread? integer the one that answers
---@field torch? coord.RankState
---@field own_handler? boolean the program handles SIGURG itself
---@field asked? coord.Future the answer to the question that is open
---@field closed? boolean

---By launch, and by process id.
---@type table<integer, table<integer, coord.Probe>>
probes.of = {}

---What serves a connection, by the `kind` in its first line. It is closed when that returns.
---@type table<string, fun(connection: coord.ProbeConnection, hello: table)>
probes.KINDS = {}

---Waits for the next line.
---@param connection coord.ProbeConnection
---@return table? message nil at the end
function probes.receive(connection)
  local pieces = { connection.unread }
  while not pieces[#pieces]:find("\n", 1, true) do
    local piece = sys.read(connection.descriptor)
    if not piece then
      return nil
    elseif piece == "" then
      ops.worker.poll(connection.descriptor)
    else
      pieces[#pieces + 1] = piece
    end
  end
  local text = table.concat(pieces)
  local ending = text:find("\n", 1, true)
  connection.unread = text:sub(ending + 1)
  return json.decode(text:sub(1, ending))
end

---By launch: when a rank last completed a collective, or false if it has only begun; and when any
---other process last called `coord.progress`.
---@type { ranks: table<integer, number | false>, others: table<integer, number> }?
local unreported

local function report_progress()
  ops.worker.sleep(REPORT_EVERY)
  local report = tables.copy(assert(unreported), { now = engine.now() })
  unreported = nil
  ops.rpc.call("main", "coord.progress", report)
end

---@param kind "ranks" | "others"
---@param launch integer
---@param at? number
local function note_progress(kind, launch, at)
  if not unreported then
    unreported = { ranks = {}, others = {} }
    future.spawn(true, pcall, report_progress)
  end
  unreported[kind][launch] = at or unreported[kind][launch] or false
end

---Passes news of a warm start on to the coordinator.
---@param launch integer
---@param news { ready: boolean?, cold: string? }
function probes.tell(launch, news)
  future.spawn(
    true,
    pcall,
    ops.rpc.call,
    "main",
    "coord.warm",
    tables.copy(news, { launch = launch })
  )
end

---@param probe coord.Probe
local function forget(probe)
  local others = probes.of[probe.launch] or {}
  others[probe.pid] = others[probe.pid] ~= probe and others[probe.pid] or nil
  probes.of[probe.launch] = next(others) and others or nil
end

function probes.KINDS.process(connection, hello)
  local probe = tables.pick(hello, "launch folder dump dump_is", connection) --[[@as coord.Probe]]
  probes.of[probe.launch] = probes.of[probe.launch] or {}
  probes.of[probe.launch][probe.pid] = probe
  pcall(function()
    for message in probes.receive, probe do
      probe.thread = message.thread or probe.thread
      if message.threads then
        probe.own_handler = message.own_handler
      end
      if message.threads or message.warm then
        local asked = assert(probe.asked)
        probe.asked = nil
        future.settle(asked, true, message)
      elseif message.news then
        probes.tell(probe.launch, message.news)
      elseif message.torch then
        probe.torch = message.torch
        note_progress("ranks", probe.launch, message.torch.progressed)
      elseif message.progress then
        note_progress("others", probe.launch, engine.now())
      end
    end
  end)
  probe.closed = true
  if probe.asked then
    future.settle(probe.asked, true)
  end
  future.spawn(true, pcall, function()
    ops.worker.sleep(probe.torch and REMEMBERED_FOR or 0)
    forget(probe)
  end)
end

function probes.KINDS.debugger(connection, hello)
  require("coord.agent.debuggers").serve(connection, hello, probes.receive)
end

---Asks a question, once the last one has been answered.
---@param probe coord.Probe
---@param question string
---@return table? answer nil if the process has ended
function probes.ask(probe, question)
  while probe.asked and not probe.closed do
    probe.asked:wait()
  end
  if not probe.closed then
    probe.asked = future.new()
    sys.write(probe.descriptor, question .. "\n")
    return probe.asked:wait()
  end
end

---@param connection coord.ProbeConnection
local function serve(connection)
  pcall(function()
    local hello = assert(probes.receive(connection))
    probes.KINDS[hello.kind](connection, hello)
  end)
  sys.close(connection.descriptor)
end

---@param listener integer
local function accept(listener)
  while true do
    ops.worker.poll(listener)
    local descriptor, pid = sys.accept(listener)
    if descriptor then
      future.spawn(true, serve, { descriptor = descriptor, pid = pid, unread = "" })
    else
      ops.worker.sleep(REPORT_EVERY) -- it may be out of descriptors
    end
  end
end

---@param folder string
local function write_files(folder)
  assert(sys.mkdir(folder, PRIVATE))
  assert(sys.mkdir(folder .. "/_coord_probe"))
  assert(files.append(folder .. "/sitecustomize.py", require "coord.probe.sitecustomize.py"))
  for _, name in ipairs(PACKAGE) do
    local path = ("%s/_coord_probe/%s.py"):format(folder, name)
    assert(files.append(path, require(("coord.probe.%s.py"):format(name))))
  end
end

---@return coord.ProbeSettings
local function start()
  local socket = "coord-probe:" .. files.random_hex(8)
  local listener = pcall(write_files, FOLDER) and sys.claim(socket)
  if not (listener and sys.listen(listener)) then
    return {}
  end
  future.spawn(true, pcall, accept, listener)
  return { folder = FOLDER, socket = socket, python_path = os.getenv("PYTHONPATH") }
end

---@type coord.ProbeSettings?
local settings

---Writes the probe, unless that has been done, and serves the processes that load it from now on.
---@return coord.ProbeSettings
function probes.start()
  settings = settings or start()
  return settings
end

---Whether a new process would load the probe. Something may have cleaned the temporary folder.
---@return boolean
function probes.is_in_place()
  return sys.stat(FOLDER .. "/sitecustomize.py") ~= nil
end

---The agent and its guard both call this when they end, since either may have been killed.
function probes.remove_folder()
  files.remove_tree(FOLDER)
end

return probes
