"""Certain deadlocks are raised; any other cycle is only reported."""

import pytest
from stuck import ask, experiment, line_of, why

BARRIERS = """local x = coord.barrier("x", { members = { "a", "b" } })
local y = coord.barrier("y", { members = { "a", "b" } })
"""


def crossed(a="x:wait()", b="y:wait()", fields=""):
    group = "{} = {{ run = function() {} {} end }},\n".format
    return experiment(group("a", BARRIERS, a) + group("b", BARRIERS, b), fields)


def test_crossed_barriers_fail_the_run_and_both_waits_are_shown(coord, transport):
    run = coord.run(crossed(), "--transport", transport, status=1)
    for text in run.stderr, run.report["cause"]["message"]:
        assert f"a/0 waits on b/0 for barrier 'x' ({line_of(coord, run, 'x:wait')})" in text
        assert f"b/0 waits on a/0 for barrier 'y' ({line_of(coord, run, 'y:wait')})" in text
    assert run.stderr.count("deadlock: ") == 1


def test_a_long_cycle_is_told_briefly(coord):
    body = "coord.call('w/' .. (w.rank + 1) % w.size, 'never')"
    run = coord.run(experiment(f"w = {{ count = 12, run = function(w) {body} end }}"), status=1)
    message = run.report["cause"]["message"]
    assert message.startswith("deadlock: w/0 waits on w/1 for the answer to 'never'")
    assert message.endswith("; and 8 more") and "the same on 12 workers: w/0-11" in run.stderr


def caught(wait):
    return f"local _, e = pcall(function() {wait} end) return {{ e.code, e.cycle }}"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("x:wait()", "y:wait()"),
        ("x:wait { async = true }:wait()", "coord.spawn(y.wait, y):wait()"),
        ("coord.call('b/0', 'never')", "coord.call_all('a', 'never')"),
        (
            "coord.store:wait('k', { from = 'b' })",
            "coord.queue('q', { capacity = 1 }):get { from = 'a' }",
        ),
    ],
    ids=["barriers", "futures", "calls", "from"],
)
def test_each_in_the_cycle_can_catch_it(coord, a, b):
    run = coord.run(crossed(caught(a), caught(b)))
    for worker in run.workers.values():
        assert worker["result"] == ["deadlock", ["a/0", "b/0"]]


def test_gossip_against_a_barrier_is_a_deadlock(coord, transport):
    script = experiment("""w = { count = 2, run = function(w)
      local g, x = coord.gossip("g", { mode = "sync" }), coord.tensor("f32", { 4 })
      local _, e = pcall(function()
        if w.rank == 0 then g:mix(x) else coord.barrier("b"):wait() end
      end)
      coord.store:put(w.name, true) -- ending first would let the other's mix skip this one
      coord.store:wait("w/" .. 1 - w.rank)
      return e.code
    end }""")
    run = coord.run(script, "--transport", transport)
    assert [worker["result"] for worker in run.workers.values()] == ["deadlock"] * 2


def test_one_that_waits_behind_the_cycle_is_not_told_of_a_deadlock(coord):
    script = experiment("""w = { count = 3, run = function(w)
      local from = w.rank == 0 and "w/1" or "w/0"
      local ok, e = pcall(coord.store.wait, coord.store, "k" .. w.rank, { from = from })
      coord.store:put("k2", true)
      return ok or e.code
    end }""")
    assert [worker["result"] for worker in coord.run(script).workers.values()] == [
        "deadlock",
        "deadlock",
        True,
    ]


def test_each_of_a_workers_tasks_is_told(coord):
    a = f"""local f = coord.spawn(function() {caught("x:wait()")} end)
      pcall(coord.call, "a/0", "never")
      return f:wait()"""
    run = coord.run(crossed(a, caught("y:wait()")))
    assert [worker["result"][0] for worker in run.workers.values()] == ["deadlock"] * 2


