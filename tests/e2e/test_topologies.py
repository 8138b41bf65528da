"""Replacing a group's topology in a live run. Gossip's own part is in tests/conformance."""

import signal

import pytest
from harness import ROOT

EXAMPLE = ROOT / "examples" / "policies" / "gossip.lua"

PEERS = """
    return coord.experiment { groups = { w = { count = 4, run = function(w)
      coord.handle("peers", function() return w:peers(0) end)
      print "up"
      coord.serve()
    end } } }
"""


def shapes(run):
    records = run.records("events.jsonl")
    return [(each["count"], each["topology"]) for each in records if each["event"] == "group"]


def test_the_example_keeps_the_mean_through_its_changes(coord, transport):
    agreed = coord.run(EXAMPLE, "--transport", transport).result
    assert agreed == pytest.approx([2.5, 3.5, 3.5], abs=1e-4)


def test_the_example_comes_to_agree_under_faults(coord):
    faults = "kill=0.2,delay,stall=0.1,reset=0.5,crash@1,partition@2"
    world = "--hosts 3 --delay-time 5ms --fault-time 0.5 --replace-after 1 --max-time 3600"
    run = coord.command("sim", EXAMPLE, "--faults", faults, *world.split(), "--seeds", 20)
    assert "20 seeds: 20 completed" in run.stdout + run.stderr


def test_a_failed_load_takes_its_topology_back_and_an_unloaded_one_leaves_it(coord):
    run = coord.start(PEERS)
    run.expect("up", 4)

    def load(source, status):
        script = coord.write(f"return function(run) {source} end", "change.lua")
        return coord.command("load", script, "--run-dir", run.run_dir, status=status)

    def peers():
        answer = coord.command("call", "w/0", "peers", "--run-dir", run.run_dir).stdout
        return [int(digit) for digit in answer.replace("w/0", "") if digit.isdigit()]

    load('run:policy("w", { topology = "complete" }) error "a mistake"', 1)
    assert peers() == [1]
    refused = load('run:policy("w", { topology = function() return { { 4 } } end })', 1)
    assert "change.lua:1: the topology has rank 0 send to 4" in refused.stderr
    load('run:policy("w", { topology = function(rank) return { { 3 - rank } } end })', 0)
    coord.command("unload", "change.lua", "--run-dir", run.run_dir)
    assert peers() == [3]
    coord.command("scale", "w", "5", "--run-dir", run.run_dir, status=2)
    run.send(signal.SIGINT)
    names = [shape.get("name") or shape["edges"] for _, shape in shapes(run.wait())]
    assert names == ["ring", "complete", "ring", [[0, 3], [1, 2], [2, 1], [3, 0]]]


@pytest.mark.parametrize("change", ['run:scale("w", 32)', 'run:signal("w/1", "KILL")'])
def test_a_rank_that_has_joined_late_does_not_draw_a_stop_out(coord, change):
    """It has taken fewer steps than the others, and yet is not behind them."""
    script = coord.write(f"""
        local coord = require "coord"
        local function work()
          local gossip, x = coord.gossip("g", {{ mode = "sync" }}), coord.tensor("f32", {{ 1 }})
          while not coord.stopping() do
            gossip:mix(x)
            coord.sleep(0.01)
          end
        end
        return coord.experiment {{
          groups = {{ w = {{ count = 30, run = work, restart = "worker" }} }},
          main = function(run)
            coord.sleep(0.5)
            {change}
            coord.sleep(0.5)
            local began = coord.now()
            run:stop("w")
            assert(coord.now() - began < 1, coord.now() - began)
          end,
        }}""")
    coord.command("sim", script, "--seed", 1)


def test_a_restart_of_the_run_goes_back_to_the_declared_topology(coord):
    run = coord.run("""
        local function work(w)
          local gossip, x = coord.gossip("g", { mode = "sync" }), coord.tensor("f32", { 1 })
          coord.store:wait "go"
          gossip:mix(x)
          assert(w.attempt > 0, "once")
          return w:peers(0)
        end
        return coord.experiment {
          groups = { w = { count = 3, run = work, restart = "run" } },
          main = function(run)
            if coord.self().attempt == 0 then run:policy("w", { topology = "complete" }) end
            coord.store:put("go", true)
          end,
        }""")
    assert [worker["result"] for worker in run.workers.values()] == [[1], [2], [0]]


def test_a_topology_that_is_replaced_while_scale_waits_holds_at_the_new_size(coord):
    run = coord.run("""
        local function slow_ring(rank, size)
          if size == 4 and rank == 0 then
            coord.store:put("asked", true)
            coord.store:wait "replaced"
          end
          return { { (rank + 1) % size } }
        end
        return coord.experiment {
          groups = { w = { count = 3, topology = slow_ring, run = function(w)
            coord.store:wait "scaled"
            while #w:peers(0) < 3 do coord.sleep(0.001) end
          end } },
          main = function(run)
            local scaling = coord.spawn(run.scale, run, "w", 4)
            coord.store:wait "asked"
            run:policy("w", { topology = "complete" })
            coord.store:put("replaced", true)
            scaling:wait()
            coord.store:put("scaled", true)
          end,
        }""")
    assert shapes(run)[-1] == (4, {"name": "complete", "peers": 1})


def test_peers_answers_on_the_coordinator_for_a_worker_that_has_yet_to_start(coord):
    run = coord.run("""
        local function next_of(w) return tostring(w:peers(0)[1]) end
        local placed = {}
        return coord.experiment {
          groups = {
            w = {
              count = 3,
              env = function(w) return { NEXT = next_of(w) } end,
              config = function(w) return { next = next_of(w) } end,
              placement = function(w, hosts)
                placed[w.rank + 1] = next_of(w)
                return hosts[1]
              end,
              run = function(w) return os.getenv("NEXT") .. w.config.next end,
            },
            c = { count = 2, cmd = function(w) return { "echo", "next is " .. next_of(w) } end },
          },
          main = function(run) run:wait("w") return placed end,
        }""")
    assert run.result == ["1", "2", "0"]
    assert [run.workers[f"w/{rank}"]["result"] for rank in range(3)] == ["11", "22", "00"]
    assert "next is 0" in run.stdout and "next is 1" in run.stdout


def test_peers_answers_in_a_worker_that_is_being_stopped(coord):
    run = coord.run("""
        local function work(w)
          coord.store:put(w.name, true)
          local _, problem = pcall(coord.sleep, math.huge)
          coord.store:put("answer/" .. w.rank, { problem.code, w:peers(0) })
        end
        return coord.experiment {
          groups = { w = { count = 2, run = work } },
          main = function(run)
            coord.store:wait "w/0"
            coord.store:wait "w/1"
            run:stop("w")
            return coord.store:get "answer/0"
          end,
        }""")
    assert run.result == ["stopped", [1], [1]]
