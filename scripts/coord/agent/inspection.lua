-- Looking into the processes of commands: what the system knows of each thread, and what the probe
-- adds for Python. Nothing here traces a process or stops it.
local descendants = require "coord.agent.descendants"
local engine = require "coord.engine"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local parse_frames = require "coord.agent.frames"
local probes = require "coord.agent.probes"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local SIGURG = 23
-- A probe is given up after this many rounds in which its thread was not waiting for a CPU, or in
-- which its process computed for ENOUGH_TICKS; and after LONGEST seconds in any case.
local QUIET_ROUNDS, ROUND, ENOUGH_TICKS, LONGEST = 3, 0.05, 25, 3
local HANDLER_PAUSE, HANDLER_WITHIN = 0.0005, 0.25
local LONGEST_COMMAND = 200
-- A signal would end the waits in these functions of the kernel early.
local INTERRUPTIBLE = { "sleep", "poll", "select", "sigtimedwait", "sigsuspend", "pause", "^0?$" }

---@class coord.Thread
---@field id? integer the system's
---@field name? string
---@field state? string as in coord.Activity
---@field kernel? string the kernel's function that it waits in
---@field frames? coord.Frame[] Python's or Lua's

---@class coord.Exception
---@field message string
---@field frames coord.Frame[]
---@field causes string the messages of those that led to it
---@field at? number
---@field uncaught? boolean

---@class coord.ProcessLook
---@field pid integer
---@field command string
---@field threads coord.Thread[] the main one first; none if it has ended
---@field probed? boolean it has the probe
---@field answered? boolean
---@field handling? coord.Exception
---@field torch? coord.RankState

---@class coord.LookOrder
---@field pids table<integer, integer> by launch
---@field question string for the probes; scripts/probe/pytorch.py has the choices
---@field force? boolean to get a stack, a sleep or a poll of C code may be cut short

---@param pid integer
---@param id integer
---@return coord.Thread?
---@return integer ticks
local function read_thread(pid, id)
  local folder = ("/proc/%d/task/%d/"):format(pid, id)
  local name, state, user, system = (files.read(folder .. "stat") or ""):match(
    "%((.*)%) (%a)" .. (" %S+"):rep(10) .. " (%d+) (%d+)"
  )
  local kernel = state ~= "R" and files.read(folder .. "wchan") or nil
  kernel = kernel ~= "0" and kernel or nil
  return state and { id = id, name = name, state = state, kernel = kernel },
    state and user + system or 0
end

