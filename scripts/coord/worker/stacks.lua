-- The stacks of a Lua worker's tasks. This is loaded when they are first asked for: by a call, or
-- by the signal that bindings/lua/sys/stacks.h describes. It changes nothing, so it may run between
-- any two instructions.
local process = require "coord.runtime.process"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

local stacks = {}

local MOST_TASKS = 200
-- A write of up to this many bytes to a pipe is not mixed with those of other processes.
local PIPE_BUF = 4096

---@class coord.LuaTask
---@field name string "main", "handler of 'METHOD'" or "task"
---@field running? boolean
---@field frames coord.Frame[] the user's own, innermost first

---@param task coord.Task
---@param inner? thread
---@param running? boolean
---@return coord.LuaTask? task nil if it is in none of the user's code
local function describe(task, inner, running)
  local frames = sys.frames(assert(inner or task.thread))
  if inner and inner ~= task.thread then
    tables.append(frames, sys.frames(task.thread))
  end
  local name = task.name or task[3] and ("handler of '%s'"):format(task[3]) or "task"
  return frames[1] and { name = name, running = running or nil, frames = frames }
end

---@param thread? thread the innermost coroutine of the current task, if that is the user's
---@param running? boolean false if another worker of the process has the turn
---@return coord.LuaTask[]
function stacks.list(thread, running)
  local current, found = tasks.current(), tables.list()
  found[1] = current.thread and not current.system and describe(current, thread, running) or nil
  for _, task in ipairs(tasks.suspended()) do
    if #found == MOST_TASKS then
      break
    end
    found[#found + 1] = describe(task, task.inner)
  end
  return found
end

---Writes a record for each task: the worker, the task's number, how many there are, its name,
---whether it runs, and each frame's file, line and name. \31 ends a field, and \30 a record.
---@param pipe integer
---@param thread thread
---@param running boolean
function stacks.write(pipe, thread, running)
  local found = stacks.list(thread, running)
  for i, task in ipairs(found) do
    local fields = { process.self.name, i, #found, task.name, task.running and "running" or "", "" }
    local record = table.concat(fields, "\31")
    for _, frame in ipairs(task.frames) do
      local more = ("%s\31%d\31%s\31"):format(frame.file, frame.line, frame.name or "")
      if #record + #more >= PIPE_BUF then
        break
      end
      record = record .. more
    end
    sys.write(pipe, record .. "\30")
  end
end

return stacks
