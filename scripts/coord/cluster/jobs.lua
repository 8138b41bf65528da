-- Launch jobs: the commands, such as ssh or srun, by which a launcher starts other hosts' agents.
-- Each is given the token on its standard input, and lasts as long as its agents do.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local queries = require "coord.supervisor.model"
local sys = require "coord.sys"

local launch_jobs = {}

local JOIN_WITHIN, END_WITHIN, LOOK_EVERY = 300, 5, 0.005
local MOST_KEPT = 8192
local NOT_EXECUTABLE, NOT_FOUND = 126, 127
-- The most commands whose hosts have yet to join.
local AT_ONCE = 64

---@class coord.LaunchJob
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

---@class coord.LaunchJobs
---@field launch coord.Launch
---@field port string
---@field token_file string
---@field jobs coord.LaunchJob[]
---@field job_of table<string, coord.LaunchJob>
---@field begun integer
local Jobs = {}
Jobs.__index = Jobs

---@param job coord.LaunchJob
local function pass_on(job)
  for line in job.said:gmatch("[^\r\n]+") do
    local name, text = job.target.name .. ": ", line:gsub("^coord: ", "")
    console.say("%s%s", text:sub(1, #name) == name and "" or name, text)
  end
  job.said = ""
end

---What one host's command says before it has joined is kept, for the message should it fail.
---@param job coord.LaunchJob
---@param output integer
---@param launch coord.Launch
local function read_output(job, output, launch)
  while true do
    ops.worker.poll(output)
    local piece = sys.read(output)
    if not piece then
      return sys.close(output)
    end
    job.said = (job.said .. piece):sub(-MOST_KEPT)
    local before, pid, after = job.said:match("^(.-)pid (%d+)\n(.*)$")
    if pid and launch.detached and not job.detached then
      sys.reap(job.pid)
      job.pid, job.detached, job.said = math.tointeger(pid), true, before .. after
    end
    if launch.failed and job.said:find(launch.failed) and next(job.missing) then
      job.problem = "one of the agents has ended"
    end
    if piece:find("\n$") and (job.target.names[2] or not next(job.missing)) then
      pass_on(job)
    end
  end
end

---@param job coord.LaunchJob
---@return string[]
function Jobs:command_for(job)
  local launch, target = self.launch, job.target
  local agent = { launch.executable, "agent", "--quiet", "--token-file", "-" }
  for _, option in ipairs {
    { "--join", ("%s:%s"):format(target.coordinator, self.port) },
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

function Jobs:begin_next()
  local job = self.jobs[self.begun + 1]
  if not job then
    return
  end
  self.begun, job.began = self.begun + 1, engine.now()
  local made, words = pcall(self.command_for, self, job)
  if not made then
    job.problem = errors.message(words)
    return
  end
  local pid, output = sys.spawn(self.token_file, table.unpack(words))
  job.pid, job.program = pid, self.launch.detached and job.target.name or words[1]
  job.lasting = self.launch.detached
  if pid then
    job.read = future.spawn(true, read_output, job, output, self.launch)
  else
    job.problem = ("%s; install it, or choose another --launcher"):format(output)
  end
end

---@param launch coord.Launch
---@param address string where the coordinator listens
---@param token_file string
---@return coord.LaunchJobs
function launch_jobs.start(launch, address, token_file)
  local self = { launch = launch, port = address:match("%d+$"), token_file = token_file }
  self.jobs, self.job_of, self.begun = {}, {}, 0
  for i, target in ipairs(launch.targets) do
    self.jobs[i] = { target = target, missing = {}, said = "" }
    for _, name in ipairs(target.names) do
      self.jobs[i].missing[name], self.job_of[name] = true, self.jobs[i]
    end
  end
  setmetatable(self, Jobs)
  for _ = 1, AT_ONCE do
    self:begin_next()
  end
  return self
end

---@param name string
---@return boolean
function Jobs:awaits(name)
  return self.job_of[name] ~= nil and self.job_of[name].missing[name] == true
end

---@param name string
---@return integer? place the host's, in the launcher's list
function Jobs:arrived(name)
  if self:awaits(name) then
    self.job_of[name].missing[name] = nil
    pass_on(self.job_of[name])
    self:begin_next()
  end
  return self.launch.places[name]
end

---@param job coord.LaunchJob
---@return boolean
local function has_ended(job)
  if job.lasting and job.read then
    return job.read:ready()
  elseif job.pid and not job.status then
    local status, problem = sys.reap(job.pid, true)
    job.status = status or problem and 0 or nil
  end
  return not job.pid or job.status ~= nil
end

---@param job coord.LaunchJob
---@return string?
function Jobs:trouble_of(job)
  if job.problem then
    return job.problem
  elseif not has_ended(job) then
    local late = next(job.missing) and engine.now() - job.began > JOIN_WITHIN
    return late and ("it has not joined in %d s"):format(JOIN_WITHIN) or nil
  end
  future.gather({ job.read }, 1, 1)
  local trouble = job.program
    .. (job.status and " exited with status " .. job.status or " has ended")
  if job.status == NOT_FOUND or job.status == NOT_EXECUTABLE then
    local text = "%s cannot be run there: install coord %s at that path, or give --remote-coord"
    trouble = text:format(self.launch.executable, engine.version)
  end
  local said = job.said:gsub("^coord: ", ""):gsub("%s+$", ""):gsub("\r?\n", "\n  ")
  job.said = ""
  return said == "" and trouble or trouble .. "\n  " .. said
end

---Why the hosts that are waited for will not all come, if that is known.
---@return string?
function Jobs:failure()
  for i = 1, self.begun do
    local job = self.jobs[i]
    local trouble = self:trouble_of(job)
    if trouble then
      local missing = next(job.missing) and errors.names(job.missing) or job.target.names
      return ("could not start an agent on %s: %s"):format(names.brief(missing), trouble)
    end
  end
end

---Waits for the commands to end, and ends those that do not.
function Jobs:stop()
  local function await_all()
    local deadline = engine.now() + END_WITHIN
    for _, job in ipairs(self.jobs) do
      while not has_ended(job) and engine.now() < deadline do
        ops.worker.sleep(LOOK_EVERY)
      end
    end
  end
  local function signal(number, chosen)
    for _, job in ipairs(self.jobs) do
      if not has_ended(job) and chosen(job) then
        sys.kill(job.pid, number)
      end
    end
  end
  signal(queries.SIGTERM, function(job)
    return next(job.missing)
  end)
  await_all()
  signal(queries.SIGKILL, next)
  await_all()
  for _, job in ipairs(self.jobs) do
    if not next(job.missing) then
      pass_on(job)
    end
  end
end

return launch_jobs
