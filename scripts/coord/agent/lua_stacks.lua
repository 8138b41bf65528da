-- Asks Lua workers that take no messages for their stacks, by the signal that
-- bindings/lua/sys/stacks.h describes. Only a process that runs, or is in a call that the system
-- restarts, is sent it.
local activity = require "coord.agent.activity"
local engine = require "coord.engine"
local ops = require "coord.runtime.ops"
local sys = require "coord.sys"

local WITHIN, ASK_EVERY = 0.3, 0.02

---It is never closed, since a worker in a long C function may answer much later.
---@type integer
local pipe
local unread = ""
---The answers of each question that is under way, by worker.
---@type table<table<string, coord.LuaTask[]>, true>
local questions = {}
---@type table<string, coord.LuaTask[]> by worker: an answer of which more is to come
local partial = {}

---@param record string as worker/stacks.lua writes it
local function take(record)
  local worker, number, count, name, running, rest =
    record:match("^([^\31]*)\31(%d+)\31(%d+)\31([^\31]*)\31(%a*)\31(.*)")
  local found = number == "1" and {} or partial[worker]
  if not found then
    return
  end
  local task = { name = name, running = running ~= "" or nil, frames = {} }
  for file, line, called in rest:gmatch("([^\31]*)\31(%-?%d+)\31([^\31]*)\31") do
    local frame = { file = file, line = tonumber(line), own = true }
    frame.name = called ~= "" and called or nil
    table.insert(task.frames, frame)
  end
  found[#found + 1] = task.frames[1] and task or nil
  partial[worker] = number ~= count and found or nil
  for answers in pairs(number == count and questions or {}) do
    answers[worker] = answers[worker] or found
  end
end

local function read_answers()
  repeat
    local more = sys.read(pipe) or ""
    unread = (unread .. more):gsub("([^\30]*)\30", function(record)
      take(record)
      return ""
    end)
  until more == ""
end

---@param pids table<string, integer> by worker
---@return table<string, coord.LuaTask[]> of those that have answered
return function(pids)
  pipe = pipe or assert(sys.stack_pipe())
  read_answers() -- those to earlier questions
  local answers, deadline = {}, engine.now() + WITHIN
  questions[answers] = true
  repeat
    local silent, answering, expected = {}, {}, false
    for name, pid in pairs(pids) do
      (answers[name] and answering or silent)[pid] = pid
    end
    for pid, process in pairs(activity(silent)) do
      expected = answering[pid] or sys.ask_for_stacks(pid, pipe, process.state == "R") or expected
    end
    if expected then
      ops.worker.sleep(ASK_EVERY)
      read_answers()
    end
  until not expected or engine.now() > deadline
  questions[answers] = nil
  return answers
end
