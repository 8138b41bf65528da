"""What a worker's process is given, and when a run counts as over."""

import json
import os
import sys

from harness import COORD

REPORT = """
import json, os, sys
print(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(),
                  "stdin": sys.stdin.read(), "descriptors": sorted(os.listdir("/proc/self/fd"))}))
"""


def test_a_command_gets_its_words_its_environment_and_nothing_else(coord):
    coord.write(REPORT, "job/report.py")
    script = coord.write(
        f"""
        return require("coord").experiment {{ groups = {{ g = {{
          count = 2, probe = false,
          cmd = {{ "{sys.executable}", "report.py", "two words", "", "$HOME;*", 3, "é" }},
          env = {{ SET = "a b=c", NUMBER = 4, CHANGED = "new", REMOVED = false }},
        }} }} }}
        """,
        "job/experiment.lua",
    )
    run = coord.run(script, env={"KEPT": "1", "CHANGED": "old", "REMOVED": "1", "COORD_RANK": "9"})
    seen = json.loads(run.log("g/1"))
    assert seen["argv"] == ["two words", "", "$HOME;*", "3", "é"]
    assert seen["cwd"] == seen["env"]["PWD"] == str(script.parent)
    assert seen["stdin"] == "" and seen["descriptors"] == ["0", "1", "2", "3"]
    expected = {"SET": "a b=c", "NUMBER": "4", "CHANGED": "new", "KEPT": "1", "REMOVED": None}
    expected |= {"COORD_NAME": "g/1", "COORD_GROUP": "g", "COORD_RANK": "1", "COORD_SIZE": "2"}
    expected |= {"COORD_ATTEMPT": "0", "COORD_RUN_DIR": str(run.run_dir)}
    assert {name: seen["env"].get(name) for name in expected} == expected


def test_a_lua_worker_sees_its_config_environment_and_folder(coord):
    coord.write("found", "data/input.txt")
    run = coord.run("""
        return coord.experiment { groups = { g = {
          count = 2, cwd = "data", env = { MODE = "test" },
          config = { rate = 0.5, sizes = { 1, 2 }, off = false, long = ("x"):rep(100000) },
          run = function(w)
            assert(coord.self() == w and #w.config.long == 100000)
            w.config.long = nil
            return { w.name, w.group, w.rank, w.size, w.local_rank, w.attempt, w.run_dir, w.config,
              os.getenv("MODE"), io.open("input.txt"):read("a") }
          end,
        } } }
    """)
    config = {"rate": 0.5, "sizes": [1, 2], "off": False}
    expected = ["g/1", "g", 1, 2, 1, 0, str(run.run_dir), config, "test", "found"]
    assert run.workers["g/1"]["result"] == expected


def test_a_program_is_looked_for_on_the_workers_own_path_and_in_its_folder(coord):
    coord.write("#!/bin/sh\necho ran", "tools/mine").chmod(0o755)
    run = coord.run("""
        return coord.experiment { groups = {
          a = { cmd = { "mine" }, env = { PATH = "tools" } },
          b = { cmd = { "./mine" }, cwd = "tools" },
        } }
    """)
    assert run.log("a/0") == run.log("b/0") == "ran\n"


def test_a_program_that_cannot_be_executed_is_explained(coord):
    for content, words in [
        (b"#!/bin/sh\r\necho ran\r\n", "CRLF"),
        (b"#!/no/such/python\n", "/no/such/python"),
        (b"echo ran\n", "#!"),
    ]:
        coord.write(content, "job").chmod(0o755)
        script = "\nreturn coord.experiment { groups = { g = { cmd = { './job' } } } }"
        message = coord.run(script, status=1).report["cause"]["message"]
        assert "./job" in message and words in message


def test_a_worker_starts_with_no_signal_blocked_or_ignored(coord):
    run = coord.run(
        """
        return coord.experiment { groups = { g = {
          cmd = { "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status" } } } }
        """,
        prefix=["env", "--ignore-signal=CHLD,PIPE,INT", "--block-signal=TERM"],
    )
    masks = [int(line.split()[1], 16) for line in run.log("g/0").splitlines()]
    assert [mask & 0x7FFFFFFF for mask in masks] == [0, 0]


def test_a_command_that_raises_before_it_attaches_fails_the_run_with_its_traceback(coord):
    coord.write("def load():\n    raise KeyError('no such dataset')\nload()", "train.py")
    run = coord.run(
        f"""
        return coord.experiment {{ groups = {{
          trainer = {{ cmd = {{ "{sys.executable}", "train.py" }} }},
          other = {{ run = function() coord.barrier("all", {{ members = "*" }}):wait() end }},
        }} }}
        """,
        status=1,
    )
    cause = run.report["cause"]
    assert (cause["worker"], cause["exit_code"]) == ("trainer/0", 1)
    summary = run.stderr[run.stderr.index("coord: ") :]
    assert "line 2, in load" in summary and "KeyError: 'no such dataset'" in summary


def test_daemons_serve_until_the_last_worker_ends_and_are_then_stopped(coord):
    run = coord.run("""
        return coord.experiment {
          groups = {
            server = { daemon = true, run = function()
              coord.handle("double", function(n) return 2 * n end)
              coord.serve()
              return "served"
            end },
            idler = { daemon = true, cmd = { "sleep", "1000" } },
            learner = { count = 3, run = function(w)
              if w.rank == 0 then
                coord.store:wait("the others have ended")
                return coord.call("server/0", "double", 21)
              end
            end },
          },
          main = function(run)
            run:wait { "learner/1", "learner/2" }
            coord.store:put("the others have ended", true)
          end,
        }
    """)
    workers = run.workers
    assert run.report["status"] == "completed" and workers["learner/0"]["result"] == 42
    assert workers["server/0"]["state"] == workers["idler/0"]["state"] == "interrupted"


def test_a_worker_can_start_a_run_of_its_own(coord):
    coord.write(
        """return require("coord").experiment { groups = {
          inner = { run = function(w) print(w.name) end } } }""",
        "inner.lua",
    )
    run = coord.run(
        """
        return coord.experiment { groups = {
          outer = { cmd = { "coord", "run", "inner.lua" } } } }
        """,
        env={"PATH": f"{COORD.parent}:{os.environ['PATH']}"},
    )
    assert run.stdout == "[outer/0] [inner/0] inner/0\n"
