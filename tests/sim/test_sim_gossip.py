"""Gossip together with barriers, stops and slow members, at many seeded moments."""

import pytest
from simulating import group, simulate

WORLD = "--hosts 3 --faults delay --delay-time 5ms --max-time 300".split()
MODES = ['mode = "sync"', 'mode = "gala"', 'mode = "push_sum"', 'mode = "push_sum", staleness = 1']
ORDERS = {"mix first": "mix() meet()", "barrier first": "meet() mix()", "no barrier": "mix()"}

GROW = "run:scale('w', 2 + 2 * turn)"
REPLACE = "run:restart { 'w/0', 'w/' .. turn }"


def play(coord, script, seeds):
    path = coord.write(f'local coord, sim = require "coord", require "coord.sim" {script}')
    coord.command("sim", path, *WORLD, "--seeds", seeds)


def looping(options, step, change, gossips=1, mean="nil"):
    """Three members take steps of uneven lengths, and `main` changes them twice."""
    body = f"""
        math.randomseed(sim.seed, w.pid)
        local barrier, gossips, values = coord.barrier("step"), {{}}, {{}}
        for i = 1, {gossips} do
          gossips[i] = coord.gossip("g" .. i, {{ {options} }})
          values[i] = coord.tensor("f64", {{ 1 }}):fill(w.rank)
        end
        local function pause()
          coord.sleep(math.random(3) == 1 and 0 or math.random() ^ 4 * 0.3)
        end
        local function meet() pause() barrier:wait() end
        local function mix()
          for i, gossip in ipairs(gossips) do pause() gossip:mix(values[i]) end
        end
        while not coord.stopping() do
          {step}
          coord.store:put("value", values[#values][1])
          coord.counters("steps", {{ size = 1 }}):add(0)
        end"""
    main = f"""main = function(run)
        for turn = 1, 2 do
          coord.sleep(math.random() ^ 2)
          {change}
        end
        local steps, mean = coord.counters("steps", {{ size = 1 }}), {mean}
        steps:wait_min(steps:add(0) + 60)
        for _ = 1, mean and 10 or 0 do
          while math.abs(coord.store:get("value") - mean) > 1e-3 do coord.sleep(0.1) end
          coord.sleep(0.1)
        end
        run:stop("w")
      end"""
    return group(body, 3, 'topology = "biring", placement = "spread"', main)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("options", MODES)
def test_a_group_grows_whatever_the_order_of_its_step(coord, options, order):
    mean = "nil" if "gala" in options else 2.5
    play(coord, looping(options, ORDERS[order], GROW, mean=mean), 6)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("options", MODES[:3])
def test_neighbours_are_replaced_whatever_the_order_of_the_step(coord, options, order):
    play(coord, looping(options, ORDERS[order], REPLACE), 6)


@pytest.mark.parametrize("order", ORDERS)
def test_a_group_grows_that_has_two_gossips_in_a_step(coord, order):
    play(coord, looping(MODES[0], ORDERS[order], "run:scale('w', 6)", gossips=2, mean=2.5), 6)


@pytest.mark.parametrize(("after", "passes"), [("barrier:wait()", 1), ("", 0)])
def test_a_new_rank_passes_a_mix_only_for_a_barrier_that_awaits_it(coord, after, passes):
    """The members are between two rounds for long, and the new rank's steps are not used up."""
    body = f"""
        local gossip, x = coord.gossip("g", {{ mode = "sync" }}), coord.tensor("f64", {{ 1 }})
        local barrier, passes = coord.barrier("step"), 0
        while gossip:round() < 3 do
          passes = passes + (gossip:mix(x) and 0 or 1)
          coord.sleep(5)
          {after}
        end
        return passes"""
    main = 'main = function(run) coord.sleep(1) run:scale("w", 3) end'
    run = simulate(coord, group(body, 2, "", main))
    assert [worker["result"] for worker in run.workers.values()] == [0, 0, passes]


def test_a_new_rank_that_never_comes_to_the_barrier_is_in_a_deadlock(coord):
    body = """
        local gossip, x = coord.gossip("g", { mode = "sync" }), coord.tensor("f64", { 1 })
        while w.rank == 2 do gossip:mix(x) end
        coord.sleep(2)
        coord.barrier("never"):wait()"""
    main = 'main = function(run) coord.sleep(1) run:scale("w", 3) end'
    run = simulate(coord, group(body, 2, "", main), status=1)
    assert "deadlock: " in run.stderr and "w/2 waits on w/1 for gossip 'g'" in run.stderr


def test_members_whose_messages_a_slow_one_holds_back_are_in_no_deadlock(coord):
    """Each of the two waits for the other's message, which goes once rank 0 has read the last."""
    body = """
        local gossip, x = coord.gossip("g", { staleness = 1 }), coord.tensor("f32", { 1 })
        coord.barrier("open"):wait()
        coord.sleep(w.rank > 0 and 0.1 or 0)
        gossip:mix(x)
        coord.sleep(w.rank == 0 and 5 or 0)
        while gossip:round() < 5 do gossip:mix(x) end"""
    simulate(coord, group(body, 3, 'topology = "complete"'))


def test_a_shrink_is_not_held_up_by_unread_messages_or_by_those_who_stay(coord):
    body = """
        local gossip, x = coord.gossip("g", { staleness = 1 }), coord.tensor("f32", { 1 })
        while not coord.stopping() do
          gossip:mix(x)
          coord.sleep(0.01 + math.random() * 0.02)
        end"""
    main = """main = function(run)
        coord.sleep(0.3)
        run:scale("w", 8)
        coord.sleep(math.random() * 0.05)
        run:policy("w", { topology = { "ring", peers = 3 } })
        local began = coord.now()
        run:scale("w", 2)
        assert(coord.now() - began < 3, "the shrink was slow")
        run:stop("w")
      end"""
    play(coord, group(body, 4, "", main), 40)
