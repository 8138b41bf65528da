-- Warm starts. Once a launch is under way, the commands of its next attempt are made and started,
-- and their interpreters wait with their libraries imported. A later launch takes one over only if
-- it would have started the very same command on that host.
--
-- Until then the supervisor knows nothing of it but its launch number, so it is no worker.
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local output = require "coord.rundir.output"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"

local warm = {}

-- So many bytes of what its imports print are kept, until it is a worker.
local MOST_HELD = 1 << 16

---What has been made ready for a worker's next attempt.
---@class coord.NextAttempt
---@field member coord.Member
---@field host coord.Host
---@field ports? table<string, integer>
---@field command? table of the first worker in a process, if that is to start warm
---@field launch? integer of the waiting interpreter, until that ends or is a worker
---@field pid? integer
---@field held { [1]: 0 | 1, [2]: string }[] its output, and the stream of each piece
---@field held_bytes integer

---@type table<coord.Member, coord.NextAttempt>
local next_of = {}
---@type table<integer, coord.NextAttempt> by launch
local waiting = {}
---The workers that have been started, and of which it is not yet known how they will start next.
---@type table<coord.Member, true>
local undecided = setmetatable({}, { __mode = "k" })
---@type table<coord.Group, table<string, true>>
local said = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param member coord.Member
---@return boolean
local function is_warm(run, member)
  return run.definitions[member.group].spec.warm
end

---Says once, for a whole group, why it starts cold.
---@param run coord.Run
---@param member coord.Member
---@param reason string
local function explain(run, member, reason)
  local group = member.group
  said[group] = said[group] or {}
  run:record("warm", { worker = member.name, state = "cold", reason = reason })
  if not said[group][reason] and not run.model.outcome then
    said[group][reason] = true
    console.say("%s starts cold %s", member.name, reason)
  end
end

---The ports stay taken, since the other ranks of its world have been told of them.
---@param run coord.Run
---@param made coord.NextAttempt
---@param reason? string
local function kill_interpreter(run, made, reason)
  if made.launch then
    run:order("signal", made.host.number, made.launch, queries.SIGKILL, true)
    waiting[made.launch], made.launch = nil, nil
  end
  if reason then
    undecided[made.member] = nil
    explain(run, made.member, reason)
  end
end

---@param run coord.Run
---@param made coord.NextAttempt
---@param reason? string
local function discard(run, made, reason)
  kill_interpreter(run, made, reason)
  if made.ports then
    future.spawn(true, pcall, ops.rpc.call, made.host.agent, "coord.free_ports", made.ports)
    made.ports = nil
  end
  next_of[made.member] = next_of[made.member] ~= made and next_of[made.member] or nil
  run:notify(made.member.name)
end

---@param run coord.Run
---@param made coord.NextAttempt
---@param launch integer of the attempt whose imports it is to make
local function start_interpreter(run, made, launch)
  local words = tables.copy(assert(made.command))
  words.env = tables.copy({ COORD_WARM = tostring(launch) }, tables.copy(words.env))
  run:dispatch { type = "reserve_launch" }
  made.launch = run.model.reserved
  waiting[made.launch] = made
  run:order("launch", made.host.number, made.launch, words)
end

---@param run coord.Run
---@param made coord.NextAttempt
local function keep_while_wanted(run, made)
  run:await(made.member.name, function()
    return made.member.settled or next_of[made.member] ~= made
  end)
  return next_of[made.member] == made and discard(run, made)
end

---@param run coord.Run
---@param started coord.Process
---@param words table its command
---@return boolean recorded
local function await_imports(run, started, words)
  local member = started.members[1]
  while member.launch == started.launch and not member.pid do
    ops.worker.sleep(0.05)
  end
  if member.launch ~= started.launch or not started.host.inspectable then
    return false
  end
  local asked = { launch = started.launch, pid = member.pid, command = words }
  local answered, answer = pcall(ops.rpc.call, started.host.agent, "coord.await_imports", asked)
  if answered and answer.cold then
    undecided[member] = nil
    explain(run, member, answer.cold)
  end
  return answered and answer.recorded
