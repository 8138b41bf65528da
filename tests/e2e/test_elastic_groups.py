"""`coord exec --elastic` and `restart = "elastic"`: how such a group is restarted, and ends."""

import os
import signal

import pytest
from test_torch_groups import CLEAN, SHOW, environment, execute

WAIT = 'echo "$RANK#$COORD_ATTEMPT is $$"; until [ -e go ]; do sleep 0.02; done'


def send(run, rank, attempt, number=signal.SIGKILL):
    os.kill(int(run.expect(rf"{rank}#{attempt} is (\d+)$")[0]), number)


def test_a_rank_gets_its_numbers_and_no_world_to_join(coord):
    gpus = {"CUDA_VISIBLE_DEVICES": "4,6"}
    run = execute(coord, "--elastic", "-n", 2, *SHOW, prefix=CLEAN[:5], env=gpus).wait(0)
    seen = environment(run, "rank/1")
    expected = gpus | {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "MASTER_PORT": None}
    expected |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    assert {name: seen.get(name) for name in expected} == expected


def test_a_rank_is_replaced_alone_and_past_the_budget_the_rest_complete(coord):
    run = execute(coord, "--elastic", "-n", 3, "--max-restarts", 1, "sh", "-c", WAIT)
    send(run, 1, 0)
    run.expect("1#1 is")
    send(run, 2, 0)
    run.expect("used up its max_restarts of 1; the run goes on without it")
    coord.write("", "go")
    assert "lost on the way, and not replaced: rank/2" in run.wait(0).stderr
    ends = [(worker["state"], worker["attempt"]) for worker in run.workers.values()]
    assert ends == [("completed", 0), ("completed", 1), ("error", 0)]


def test_the_run_fails_with_its_last_rank_and_blames_the_first(coord):
    run = execute(coord, "--elastic", "-n", 2, "sh", "-c", WAIT)
    send(run, 1, 0, signal.SIGTERM)
    run.expect("goes on without it")
    send(run, 0, 0)
    assert run.wait(128 + signal.SIGTERM).report["cause"]["worker"] == "rank/1"


def test_a_frozen_rank_does_not_hold_up_the_end_and_a_busy_one_may_finish(coord):
    saving = "; if [ $RANK = 0 ]; then until [ -e saved ]; do sleep 0.02; done; fi"
    run = execute(coord, "--elastic", "-n", 3, "sh", "-c", WAIT + saving)
    send(run, 2, 0, signal.SIGSTOP)
    coord.write("", "go")
    run.expect("rank/2 .* was still stopped by a signal")
    coord.write("", "saved")
    assert [w["state"] for w in run.wait(0).workers.values()] == ["completed"] * 2 + ["error"]


def test_a_worker_that_waits_for_a_host_does_not_hold_up_the_end(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = {
          count = 2, restart = "elastic", cmd = { "true" },
          placement = function(w, hosts) return w.rank == 0 and hosts[1] or nil end,
        } } }
    """)
    assert [worker["state"] for worker in run.workers.values()] == ["completed", "interrupted"]


def team(mishap, fields=""):
    """Three members, of which two are needed. `mishap` is run in each step of a first attempt."""
    return f"""
        return coord.experiment {{ groups = {{ g = {{
          count = 3, restart = "elastic", {fields}
          run = function(w)
            local team = coord.team("g", {{ elastic = true, min_size = 2, step_timeout = 0.3 }})
            local state, step = coord.tensor("f32", {{ 1 }}), 0
            while not coord.stopping() do
              step = team:begin(state)
              coord.progress()
              if w.attempt == 0 then {mishap} end
              coord.sleep(0.005)
              team:commit()
            end
            return step
          end,
        }} }} }}
    """


def test_a_survivor_that_is_left_with_too_few_is_a_victim_of_the_first_loss(coord):
    mishap = "if w.rank > 0 and step >= 15 - 5 * w.rank then os.exit(10 + w.rank) end"
    report = coord.run(team(mishap, "max_restarts = 0,"), status=1).report
    assert (report["cause"]["worker"], report["cause"]["exit_code"]) == ("g/2", 12)
    assert report["victims"] == ["g/0"]


def test_a_member_that_hangs_and_is_dropped_is_replaced_and_a_stop_ends_all_at_one_step(coord):
    mishap = """
        if w.rank == 2 and step >= 5 then coord.sleep(1000) end
        if step > 5 and team.size == 3 and w.rank == 0 then print("whole again") end"""
    run = coord.start(team(mishap, "hung_after = 1,"))
    run.expect("g/2 .* hung: its group has gone on without it")
    run.expect("whole again")
    run.send(signal.SIGTERM)
    steps = [worker["result"] for worker in run.wait(143).workers.values()]
    assert steps == [steps[0]] * 3 and steps[0] > 5


def test_a_member_that_completes_early_does_not_hide_the_loss_of_the_rest(coord):
    mishap = """
        if w.rank == 2 and step == 2 then return end
        if step == 5 then os.exit(7) end"""
    for budget in 0, 3:
        report = coord.run(team(mishap, f"max_restarts = {budget},"), status=1).report
        assert report["cause"]["worker"] != "g/2" and report["cause"]["exit_code"] == 7


@pytest.mark.parametrize("policy", ['"elastic", max_restarts = 0', '"elastic"', '"worker"'])
def test_an_error_after_the_last_step_fails_the_run(coord, policy):
    script = f"""
        return coord.experiment {{ groups = {{ g = {{ count = 2, restart = {policy},
          run = function(w)
            local team = coord.team("g", {{ elastic = true }})
            while team:begin() < 3 do team:commit() end
            assert(w.rank > 0, "the disk is full")
          end }} }} }}
    """
    cause = coord.run(script, status=1).report["cause"]
    assert cause["worker"] == "g/0" and "the disk is full" in cause["message"]


@pytest.mark.parametrize("budget", [0, 1])
def test_a_member_that_is_killed_after_the_last_step_is_named(coord, budget):
    script = f"""
        return coord.experiment {{ groups = {{ g = {{
          count = 2, restart = "elastic", max_restarts = {budget},
          run = function(w)
            local team = coord.team("g", {{ elastic = true }})
            while team:begin() < 3 do team:commit() end
            if w.rank == 0 then os.execute("kill -KILL " .. w.pid) end
          end }} }} }}
    """
    assert "g/0 died after the team's last step" in coord.run(script).stderr


def test_a_program_that_exits_because_the_state_is_lost_is_not_replaced_again(coord):
    script = """
        return coord.experiment { groups = { g = { restart = "elastic", max_restarts = 9,
          run = function(w)
            local team = coord.team("g", { elastic = true })
            if not pcall(team.begin, team) then os.exit(1) end
            team:commit()
            os.exit(7)
          end } } }
    """
    run = coord.run(script, status=1)
    assert (run.workers["g/0"]["attempt"], run.report["cause"]["exit_code"]) == (1, 7)


def test_an_error_that_ends_the_survivors_is_blamed_and_not_an_earlier_loss(coord):
    mishap = """
        if w.rank == 2 and step == 2 then os.exit(7) end
        assert(step < 5, "the loss is NaN")"""
    cause = coord.run(team(mishap, "max_restarts = 0,"), status=1).report["cause"]
    assert "the loss is NaN" in cause["message"]
