"""Calls with `more` are held back no longer than the manual says."""

import pytest
from stuck import experiment

# Each of these waits for a file outside coord, where no link moves.
FILES = """
local function touch(name)
  assert(io.open(coord.self().run_dir .. "/" .. name, "w")):close()
end
local function compute_until(name)
  local deadline = os.time() + 60
  while not io.open(coord.self().run_dir .. "/" .. name) do
    assert(os.time() < deadline, "it never came: " .. name)
  end
end
local batch = { async = true, more = true }
"""

pytestmark = pytest.mark.parametrize("transport", ["auto", "tls"])


def test_a_call_without_it_sends_what_was_held_for_any_worker(coord, transport):
    groups = """
      server = { count = 2, daemon = true, run = function()
        coord.handle("touch", touch)
        coord.serve()
      end },
      client = { run = function()
        coord.call_all("server", "touch", "linked")
        local held = coord.call("server/0", "touch", "held", batch)
        local last = coord.call("server/1", "touch", "last", { async = true })
        compute_until "held"
        compute_until "last"
        held:wait()
        last:wait()
        return "done"
      end }"""
    run = coord.run(FILES + experiment(groups), "--transport", transport)
    assert run.workers["client/0"]["result"] == "done"


def test_a_reply_to_a_call_without_it_is_not_held_behind_a_batch(coord, transport):
    groups = """
      server = { run = function()
        coord.handle("echo", function(number) return number end)
        coord.handle("compute", function() compute_until "answered" end)
        coord.store:wait "finished"
      end },
      client = { run = function()
        coord.call("server", "echo", 0)
        local first = coord.call("server", "echo", 1, batch)
        local second = coord.call("server", "echo", 2, batch)
        local sum = first:wait() + second:wait()
        local third = coord.call("server", "echo", 3, { async = true })
        local computing = coord.call("server", "compute", nil, batch)
        sum = sum + third:wait()
        touch "answered"
        computing:wait()
        coord.store:put("finished", true)
        return sum
      end }"""
    run = coord.run(FILES + experiment(groups), "--transport", transport)
    assert run.workers["client/0"]["result"] == 6


def test_what_is_held_is_sent_before_its_caller_ends(coord, transport):
    groups = """
      server = { run = function()
        local seen = coord.future()
        coord.handle("note", function(text) return text == "last" and seen:resolve(text) end)
        return seen:wait()
      end },
      client = { run = function()
        coord.call("server", "note", "first")
        coord.call("server", "note", "last", batch)
      end }"""
    run = coord.run(FILES + experiment(groups), "--transport", transport)
    assert run.workers["server/0"]["result"] == "last"
