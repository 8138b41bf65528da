"""Faults, hangs and bounds."""

import signal

import pytest
from simulating import events, group, simulate

STEPS = """
    local step = coord.barrier("step")
    while step:wait() < 100 do coord.sleep(1) end"""
SPREAD = ["--hosts", 3, "--cpus", 1]


def scheduled(fault, fields='restart = "worker", cpus = 1'):
    return f"\nsim.fault {{ {fault} }}" + group(STEPS, 3, fields)


def test_a_scheduled_kill_is_blamed(coord):
    script = scheduled('kind = "kill", at = 10.5, worker = "w/1"', "")
    run = simulate(coord, script, *SPREAD, status=1)
    assert (run.report["cause"]["worker"], run.report["cause"]["signal"]) == ("w/1", 9)
    assert events(run, "fault")[0]["time"] == pytest.approx(10.5, abs=1e-4)
    assert "coord sim experiment.lua --hosts 3 --cpus 1 --seed 1" in run.stderr


@pytest.mark.parametrize(
    "fault",
    ['kind = "stall", worker = "w/1"', 'kind = "partition", host = "host2"', 'kind = "delay"'],
)
def test_a_short_fault_costs_time_and_nothing_else(coord, fault):
    run = simulate(coord, scheduled(fault + ", at = 10.5, seconds = 20"), *SPREAD)
    assert run.report["seconds"] == pytest.approx(118.5, abs=0.2) and not events(run, "restart")


@pytest.mark.parametrize("fault", ['kind = "crash"', 'kind = "partition", seconds = 50'])
def test_a_new_host_takes_a_lost_ones_place(coord, fault):
    script = scheduled(fault + ', at = 10, host = "host1"')
    run = simulate(coord, script, *SPREAD, "--replace-after", 100)
    lost, joined = events(run, "host")[3:]
    assert (lost["host"], lost["state"], joined["host"]) == ("host1", "lost", "host3")
    assert 37 <= lost["time"] <= 44 and joined["time"] == pytest.approx(lost["time"] + 100, abs=0.1)
    assert (run.workers["w/1"]["host"], run.workers["w/1"]["attempt"]) == ("host3", 1)


def test_with_no_new_host_the_run_hangs_and_says_why(coord):
    script = scheduled('kind = "crash", at = 10, worker = "w/2"')
    run = simulate(coord, script, *SPREAD, "--replace-after", "never", status=1)
    assert "hangs" in run.report["cause"]["message"] and "a host" in run.report["cause"]["message"]


def test_a_worker_can_cause_a_fault_and_coord_run_ignores_it(coord):
    script = group('sim.fault { kind = "kill", worker = w.name } return sim.active')
    assert simulate(coord, script, status=1).report["cause"]["signal"] == 9
    real = coord.run(coord.folder / "experiment.lua")
    assert real.workers["w/0"]["result"] is False


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ('kind = "kil"', 2, "did you mean 'kill'"),
        ('kind = "kill", wroker = "w/0"', 2, "did you mean 'worker'"),
        ('kind = "stall", seconds = -1', 2, "from 0 to"),
        ('kind = "kill", worker = "w/9"', 1, "no such worker"),
        ('kind = "crash", host = "host7"', 1, "host0 to host2"),
        ('kind = "crash", host = "host0"', 1, "the coordinator is there"),
    ],
)
def test_a_wrong_scheduled_fault_is_named(coord, fault, status, words):
    assert words in simulate(coord, scheduled(fault), *SPREAD, status=status).stderr


def test_faults_come_at_their_rate(coord):
    script = group("coord.sleep(36000)", 10)
    run = simulate(coord, script, "--faults", "stall=2/h", "--fault-time", 1)
    assert 150 < len(events(run, "fault")) < 250
    assert len({fault["worker"] for fault in events(run, "fault")}) == 10


def test_a_hang_is_reported_with_who_waits_for_what(coord):
    body = 'if w.rank == 0 then coord.barrier("b"):wait() else coord.store:wait("never") end'
    message = simulate(coord, group(body, 2), status=1).report["cause"]["message"]
    assert all(words in message for words in ("hangs", "barrier 'b'", "'never'", "experiment.lua:"))


@pytest.mark.parametrize(
    "script",
    [
        group('pcall(coord.store.wait, coord.store, "k", { timeout = 5000 })'),
        group(
            "assert(w.attempt > 0)", 1, 'restart = function() return "worker", { delay = 5000 } end'
        ),
        '\nsim.fault { kind = "kill", at = 5000 }'
        + group('if w.attempt == 0 then coord.store:wait("k") end', 1, 'restart = "worker"'),
        group(
            'coord.store:wait("k")',
            rest="""stall_after = 5000,
            main = function(run) run:on("stall", function() coord.store:put("k", 1) end) end""",
        ),
    ],
    ids=["timeout", "restart delay", "scheduled fault", "stall listener"],
)
def test_a_long_quiet_is_no_hang_if_something_is_due(coord, script):
    assert simulate(coord, script).report["seconds"] >= 5000


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (group("while true do coord.sleep(1) end"), ["--max-time", "2h"]),
        (group('while true do coord.store:add("k", 1) end'), ["--max-events", 20000]),
        (
            group("while true do pcall(function() while true do end end) end", 5),
            ["--max-busy", 0.2],
        ),
        (group("", rest="main = function() while true do end end"), ["--max-busy", 0.2]),
    ],
    ids=["time", "events", "busy workers", "busy main"],
)
def test_a_run_that_never_ends_meets_a_bound(coord, script, words):
    message = simulate(coord, script, *words, status=1).report["cause"]["message"]
    assert f"the bound is {words[0]}" in message
    assert words[0] != "--max-busy" or "without waiting (experiment.lua:" in message


def test_a_top_level_that_never_ends_meets_the_bound(coord):
    run = simulate(coord, "\nwhile true do end", "--max-busy", 0.2, status=1)
    assert "without waiting (experiment.lua:2)" in run.stderr


def test_ctrl_c_stops_a_simulation_cleanly(coord):
    script = 'local coord = require "coord"' + group(
        'print("up") while true do coord.sleep(1e-3) end'
    )
    run_dir = coord.folder / "run"
    run = coord.spawn("sim", coord.write(script), "--run-dir", run_dir, run_dir=run_dir)
    run.expect("up")
    run.send(signal.SIGINT)
    assert run.wait(130).report["status"] == "interrupted"
