-- Workers at breakpoints. Each debugger has one holder at most, which sees its output and gives it
-- lines: a `coord debug`, or else the coordinator's own standard input. A debugger with no holder
-- waits, so a holder may go at any moment.
local breakpoints = require "coord.diagnose.breakpoints"
local console = require "coord.rundir.console"
local conversation = require "coord.control.conversation"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local looks = require "coord.diagnose.looks"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local remote = require "coord.control.remote"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local debugging = {}

local CHANGED, MOST_OUTPUT = "debuggers", 1 << 20
-- What nothing announces is looked at this often, in seconds.
local RECHECK = 0.5
-- How long `coord debug` waits for a worker that may be about to reach its breakpoint.
local ARRIVES_WITHIN = 1
-- A step may need a rank that is at a breakpoint too. The run's terminal then moves on.
local LONGEST_STEP = 2

---@class coord.Debugger: coord.Breakpoint
---@field number integer its connection's, on its host
---@field holder? string a guest, or "main"
---@field output string what its holder has yet to see
---@field heading string what it printed as it stopped, which each new holder sees
---@field prompt? string while it waits for a line
---@field nested? boolean
---@field prompted? boolean its holder knows of the prompt
---@field stepped_at? number
---@field declined? boolean the run's terminal has left it
---@field ended? string

---@class coord.DebugOrder
---@field verb "join" | "news" | "line"
---@field worker? string
---@field line? string

local all = breakpoints.all --[=[@as coord.Debugger[]]=]
---@type table<string, coord.Debugger> by client: the one that it has joined last
local joined = {}
local terminal_served = false

---@param holds fun(debugger: coord.Debugger): any
---@return coord.Debugger? first
local function find(holds)
  for _, debugger in ipairs(all) do
    if holds(debugger) then
      return debugger
    end
  end
end

---@param debugger coord.Debugger
---@return string
local function name_of(debugger)
  return (queries.living(debugger.process)[1] or debugger.process.members[1]).name
end

---@return coord.Debugger?
local function next_for_terminal()
  return find(function(debugger)
    return debugger.prompt and not debugger.holder and not debugger.declined
  end)
end

---@param run coord.Run
---@param debugger coord.Debugger
---@param client string
local function hand_to(run, debugger, client)
  joined[client], debugger.holder, debugger.prompted = debugger, client, false
  debugger.output = debugger.place and debugger.heading or debugger.output
  run:notify(CHANGED)
end

---@param run coord.Run
---@param client string
local function release(run, client)
  local debugger = joined[client]
  joined[client] = nil
  if debugger and debugger.holder == client then
    debugger.holder = nil
    run:notify(CHANGED)
  end
end

---@param run coord.Run
---@param worker any
---@param client string
---@return string? place
local function join(run, worker, client)
  errors.expect(worker, "string", "the worker to debug")
  local member = run.model.members[worker]
  local function of_worker(debugger)
    return member and member.launch and debugger.process == member.process
      or name_of(debugger) == worker -- a spare
  end
  local function waiting()
    return find(function(debugger)
      return debugger.place and of_worker(debugger)
    end)
  end
  run:await(CHANGED, waiting, member and member.launch and ARRIVES_WITHIN or 0)
  local debugger = waiting() or find(of_worker)
  if debugger then
    hand_to(run, debugger, client)
    remote.when_gone(run, client, function()
      release(run, client)
    end)
    return debugger.place
  end
  local stopped = tables.sorted_keys(tables.set(tables.map(all, name_of)), names.before)
  local others = stopped[1] and "those at one are: " .. names.brief(stopped) or "no worker is"
  if member then
    errors.raise("not_found", "%s is not at a breakpoint; %s", worker, others)
  end
  local nearest = engine.nearest(worker, errors.names(run.model.members))
  local hint = nearest and ("did you mean '%s'?"):format(nearest) or "`coord status` lists them"
  errors.raise("invalid", "there is no worker '%s'; %s", worker, hint)
end

---@param run coord.Run
---@param debugger coord.Debugger
---@param client string
---@return coord.DebugNews
local function await_news(run, debugger, client)
  local function ending()
    local step = client == "main" and debugger.stepped_at and engine.now() - debugger.stepped_at
    return debugger.ended
      or debugger.holder ~= client and "has been taken over by `coord debug`"
      or step and step > LONGEST_STEP and next_for_terminal() and "is still in its step"
      or nil
  end
  local function has_news()
    return ending() or debugger.output ~= "" or debugger.prompt and not debugger.prompted
  end
  repeat
  until run:await(CHANGED, has_news, RECHECK)
  local news = { output = "", ended = ending() }
  if debugger.holder == client then
    news.output, debugger.output = debugger.output, ""
  end
  if not news.ended and not debugger.prompted then
    news.prompt, news.nested = debugger.prompt, debugger.nested
    debugger.prompted = debugger.prompt ~= nil
  end
  return news
end