end

---A command's program, options and script. Another program might not wait, but do its work early.
---@param words { argv: string[] }
---@return string
local function interpreter_of(words)
  local last = 2
  while (words.argv[last] or ""):find("^%-") do
    last = last + 1
  end
  return table.concat(words.argv, "\0", 1, math.min(last, #words.argv))
end

---Makes the commands of a launch, and takes the ports that it has not been given.
---@alias coord.MakeCommands fun(run: coord.Run, launch: table, ports: table): table[]

---@param run coord.Run
---@param launch coord.PendingLaunch that has started
---@param starts table[] the profiles and the command of each process
---@param make_commands coord.MakeCommands
local function follow(run, launch, starts, make_commands)
  local members, calls = launch.members, {}
  local launches = tables.pluck(members, "launch")
  local function is_running()
    for i, member in ipairs(members) do
      if member.launch ~= launches[i] or member.stop_order then
        return false
      end
    end
    return true
  end
  for i, block in ipairs(launch.blocks) do
    undecided[block[1]] = is_warm(run, block[1]) and launch.placed[1].host.inspectable or nil
    calls[i] = is_warm(run, block[1])
      and block[1].process ~= nil
      and future.spawn(true, await_imports, run, block[1].process, starts[i][2])
  end
  local recorded = {}
  for i, call in ipairs(calls) do
    recorded[i] = call and call:wait() or nil
  end
  if not (next(recorded) and is_running()) then
    return
  end
  local ports, coming = {}, tables.copy({ placed = {}, attempts = {} }, tables.copy(launch))
  for i, member in ipairs(members) do
    coming.placed[i] = tables.pick(member, "host local_rank gpus")
    coming.attempts[i] = member.attempt + 1
  end
  local has_commands, commands = pcall(make_commands, run, coming, ports)
  local is_wanted = has_commands and is_running()
  for i, member in ipairs(members) do
    local made = { member = member, host = coming.placed[i].host, ports = ports[i] }
    made.held, made.held_bytes = {}, 0
    if is_wanted then
      next_of[member] = made
      process.background(true, keep_while_wanted, run, made)
    else
      local failed = not has_commands and not errors.is(commands, "peer_lost")
      discard(run, made, failed and "since " .. errors.message(commands) or nil)
    end
  end
  for i, block in ipairs(is_wanted and launch.blocks or {}) do
    if recorded[i] and interpreter_of(commands[i][2]) ~= interpreter_of(starts[i][2]) then
      kill_interpreter(run, next_of[block[1]], "since its next command begins otherwise")
    elseif recorded[i] then
      next_of[block[1]].command, undecided[block[1]] = commands[i][2], nil
      start_interpreter(run, next_of[block[1]], block[1].launch)
    end
  end
end

---Whether any of a launch's workers may start warm.
---@param run coord.Run
---@param launch coord.PendingLaunch
---@return boolean
function warm.applies(run, launch)
  for _, block in ipairs(launch.blocks) do
    if is_warm(run, block[1]) then
      return true
    end
  end
  return false
end

---Hands over the ports that were taken for a worker's next attempt.
---@param member coord.Member
---@param host coord.Host
---@param names string[] those that it needs now
---@return table<string, integer>?
function warm.take_ports(member, host, names)
  local made = next_of[member]
  local ports = made and made.host == host and made.ports
  if ports and tables.count(ports) == #names then
    made.ports = nil
    return ports
  end
end

---@param made coord.NextAttempt
---@param host coord.Host
---@param words table the command that it would be started with
---@return string? reason why its waiting interpreter will not do
local function obstacle(made, host, words)
  local theirs = assert(made.command)
  if host ~= made.host then
    return "since it has moved to another host"
  elseif table.concat(words.argv, "\0") ~= table.concat(theirs.argv, "\0") then
    return "since its command has changed"
  end
  local variables = tables.sorted_keys(tables.copy(words.env, tables.copy(theirs.env)))
  local changed = tables.map(variables, function(name)
    return words.env[name] ~= theirs.env[name] and name or nil
  end)
  if changed[1] then
    return ("since its environment has changed (%s)"):format(table.concat(changed, ", "))
  end
  local asked = { launch = made.launch, pid = made.pid, question = "check" }
  local answered, answer = pcall(ops.rpc.call, host.agent, "coord.ask_warm", asked)
  return not answered and "since its host does not answer" or answer.cold
end

---Decides which processes of a launch start warm, and discards all else that was made for it.
---@param run coord.Run
---@param launch coord.PendingLaunch
---@param starts table[] the profiles and the command of each process
---@return table<integer, { launch: integer, pid: integer }> by the index of the process
function warm.choose(run, launch, starts)
  local checks, reasons, chosen, first = {}, {}, {}, 1
  for i, block in ipairs(launch.blocks) do
    local made, host = next_of[block[1]], launch.placed[first].host
    checks[i] = made and made.launch and future.spawn(true, obstacle, made, host, starts[i][2])
    first = first + #block
  end
  for i in ipairs(launch.blocks) do
    reasons[i] = checks[i] and checks[i]:wait()
  end
  for i, block in ipairs(launch.blocks) do -- this does not wait, so all that it chooses are alive
    local member, reason = block[1], reasons[i]
    local made = next_of[member]
    if made and made.launch and not reason then
      chosen[i] = { launch = made.launch, pid = made.pid }
    elseif made and made.launch then
      discard(run, made, reason)
    elseif undecided[member] then
      undecided[member] = nil
      explain(run, member, "since its last attempt ended before it was under way")
    end
  end
  return chosen
end

---Lets the interpreters that have become workers go on, and prepares for the attempt after this.
---@param run coord.Run
---@param launch coord.PendingLaunch that has started, or has been overtaken
---@param starts table[]
---@param make_commands coord.MakeCommands
function warm.launched(run, launch, starts, make_commands)
  for _, member in ipairs(launch.members) do
    local made = next_of[member]
    if made and made.launch and made.launch == member.launch then
      local asked = { launch = made.launch, pid = made.pid, question = "go" }
      waiting[made.launch], made.launch = nil, nil
      run:record("warm", { worker = member.name, state = "used", pid = made.pid })
      for _, piece in ipairs(made.held) do
        output.take(run.directory, member.process, piece[1], 0, piece[2])
      end
      future.spawn(true, pcall, function()
        run:catch_up() -- the engine must expect it before it comes
        ops.rpc.call(made.host.agent, "coord.ask_warm", asked)
      end)
    end
    if made then
      discard(run, made)
    end
  end
  if launch.members[1].launch then
    process.background(true, follow, run, launch, starts, make_commands)
  end
end

---@param launch integer
---@param pid integer
function warm.note_start(launch, pid)
  (waiting[launch] or {}).pid = pid
end

---@param launch integer
---@param stream 0 | 1
---@param text string
function warm.hold_output(launch, stream, text)
  local made = waiting[launch]
  if made and made.held_bytes < MOST_HELD then
    made.held[#made.held + 1], made.held_bytes = { stream, text }, made.held_bytes + #text
  end
end

---@param run coord.Run
---@param launch integer
function warm.note_exit(run, launch)
  if waiting[launch] then
    kill_interpreter(run, waiting[launch], "since its waiting interpreter has ended")
  end
end

---What the probe of a waiting interpreter or of a worker has said.
---@param run coord.Run
---@param news { launch: integer, ready: boolean?, cold: string? }
function warm.note_news(run, news)
  local made, started = waiting[news.launch], run.model.processes[news.launch]
  if made and news.ready then
    run:record("warm", { worker = made.member.name, state = "ready", pid = made.pid })
  elseif made then
    kill_interpreter(run, made, news.cold)
  elseif started and news.cold then
    explain(run, started.members[1], news.cold)
  end
end

return warm
