"""A failed run's last screen and result.json name the cause, and then its victims."""

import os
import re
import signal
import sys

from stuck import experiment, line_of, pids, waiters, why


def last_screen(run):
    return run.stderr[run.stderr.index("coord: the run failed") :]


def test_one_ranks_error_is_shown_with_its_traceback_and_one_line_for_the_rest(coord, transport):
    script = experiment("""w = { count = 8, run = function(w)
      local function step()
        error("bad batch")
      end
      coord.barrier("b"):wait()
      if w.rank == 5 then step() end
      coord.barrier("b"):wait()
    end }""")
    run = coord.run(script, "--transport", transport, status=1)
    first, message, inner, outer, rest, last = last_screen(run).splitlines()
    assert re.fullmatch(r"coord: the run failed: w/5 \(host \S+, pid \d+\) raised an error:", first)
    assert message == f"  {line_of(coord, run, 'bad batch')}: bad batch"
    assert "'step'" in inner and line_of(coord, run, "then step()") in outer
    assert re.match("coord: (failed because of it|stopped): w/", rest) and "w/5" not in rest
    assert last.startswith("coord: job failed after")
    cause = run.report["cause"]
    assert (cause["worker"], cause["message"], cause["alike"]) == ("w/5", message.strip(), ["w/5"])
    assert "'step'" in cause["traceback"] and cause["host"] in first
    assert set(run.report["victims"]) <= set(run.workers) - {"w/5"}


def test_an_abort_is_shown_with_the_signals_name_and_the_last_lines(coord):
    code = "import os; [print('line', i, flush=True) for i in range(100)]; os.abort()"
    run = coord.run(
        experiment(f'w = {{ cmd = {{ "{sys.executable}", "-c", "{code}" }} }}'), status=1
    )
    screen = last_screen(run)
    assert "was killed by SIGABRT" in screen and "    line 98\n    line 99\n" in screen
    assert "line 0\n" not in screen
    cause = run.report["cause"]
    assert (cause["signal"], cause["exit_code"], cause["last_lines"][-1]) == (6, None, "line 99")


def test_a_timeout_points_to_the_rank_that_hangs(coord, transport):
    script = experiment("""w = { count = 3, run = function(w)
      local b = coord.barrier("b")
      b:wait()
      if w.rank == 1 then coord.sleep(math.huge) end
      b:wait { timeout = 0.3 }
    end }""")
    run = coord.run(script, "--transport", transport, status=1)
    first = last_screen(run).splitlines()[0]
    assert first.startswith("coord: the run failed: w/1 (host ") and "barrier 'b'" in first
    assert f"it was sleeping, at {line_of(coord, run, 'coord.sleep')}" in first
    assert run.report["cause"]["worker"] == "w/1"
    assert run.report["victims"] and set(run.report["victims"]) <= {"w/0", "w/2"}


def test_a_timeout_is_followed_along_a_chain_of_waits(coord):
    script = experiment("""w = { count = 3, run = function(w)
      coord.barrier("b"):wait()
      if w.rank == 0 then coord.store:wait("k", { from = "w/1", timeout = 0.5 }) end
      if w.rank == 1 then coord.call("w/2", "never") end
      coord.sleep(math.huge)
    end }""")
    run = coord.run(script, status=1)
    assert (run.report["cause"]["worker"], run.report["victims"]) == ("w/2", ["w/0"])


def test_a_timeout_of_mains_points_to_the_worker(coord):
    script = experiment(
        "w = { cmd = { 'sleep', '100' } }",
        "main = function(run) run:wait('w', { timeout = 0.3 }) end,",
    )
    run = coord.run(script, status=1)
    assert (run.report["cause"]["worker"], run.report["victims"]) == ("w/0", ["main"])


def test_main_is_the_cause_when_it_keeps_a_worker_waiting(coord):
    script = experiment(
        """w = { run = function() coord.call("main", "never", nil, { timeout = 0.3 }) end },
        other = { cmd = { "sleep", "100" } }""",
        "main = function(run) run:wait('*') end,",
    )
    run = coord.run(script, status=1)
    assert (run.report["cause"]["worker"], run.report["victims"]) == ("main", ["w/0"])


