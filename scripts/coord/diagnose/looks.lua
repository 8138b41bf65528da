-- Having the agents look into workers' processes (agent/inspection.lua), and saying in words what
-- they saw.
local breakpoints = require "coord.diagnose.breakpoints"
local clocks = require "coord.diagnose.clocks"
local engine = require "coord.engine"
local inquiry = require "coord.diagnose.inquiry"
local ops = require "coord.runtime.ops"

local looks = {}

local LOOK_WITHIN, CLOCK_READINGS, MOST_CHILDREN = 5, 4, 3
local TIMES = { at = true, progressed = true, left = true }

---What a thread is doing, by the system's letter for its state.
looks.STATES = {
  R = "computing",
  D = "blocked on a disk or a device",
  T = "stopped by a signal",
  t = "stopped by a debugger",
}

---A worker's processes, its own first.
---@alias coord.Look coord.ProcessLook[]

---@class coord.LookOptions
---@field question? string as in coord.LookOrder; by default only stacks are asked for
---@field force? boolean as in coord.LookOrder
---@field exact? boolean the times of different hosts are to be compared closely

---Puts in the stacks that numbers stand for, and moves times to this host's clock.
---@param value table
---@param stacks coord.Frame[][]
---@param offset number
local function resolve(value, stacks, offset)
  for key, item in pairs(value) do
    if key == "frames" then
      value[key] = stacks[item]
    elseif TIMES[key] then
      value[key] = item - offset
    elseif type(item) == "table" and key ~= "numbers" and key ~= "times" then
      resolve(item, stacks, offset)
    end
  end
end

---Of a worker that has ended, there is only what its ranks said last.
---@param members coord.Member[]
---@param options coord.LookOptions
---@return table<coord.Member, coord.Look> looks none for a worker whose agent did not answer
---@return number cost the most that it has taken from any process, in seconds
function looks.take(members, options)
  local orders, launches, seen, cost = {}, {}, {}, 0
  for _, member in ipairs(members) do
    local host = member.pid and member.host
    if host and host.inspectable and not host.lost then
      launches[member] = member.process.launch
      orders[host] = orders[host]
        or { pids = {}, question = options.question or "stacks", force = options.force }
      orders[host].pids[launches[member]] = member.launch and member.pid or 0
    end
  end
  local answers = inquiry.ask_agents(orders, function(host, order)
    local offset = host.own and 0 or options.exact and clocks.read(host, CLOCK_READINGS)
    local answer = ops.rpc.call(host.agent, "coord.look", order, { timeout = LOOK_WITHIN })
    resolve(answer.of, answer.stacks, offset or answer.now - engine.now())
    return answer
  end)
  for member, launch in pairs(launches) do
    local answer = member.process and member.process.launch == launch and answers[member.host]
    seen[member] = answer and answer.of[launch] or nil
    cost = math.max(cost, answer and answer.cost or 0)
  end
  return seen, cost
end

---The process that does a worker's work, which may have been started by a shell script: its first
---rank of torch.distributed, or else its first Python process.
---@param look? coord.Look
---@return coord.ProcessLook?
function looks.principal(look)
  local first
  for _, process in ipairs(look or {}) do
    if process.torch then
      return process
    end
    first = first or process.probed and process
  end
  return first or nil
end

---The innermost frame that is the user's own.
---@param frames? coord.Frame[]
---@return coord.Frame?
function looks.own_frame(frames)
  for _, frame in ipairs(frames or {}) do
    if frame.own then
      return frame
    end
  end
end

---"train.py:12": the user's own innermost frame, or failing that a library's.
---@param frames? coord.Frame[]
---@return string?
function looks.place(frames)
  local frame = looks.own_frame(frames) or frames and frames[1]
  return frame and ("%s:%d"):format(frame.file, frame.line)
end

---"train.py:12 in step"
---@param frame coord.Frame
---@return string
function looks.frame_text(frame)
  return ("%s:%d%s"):format(frame.file, frame.line, frame.name and " in " .. frame.name or "")
end

---@param thread coord.Thread
---@return string? nil if it is blocked, and no more is known
function looks.activity(thread)
  for _, frame in ipairs(thread.state == "S" and thread.frames or {}) do
    if frame.own then
      break
    elseif frame.name == "interaction" and frame.file == "pdb.py" then
      return "at a breakpoint"
    elseif frame.name == "_get_data" and frame.file == "torch/utils/data/dataloader.py" then
      return "waiting for its DataLoader"
    end
  end
  return looks.STATES[thread.state or false]
    or (thread.kernel or ""):find("nanosleep") and "sleeping"
    or nil
end

---What one process is doing, as in "sleeping, at train.py:12".
---@param process coord.ProcessLook
---@param blocked? string the words for a call that is not known
---@return string doing
---@return string? place
function looks.doing(process, blocked)
  local main, torch = process.threads[1], process.torch or {}
  local place, error = main and looks.place(main.frames), torch.raised or process.handling
  local lead = torch.raised and "after it raised " or "while it handles "
  local after = error and lead .. error.message:match("[^\n]*")
    or torch.left and "after it left its process group"
  local parts = { main and (looks.activity(main) or blocked or "blocked") or "gone" }
  parts[#parts + 1] = place and "at " .. place
  parts[#parts + 1] = after
  return table.concat(parts, ", "), place
end

---A line for each of the first few other threads and processes that are in the user's code.
---@param look coord.Look
---@param principal coord.ProcessLook
---@return string[]?
local function children_of(look, principal)
  local lines, shown = {}, {}
  for _, process in ipairs(look) do
    for i, thread in ipairs(process.threads) do
      local frame = (process ~= principal or i > 1) and looks.own_frame(thread.frames)
      local text = frame and looks.frame_text(frame)
      if text and not shown[text] and #lines < MOST_CHILDREN then
        local who = i == 1 and ("process %d"):format(process.pid)
          or ("thread '%s'"):format(thread.name or thread.id)
        shown[text] = true
        table.insert(
          lines,
          ("its %s is %s, at %s"):format(who, looks.activity(thread) or "blocked", text)
        )
      end
    end
  end
  return lines[1] and lines or nil
end

---@class coord.Position
---@field doing? string with the place
---@field place? string
---@field children? string[]
---@field held_by? coord.Member the worker that has the turn in their shared process
---@field finishing? boolean it has left its world, with no error

---Where a Python worker is.
---@param member coord.Member
---@param look? coord.Look
---@return coord.Position?
function looks.position(member, look)
  local principal, stopped_at = looks.principal(look), breakpoints.at(member)
  if stopped_at then
    return { doing = "at a breakpoint, at " .. stopped_at, place = stopped_at }
  elseif look and principal and member.launch and not member.process.members[2] then
    local doing, place =
      looks.doing(principal, member.attached and "blocked in a call that is not coord's" or nil)
    local torch, children = principal.torch or {}, children_of(look, principal)
    local finishing = torch.left and not torch.raised
    return { doing = doing, place = place, children = children, finishing = finishing }
  end
end

return looks
