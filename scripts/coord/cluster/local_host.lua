-- The coordinator's own host: its agent is a child process, started and ended here. A run that
-- listens for other hosts has a cluster beside it.
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local rpc = require "coord.runtime.rpc"
local queries = require "coord.supervisor.model"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

local local_host = {}

-- A dismissed agent that has not ended by then is killed, and its guard cleans up.
local LEAVE_WITHIN, CLEAN_WITHIN = 2, 15

---@class coord.Contact
---@field address string
---@field token_file string
---@field transport string
---@field executable? string
---@field options table the run's

---@class coord.LocalHost
---@field guard integer the process id of the agent's parent
---@field agent? integer the agent's own
---@field host? coord.Host
---@field unwanted? boolean the run ended before the agent had joined
---@field ended coord.Future ready, with their last words, once both have ended

---@param output integer
---@return string
local function read_to_end(output)
  local pieces = {}
  while true do
    ops.worker.poll(output)
    local piece = sys.read(output)
    if not piece then
      sys.close(output)
      return table.concat(pieces)
    end
    pieces[#pieces + 1] = #pieces < 100 and piece or nil
  end
end

---Starts the agent. The host is part of the run once it has joined.
---@param run coord.Run
---@param description coord.HostDescription
---@param contact coord.Contact
---@return coord.LocalHost
function local_host.start(run, description, contact)
  local executable = contact.executable or sys.realpath("/proc/self/exe") or "/proc/self/exe"
  local guard, output =
    sys.spawn(nil, executable, "--as-agent", contact.address, contact.token_file, contact.transport)
  if not guard then
    error(errors.new("io", ("the agent could not be started: %s"):format(output)), 0)
  end
  local self = { guard = guard, ended = future.spawn(true, read_to_end, output) }
  rpc.provide {
    join = function(about, caller)
      tasks.yield() -- `main` has its first turn before, and so misses no event
      if self.unwanted then
        return
      end
      local joined = tables.copy(description, { pid = about.pid, inspectable = true })
      local listens = contact.options.listen and contact.address:match("%S+$")
      local address = listens and listens:match("^%[?([^*%]]+)%]?:%d+$")
      joined.own, joined.executable, joined.address = true, about.executable, address or "127.0.0.1"
      joined.interface = address and sys.interface(address)
        or address and sys.interface(sys.route(address) or "")
      run.directory:publish(about.address, about.token_file, listens)
      self.agent, self.host = about.pid, run:admit(joined, caller)
    end,
  }
  future.listen(self.ended, function()
    if not self.host then
      run:fail {
        message = "the agent ended before it joined the run: "
          .. self.ended:wait():gsub("%s+$", ""),
      }
    end
  end)
  if contact.options.listen then
    run.cluster = require("coord.cluster").start(run, contact.options, contact)
  end
  return self
end

---Returns once the run has the hosts that it is to begin with, or has ended for want of them.
---@param run coord.Run
function local_host.await(run)
  if run.cluster then
    run.cluster:await()
  end
end

---Returns once every process below the agent is gone.
---@param run coord.Run
---@param self coord.LocalHost
function local_host.stop(run, self)
  if run.cluster then
    run.cluster:stop()
  end
  if self.host then
    run:dispatch { type = "keep_hosts", hosts = {} }
    run:order("dismiss", self.host.number)
  else
    self.unwanted = true
    sys.kill(self.guard, queries.SIGKILL)
  end
  if not future.gather({ self.ended }, 1, LEAVE_WITHIN) and self.agent then
    sys.kill(self.agent, queries.SIGKILL)
  end
  if not future.gather({ self.ended }, 1, CLEAN_WITHIN) then
    return console.say(
      "the agent's parent (pid %d) has not ended; some processes may be left",
      self.guard
    )
  end
  sys.reap(self.guard)
  local words = self.ended:wait()
  if words ~= "" and self.host then
    console.say("the agent said: %s", words:gsub("%s+$", ""))
  end
end

return local_host
