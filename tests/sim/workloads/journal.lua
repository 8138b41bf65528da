-- Writing the history. A simulation runs one process at a time, and each appends to one real file.
-- So the lines are in the order that things happened, and a worker that is killed loses none.
local coord = require "coord"

local journal = { path = nil }

local file, who
local calls = 0

-- A value as Lua source, the same for equal values.
function journal.show(value)
  if type(value) == "string" then
    return (("%q"):format(value):gsub("\n", "n"))
  elseif type(value) ~= "table" then
    return math.type(value) == "float" and ("%.17g"):format(value) or tostring(value)
  end
  local items, fields = {}, {}
  for i, item in ipairs(value) do
    items[i] = journal.show(item)
  end
  for key, item in next, value do
    if not items[key] then
      fields[#fields + 1] = ("[%s]=%s"):format(journal.show(key), journal.show(item))
    end
  end
  table.sort(fields)
  return "{" .. table.concat(table.move(fields, 1, #fields, #items + 1, items), ",") .. "}"
end

function journal.open(w)
  journal.path, who = w.run_dir .. "/history.lua", w.name .. "#" .. w.attempt
  file = file or assert(io.open(journal.path, "a"))
end

function journal.note(kind, ...)
  file:write(("{%.9f,%q,%q,%s},\n"):format(coord.now(), who, kind, journal.show { ... }))
  file:flush()
end

function journal.one_of(list)
  return list[math.random(#list)]
end

function journal.pause()
  coord.sleep(math.random() ^ 2 * 0.0015)
end

local function out_of_reach(problem)
  return problem.code == "peer_lost" and problem.message:find("out of reach") ~= nil
end

-- Whether an error means that this worker is not to go on.
function journal.ends_work(problem)
  return type(problem) == "table" and (problem.code == "stopped" or out_of_reach(problem))
end

local function conclude(id, ok, ...)
  local problem = ...
  if ok then
    journal.note("return", id, { ... })
    return true, ...
  elseif type(problem) ~= "table" or problem.unanswered or out_of_reach(problem) then
    error(problem, 0) -- nobody can say what became of the call
  end
  local details = { worker = problem.worker, missing = problem.missing, cycle = problem.cycle }
  details.completed = problem.completed
  details.network = problem.message:find("not reach") or problem.message:find("lost its link")
  journal.note("error", id, problem.code, details)
  if problem.code == "stopped" then
    error(problem, 0)
  end
  return false, problem
end

local function cancel_after(id, seconds, start, options)
  options.async = true
  local future = start(options)
  pcall(coord.sleep, seconds) -- a stop is for the call itself to raise
  journal.note("cancel", id)
  future:cancel()
  local results = table.pack(pcall(future.wait, future))
  if not results[1] then
    -- A stop also ends the wait for the future, and then nothing is known of the call itself.
    results[2].unanswered = results[2].code == "stopped"
    error(results[2], 0)
  end
  return table.unpack(results, 2, results.n)
end

local function same(...)
  return ...
end

-- Makes a call and writes it down. `start(options)` makes it; `digest` turns its results into what
-- is written and returned, with no nil among them. The option `cancel` is the seconds after which
-- it is cancelled. Returns true and those results, or false and the error.
function journal.call(op, args, options, start, digest)
  calls = calls + 1
  local id, cancel = calls, options.cancel
  journal.note("call", id, op, args, { timeout = options.timeout, from = options.from })
  options.cancel = nil
  return conclude(
    id,
    pcall(function()
      if cancel then
        return (digest or same)(cancel_after(id, cancel, start, options))
      end
      return (digest or same)(start(options))
    end)
  )
end

-- Calls a method with `args`, which are written down as they are.
function journal.method(object, op, args, options, digest)
  return journal.call(op, args, options, function(given)
    local all = table.move(args, 1, #args, 1, {})
    all[#all + 1] = given
    return object[op](object, table.unpack(all))
  end, digest)
end

-- Options with which a wait is sure to end: it tries once, times out, or is cancelled.
function journal.briefly()
  local kind, seconds = math.random(6), math.random() ^ 2 * 0.004
  return kind == 1 and { timeout = 0 }
    or kind == 2 and { cancel = seconds }
    or { timeout = seconds }
end

-- The same, and now and then the wait depends on some worker.
function journal.briefly_from(plan)
  local options = journal.briefly()
  options.from = math.random(4) == 1 and "w/" .. math.random(0, plan.count - 1) or nil
  return options
end

-- For a call that need not wait: withdrawing it must change nothing.
function journal.at_once()
  return math.random(4) == 1 and journal.briefly() or {}
end

-- Takes `count` of the steps at random, with pauses.
function journal.wander(count, steps)
  for _ = 1, count do
    journal.one_of(steps)()
    journal.pause()
  end
end

return journal
