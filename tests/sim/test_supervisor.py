"""The supervisor in random scenarios: see workloads/scenario.lua and workloads/replay.lua.

states.txt has a line for each seed: how the run ended, and each worker's states as their initials,
with the host's number after `s`. After a change that is meant to alter them, record them again with
COORD_RECORD=1, and read the difference.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import pytest
from simulating import events, simulate

SCENARIO = Path(__file__).parent / "workloads" / "scenario.lua"
RECORDED = Path(__file__).parent / "states.txt"
WORLD = "--hosts 3 --cpus 4 --replace-after 1.3s --max-time 100".split()
SEEDS = 300


def play(coord, first, count):
    """The run directories of these seeds. Many scenarios are meant to fail."""
    run = coord.spawn(
        "sim", SCENARIO, *WORLD, "--seed", first, "--seeds", count, "--run-dir", coord.folder / "s"
    )
    run.wait(timeout=600 + count)
    return {seed: coord.folder / "s" / f"seed-{seed}" for seed in range(first, first + count)}


def states_in(folder):
    states, status = defaultdict(str), None
    for event in map(json.loads, (folder / "events.jsonl").read_text().splitlines()):
        if event["event"] == "worker":
            host = event["host"].removeprefix("host") if event["state"] == "starting" else ""
            states[event["worker"]] += event["state"][0] + host
        status = event["status"] if event["event"] == "run" else status
    return " ".join([status, *(f"{worker}={states[worker]}" for worker in sorted(states))])


def test_each_worker_goes_through_its_recorded_states(coord):
    lines = [f"{seed} {states_in(folder)}" for seed, folder in play(coord, 1, SEEDS).items()]
    if os.environ.get("COORD_RECORD"):
        RECORDED.write_text("\n".join(lines) + "\n")
    assert lines == RECORDED.read_text().splitlines()


def test_replaying_the_events_rebuilds_the_model(coord):
    count = 5000 if os.environ.get("COORD_FULL") else 200
    for seed, folder in play(coord, SEEDS + 1, count).items():
        assert "replayed" in (folder / "logs" / "main.log").read_text(), seed
        cause = json.loads((folder / "result.json").read_text())["cause"] or {}
        assert cause.get("worker") != "main" or "hangs" in cause["message"], (seed, cause)


def test_a_worker_whose_host_is_lost_while_it_takes_its_ports_starts_on_another(coord):
    script = """
        local function work() end
        return coord.experiment { lost_after = 1, main = function(run)
          sim.fault { kind = "crash", host = "host1" }
          run:start("w", { run = work, count = 2, ports = { "http" }, placement = "spread" })
          run:wait("w")
        end, groups = { none = { run = work, count = 0 } } }
    """
    run = simulate(coord, script, "--hosts", 2, "--replace-after", "100s")
    starts = [event["host"] for event in events(run, "worker") if event["state"] == "starting"]
    assert starts == ["host0", "host0"]


@pytest.mark.parametrize("seed", [371, 924, 1627])
def test_an_agent_that_is_gone_before_it_is_asked_for_ports_is_no_fault_of_mains(coord, seed):
    cause = json.loads((play(coord, seed, 1)[seed] / "result.json").read_text())["cause"] or {}
    assert cause.get("worker") != "main"


def test_room_that_an_abandoned_launch_gives_back_goes_to_a_group_that_waits(coord):
    script = """
        local function work() end
        return coord.experiment { main = function(run)
          run:start("slow", { like = "none", config = function() coord.sleep(2) end })
          coord.sleep(0.5)
          run:start("next", { like = "none" })
          coord.sleep(0.5)
          run:stop("slow")
          return run:wait("next", { timeout = 10 })[1].state
        end, groups = { none = { run = work, count = 0, cpus = 1 } } }
    """
    assert simulate(coord, script, "--cpus", 1).result == "completed"


def test_a_scale_that_waits_for_a_step_does_not_undo_a_later_one(coord):
    script = """
        local function work(w) -- rank 0 ends during its step, which lets the later call go first
          while not coord.stopping() do
            coord.sleep(w.rank == 0 and 1 or 2)
            if w.rank == 0 then return end
          end
        end
        return coord.experiment { groups = { w = { run = work, count = 4 } }, main = function(run)
          coord.sleep(0.5)
          local first = coord.spawn(run.scale, run, "w", 3)
          coord.sleep(0.1)
          run:scale("w", 0)
          first:wait()
          return #run:workers("w")
        end }
    """
    assert simulate(coord, script).result == 0


@pytest.mark.parametrize(
    "first",
    [
        "env = function() return {} end",
        "placement = function(_, hosts) return hosts[1] end",
        'ports = { "http" }',
        "count = 4, per_process = 2, cpus = 1.5",
    ],
)
@pytest.mark.parametrize("second", ["", "placement = function(_, hosts) return hosts[1] end"])
def test_groups_are_placed_one_after_another_so_that_a_plan_that_fits_starts(coord, first, second):
    """If they took turns, each host would be left with a CPU that nobody can use."""
    script = f"""
        local function meet() coord.barrier("all", {{ members = "*" }}):wait() end
        return coord.experiment {{ groups = {{
          a = {{ count = 2, cpus = 3, run = meet, {first} }},
          b = {{ count = 3, cpus = 2, run = meet, {second} }},
        }} }}
    """
    simulate(coord, script, "--hosts", 2, "--cpus", 6)