def test_a_cycle_becomes_certain_when_the_last_free_task_ends(coord):
    run = coord.start(
        crossed(
            "coord.spawn(coord.store.wait, coord.store, 'k', { timeout = 1 }) " + caught("x:wait()")
        )
    )
    assert "deadlock: " in run.wait(1).stderr


FREE = "coord.spawn(function() {} y:wait() end) x:wait()"
RESCUED = "y:wait() x:wait()"
RELEASE = """main = function()
  coord.handle("go", function() coord.store:put("go", true) end)
  coord.store:wait("go")
end,"""


@pytest.mark.parametrize(
    "a",
    [
        "local f = x:wait { async = true, timeout = 99 } coord.store:wait('go') y:wait() f:wait()",
        FREE.format("repeat coord.sleep(0.05) until coord.store:get('go')"),
        FREE.format("coord.store:wait('go')"),
        "coord.store:watch('go', function() y:wait() end) x:wait()",
    ],
    ids=["timeout", "sleeper", "key", "watch"],
)
def test_a_cycle_that_something_can_end_is_suspected_and_never_raised(coord, a):
    run = coord.start(crossed(a, RESCUED, "stall_after = 0.8," + RELEASE))
    run.expect("suspected deadlock: a/0 -> b/0 -> a/0")
    assert why(coord, run, lambda report: report["cycles"])["cycles"] == [
        {"workers": ["a/0", "b/0"], "certain": False}
    ]
    ask(coord, run, "call", "main", "go")
    run.wait(0)


def test_a_worker_with_a_handler_is_only_suspected(coord):
    a = "coord.handle('free', function() y:wait() end) x:wait()"
    run = coord.start(crossed(a, RESCUED + " coord.sleep(math.huge)", "stall_after = 1,"))
    run.expect("suspected deadlock")
    assert not [record for record in run.records("events.jsonl") if record["event"] == "deadlock"]


def test_a_lone_timed_wait_ends_in_a_timeout_and_not_a_deadlock(coord):
    run = coord.run(crossed(caught("x:wait { timeout = 1.5 }"), caught("y:wait()")))
    assert [worker["result"][0] for worker in run.workers.values()] == ["timeout", "peer_lost"]


def test_a_barrier_that_anyone_may_join_is_no_deadlock(coord):
    script = experiment(
        """w = { count = 2, run = function(w)
          coord.barrier("one", { parties = 2 })
          coord.barrier("two", { parties = 2 })
          coord.barrier(w.rank == 0 and "one" or "two"):wait()
        end }""",
        """stall_after = 1.2, main = function(run)
          local stalled = coord.future()
          run:on("stall", function() pcall(stalled.resolve, stalled) end)
          stalled:wait()
          coord.barrier("one"):wait()
          coord.barrier("two"):wait()
        end,""",
    )
    coord.run(script)


@pytest.mark.full
def test_slow_turns_are_never_taken_for_a_deadlock(coord, transport):
    script = experiment("""w = { count = 4, run = function(w)
      local b, g = coord.barrier("b"), coord.gossip("g", { mode = "sync" })
      local x = coord.tensor("f32", { 1 << 22 })
      math.randomseed(w.rank)
      for round = 1, 24 do
        if round % 4 == w.rank then os.execute("sleep " .. 0.2 + 0.6 * math.random()) end
        if round % 3 == 0 then b:wait() else g:mix(x) end
      end
    end }""")
    coord.run(script, "--transport", transport)


def test_call_all_in_a_cycle_raises_though_its_callee_ends_first(coord):
    """Delays let the end of one who has been told overtake the telling of the other."""
    wait = "local _, e = pcall(function() {} end) assert(e and e.code == 'deadlock')".format
    source = crossed(wait("coord.call('b/0', 'never')"), wait("coord.call_all('a', 'never')"))
    script = coord.write('local coord = require "coord"' + source)
    world = "--hosts 3 --cpus 1 --faults delay=0.3 --delay-time 20ms --seeds 40".split()
    coord.command("sim", script, *world)
