"""Elastic teams with real processes and networks. tests/conformance has what their calls return."""

import os
import random
import signal

import pytest
from harness import program, until
from hosts import needs_root
from stuck import experiment, waiters, why

# It says who is in each new epoch, and works until a file says to stop.
LEARNER = """
    local function learn(w)
      local team = coord.team("w", { elastic = true, step_timeout = %g })
      local state, epoch = coord.tensor("f64", { 200000 }), nil
      local gradient = coord.tensor("f64", state.shape)
      print(("%%s#%%d is %%d"):format(w.name, w.attempt, w.pid))
      while true do
        local steps = team:begin(state)
        assert(state[1] == steps and state:sum() - state[2] == steps * (#state - 1))
        if state[2] > steps then return steps end
        gradient:fill(1)
        gradient[2] = io.open("enough") and 9 or 1
        team:allreduce(gradient, "max")
        if team:commit() then
          state:axpy(1, gradient)
          if team.rank == 0 and epoch ~= team.epoch then
            print("committed by " .. table.concat(team.members, " "))
          end
          epoch = team.epoch
        end
      end
    end
    return coord.experiment { lost_after = %g, groups = { w = {
      count = 3, run = learn, restart = "worker", max_restarts = 99, placement = "spread" } } }
"""
ALL = "committed by w/0 w/1 w/2$"


def pid_of(run, rank, attempt=0):
    return int(run.expect(rf"w/{rank}#{attempt} is (\d+)$")[0])


def commits(run, members):
    return run.stdout.count(f"committed by {members}\n")


def await_commit(run, members, act):
    before = commits(run, members)
    act()
    until(lambda: commits(run, members) > before or run.popen.poll() is not None, members)


def finish(coord, run):
    coord.write("", "enough")
    results = {worker["result"] for worker in run.wait(0).workers.values()}
    assert len(results - {None}) == 1  # a latecomer has none


def test_c_programs_go_on_through_a_kill(coord, transport):
    group = f'w = {{ count = 3, restart = "worker", cmd = {{ "{program("elastic")}" }} }}'
    workers = coord.run(experiment(group), "--transport", transport).workers.values()
    assert [worker["attempt"] for worker in workers] == [0, 1, 0]
    assert len({worker["result"] for worker in workers}) == 1


def test_members_are_killed_and_frozen_at_any_moment(coord, transport):
    run = coord.start(LEARNER % (0.3, 30), "--transport", transport)
    run.expect(ALL)
    attempts, chance = [0, 0, 0], random.Random(1)
    for fault in [signal.SIGKILL, signal.SIGSTOP] * 3:
        rank = chance.randrange(3)
        pid = pid_of(run, rank, attempts[rank])
        if fault == signal.SIGKILL:
            attempts[rank] += 1
            await_commit(run, "w/0 w/1 w/2", lambda pid=pid: os.kill(pid, signal.SIGKILL))
        else:
            rest = " ".join(f"w/{other}" for other in range(3) if other != rank)
            await_commit(run, rest, lambda pid=pid: os.kill(pid, signal.SIGSTOP))
            run.expect(f"w/{rank} is dropped from team 'w' at step .*waiting for 0.3 s")
            await_commit(run, "w/0 w/1 w/2", lambda pid=pid: os.kill(pid, signal.SIGCONT))
    finish(coord, run)


def test_why_names_the_member_that_a_step_waits_for(coord):
    body = """local team = coord.team(nil, { elastic = true })
      team:begin()
      if w.rank == 2 then coord.store:wait("never") end
      team:commit()"""
    run = coord.start(experiment(f"w = {{ count = 3, run = function(w) {body} end }}"))

    def settled(report):
        seen = [(w["what"], [m["name"] for m in w["missing"]]) for w in report["waits"]]
        return ("commit in team 'w' (step 1)", ["w/2"]) in seen and len(waiters(report)) == 3

    why(coord, run, settled)
    run.send(signal.SIGTERM)
    assert "deadlock" not in run.wait(128 + signal.SIGTERM).stderr


@needs_root
@pytest.mark.parametrize(("step_timeout", "lost_after"), [(0.5, 60), (600, 1.5)])
def test_a_team_goes_on_while_two_hosts_cannot_reach_each_other(
    coord, network, step_timeout, lost_after
):
    run = network.form(LEARNER % (step_timeout, lost_after), count=3)[0]
    run.expect(ALL)
    await_commit(run, "w/0 w/1", lambda: network.hosts[1].cut_off(network.hosts[2]))
    run.expect("w/2 is dropped from team 'w' at step .*: its host cannot reach w/1")
    await_commit(run, "w/0 w/1 w/2", network.hosts[1].reconnect)
    finish(coord, run)
    assert [worker["attempt"] for worker in run.workers.values()] == [0, 0, 0]
