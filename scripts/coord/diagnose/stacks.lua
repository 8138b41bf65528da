-- The stacks of workers, as `coord stack` shows them and the run directory keeps them. Like stacks
-- are shown once, and the rarest first, so that the odd one stands out.
local columns = require "coord.runtime.columns"
local directory = require "coord.rundir.directory"
local looks = require "coord.diagnose.looks"
local lua_stacks = require "coord.diagnose.lua_stacks"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"

local stacks = {}

local MOST_OF_ONE = 8
-- A run adds no more stacks to its directory once it has added this many bytes.
local MOST_KEPT = 64 << 20

---@class coord.StackThread
---@field worker string
---@field host? string
---@field pid? integer
---@field id? integer

---@class coord.Stack
---@field workers string[]
---@field threads coord.StackThread[]
---@field role string which thread of which of a worker's processes it is
---@field doing string
---@field place? string
---@field frames coord.Frame[]

---@alias coord.Stacks { stacks: coord.Stack[], unseen: string[], text: string }

---@class coord.Sample: coord.StackThread
---@field role string
---@field doing string
---@field frames coord.Frame[]
---@field depth integer 0 for a worker's main thread, and more the further from that

---@param frames coord.Frame[]
---@return string
function stacks.frames_text(frames)
  local lines = {}
  for i, frame in ipairs(frames) do
    lines[i] = "  " .. looks.frame_text(frame)
  end
  return table.concat(lines, "\n")
end

---@param process coord.ProcessLook
---@param index integer the thread's
---@param is_principal boolean
---@return string
local function role_of(process, index, is_principal)
  local thread = process.threads[index]
  local own = index == 1 and "main thread" or ("thread '%s'"):format(thread.name or "unnamed")
  if not process.probed then
    return ("%s of `%s`"):format(own, process.command)
  end
  return is_principal and own or own .. " of another process"
end

---@param member coord.Member
---@param look coord.Look
---@param samples coord.Sample[]
---@param principal? coord.ProcessLook
local function add_processes(member, look, samples, principal)
  principal = principal or looks.principal(look) or look[1]
  for _, process in ipairs(look) do
    for i, thread in ipairs(process.threads) do
      local kernel = not thread.frames and thread.kernel
      local blocked = kernel and ("blocked in the kernel's %s"):format(kernel) or "blocked"
      samples[#samples + 1] = {
        worker = member.name,
        host = member.host.name,
        pid = process.pid,
        id = thread.id,
        role = role_of(process, i, process == principal),
        doing = looks.activity(thread) or blocked,
        frames = thread.frames or {},
        depth = (process == principal and 0 or 1) + (i == 1 and 0 or 2),
      }
    end
  end
end

