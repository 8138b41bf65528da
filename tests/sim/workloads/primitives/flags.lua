local coord = require "coord"
local journal = require "journal"

local workload = {}

local CHOICES = { { 0 }, { 1 }, { 0, 1 } }

function workload.plan(plan)
  plan.init = math.random(2) == 1
end

function workload.run(_, plan)
  local flags = coord.flags("flags", { rows = 2, cols = 2, init = plan.init })
  local function step(op, waits)
    return function()
      local rows, cols = journal.one_of(CHOICES), journal.one_of(CHOICES)
      local options = waits and journal.briefly_from(plan) or journal.at_once()
      local any, value = waits and math.random(2) == 1, op ~= "wait" or math.random(2) == 1
      journal.call(op, { rows, cols, any or false, value }, options, function()
        options.any = any
        if op == "wait" then
          options.value = value
        end
        return flags[op](flags, rows, cols, options)
      end)
    end
  end
  local set = step("set")
  journal.wander(
    20,
    { set, set, step("clear"), step("get"), step("wait", true), step("take", true) }
  )
end

local function put(state, rows, cols, value)
  for _, row in ipairs(rows) do
    for _, col in ipairs(cols) do
      state[1 + 2 * row + col] = value
    end
  end
  return {}
end

-- The chosen cells that have the value, and whether that is all of them.
local function matching(state, rows, cols, value)
  local cells = {}
  for _, row in ipairs(rows) do
    for _, col in ipairs(cols) do
      cells[#cells + 1] = state[1 + 2 * row + col] == value and { row, col } or nil
    end
  end
  return cells, #cells == #rows * #cols
end

local model = {}

function model.set(state, _, rows, cols)
  return put(state, rows, cols, true)
end

function model.clear(state, _, rows, cols)
  return put(state, rows, cols, false)
end

function model.get(state, _, rows, cols)
  return { select(2, matching(state, rows, cols, true)) }
end

function model.wait(state, _, rows, cols, any, value)
  local cells, all = matching(state, rows, cols, value)
  return any and cells[1] or all and {} or "blocked"
end

function model.take(state, call, rows, cols, any)
  local found = model.wait(state, call, rows, cols, any, true)
  if found ~= "blocked" then
    put(state, any and { found[1] } or rows, any and { found[2] } or cols, false)
  end
  return found
end

function workload.check(history, plan)
  model.initial = { plan.init, plan.init, plan.init, plan.init }
  model.reset = plan.restart == "run"
    and function(state)
      return put(state, { 0, 1 }, { 0, 1 }, plan.init)
    end
  require "linearize"(history, model)
end

return workload
