"""Ctrl-C, SIGTERM and SIGHUP: the notice, the grace, and what a second signal does."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import ended, until

WAITERS = """
    return coord.experiment {
      groups = {
        lua = { count = 2, run = function() print("up") coord.store:wait("never") end },
        shell = { cmd = { "sh", "-c", "echo up; exec sleep 1000" } },
      },
      main = function(run) return run:wait("lua") and "not stopped" end,
    }
"""
STUBBORN = """
    local args = coord.args { grace = 1000.0 }
    return coord.experiment { grace = args.grace, groups = { g = { cmd = { "sh", "-c", [[
      trap 'echo told' TERM; echo up $$; while :; do sleep 0.05; done ]] } } } }
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_terminals_group_stops_a_run_cleanly(coord, number, transport):
    prefix = ["env", "--default-signal"]
    run = coord.start(WAITERS, "--transport", transport, prefix=prefix, start_new_session=True)
    run.expect("up$", 3)
    os.killpg(run.pid, number)
    report = run.wait(128 + number).report
    assert (report["status"], report["cause"]) == ("interrupted", None)
    assert {worker["state"] for worker in report["workers"]} == {"interrupted"}
    assert run.stderr.count("\n") == 2 and number.name in run.stderr


def test_under_nohup_a_hangup_changes_nothing(coord):
    run = coord.start(
        """
        return coord.experiment {
          groups = { g = { run = function()
            print("up")
            coord.store:wait("go")
            return coord.stopping()
          end } },
          main = function() coord.handle("go", function() coord.store:put("go", true) end) end,
        }
        """,
        prefix=["nohup"],
        start_new_session=True,
    )
    run.expect("up$")
    os.killpg(run.pid, signal.SIGHUP)
    coord.command("call", "main", "go", "--run-dir", run.run_dir, status=None)
    assert run.wait(0).workers["g/0"]["result"] is False


def test_everything_works_during_the_notice_and_a_run_that_ends_in_it_does_not_wait(coord):
    run = coord.start("""
        return coord.experiment {
          notice = 1000,
          groups = { g = { count = 2, run = function(w)
            print("up")
            while not coord.stopping() do coord.sleep(0.01) end
            coord.barrier("checkpoint"):wait()
            coord.store:put("saved/" .. w.rank, true, { durable = true })
            return "saved"
          end } },
          main = function(run) return { run:wait("g")[2].result, coord.stopping() } end,
        }
    """)
    run.expect("up$", 2)
    run.send(signal.SIGTERM)
    assert run.wait(143).result == ["saved", True]


def test_after_the_notice_waits_raise_stopped(coord):
    run = coord.start("""
        local function wait()
          print("up")
          local _, problem = pcall(coord.store.wait, coord.store, "never")
          return problem.code
        end
        return coord.experiment { notice = 0.3, groups = { g = { run = wait } }, main = wait }
    """)
    run.expect("up$", 2)
    sent = time.monotonic()
    run.send(signal.SIGINT)
    assert run.wait(130).result == run.workers["g/0"]["result"] == "stopped"
    assert time.monotonic() - sent >= 0.3


def test_a_slow_checkpoint_is_waited_for(coord):
    run = coord.start("""
        return coord.experiment { grace = 1000, groups = {
          shell = { cmd = { "sh", "-c", [[
            trap 'sleep 1.3; echo saved; exit' TERM; echo up; while :; do sleep 0.05; done ]] } },
          lua = { run = function()
            print("up")
            pcall(coord.sleep, math.huge)
            local began = coord.now()
            while coord.now() < began + 1.3 do os.execute("sleep 0.1") end
            print("saved")
          end },
        } }
    """)
    run.expect("up$", 2)
    run.send(signal.SIGTERM)
    assert run.wait(143).stdout.count("saved") == 2 and "killed" not in run.stderr


def test_a_worker_that_ignores_sigterm_dies_at_the_end_of_the_grace(coord):
    run = coord.start(STUBBORN, "grace=0.5")
    run.expect("up")
    sent = time.monotonic()
    run.send(signal.SIGTERM)
    worker = run.wait(143).workers["g/0"]
    assert time.monotonic() - sent >= 0.5 and "grace" in run.stderr
    assert (worker["state"], worker["signal"]) == ("interrupted", 9)