---Carries out an order of a client that debugs.
---@param run coord.Run
---@param order coord.DebugOrder
---@param client string
---@return any
function debugging.perform(run, order, client)
  errors.expect(order, "table", "an order for a debugger")
  local debugger = joined[client]
  if order.verb == "join" then
    release(run, client)
    return join(run, order.worker, client)
  elseif not debugger then
    errors.raise("invalid", "%s has joined no debugger", client)
  elseif order.verb == "news" then
    return await_news(run, debugger, client)
  elseif debugger.holder == client and debugger.prompt then
    debugger.prompt = nil
    local sent = { number = debugger.number, line = order.line }
    future.spawn(true, pcall, ops.rpc.call, debugger.process.host.agent, "coord.debug_line", sent)
  end
end

---@param debugger coord.Debugger
---@param text string whole lines
local function print_tagged(debugger, text)
  local tag = ("[%s] "):format(name_of(debugger))
  if text ~= "" then
    console.write(0, tag .. text:sub(1, -2):gsub("\n", "\n" .. tag) .. "\n")
  end
end

---@param run coord.Run
---@param debugger coord.Debugger
local function hold_on_terminal(run, debugger)
  local name = name_of(debugger)
  hand_to(run, debugger, "main")
  local ended = conversation.hold(function(order)
    return debugging.perform(run, order, "main")
  end, {
    answered = console.end_prompt,
    show = function(news)
      print_tagged(debugger, news.output)
      if news.prompt then
        console.prompt(("[%s] %s"):format(name, news.prompt))
      end
    end,
  })
  release(run, "main")
  debugger.declined = not ended
  if not debugger.ended then
    console.say("%s %s", name, ended or "stays at its breakpoint, and waits for `coord debug`")
  end
end

---Joins the coordinator's standard input to one debugger after another.
---@param run coord.Run
local function serve_terminal(run)
  while all[1] and not conversation.exhausted do
    local debugger = not sys.in_background() and next_for_terminal()
    if debugger then
      hold_on_terminal(run, debugger)
    else
      future.gather({ run:next_change(CHANGED) }, 1, RECHECK)
    end
  end
  terminal_served = false
end

---@param run coord.Run
---@param debugger coord.Debugger
local function announce(run, debugger)
  local name = name_of(debugger)
  local text = "%s is at a breakpoint, at %s; `coord debug %s --run-dir %s` reaches it"
  console.say(text, name, debugger.place, name, run.directory.path)
  local is_empty = (sys.stat(0) or {}).identity == (sys.stat("/dev/null") or {}).identity
  if not (terminal_served or run.embedded or is_empty) then
    terminal_served = true
    process.background(true, serve_terminal, run)
  end
end

---@param debugger coord.Debugger
local function go_on(debugger)
  breakpoints.left_at[debugger.process] = engine.now()
  debugger.place, debugger.prompt, debugger.heading = nil, nil, ""
end

---@param run coord.Run
---@param debugger coord.Debugger
---@param why string
local function finish(run, debugger, why)
  if not debugger.holder and not debugger.place then -- as from the commands of a `.pdbrc`
    print_tagged(debugger, debugger.output)
  end
  go_on(debugger)
  debugger.ended = why
  table.remove(all, tables.find(all, debugger))
  run:notify(CHANGED)
end

---No agent tells of the end of a debugger whose host is lost.
---@param run coord.Run
local function sweep(run)
  while all[1] do
    ops.worker.sleep(RECHECK)
    for _, debugger in ipairs(tables.append({}, all)) do
      if not run.model.processes[debugger.process.launch] then
        finish(run, debugger, "has ended")
      end
    end
  end
end

---@type coord.Future?
local sweeping

---Takes what a debugger has said, from its agent.
---@param run coord.Run
---@param message coord.DebuggerMessage
function debugging.take(run, message)
  local launched = run.model.processes[message.launch]
  local debugger = find(function(each)
    return each.process.launch == message.launch and each.number == message.number
  end)
  if not debugger and (message.closed or not launched) then
    return
  elseif not debugger then
    debugger = { process = launched, number = message.number, output = "", heading = "" }
    table.insert(all, debugger)
    sweeping = sweeping and not future.settled(sweeping) and sweeping
      or process.background(true, sweep, run)
  end
  if message.output then
    debugger.output = (debugger.output .. message.output):sub(-MOST_OUTPUT)
    debugger.heading = debugger.place and debugger.heading
      or (debugger.heading .. message.output):sub(-MOST_OUTPUT)
  elseif message.prompt then
    local is_first = not debugger.place and not debugger.stepped_at
    debugger.place = debugger.place or looks.place(message.frames) or "an unknown place"
    debugger.prompt, debugger.nested = message.prompt, message.nested
    debugger.prompted, debugger.stepped_at = false, nil
    if is_first or not debugger.holder and not message.nested then
      announce(run, debugger)
    end
  elseif message.resumed == "step" then
    go_on(debugger)
    debugger.stepped_at = engine.now()
  else
    finish(run, debugger, message.resumed and "goes on" or "has ended")
  end
  run:notify(CHANGED)
end

return debugging
