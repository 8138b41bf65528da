"""`hung_after` and stalls, in virtual time."""

import pytest
from simulating import events, group, simulate

STEPS = """
    local step = coord.barrier("step")
    for i = 1, 6 do
      %s
      step:wait()
    end
"""


def test_the_worker_that_keeps_others_waiting_fails_as_hung_with_its_stack(coord):
    body = STEPS % "coord.sleep(w.rank == 1 and i == 3 and 1e6 or 1)"
    run = simulate(coord, group(body, 3, "hung_after = 100"), status=1)
    cause = run.report["cause"]
    assert (cause["worker"], cause["reason"]) == ("w/1", "hung")
    assert "w/0 waited" in cause["message"] and "barrier 'step'" in cause["message"]
    assert "experiment.lua:" in cause["traceback"]
    assert 102 < run.report["seconds"] < 106


def test_the_restart_policy_applies(coord):
    body = "if w.attempt == 0 then coord.progress() coord.sleep(1e6) end return w.attempt"
    policy = "function(failure) return failure.reason == 'hung' and 'worker' or 'never' end"
    run = simulate(coord, group(body, 1, f"hung_after = 10, restart = {policy}"))
    assert run.workers["w/0"]["result"] == 1


def test_the_end_of_a_chain_of_waits_is_blamed_and_not_its_middle(coord):
    body = """coord.progress()
        if w.rank == 2 then coord.sleep(1e6) end
        coord.sleep(w.rank * 5)
        coord.store:wait("never", { from = "w/" .. w.rank + 1 })"""
    run = simulate(coord, group(body, 3, "hung_after = 20"), status=1)
    assert run.report["cause"]["worker"] == "w/2"
    assert [name for name, w in run.workers.items() if w["state"] == "error"] == ["w/2"]


def test_a_group_with_no_progress_fails_as_a_whole(coord):
    run = simulate(coord, group("coord.progress() coord.sleep(1e6)", 3, "hung_after = 9"), status=1)
    assert "hung with its whole group: none of 3 workers" in run.report["cause"]["message"]


@pytest.mark.parametrize(
    "pause",
    [
        "coord.sleep(9)",
        "coord.sleep(i == 1 and w.rank * 50 or 1)",
        "for _ = 1, w.rank == 1 and 40 or 0 do coord.sleep(5) coord.progress() end",
        "for _ = 1, w.rank == 1 and 40 or 0 do coord.sleep(5) coord.metric('loss', 1) end",
    ],
    ids=["all are slow", "a slow start", "progress", "metrics"],
)
def test_nobody_is_hung(coord, pause):
    run = simulate(coord, group(STEPS % pause, 3, "hung_after = 10", "stall_after = 120,"))
    assert not events(run, "stall")


def test_a_wait_becomes_a_stall_once_the_progress_that_excused_it_has_ended(coord):
    pause = "if w.rank == 1 and i == 1 then for _ = 1, 20 do coord.sleep(5) coord.progress() end"
    listen = "main = function(run) run:on('stall', function() run:finish(coord.now()) end) end"
    body = STEPS % f"{pause} coord.sleep(1000) end"
    assert 130 <= simulate(coord, group(body, 2, "", f"stall_after = 30, {listen}")).result < 133


def test_a_group_that_waits_for_input_is_not_hung_while_its_producer_shows_progress(coord):
    script = """
        return coord.experiment { groups = {
          consumer = { hung_after = 10, run = function()
            coord.progress()
            return coord.queue("q", { capacity = 1 }):get()
          end },
          producer = { run = function()
            for _ = 1, 20 do coord.sleep(4) coord.progress() end
            coord.queue("q"):put("late")
          end },
        } }"""
    assert simulate(coord, script).workers["consumer/0"]["result"] == "late"


def test_a_server_is_not_hung_while_its_clients_show_progress(coord):
    script = """
        return coord.experiment { groups = {
          server = { hung_after = 10, daemon = true, run = function()
            coord.progress()
            coord.serve()
          end },
          client = { run = function() for _ = 1, 20 do coord.sleep(4) coord.progress() end end },
        } }"""
    assert simulate(coord, script).report["status"] == "completed"


def test_an_outage_shorter_than_lost_after_makes_nobody_hung(coord):
    fields = "hung_after = 5, placement = 'spread'"
    cut = 'sim.fault { kind = "partition", host = "host1", at = 3, seconds = 20 }'
    run = simulate(coord, f" {cut}\n" + group(STEPS % "coord.sleep(1)", 2, fields), "--hosts", 2)
    assert run.report["seconds"] > 20


def test_a_paused_group_is_not_hung(coord):
    script = """
        local hooks = { poll = function() coord.sleep(1) return 1, 1 end }
        return coord.experiment { groups = { w = { hung_after = 10, worker = hooks } },
          main = function(run)
            coord.sleep(5)
            run:control("w", "pause")
            coord.sleep(100)
            run:control("w", "start")
            coord.sleep(30)
            run:finish(run:workers("w")[1].state)
          end }"""
    assert simulate(coord, script).result == "running"
