"""Collectives and weight sync under the simulator's faults."""

from pathlib import Path

import pytest
from simulating import EXAMPLES, group, simulate

TRAINING = Path(__file__).parent / "teams" / "training.lua"
FAULTS = ["delay", "delay,kill", "delay,stall,partition", "delay,kill,crash,partition"]


@pytest.mark.parametrize("seeds", [2, pytest.param(60, marks=pytest.mark.full)])
@pytest.mark.parametrize("restart", ["worker", "group"])
@pytest.mark.parametrize("faults", FAULTS)
def test_results_are_right_and_nobody_hangs(coord, faults, restart, seeds):
    words = [f"restart={restart}", "--hosts", 3, "--faults", faults, "--seeds", seeds]
    coord.spawn("sim", TRAINING, *words).wait(0, timeout=900)


# Circles that are uneven, hosts with one member, and more hosts than one circle takes.
@pytest.mark.parametrize(("members", "hosts"), [(9, 2), (19, 2), (5, 4), (23, 11), (70, 1)])
def test_any_number_of_members_on_any_number_of_hosts(coord, members, hosts):
    body = """
        local team = coord.team()
        for _, length in ipairs { 3, 70001 } do
          local x = coord.tensor("bf16", { length }):fill(w.rank)
          team:allreduce(x, "mean")
          assert(x:sum() == (w.size - 1) / 2 * length)
          team:broadcast(x:fill(w.rank), w.size - 2)
          assert(x:sum() == (w.size - 2) * length)
        end
        for i, x in ipairs(team:allgather(coord.tensor("i32", { 2 }):fill(w.rank))) do
          assert(x[2] == i - 1)
        end"""
    simulate(coord, group(body, members, 'placement = "spread"'), "--hosts", hosts)


def test_a_hosts_link_carries_a_tensor_once_each_way_however_many_members_it_has(coord):
    body = """
        local team, x = coord.team(), coord.tensor("f32", { 2500000 })
        team:allgather(coord.tensor("u8", { 1 }))
        local began = coord.now()
        team:allreduce(x, "sum")
        return coord.now() - began"""
    script = group(body, 8, 'placement = "spread"')
    run = simulate(coord, script, "--hosts", 2, "--bandwidth", "10M")
    assert max(worker["result"] for worker in run.workers.values()) < 1.2


def test_a_send_that_is_slow_to_arrive_is_no_deadlock(coord):
    body = """
        local team, x = coord.team(), coord.tensor("f32", { 2000 })
        team:allreduce(x, "sum")
        team[w.rank == 0 and "send" or "recv"](team, 1 - w.rank, x)
        coord.barrier("end"):wait()"""
    simulate(coord, group(body, 2, 'placement = "spread"'), "--hosts", 2, "--bandwidth", "1K")


@pytest.mark.parametrize("asker", ["the stall report", "why"])
def test_nor_is_it_reported_as_a_certain_one(coord, asker):
    body = """
        local team, x = coord.team(), coord.tensor("f32", { 20000 })
        team:allreduce(coord.tensor("f32", { 1 }), "sum")
        team[w.rank == 0 and "send" or "recv"](team, 1 - w.rank, x)
        coord.barrier("end"):wait()"""
    main = {
        "the stall report": """stall_after = 2, main = function(run)
          run:on("stall", function(report) coord.result(report) end)
        end""",
        "why": 'main = function() coord.sleep(3) return coord.call("main", "coord.why") end',
    }
    script = group(body, 2, 'placement = "spread"', main[asker])
    report = simulate(coord, script, "--hosts", 2, "--bandwidth", "10K").result
    assert {"workers": ["w/0", "w/1"], "certain": False} in report["cycles"]
    assert "\nsuspected deadlock: w/0 -> w/1 -> w/0" in report["text"]


def test_the_weight_sync_example_runs_across_hosts(coord):
    run = simulate(coord, EXAMPLES / "weight_sync.lua", "--hosts", 3, "--cpus", 2)
    used = [run.workers[f"generator/{rank}"]["result"] for rank in range(4)]
    assert used[0] > used[3] >= 1