def test_the_same_error_on_many_ranks_is_shown_once_with_the_ranks(coord):
    script = experiment("""w = { count = 16, run = function(w)
      coord.stopping()
      coord.barrier("b"):wait()
      error("no such file: shard-" .. w.rank)
    end }""")
    run = coord.run(script, status=1)
    assert run.stderr.count("no such file") == 1
    assert "the same on 16 workers: w/0-15" in run.stderr
    assert (
        sorted(run.report["cause"]["alike"]) == sorted(run.workers) and run.report["victims"] == []
    )


def test_commands_that_fail_alike_while_being_stopped_are_counted_in(coord):
    shell = (
        "trap 'echo no device; exit $((COORD_RANK == 3 ? 4 : 3))' TERM; touch up$COORD_RANK; "
        "until [ $COORD_RANK = 0 -a -e up1 -a -e up2 -a -e up3 ]; do sleep 0.05; done 2>/dev/null; "
        "echo no device; exit 3"
    )
    run = coord.run(experiment(f'w = {{ count = 4, cmd = {{ "sh", "-c", "{shell}" }} }}'), status=1)
    assert "the same on 3 workers: w/0, w/1, w/2\n" in run.stderr
    assert "coord: stopped: w/3\n" in run.stderr


def test_other_errors_get_a_line_for_each_kind(coord):
    script = experiment("""w = { count = 4, run = function(w)
      coord.stopping()
      coord.barrier("b"):wait()
      if w.rank > 0 then pcall(coord.sleep, math.huge) end
      error(w.rank == 0 and "first" or "second", 0)
    end }""")
    run = coord.run(script, status=1)
    assert run.report["cause"]["message"] == "first"
    assert "coord: w/1, w/2, w/3 failed too: second\n" in run.stderr


def test_a_killed_server_is_the_cause_although_its_callers_fail_first(coord, transport):
    script = experiment("""server = { run = function()
      coord.handle("get", function() print("taken") io.flush() coord.sleep(math.huge) end)
      coord.serve()
    end },
    client = { count = 3, run = function() coord.call("server", "get") end }""")
    run = coord.start(script, "--transport", transport)
    run.expect("taken", 3)
    os.kill(pids(coord, run)["server/0"], signal.SIGKILL)
    cause = run.wait(1).report["cause"]
    assert (cause["worker"], cause["signal"]) == ("server/0", 9)
    assert (
        last_screen(run).startswith("coord: the run failed: server/0")
        and "failed too" not in run.stderr
    )


def test_a_rank_that_ends_early_is_the_cause_of_those_left_waiting(coord):
    script = experiment(
        """w = { count = 3, run = function(w)
          if w.rank == 0 then return coord.store:wait("go") end
          coord.barrier("b"):wait()
        end }""",
        """main = function()
          coord.handle("go", function() coord.store:put("go", 1) end)
          coord.serve()
        end,""",
    )
    run = coord.start(script)
    why(coord, run, lambda report: len(waiters(report)) == 3)
    coord.spawn("call", "main", "go", "--run-dir", run.run_dir)
    cause = run.wait(1).report["cause"]
    assert (cause["worker"], cause["exit_code"]) == ("w/0", 0)
    assert "completed while others still needed it" in cause["message"] and run.report["victims"]


def test_a_failure_that_was_ignored_is_the_cause_of_one_that_follows(coord):
    script = experiment("""helper = { restart = "ignore", run = function() error("quit", 0) end },
    w = { run = function() coord.store:wait("k", { from = "helper" }) end }""")
    run = coord.run(script, status=1)
    assert (run.report["cause"]["message"], run.report["victims"]) == ("quit", ["w/0"])


def test_an_ignored_failure_is_not_blamed_for_an_unrelated_one(coord):
    script = experiment(
        """helper = { restart = "ignore", cmd = { "false" } }""",
        """main = function(run)
          run:wait("helper")
          run:start("w", { cmd = { "sh", "-c", "exit 3" } })
        end,""",
    )
    run = coord.run(script, status=1)
    assert (run.report["cause"]["worker"], run.report["cause"]["exit_code"]) == ("w/0", 3)
    assert "helper" not in last_screen(run)
