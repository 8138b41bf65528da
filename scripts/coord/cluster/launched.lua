-- The commands by which a launcher has started other hosts' agents. Each is given the token on its
-- standard input, and lasts as long as its agents do.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local state = require "coord.supervisor.state"
local sys = require "coord.sys"

local launched = {}

local JOIN_WITHIN, END_WITHIN, LOOK_EVERY = 300, 5, 0.005
local MOST_KEPT = 8192
local NOT_EXECUTABLE, NOT_FOUND = 126, 127
-- The most commands whose hosts have yet to join.
local AT_ONCE = 64

---@class coord.Errand
---@field target coord.Target
---@field missing table<string, true> its hosts that have yet to join
---@field pid? integer
---@field began? number
---@field program? string
---@field status? integer
---@field said string
---@field read? coord.Future
---@field lasting? boolean it has ended when its output has, and has no status
---@field detached? boolean `pid` is that of the process which goes on
---@field problem? string why it could not be run

---@class coord.Launched
---@field launch coord.Launch
---@field port string
---@field token_file string
---@field errands coord.Errand[]
---@field errand_of table<string, coord.Errand>
---@field begun integer
local Launched = {}
Launched.__index = Launched

---@param errand coord.Errand
local function pass_on(errand)
  for line in errand.said:gmatch("[^\r\n]+") do
    local name, text = errand.target.name .. ": ", line:gsub("^coord: ", "")
    console.say("%s%s", text:sub(1, #name) == name and "" or name, text)
  end
  errand.said = ""
end

---What one host's command says before it has joined is kept, for the message should it fail.
---@param errand coord.Errand
---@param output integer
---@param launch coord.Launch
local function read_output(errand, output, launch)
  while true do
    ops.worker.poll(output)
    local piece = sys.read(output)
    if not piece then
      return sys.close(output)
    end
    errand.said = (errand.said .. piece):sub(-MOST_KEPT)
    local before, pid, after = errand.said:match("^(.-)pid (%d+)\n(.*)$")
    if pid and launch.detached and not errand.detached then
      sys.reap(errand.pid)
      errand.pid, errand.detached, errand.said = math.tointeger(pid), true, before .. after
    end
    if launch.failed and errand.said:find(launch.failed) and next(errand.missing) then
      errand.problem = "one of the agents has ended"
    end
    if piece:find("\n$") and (errand.target.names[2] or not next(errand.missing)) then
      pass_on(errand)
    end
  end
end

---@param errand coord.Errand
---@return string[]
function Launched:command_for(errand)
  local launch, target = self.launch, errand.target
  local agent = { launch.executable, "agent", "--quiet", "--token-file", "-" }
  for _, option in ipairs {
    { "--join", ("%s:%s"):format(target.home, self.port) },
    { "--transport", launch.transport },
    { "--name", not target.names[2] and target.names[1] or nil },
    { "--cpus", target.slots and tostring(target.slots) },
  } do
    table.move(option, 1, option[2] and 2 or 0, #agent + 1, agent)
  end
  return require("coord.script.fields").cmd(
    launch.command(target, agent),
    { "the launcher's command" }
  )
end

function Launched:begin_next()
  local errand = self.errands[self.begun + 1]
  if not errand then
    return
  end
  self.begun, errand.began = self.begun + 1, engine.now()
  local made, words = pcall(self.command_for, self, errand)
  if not made then
    errand.problem = (errors.is(words) and words or errors.fault(words)).message
    return
  end
  local pid, output = sys.spawn(self.token_file, table.unpack(words))
  errand.pid, errand.program = pid, self.launch.detached and errand.target.name or words[1]
  errand.lasting = self.launch.detached
  if pid then
    errand.read = future.spawn(true, read_output, errand, output, self.launch)
  else
    errand.problem = ("%s; install it, or choose another --launcher"):format(output)
  end
end

---@param launch coord.Launch
---@param address string where the coordinator listens
---@param token_file string
---@return coord.Launched
function launched.start(launch, address, token_file)
  local self = { launch = launch, port = address:match("%d+$"), token_file = token_file }
  self.errands, self.errand_of, self.begun = {}, {}, 0
  for i, target in ipairs(launch.targets) do
    self.errands[i] = { target = target, missing = {}, said = "" }
    for _, name in ipairs(target.names) do
      self.errands[i].missing[name], self.errand_of[name] = true, self.errands[i]
    end
  end
  setmetatable(self, Launched)
  for _ = 1, AT_ONCE do
    self:begin_next()
  end
  return self
end

---@param name string
---@return boolean
function Launched:awaits(name)
  return self.errand_of[name] ~= nil and self.errand_of[name].missing[name] == true
end

---@param name string
---@return integer? place the host's, in the launcher's list
function Launched:arrived(name)
  if self:awaits(name) then
    self.errand_of[name].missing[name] = nil
    pass_on(self.errand_of[name])
    self:begin_next()
  end
  return self.launch.places[name]
end

---@param errand coord.Errand
---@return boolean
local function has_ended(errand)
  if errand.lasting and errand.read then
    return errand.read:ready()
  elseif errand.pid and not errand.status then
    local status, problem = sys.reap(errand.pid, true)
    errand.status = status or problem and 0 or nil
  end
  return not errand.pid or errand.status ~= nil
end

---@param errand coord.Errand
---@return string?
function Launched:trouble_of(errand)
  if errand.problem then
    return errand.problem
  elseif not has_ended(errand) then
    local late = next(errand.missing) and engine.now() - errand.began > JOIN_WITHIN
    return late and ("it has not joined in %d s"):format(JOIN_WITHIN) or nil
  end
  future.gather({ errand.read }, 1, 1)
  local trouble = errand.program
    .. (errand.status and " exited with status " .. errand.status or " has ended")
  if errand.status == NOT_FOUND or errand.status == NOT_EXECUTABLE then
    local text = "%s cannot be run there: install coord %s at that path, or give --remote-coord"
    trouble = text:format(self.launch.executable, engine.version)
  end
  local said = errand.said:gsub("^coord: ", ""):gsub("%s+$", ""):gsub("\r?\n", "\n  ")
  errand.said = ""
  return said == "" and trouble or trouble .. "\n  " .. said
end

---Why the hosts that are waited for will not all come, if that is known.
---@return string?
function Launched:failure()
  for i = 1, self.begun do
    local errand = self.errands[i]
    local trouble = self:trouble_of(errand)
    if trouble then
      local missing = next(errand.missing) and errors.names(errand.missing) or errand.target.names
      return ("could not start an agent on %s: %s"):format(names.brief(missing), trouble)
    end
  end
end

---Waits for the commands to end, and ends those that do not.
function Launched:stop()
  local function await_all()
    local deadline = engine.now() + END_WITHIN
    for _, errand in ipairs(self.errands) do
      while not has_ended(errand) and engine.now() < deadline do
        ops.worker.sleep(LOOK_EVERY)
      end
    end
  end
  local function signal(number, chosen)
    for _, errand in ipairs(self.errands) do
      if not has_ended(errand) and chosen(errand) then
        sys.kill(errand.pid, number)
      end
    end
  end
  signal(state.SIGTERM, function(errand)
    return next(errand.missing)
  end)
  await_all()
  signal(state.SIGKILL, next)
  await_all()
  for _, errand in ipairs(self.errands) do
    if not next(errand.missing) then
      pass_on(errand)
    end
  end
end

return launched