---The tasks of a Lua worker stand for the threads of its process.
---@param member coord.Member
---@param tasks coord.LuaTask[]
---@param look? coord.Look
---@param samples coord.Sample[]
local function add_tasks(member, tasks, look, samples)
  local thread = look and look[1] and look[1].threads[1]
  for _, task in ipairs(tasks) do
    samples[#samples + 1] = {
      worker = member.name,
      host = member.host.name,
      pid = member.pid,
      role = task.name == "main" and "main task" or task.name,
      doing = not task.running and "waiting" or thread and looks.activity(thread) or "blocked",
      frames = task.frames,
      depth = (task.running or task.name == "main") and 0 or 2,
    }
  end
  if look and look[2] then
    add_processes(member, table.move(look, 2, #look, 1, {}), samples, look[1])
  end
end

---@param samples coord.Sample[] like ones
---@return coord.Stack
local function join(samples)
  local first, doings = samples[1], tables.set(tables.pluck(samples, "doing"))
  local workers = tables.sorted_keys(tables.set(tables.pluck(samples, "worker")), names.before)
  return {
    workers = tables.list(workers),
    threads = tables.map(samples, function(sample)
      return tables.pick(sample, "worker host pid id")
    end),
    role = first.role,
    doing = table.concat(tables.sorted_keys(doings), " or "),
    place = looks.place(first.frames),
    frames = tables.append(tables.list(), first.frames),
  }
end

---@param samples coord.Sample[]
---@return coord.Stack[]
local function group(samples)
  local texts, merged, order = {}, tables.list(), {}
  local function likeness(sample)
    texts[sample.frames] = texts[sample.frames] or stacks.frames_text(sample.frames)
    return sample.role:gsub("%d+", "0")
      .. (sample.frames[1] and texts[sample.frames] or sample.doing)
  end
  for i, alike in ipairs(tables.group(samples, likeness)) do
    local library = alike[1].depth > 0 and not looks.own_frame(alike[1].frames)
    merged[i] = join(alike)
    order[merged[i]] = ("%d %d %9d %9d"):format(
      library and 1 or 0,
      alike[1].depth,
      #merged[i].workers,
      i
    )
  end
  table.sort(merged, function(a, b)
    return order[a] < order[b]
  end)
  return merged
end

---@param stack coord.Stack
---@return string
local function text_of(stack)
  local one, own = stack.threads[1], looks.own_frame(stack.frames)
  local who = not stack.threads[2] and one.pid and (" (host %s, pid %d)"):format(one.host, one.pid)
    or #stack.threads > #stack.workers and (" (%d threads)"):format(#stack.threads)
    or #stack.workers > 4 and (" (%d workers)"):format(#stack.workers)
  local lines = {
    ("%s%s, %s: %s%s"):format(
      names.brief(stack.workers),
      who or "",
      stack.role,
      stack.doing,
      own and ", at " .. looks.frame_text(own) or ""
    ),
  }
  for _, frame in ipairs(stack.frames) do
    table.insert(lines, (frame.own and "  > " or "    ") .. looks.frame_text(frame))
  end
  return table.concat(tables.map(lines, columns.clean), "\n")
end

---@param members coord.Member[]
---@param seen? table<coord.Member, coord.Look> if they have just been looked at
---@return coord.Stacks
function stacks.take(members, seen)
  local running = tables.map(members, function(member)
    return member.launch and member
  end)
  local samples, unseen = {}, tables.list()
  seen = seen or looks.take(running, { force = true })
  local tasks = lua_stacks.take(running)
  for _, member in ipairs(running) do
    if member.launch and (tasks[member.name] or {})[1] then
      add_tasks(member, tasks[member.name], seen[member], samples)
    elseif member.launch and (seen[member] or {})[1] then
      add_processes(member, seen[member], samples)
    else
      table.insert(unseen, member.name)
    end
  end
  local merged = group(samples)
  local parts = tables.map(merged, text_of)
  parts[#parts + 1] = unseen[1] and "not seen: " .. names.brief(unseen)
    or not parts[1] and "no worker is running"
    or nil
  return { stacks = merged, unseen = unseen, text = table.concat(parts, "\n\n") }
end

---One worker's stacks that are in the user's code, for the report of its failure.
---@param taken coord.Stacks
---@param worker string
---@return string?
function stacks.of_one(taken, worker)
  local parts = {}
  for _, stack in ipairs(taken.stacks) do
    local shown = looks.own_frame(stack.frames) or stack.frames[1] and stack.role == "main thread"
    if shown and #parts < MOST_OF_ONE and tables.find(stack.workers, worker) then
      table.insert(parts, ("%s:\n%s"):format(stack.role, stacks.frames_text(stack.frames)))
    end
  end
  return parts[1] and table.concat(parts, "\n")
end

---Adds stacks to the run directory.
---@param run coord.Run
---@param taken coord.Stacks
---@param occasion string
function stacks.keep(run, taken, occasion)
  if taken.stacks[1] and (run.kept_stacks or 0) < MOST_KEPT then
    local heading = ("== stacks (format %d) at %s, when %s"):format(
      directory.FORMAT,
      os.date("!%Y-%m-%dT%H:%M:%SZ"),
      columns.clean(occasion)
    )
    run.directory:append(directory.STACKS, ("%s\n\n%s\n\n"):format(heading, taken.text))
    run.kept_stacks = (run.kept_stacks or 0) + #taken.text
  end
end

return stacks