---@param pid integer
---@return coord.Thread[]
---@return integer ticks of CPU time
local function read_threads(pid)
  local threads, ticks = {}, 0
  for _, id in ipairs(sys.list(("/proc/%d/task"):format(pid)) or {}) do
    local thread, used = read_thread(pid, math.tointeger(id) --[[@as integer]])
    threads[#threads + 1], ticks = thread, ticks + used
  end
  return threads, ticks
end

---@param probe coord.Probe
---@param question string
---@param first_ticks integer
---@return table? answer
local function await_answer(probe, question, first_ticks)
  local asking = future.spawn(true, probes.ask, probe, question)
  local quiet_rounds, deadline = 0, engine.now() + LONGEST
  while not future.gather({ asking }, 1, ROUND) do
    local own = probe.thread and read_thread(probe.pid, probe.thread) or { state = "R" }
    local computing = select(2, read_threads(probe.pid)) - first_ticks >= ENOUGH_TICKS
    local short = (own.state == "R" or own.state == "D") and not computing
    quiet_rounds = short and 0 or quiet_rounds + 1
    if quiet_rounds >= QUIET_ROUNDS or engine.now() > deadline then
      asking:cancel()
      return nil
    end
  end
  return asking:wait()
end

---@param pid integer
---@param id integer
---@return boolean whether SIGURG is pending for a thread, or blocked, as it is inside its handler
local function is_signal_held(pid, id)
  local status = files.read(("/proc/%d/task/%d/status"):format(pid, id)) or ""
  local pending, blocked = status:match("SigPnd:%s*(%x+).-SigBlk:%s*(%x+)")
  return pending ~= nil and (tonumber(pending, 16) | tonumber(blocked, 16)) >> SIGURG - 1 & 1 == 1
end

---@param thread coord.Thread
---@param force? boolean
---@return boolean
local function may_signal(thread, force)
  for _, pattern in ipairs(thread.state == "S" and not force and INTERRUPTIBLE or {}) do
    if (thread.kernel or ""):find(pattern) then
      return false
    end
  end
  return thread.state == "R" or thread.state == "S"
end

---`faulthandler` serves one thread at a time, and marks no end, so each is waited for.
---@param probe coord.Probe
---@param thread coord.Thread
---@param path string of the file that it writes to
---@return string? text
local function dump_thread(probe, thread, path)
  local emptied <close> = io.open(path, "w")
  if not (emptied and sys.kill(probe.pid, SIGURG, thread.id)) then
    return nil
  end
  local deadline, text = engine.now() + HANDLER_WITHIN, nil
  repeat
    ops.worker.sleep(HANDLER_PAUSE)
    local before = text
    text = not is_signal_held(probe.pid, thread.id) and files.read(path) or nil
  until text and text == before or engine.now() > deadline
  return text
end

---The last task to have signalled each process.
---@type table<coord.Probe, coord.Future>
local signalling = setmetatable({}, { __mode = "k" })

---Gets the stacks of a process in which C code holds the GIL.
---@param probe coord.Probe
---@param force? boolean
---@param earlier? coord.Future
---@return table answer like the probe's own
local function ask_by_signal(probe, force, earlier)
  local path, threads = ("/proc/%d/fd/%d"):format(probe.pid, probe.dump), {}
  future.gather({ earlier }, earlier and 1 or 0, math.huge)
  for _, thread in ipairs((read_threads(probe.pid))) do
    local safe = not probe.own_handler and (sys.stat(path) or {}).identity == probe.dump_is
    if safe and may_signal(thread, force) and not is_signal_held(probe.pid, thread.id) then
      local text = dump_thread(probe, thread, path)
      threads[#threads + 1] = text and text:find("File") and { id = thread.id, frames = text }
        or nil
    end
  end
  return { threads = threads }
end

---Replaces each text of frames with its number in a list of stacks, which has each once.
---@param value table
---@param folder? string
---@param stacks { list: coord.Frame[][], numbers: table<string, integer> }
---@return table copy
local function number_stacks(value, folder, stacks)
  local copy = {}
  for key, item in pairs(value) do
    if key == "frames" and not stacks.numbers[item] then
      table.insert(stacks.list, parse_frames(item, folder))
      stacks.numbers[item] = #stacks.list
    end
    copy[key] = key == "frames" and stacks.numbers[item]
      or type(item) == "table" and number_stacks(item, folder, stacks)
      or item
  end
  return copy
end

---Of a Python process, only the main thread and the others that run Python are shown.
---@param known coord.Thread[] as the system has them
---@param told table[] as Python has them
---@return coord.Thread[]
local function merge_threads(known, told)
  local by_id, threads = {}, { known[1] }
  for _, thread in ipairs(known) do
    by_id[thread.id], thread.name = thread, nil
  end
  for _, each in ipairs(told) do
    local thread = tables.copy(each, by_id[each.id or false])
    threads[#threads + 1] = thread ~= known[1] and thread or nil
  end
  return threads
end

---@param pid integer
---@param probe? coord.Probe
---@param order coord.LookOrder
---@return coord.ProcessLook
---@return number cost to the process, in seconds
local function look_at(pid, probe, order)
  local threads, ticks = read_threads(pid)
  local command = files.head(("/proc/%d/cmdline"):format(pid), LONGEST_COMMAND):gsub("%z+$", "")
  local look = { pid = pid, command = command:gsub("%z", " "), threads = threads }
  if not probe then
    return look, 0
  end
  local runs = not probe.closed and threads[1] and threads[1].state:upper() ~= "T"
  local answer = runs and await_answer(probe, order.question, ticks) or nil
  look.probed, look.answered = true, answer ~= nil
  if not answer and runs and not probe.closed and not order.question:find("^arrivals") then
    signalling[probe] = future.spawn(true, ask_by_signal, probe, order.force, signalling[probe])
    answer = signalling[probe]:wait()
  end
  answer = answer or { threads = {} }
  look.threads, look.handling = merge_threads(threads, answer.threads), answer.handling
  look.torch = answer.torch or probe.torch
  return look, answer.cost or 0
end

---@param order coord.LookOrder
---@return { now: number, cost: number, of: table<integer, table[]>, stacks: coord.Frame[][] }
return function(order)
  local began, looking, of = os.clock(), {}, {}
  for launch, root in pairs(order.pids) do
    local own, pids = probes.of[launch] or {}, descendants(root)
    local listed = tables.set(pids)
    for _, pid in ipairs(tables.sorted_keys(own)) do -- those that have ended, or left their parents
      pids[#pids + 1] = not listed[pid] and pid or nil
    end
    of[launch] = {}
    for _, pid in ipairs(pids) do
      local task = future.spawn(true, look_at, pid, own[pid], order)
      table.insert(looking, { task = task, launch = launch, folder = (own[pid] or {}).folder })
    end
  end
  local stacks, most = { list = {}, numbers = {} }, 0
  for _, each in ipairs(looking) do
    local look, cost = each.task:wait()
    if look.torch or look.threads[1] and look.threads[1].state ~= "Z" then
      table.insert(of[each.launch], number_stacks(look, each.folder, stacks))
    end
    most = math.max(most, cost)
  end
  return { now = engine.now(), cost = most + os.clock() - began, of = of, stacks = stacks.list }
end
