"""The stated limits and the system's, under a cap on memory and on CPU time.

tests/unit/test_limits.c has those on hosts and keys, and conformance/cases/long_limits.lua that on
objects: to pass them is to come a long way first.
"""

import re

import pytest

CAPPED = ["prlimit", f"--data={512 << 20}", "--cpu=10"]

PAST = {
    "workers": 'run:start("more", { like = "g", count = N })',
    "workers, by scaling": 'run:scale("g", N)',
    "parties": 'coord.barrier("b", { parties = N + 1 })',
    "cells": 'coord.flags("f", { rows = N, cols = 1 << 16, init = true })',
    "slots": 'coord.buffer("m", { slots = N << 8 })',
    "counters": 'coord.counters("n", { size = N << 8 })',
    "capacity": 'coord.queue("q", { capacity = N << 8 })',
    "tensor": 'coord.tensor("u8", { N, 1 << 24 })',
    "name": 'coord.queue(("n"):rep(math.min(N // 16 + 1, 1 << 24)), { capacity = 1 })',
    "key": 'coord.store:put(("k"):rep(math.min(N // 16 + 1, 1 << 24)), 1)',
    "nesting": 'coord.store:put("k", nested(math.min(N // 512 + 1, 100000)))',
    "stored value": 'coord.store:put("k", repeated(math.min(N // 1024 + 1, 100000)))',
    "items": 'coord.queue("d", { capacity = 1 }):put(doubled(math.min(N // 2048 - 6, 100)))',
}

SCRIPT = """
    local N = coord.args({ n = 0 }).n
    local function nested(depth)
      local value = 1
      for _ = 1, depth do value = { value } end
      return value
    end
    local function repeated(count)
      local list, mebibyte = {}, ("x"):rep(1 << 20)
      for i = 1, count do list[i] = mebibyte end
      return list
    end
    local function doubled(times)
      local value = { 1 }
      for _ = 1, times do value = { value, value } end
      return value
    end
    local function outcome(try)
      local done, problem = pcall(try)
      return done and "done" or tostring(problem)
    end
    return coord.experiment {
      groups = { g = { count = 0, run = function() end } },
      main = function(run) return { %s } end,
    }
"""


@pytest.mark.parametrize("n", [65537, 1 << 38], ids=["just", "far"])
def test_what_is_past_a_limit_is_refused_before_it_is_built(coord, n):
    tries = (f'["{name}"] = outcome(function() {call} end)' for name, call in PAST.items())
    outcomes = coord.run(SCRIPT % ", ".join(tries), f"n={n}", prefix=CAPPED).result
    assert outcomes.keys() == PAST.keys()
    for name, outcome in outcomes.items():
        assert outcome.startswith("limit: ") and "out of memory" not in outcome, (name, outcome)


STAR = """
    return coord.experiment { groups = {
      server = { daemon = true, run = function()
        coord.handle("one", function() return 1 end)
        coord.serve()
      end },
      client = { count = 40, run = function()
        local answer = coord.call("server", "one")
        coord.barrier("all"):wait()
        return answer
      end },
      command = { cmd = { "sh", "-c", "ulimit -n" } },
    } }
"""
LOWER = 'os.execute("prlimit --nofile=32 --pid " .. coord.self().pid) coord.ready() '


def test_coord_raises_its_own_descriptor_limit_and_leaves_a_commands_alone(coord, transport):
    run = coord.run(STAR, "--transport", transport, prefix=["prlimit", "--nofile=32:1024"])
    assert sum(worker["result"] or 0 for worker in run.workers.values()) == 40
    assert run.log("command/0") == "32\n"


def test_a_worker_with_no_descriptor_left_for_a_caller_has_the_limit_named(coord, transport):
    script = STAR.replace("coord.serve()", LOWER + "coord.serve()")
    script = script.replace("count = 40,", 'count = 40, after = "server",')
    script = script.replace("daemon = true,", 'daemon = true, ready = "call",')
    said = coord.run(script, "--transport", transport, status=1).stderr
    assert re.search("server/0 has turned a caller away: .* 32 descriptors .*ulimit -n", said), said


def test_the_collector_keeps_up_with_handles_that_are_opened_and_destroyed(coord):
    script = """
        return coord.experiment { groups = { w = { run = function()
          collectgarbage()
          local before, most = collectgarbage("count"), 0
          for _ = 1, 60000 do
            coord.team():destroy()
            most = math.max(most, collectgarbage("count"))
          end
          return most / before
        end } } }
    """
    assert coord.run(script).workers["w/0"]["result"] < 3
