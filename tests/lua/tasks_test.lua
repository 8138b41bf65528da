local check = require "check"
local coord = require "coord"
local process = require "coord.runtime.process"

local equal, fails, raises = check.equal, check.fails, check.raises
local tests = {}

local function error_of(future)
  local passed, problem = pcall(future.wait, future)
  assert(not passed, "it did not fail")
  return problem
end

function tests.a_task_takes_arguments_and_gives_all_its_results_to_every_wait()
  local task = coord.spawn(function(...)
    return select("#", ...), ...
  end, nil, 2, nil)
  equal(table.pack(task:wait()), { n = 4, 3, nil, 2 })
  equal({ task:ready(), (task:wait { timeout = 0 }) }, { true, 3 })
  raises("invalid: function", coord.spawn, "task")
end

function tests.tasks_start_in_order_and_take_turns_only_where_they_wait()
  local trace = {}
  local function note(name)
    trace[#trace + 1] = name .. 1
    coord.sleep(0)
    trace[#trace + 1] = name .. 2
  end
  local futures = { coord.spawn(note, "a"), coord.spawn(note, "b") }
  trace[#trace + 1] = "spawned"
  coord.wait(futures, { count = 2 })
  equal(trace, { "spawned", "a1", "b1", "a2", "b2" })
end

function tests.sleep_lasts_at_least_its_time()
  local began = coord.now()
  coord.sleep(0.01)
  assert(coord.now() - began >= 0.01 - 1e-6)
  raises("timeout", coord.sleep, 1000, { timeout = 0.001 })
  for _, seconds in ipairs { -1, 0 / 0, "1" } do
    raises("invalid: seconds", coord.sleep, seconds)
  end
end

function tests.wait_raises_just_what_the_task_raised()
  for _, problem in ipairs { "text", {}, false, 0 } do
    assert(rawequal(error_of(coord.spawn(error, problem, 0)), problem))
  end
  equal(error_of(coord.spawn(error)), nil)
end

function tests.a_task_that_overflows_its_stack_fails_alone()
  local function deeper()
    return 1 + deeper()
  end
  assert(tostring(error_of(coord.spawn(deeper))):find("stack overflow"))
end

function tests.a_wait_that_times_out_leaves_the_task_running()
  local gate = coord.future()
  local task = coord.spawn(gate.wait, gate)
  equal(raises("timeout", task.wait, task, { timeout = 0 }).missing, {})
  fails("timeout", task:wait { timeout = 0.001, async = true })
  gate:resolve(1)
  equal(task:wait(), 1)
end

function tests.a_failure_is_remembered_until_somebody_waits_for_it()
  local gate = coord.future()
  local task = coord.spawn(gate.wait, gate)
  raises("timeout", task.wait, task, { timeout = 0 })
  gate:fail("unseen")
  coord.wait { task }
  equal(task:ready(), true)
  equal(process.ignored_fault().message, "unseen")
  equal(error_of(task), "unseen")
  equal(process.ignored_fault(), nil)
end

function tests.polling_lets_the_others_run()
  local task = coord.spawn(coord.sleep, 0.001)
  for _ = 1, 1e7 do
    if task:ready() then
      return
    end
  end
  error("it never ran")
end

function tests.a_task_cancelled_before_it_starts_never_runs()
  local task = coord.spawn(error, "it ran")
  task:cancel()
  fails("cancelled", task)
end

function tests.cancelling_ends_any_kind_of_wait_and_closes_variables()
  local never, closed = coord.future(), 0
  for _, wait in ipairs {
    { coord.sleep, math.huge },
    { never.wait, never },
    { coord.wait, { never } },
    { coord.store.wait, coord.store, "never" },
    { coord.call, "main", "never" },
    { coord.serve },
  } do
    local task = coord.spawn(function()
      local _ <close> = setmetatable({}, {
        __close = function()
          closed = closed + coord.store:add("cleanups", 0) + 1
        end,
      })
      wait[1](table.unpack(wait, 2))
    end)
    equal(task:ready(), false)
    task:cancel()
    fails("cancelled", task)
  end
  equal({ closed, never:ready() }, { 6, false })
end

function tests.a_task_can_catch_its_cancellation_and_go_on()
  local task = coord.spawn(function()
    raises("cancelled", coord.sleep, math.huge)
    coord.sleep(0)
    return "went on"
  end)
  task:ready()
  task:cancel()
  equal(task:wait(), "went on")
  task:cancel()
  equal(task:wait(), "went on")
end

function tests.a_cancelled_task_that_only_polls_ends()
  local never = coord.future()
  local task = coord.spawn(function()
    for _ = 1, 1000 do
      never:ready()
    end
  end)
  task:ready()
  task:cancel()
  fails("cancelled", task)
end

function tests.a_future_is_settled_by_hand_once()
  local future = coord.future()
  local waiters = { coord.spawn(future.wait, future), future:wait { async = true } }
  equal(future:ready(), false)
  future:resolve(nil)
  equal({ future:ready(), waiters[1]:wait(), waiters[2]:wait() }, { true })
  raises("exists", future.resolve, future, 2)
  raises("exists", future.fail, future, "late")
  local task = coord.spawn(tostring, 1)
  raises("invalid: by hand", task.resolve, task, 2)
  raises("invalid: colon", future.wait)
  raises("invalid: did you mean 'timeout'", future.wait, future, { timeuot = 1 })
  raises("invalid: async", future.wait, future, { async = "yes" })
end

function tests.those_who_wait_for_one_future_go_on_in_the_order_that_they_came()
  local shared, order, waiting = coord.future(), {}, {}
  for i = 1, 4 do
    waiting[i] = coord.spawn(function()
      table.insert(order, shared:wait() .. i)
    end)
    coord.sleep(0)
    if i == 2 then
      waiting[1]:cancel()
      pcall(waiting[1].wait, waiting[1])
    end
  end
  shared:resolve "task"
  coord.wait(waiting, { count = 4 })
  check.equal(order, { "task2", "task3", "task4" })
end

function tests.a_cancelled_future_stays_cancelled()
  local future = coord.future()
  future:cancel()
  future:resolve(1)
  fails("cancelled", future)
end

function tests.coord_wait_waits_for_one_future_unless_told_how_many()
  local a, b, c = coord.future(), coord.future(), coord.future()
  coord.spawn(b.resolve, b)
  local done, pending = coord.wait { a, b, c }
  assert(#done == 1 and done[1] == b and #pending == 2 and pending[1] == a and pending[2] == c)
  raises("timeout: 2 of 3", coord.wait, { a, b, c }, { count = 2, timeout = 0 })
  local all = coord.wait({ a, b, c }, { count = 3, async = true })
  c:fail("a failure is an outcome")
  equal(all:ready(), false)
  a:resolve()
  equal(#all:wait(), 3)
  equal(#coord.wait({ a, b, c }, { count = 1 }), 3)
  equal({ coord.wait {} }, { {}, {} })
end

function tests.coord_wait_checks_its_arguments()
  local future = coord.future()
  raises("invalid: table", coord.wait)
  raises("invalid: item 2", coord.wait, { future, 5 })
  raises("invalid: list", coord.wait, { first = future })
  for _, count in ipairs { 2, -1, 0.5, "1", {} } do
    raises("invalid: `count`", coord.wait, { future }, { count = count })
  end
end

function tests.a_wait_inside_a_coroutine_suspends_its_task()
  local numbers = coroutine.wrap(function()
    for i = 1, 3 do
      coord.sleep(0)
      coroutine.yield(coord.store:add("numbers", i))
    end
  end)
  equal({ numbers(), numbers(), numbers() }, { 1, 3, 6 })
  local thread = coroutine.create(coord.store.wait)
  coord.spawn(coord.store.put, coord.store, "inner", "value")
  equal({ coroutine.resume(thread, coord.store, "inner") }, { true, "value" })
  raises("timeout", coroutine.wrap(coord.store.wait), coord.store, "never", { timeout = 0 })
end

function tests.a_wait_works_where_lua_cannot_yield()
  local numbers = { 3, 1, 2 }
  table.sort(numbers, function(a, b)
    return coord.spawn(coord.store.add, coord.store, "zero", 0):wait() + a < b
  end)
  equal(numbers, { 1, 2, 3 })
end

function tests.a_handler_inherits_nothing_from_the_calls_before_it()
  local me = coord.self().name
  coord.handle("detached", function(how)
    assert(not debug.gethook(), "a hook was left")
    if how == "hook" then
      debug.sethook(function() end, "", 1000)
    end
    assert(how ~= "raise", "as asked")
    coroutine.yield()
    coord.sleep(0)
    return how
  end)
  for _ = 1, 3 do
    local calls = {}
    for i = 1, 200 do -- more than are kept
      calls[i] = coord.call(me, "detached", i, { async = true })
    end
    for i, call in ipairs(calls) do
      equal(call:wait(), i)
    end
    raises("remote: as asked", coord.call, me, "detached", "raise")
    equal(coord.call(me, "detached", "hook"), "hook")
  end
end

function tests.ten_thousand_tasks_wait_at_once()
  local gate, all, sum = coord.future(), {}, 0
  for i = 1, 10000 do
    all[i] = coord.spawn(function()
      sum = gate:wait() * i + sum
    end)
  end
  coord.sleep(0)
  gate:resolve(2)
  coord.wait(all, { count = #all })
  equal(sum, 10000 * 10001)
end

return tests