def test_a_suspended_worker_is_woken_to_take_its_sigterm(coord):
    run = coord.start(STUBBORN)
    pid = int(run.expect(r"up (\d+)")[0])
    os.kill(pid, signal.SIGSTOP)
    until(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text())
    run.send(signal.SIGTERM)
    run.expect("told")


def test_a_second_sigterm_waits_and_a_second_ctrl_c_kills(coord):
    run = coord.start(STUBBORN)
    (pid,) = run.expect(r"up (\d+)")
    run.send(signal.SIGINT)
    run.expect("told")
    run.send(signal.SIGTERM)
    until(lambda: "SIGTERM" in (run.run_dir / "events.jsonl").read_text())
    assert "stopping" in coord.command("status", "--run-dir", run.run_dir).stdout
    assert not ended(int(pid), timeout=0)
    run.send(signal.SIGINT)
    assert run.wait(130).workers["g/0"]["signal"] == 9


def test_a_worker_that_never_asks_about_a_stop_has_the_whole_grace(coord):
    run = coord.start("""
        local function save()
          print("up")
          repeat until io.open("told")
          return "saved"
        end
        return coord.experiment { grace = 1000, main = save, groups = { one = { run = save } } }
    """)
    run.expect("up$", 2)
    run.send(signal.SIGTERM)
    run.expect("waiting for .*one/0.* to end, with a grace of 1000 s")
    (coord.folder / "told").touch()
    results = [worker["result"] for worker in run.wait(143).report["workers"]]
    assert results + [run.result] == ["saved"] * 2


def test_a_stop_says_whom_it_waits_for_and_a_second_ctrl_c_ends_them(coord):
    run = coord.start("""
        local function spin() print("up") while true do end end
        return coord.experiment { grace = 1000, groups = { g = { run = spin } }, main = spin }
    """)
    run.expect("up$", 2)
    run.send(signal.SIGINT)
    run.expect("waiting for g/0, main to end.*a second Ctrl-C kills")
    run.send(signal.SIGINT)
    assert run.wait(130).report["status"] == "interrupted"


def test_a_stop_that_no_signal_began_speaks_of_no_second_one(coord):
    run = coord.start("""
        local function spin() coord.ready() while true do end end
        return coord.experiment { grace = 1000, groups = { g = { run = spin, ready = "call" } },
          main = function(run) run:wait("g", { ready = true }) run:stop("g") end }
    """)
    run.expect("waiting for g/0 to end, with a grace of 1000 s$")


def test_ctrl_c_ends_a_top_level_that_never_returns(coord):
    run = coord.start("\nprint('up') while true do end", prefix=["env", "--default-signal"])
    run.expect("up$")
    run.send(signal.SIGINT)
    run.wait(-signal.SIGINT)
    assert not run.run_dir.exists()


def test_ctrl_c_at_any_moment_of_the_start_is_clean(coord):
    for step in range(8):
        run = coord.start(WAITERS)
        until(run.run_dir.exists)
        time.sleep(step * 0.002)
        run.send(signal.SIGINT)
        assert {worker["state"] for worker in run.wait(130).report["workers"]} == {"interrupted"}


@pytest.mark.parametrize(
    "stop", ['run:stop("g")', 'run:scale("g", 0)', 'run:restart("g")', "run:finish()"]
)
def test_a_worker_that_has_only_just_asked_about_a_stop_has_its_notice(coord, stop):
    """`main` hears from the worker through the store before the coordinator reads its reports."""
    source = """
        local function work(w)
          if w.attempt > 0 then return end
          for i = 1, 3000 do coord.metric("loss", i) end
          coord.stopping()
          coord.store:put("asked", true)
          while not coord.stopping() do coord.sleep(0.001) end
          coord.sleep(0.01)
          print("saved")
        end
        return coord.experiment {
          groups = { g = { run = work } },
          main = function(run) coord.store:wait("asked") STOP end,
        }
    """
    assert "saved" in coord.run(source.replace("STOP", stop)).stdout
