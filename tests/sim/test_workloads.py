"""Random workloads under random faults, each checked against its model. See docs/testing.md."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from simulating import events, group, simulate

FOLDER = Path(__file__).parent / "workloads"
NAMES = sorted(path.stem for path in FOLDER.glob("primitives/*.lua"))
WORLD = "--hosts 3 --faults delay --delay-time 2ms --replace-after 5ms --max-time 200".split()

# The workloads that are experiments of their own, each with its hosts.
CLUSTERS = {
    "pool": "--hosts 3 --cpus 4 --gpus 2 --replace-after 0.7s --max-time 100",
    "scheduling": "--hosts 4 --cpus 4 --gpus 2 --host 3:cpus=6,gpus=0 --replace-after 9s",
}

SEEDS = int(os.environ.get("COORD_SEEDS", 10000 if os.environ.get("COORD_FULL") else 200))
FIRST = int(os.environ.get("COORD_FIRST_SEED", 1))

# Each of these once failed.
KEPT = {
    "a_member_that_is_healed_after_its_team_has_started_anew_is_behind": ("elastic", 31154, "auto"),
    "gossip_after_a_group_restart_skips_a_member_that_was_stopped": ("gossip", 71, "auto"),
    "gossip_that_a_slow_member_holds_up_is_in_no_deadlock": ("gossip", 33, "auto"),
    "a_lease_of_a_lost_value_does_not_stay_leased": ("queue", 109, "auto"),
    "a_team_is_opened_again_after_a_loss_that_followed_from_another": ("team", 100021, "auto"),
    "a_crashed_host_is_heard_when_its_partition_ends": ("deadlock", 100444, "auto"),
    "a_call_finds_a_completed_worker_gone_before_its_process_restarts": ("calls", 204543, "auto"),
    "a_completed_worker_is_hopeless_until_its_process_restarts": ("buffer", 205593, "auto"),
    "a_send_to_a_slow_member_fails_for_the_one_that_died": ("team", 30665, "auto"),
    "a_member_is_lost_though_its_replacement_will_leave": ("barrier", 210453, "auto"),
}


def play(coord, name, transport, *words):
    script = FOLDER / "experiment.lua"
    run = coord.spawn("sim", script, f"workload={name}", *WORLD, "--transport", transport, *words)
    run.wait(timeout=600 + SEEDS)
    assert run.status == 0, run.stdout + run.stderr[-3000:]


@pytest.mark.parametrize("faults", ["any", "network"])
@pytest.mark.parametrize("name", NAMES)
def test_random_histories_agree_with_the_model(coord, name, transport, faults):
    """A quarter of the seeds are run with no shared memory."""
    share = -(-SEEDS // len(NAMES))
    unshared = max(share // 4, 1)
    count = unshared if transport == "tls" else max(share - unshared, 1)
    first = FIRST if transport == "auto" else FIRST + share - unshared
    network = f"network={str(faults == 'network').lower()}"
    play(coord, name, transport, network, "--seed", first, "--seeds", count)


def play_cluster(coord, name, *words):
    run = coord.spawn("sim", FOLDER / f"{name}.lua", *CLUSTERS[name].split(), *words)
    run.wait(timeout=600 + SEEDS)
    assert run.status == 0, run.stdout + run.stderr[-3000:]


@pytest.mark.parametrize("name", CLUSTERS)
def test_random_histories_of_a_cluster_keep_its_guarantees(coord, name):
    play_cluster(coord, name, "--seed", FIRST, "--seeds", -(-SEEDS // 4))


def test_the_room_of_an_actor_that_has_died_is_free_when_the_queue_policy_is_asked(coord):
    play_cluster(coord, "pool", "--seed", 632)


@pytest.mark.parametrize("behaviour", KEPT)
def test_kept_seed(coord, behaviour):
    name, seed, transport = KEPT[behaviour]
    play(coord, name, transport, "--seed", seed)


def test_the_seeds_meet_every_fault_and_every_kind_of_answer(coord):
    play(coord, "queue", "auto", "--seeds", 60, "--run-dir", coord.folder / "seeds")
    seen = Counter()
    for path in coord.folder.glob("seeds/*/result.json"):
        result = json.loads(path.read_text())["result"]
        seen.update(result["faults"])
        seen.update({key.split()[1]: count for key, count in result["calls"].items()})
    assert seen.keys() >= {"kill", "stall", "crash", "partition", "delay", "stop", "reset", "cut"}
    assert seen["restart"]
    assert seen.keys() >= {"ok", "timeout", "cancelled", "closed", "peer_lost", "unanswered"}


def test_the_scheduling_seeds_make_every_call_and_ask_every_policy(coord):
    play_cluster(coord, "scheduling", "--seeds", 40, "--run-dir", coord.folder / "seeds")
    seen = Counter()
    for path in coord.folder.glob("seeds/*/result.json"):
        seen.update(json.loads(path.read_text())["result"])
    calls = "start remove scale stop restart drain undrain policy preempt kill crash partition"
    assert seen.keys() >= {f"{call} done" for call in calls.split()}
    assert seen.keys() >= {"asked", "answer", "failure", "searched", "start refused"}


def test_blame_falls_on_the_worker_that_a_fault_struck(coord):
    """Its peers fail too, and often sooner: at a barrier, in a call, or by a timeout."""
    script = """
        local function work(w)
          local barrier, kind = coord.barrier("step"), sim.seed % 3
          coord.handle("ask", function() coord.sleep(0.001) end)
          while true do
            if kind == 0 then
              coord.call("w/" .. (w.rank + 1) % w.size, "ask")
            else
              barrier:wait { timeout = kind == 1 and 0.2 or nil }
            end
            coord.sleep(math.random() * 0.002)
          end
        end
        return coord.experiment {
          lost_after = 1,
          groups = { w = { count = 4, run = work, placement = "spread" } },
          main = function()
            local rank = math.random(0, 3)
            local kind = rank > 0 and math.random(2) == 1 and "crash" or "kill"
            sim.fault { kind = kind, worker = "w/" .. rank, at = 0.1 + math.random() * 0.02 }
          end,
        }"""
    for seed in range(FIRST, FIRST + 24):
        words = ["--hosts", 4, "--faults", "delay", "--delay-time", "5ms", "--seed", seed]
        run = simulate(coord, script, *words, status=1)
        (fault,) = events(run, "fault")
        struck = fault.get("worker") or fault["host"].replace("host", "w/")
        assert run.report["cause"]["worker"] == struck, f"seed {seed}: {run!r}"


def test_gossip_after_a_group_restart_skips_a_member_that_was_stopped(coord):
    body = """
        local gossip, x = coord.gossip("g", { mode = "sync" }), coord.tensor("f64", { 1 })
        coord.sleep(w.attempt == 0 and math.huge or 0)
        gossip:mix(x:fill(w.rank))
        return x[1]"""
    main = """main = function(run)
        coord.sleep(1)
        run:stop("w/1")
        sim.fault { kind = "kill", worker = "w/0" }
        return run:wait("w")[1].result
      end"""
    run = simulate(coord, group(body, 3, 'restart = "group", topology = "complete"', main))
    assert run.result == 1


@pytest.mark.parametrize("lease_at", [2, 100])
def test_a_lease_of_a_value_that_is_lost_with_its_host_ends(coord, lease_at):
    """It is asked for before the host is known to be lost, or after."""
    body = """
        local queue = coord.queue("q", { capacity = 1 })
        return w.rank == 1 and queue:put(coord.tensor("f32", { 10000 })) or nil"""
    main = f"""main = function()
        local queue = coord.queue("q")
        sim.fault {{ kind = "crash", host = "host1", at = 1 }}
        coord.sleep({lease_at})
        return {{ select(2, pcall(queue.lease, queue)).code, queue:size() }}
      end"""
    run = simulate(coord, group(body, 2, 'placement = "spread"', main), "--hosts", 2)
    assert run.result == ["peer_lost", 0]


def test_a_recv_from_a_member_that_has_yet_to_open_the_team_blames_the_one_that_died(coord):
    """The replacement's open passes the slow member by, though that has done nothing wrong."""
    body = """
        coord.sleep(w.attempt == 0 and ({ 100, 0, 100 })[w.rank + 1] or 0)
        local team = coord.team()
        if w.rank == 1 then
          return select(2, pcall(team.recv, team, 0, coord.tensor("i64", { 1 }))).worker
        end"""
    main = 'main = function() sim.fault { kind = "kill", worker = "w/2", at = 1 } end'
    run = simulate(coord, group(body, 3, 'restart = "worker"', main))
    assert run.workers["w/1"]["result"] == "w/2"
