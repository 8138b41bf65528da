-- What cases share: names of their own, assertions, and ways to order and to end workers.
local coord = require "coord"

local check = {}

-- A wait that is meant to run out takes this long.
check.BRIEF = 0.02
check.DELIBERATE = "a deliberate failure"

local prefix_in_main

function check.begin(number)
  prefix_in_main = ("c%d_"):format(number)
end

-- The name of an object, key, method, group or worker, for this case alone.
function check.own(name)
  return (prefix_in_main or coord.self().group:match("^c%d+_")) .. name
end

-- The names of these ranks of the case's group.
function check.ranks(...)
  local names = { ... }
  for i, rank in ipairs(names) do
    names[i] = check.own("w/" .. rank)
  end
  return names
end

local function show(value)
  if type(value) ~= "table" then
    return type(value) == "string" and ("%q"):format(value:sub(1, 200)) or tostring(value)
  end
  local items = {}
  for key, item in pairs(value) do
    items[#items + 1] = ("[%s] = %s"):format(show(key), show(item))
  end
  table.sort(items)
  return "{ " .. table.concat(items, ", ") .. " }"
end

local function same(a, b)
  if type(a) ~= type(b) or type(a) == "number" and math.type(a) ~= math.type(b) then
    return false
  elseif type(a) == "userdata" then
    return a.dtype == b.dtype and same(a.shape, b.shape) and same(a:totable(), b:totable())
  elseif type(a) ~= "table" then
    return a == b or (a ~= a and b ~= b)
  end
  for key, item in pairs(a) do
    if not same(item, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return true
end

-- Deep equality, in which 1 and 1.0 differ and NaN is NaN.
function check.equal(actual, expected)
  if not same(actual, expected) then
    error(("%s is not %s"):format(show(actual), show(expected)), 2)
  end
end

function check.near(actual, expected, tolerance)
  if math.abs(actual - expected) > tolerance or actual ~= actual then
    error(("%.9g is not within %g of %.9g"):format(actual, tolerance, expected), 2)
  end
end

-- Calls `fn`, which must raise coord's error. `expected` is "code" or "code: part of the message".
function check.raises(expected, fn, ...)
  local code, text = expected:match("^([%w_]+):? ?(.*)$")
  local passed, problem = pcall(fn, ...)
  if passed then
    error(("%s was returned, and %s not raised"):format(show(problem), code), 2)
  elseif type(problem) ~= "table" or problem.code ~= code then
    error(("%s was raised, not %s"):format(tostring(problem), code), 2)
  elseif not problem.message:find(text, 1, true) then
    error(("%q does not say %q"):format(problem.message, text), 2)
  end
  assert(tostring(problem) == ("%s: %s"):format(code, problem.message))
  return problem
end

-- The same for what a future's `wait` raises.
function check.fails(expected, future)
  return check.raises(expected, future.wait, future)
end

function check.tell(event, value)
  coord.store:put(check.own("events/" .. event), value or true)
end

function check.await(event)
  return coord.store:wait(check.own("events/" .. event))
end

-- Returns once the coordinator has had this worker's earlier requests, and their answers are here.
function check.settle()
  coord.store:get(check.own "settle")
end

-- The future's call has reached its object, and still waits.
function check.pending(future)
  check.settle()
  if future:ready() then
    error(("it has ended already: %s"):format(show { pcall(future.wait, future) }), 2)
  end
  return future
end

-- Ends the calling worker by SIGKILL.
function check.die()
  coord.call("main", "kill")
  coord.sleep(math.huge)
end

-- Ends the calling worker by raising.
function check.fail()
  error(check.DELIBERATE, 0)
end

function check.filled(value, size, dtype)
  return coord.tensor(dtype or "f32", { size or 4 }):fill(value)
end

-- The case's own queue, with these items put.
function check.queue(capacity, ...)
  local queue = coord.queue(check.own "q", { capacity = capacity })
  for _, item in ipairs { ... } do
    queue:put(item)
  end
  return queue
end

-- Lists inside one another, `depth` of them.
function check.nested(depth)
  local value = 7
  for _ = 1, depth do
    value = { value }
  end
  return value
end

-- A seeded function that returns integers from 1 to its argument.
function check.random(seed)
  return function(most)
    seed = seed * 6364136223846793005 + 1442695040888963407
    return (seed >> 33) % most + 1
  end
end

return check
