-- The agent's part in warm starts: it has a worker's probe record its imports, and passes the
-- coordinator's questions on to a waiting interpreter. scripts/probe/warm.py is the other end.
local engine = require "coord.engine"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local probes = require "coord.agent.probes"
local sys = require "coord.sys"

local warm = {}

-- A worker is under way once it has imported nothing for QUIET seconds. A rank must also have
-- completed a collective, unless it goes COLLECTIVE_WITHIN without one.
local QUIET, COLLECTIVE_WITHIN = 0.5, 5
local PROBE_WITHIN, RECORD_EVERY, ANSWER_WITHIN = 10, 2, 2

---@param path string
---@return boolean
local function names_python(path)
  return path:find("python[%d.]*%a?$") ~= nil
end

---Only Python itself can wait: a shell script would do its other work too early.
---@param words { argv: string[], cwd: string, env: table<string, string | false> }
---@return boolean
local function is_python(words)
  local path = words.env.PATH or os.getenv("PATH")
  local folders, name = files.program_folders(words.argv[1], words.cwd, path)
  for _, folder in ipairs(names_python(name) and {} or folders) do
    if (sys.stat(folder .. "/" .. name) or {}).executable then
      return files.head(folder .. "/" .. name, 256):find("^#![^\n]*python[%d.]*%f[%s]") ~= nil
    end
  end
  return names_python(name)
end

---@param launch integer
---@param pid? integer
---@return coord.Probe?
local function probe_of(launch, pid)
  local probe = (probes.of[launch] or {})[pid or false]
  return probe and not probe.closed and probe or nil
end

---@param launch integer
---@param pid integer
---@return boolean saved
local function save_record(launch, pid)
  local probe = probe_of(launch, pid)
  local answer = probe and probes.ask(probe, "warm record") or { warm = {} }
  if answer.warm.cold then
    probes.tell(launch, answer.warm)
  end
  return answer.warm.saved or false
end

---@param launch integer
---@param pid integer
local function keep_recording(launch, pid)
  while probe_of(launch, pid) do
    ops.worker.sleep(RECORD_EVERY)
    save_record(launch, pid)
  end
end

---Waits until a worker is under way, and its imports have been recorded.
---@param asked { launch: integer, pid: integer, command: table }
---@return { recorded: boolean?, cold: string? } with neither if it has ended
function warm.await_imports(asked)
  local launch, pid, began, saved_at = asked.launch, asked.pid, engine.now(), nil
  if not is_python(asked.command) then
    return { cold = ("since %s is not a Python command"):format(asked.command.argv[1]) }
  end
  local has_connected = false
  while sys.kill(pid, 0) do
    saved_at = save_record(launch, pid) and (saved_at or engine.now()) or nil
    local probe = probe_of(launch, pid)
    has_connected = has_connected or probe ~= nil
    local joining = probe and probe.torch and not probe.torch.progressed
    if not probes.is_in_place() then -- an interpreter would not wait, but run the command
      return { cold = "since the probe's files have been removed" }
    elseif saved_at and not (joining and engine.now() < saved_at + COLLECTIVE_WITHIN) then
      future.spawn(true, pcall, keep_recording, launch, pid)
      return { recorded = true }
    elseif not has_connected and engine.now() > began + PROBE_WITHIN then
      return { cold = "since its Python runs without the probe" }
    end
    ops.worker.sleep(QUIET)
  end
  return {}
end

---@param asked { launch: integer, pid: integer?, question: "check" | "go" }
---@return { cold: string? }
function warm.ask(asked)
  local probe = probe_of(asked.launch, asked.pid)
  local asking = probe and future.spawn(true, probes.ask, probe, "warm " .. asked.question)
  local answer = asking and future.gather({ asking }, 1, ANSWER_WITHIN) and asking:wait()
  return answer and not answer.warm.absent and answer.warm
    or { cold = "since its waiting interpreter does not answer" }
end

return warm
