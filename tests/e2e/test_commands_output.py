"""What the commands print: it is written or they fail, and no name controls the terminal."""

import json
import re
import signal

import pytest
from stuck import ask

CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|^forged", re.MULTILINE)
NAMES = r"""
    local name = "a\27]0;title\7\r\u{9b}2J\nforged"
    local args = coord.args { fail = false, label = name }
    local function work(w)
      coord.metric(name, 1)
      coord.handle("echo", function() return { [name] = name } end)
      coord.handle("raise", function() error(name) end)
      print("hello")
      assert(not args.fail, name)
      if w.rank == 0 then coord.barrier(name):wait() end
      coord.serve()
    end
    return coord.experiment {
      name = name,
      stall_after = 0.1,
      groups = { g = { count = 2, run = work } },
      main = function() coord.queue(name .. "s", { capacity = 1 }) end,
    }
"""
READING = ["status", "status --json", "why", "why --json", "top", "top --json", "logs"]
CALLING = ["call g/1 echo", "ctl echo g/1", "ctl echo g/1 --json", "load load.lua"]


@pytest.fixture
def stuck(coord):
    coord.write("return function(run) return run.name end", "load.lua")
    run = coord.start(NAMES, "--verbose", "--trace")
    run.expect("hello", 2)
    run.expect("may be stuck")
    return run


def assert_plain(process):
    text = process.stdout + process.stderr
    assert text and not CONTROLS.search(text), process


def test_a_live_runs_names_are_shown_as_text(coord, stuck):
    for words in READING + CALLING:
        assert_plain(ask(coord, stuck, *words.split()))
    for words in "call g/1 raise", "ctl raise g/1":
        assert_plain(ask(coord, stuck, *words.split(), status=1))
    (name,) = json.loads(ask(coord, stuck, "call", "g/1", "echo").stdout)
    assert name == "a\x1b]0;title\a\r\x9b2J\nforged"
    web = coord.spawn("web", "--run-dir", stuck.run_dir)
    web.expect("until Ctrl-C")
    web.send(signal.SIGINT)
    assert_plain(web.wait(130))
    assert_plain(ask(coord, stuck, "stop"))
    assert_plain(stuck.wait(143))


def test_a_failures_names_are_shown_as_text(coord):
    run = coord.run(NAMES, "fail=true", status=1)
    assert_plain(run)
    for words in READING:
        assert_plain(ask(coord, run, *words.split()))
    for words, status in [
        ("check experiment.lua", 0),
        ("check experiment.lua \x1b[2J=1", 2),
        ("sim experiment.lua fail=true", 1),
        ("sim experiment.lua fail=true --seeds 2", 1),
    ]:
        assert_plain(coord.command(*words.split(), status=status))


def test_output_that_cannot_be_written_fails_the_command(coord, stuck):
    attaching = [*READING, *CALLING, "logs -f", "report", "report -o -", "web", "stop", *READING]
    coord.write("return require('coord').experiment {}", "empty.lua")
    alone = ["--version", "--help", "run --help", "check empty.lua", "sim empty.lua --seeds 1"]
    with open("/dev/full", "wb") as full:
        for words in attaching + alone:
            where = [] if words in alone else ["--run-dir", stuck.run_dir]
            failed = coord.command(*words.split(), *where, stdout=full, status=1)
            assert "cannot be written: No space left on device" in failed.stderr
