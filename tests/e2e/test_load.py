"""`coord load`: scripts sent to a live coordinator."""

import json

import pytest

EXPERIMENT = """
    return coord.experiment { groups = { g = { restart = "worker", run = function(w)
      print("up", w.attempt)
      coord.serve()
    end } }, main = function() coord.store:wait("never") end }
"""


class Live:
    def __init__(self, coord, *words):
        self.coord = coord
        self.run = coord.start(EXPERIMENT, *words)
        self.run.expect("up\t0")

    def load(self, source, status=0, file="patch.lua"):
        self.coord.write(source, file)
        return self.coord.command("load", file, "--run-dir", self.run.run_dir, status=status)

    def value(self, expression):
        source = f'local coord = require "coord" return function(run) return {expression} end'
        return json.loads(self.load(source, file="value.lua").stdout or "null")

    def finish(self):
        """The run must still be able to complete."""
        self.load('return function(run) run:finish("well") end', status=None)
        assert self.run.wait(0).result == "well"


@pytest.fixture
def live(coord):
    return Live(coord)


def test_a_loaded_script_replaces_a_policy_and_scales_a_group(coord, transport):
    live = Live(coord, "--transport", transport)
    sent = live.load("""
        local restart = require "coord.restart"
        return function(run)
          run:policy("g", { restart = restart.ignore })
          run:scale("g", 2)
          run:signal("g/0", "KILL")
          return { state = run:wait("g/0")[1].state, size = #run:workers("g") }
        end
    """)
    assert json.loads(sent.stdout) == {"state": "error", "size": 2}
    live.finish()


def test_a_script_that_finishes_the_run_gets_its_answer(live):
    live.load("return function(run) run:finish(7) end")
    assert live.run.wait(0).result == 7


def test_the_sender_gets_every_kind_of_error_and_the_run_goes_on(live):
    for source, words in [
        ("return function(", "patch.lua:1:"),
        ("\nerror('at the top')", "patch.lua:2: at the top"),
        ("return 5", "must return a function(run)"),
        ("", "must return a function(run)"),
        (b"\x1bLua\x54\x00", "takes source"),
        ("return function()\n  error('inside')\nend", "patch.lua:2: inside"),
        (
            "return function(run)\n  run:scale('h', 2)\nend",
            "patch.lua:2: not_found: there is no group 'h'",
        ),
        ("return function()\n  while true do end\nend", "patch.lua:2: it was stopped after"),
        ("local s = 'x' while true do s = s .. s end", "patch.lua:1: it was stopped at 256 MiB"),
    ]:
        sent = live.load(source, status=None)
        assert sent.status != 0
        assert words in sent.stderr
    live.finish()


def test_a_file_as_an_editor_saves_it_loads_and_its_globals_stay_its_own(live):
    sent = live.load(
        b"\xef\xbb\xbf#!/usr/bin/env lua\r\nleak = 1\r\nreturn function() return leak end\r\n"
    )
    assert sent.stdout == "1\n"
    assert live.value("leak") is None


def test_a_script_that_raises_leaves_the_run_as_it_was(live):
    source = """
        local coord = require "coord"
        return function(run)
          run:policy("g", { restart = "never" })
          run:on("worker", function(w) if w.attempt > 0 then print("left", "callback") end end)
          run:scale("g", 3)
          run:start("extra", { like = "g" })
          coord.spawn(function() coord.store:wait("poke") print("left", "task") end)
          coord.store:watch("poke", function() print("left", "watch") end)
          coord.handle("hello", print)
          error("changed my mind")
        end
    """
    assert "changed my mind" in live.load(source, status=1).stderr
    assert [w["name"] for w in live.value("run:workers()")] == ["g/0"]
    live.value('coord.store:put("poke", 1), run:signal("g", "KILL")')
    live.run.expect(r"\[g/0\] up\t1")
    live.value('run:start("extra", { cmd = { "true" } }), coord.handle("hello", print)')
    live.finish()
    assert "left" not in live.run.stdout


def test_what_a_script_leaves_running_cannot_fail_or_freeze_the_run(live, coord):
    live.load("""
        local coord = require "coord"
        return function(run)
          run:on("metric", function() while true do end end)
          coord.store:watch("poke", function() error("in the watch") end)
          coord.spawn(function() coord.store:wait("poke") error("in the task") end)
          coord.handle("double", function(n) return 2 * n end)
        end
    """)
    for _ in range(2):
        live.value('coord.metric("loss", 1), coord.store:put("poke", 1)')
    live.run.expect("is removed: patch.lua:4: it was stopped after")
    live.run.expect("is removed: patch.lua:5: in the watch")
    live.run.expect("task failed: patch.lua:6: in the task")
    assert live.value('coord.call("main", "double", 21)') == 42
    live.finish()
    assert live.run.stderr.count("is removed") == 2


def test_a_loaded_policy_that_fails_gives_way_to_the_declared_one(live):
    live.load("""
        return function(run)
          run:policy("g", { restart = function(failure) return failure.no.such end })
          run:signal("g", "KILL")
        end
    """)
    live.run.expect("the restart policy of 'g' failed: patch.lua:3: .*going back")
    live.run.expect("up\t1")
    live.finish()
