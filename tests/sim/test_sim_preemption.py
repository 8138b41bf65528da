"""Preemption, one rule at a time."""

import pytest
from competing import PREEMPTING, evicted, play
from simulating import events


def test_a_search_for_room_shares_no_view_with_a_policy_that_waits(coord):
    main = """
        local seen = {}
        start(run, "scribbler", { priority = 1, placement = function(_, hosts)
          hosts[1].free_cpus = 99
        end })
        for i = 1, 8 do
          start(run, "g" .. i, { priority = 1, placement = function(_, hosts)
            run:policy("run", { preempt = "priority" }) -- This begins a search.
            coord.sleep(0.2)
            table.insert(seen, hosts[1].free_cpus)
            return hosts[1]
          end })
        end
        return seen
    """
    assert 99 not in play(coord, main, cpus=16, fields='preempt = "priority",').result


@pytest.mark.parametrize(
    ("low", "high", "victims"),
    [
        ({"a": "count = 4", "b": "cpus = 4"}, "cpus = 4", ["b/0"]),
        ({"a": "count = 4, gang = true", "b": "count = 4"}, "cpus = 2", ["b/2", "b/3"]),
        ({"a": "count = 4, gang = true", "b": "count = 4, priority = 1"}, "", list("0123")),
        ({"a": "count = 2, per_process = 2, cpus = 2", "b": "cpus = 4, priority = 1"}, "", "01"),
        ({"a": "cpus = 4, priority = -1", "b": "cpus = 4"}, "", ["a/0"]),
        ({"a": "count = 2, cpus = 4"}, "count = 5", ["a/0", "a/1"]),
        ({"a": "cpus = 4", "b": "cpus = 4, priority = 1"}, "count = 5, gang = true", []),
        (
            {"a": "cpus = 4", "b": "count = 2, cpus = 2"},
            'placement = function(_, h) return h[#h].name > "host0" and h[#h] or nil end, cpus = 3',
            ["b/0", "b/1"],
        ),
        ({"a": "count = 2, cpus = 4"}, "placement = function() end", []),
        ({"a": "count = 4", "b": "cpus = 4"}, "count = 3", ["b/0"]),
        ({"a": "count = 2, cpus = 4"}, 'after = { "a" }', []),
    ],
)
def test_priority_stops_the_fewest_that_make_room_and_they_return(coord, low, high, victims):
    victims = [name if "/" in name else f"a/{name}" for name in victims]
    main = "".join(f'start(run, "{name}", {{ {fields} }}) ' for name, fields in low.items())
    main += f"""
        start(run, "high", {{ priority = 1, run = job, {high} }})
        coord.sleep(10)
        local states = field(run, "high", "state")
        run:remove("high")
        run:wait("*", {{ ready = true }})
        return states
    """
    run = play(coord, main, hosts=2, fields=PREEMPTING)
    assert evicted(run) == victims
    assert set(run.result) == {"completed" if victims else "pending"}
    assert {name for name, worker in run.workers.items() if worker["attempt"]} == set(victims)
    assert not events(run, "restart")


def test_groups_share_the_room_that_one_victim_leaves(coord):
    main = """
        start(run, "low", { count = 3, cpus = 4 })
        for i = 1, 3 do run:start("high" .. i, { run = job, cpus = 1, priority = 1 }) end
        run:wait("high*")
    """
    assert len(evicted(play(coord, main, hosts=3, fields=PREEMPTING))) == 1


def test_shares_of_different_gpus_do_not_add_up_to_one(coord):
    main = """
        start(run, "halves", { count = 2, gpus = 0.5 })
        start(run, "small", { gpus = 0.3 })
        start(run, "high", { gpus = 1, priority = 1, run = job })
    """
    assert evicted(play(coord, main, fields=PREEMPTING, words=["--gpus", 2])) == ["small/0"]


@pytest.mark.parametrize("hosts", ["hosts", "run:hosts()"])
def test_a_policy_that_wants_a_host_alone_preempts_workers_that_reserve_nothing(coord, hosts):
    top = "local function work() idle() coord.sleep(2) end"
    main = f"""
        start(run, "quick", {{ cpus = 0 }})
        run:start("slow", {{ run = work, daemon = true }})
        coord.sleep(1)
        start(run, "alone", {{ priority = 1, run = job, placement = function(_, hosts, run)
          return {hosts}[1].workers == 0 and hosts[1] or nil
        end }})
        run:wait("alone", {{ timeout = 10 }})
    """
    assert evicted(play(coord, main, fields=PREEMPTING, top=top)) == ["quick/0", "slow/0"]


def test_a_slow_placement_policy_does_not_spend_the_preemption_policys_time(coord):
    main = """
        start(run, "low", { count = 8 })
        start(run, "high", { count = 8, gang = true, priority = 1, run = job,
          placement = function(_, hosts) coord.sleep(2) return hosts[1] end })
        run:wait("high", { timeout = 100 })
    """
    assert not events(play(coord, main, cpus=8, fields=PREEMPTING), "policy_failed")


def test_a_preemption_policy_that_waits_is_heeded_while_other_workers_come_and_go(coord):
    main = """
        start(run, "low", { cpus = 4 })
        local churn = coord.spawn(function()
          for i = 1, 100 do start(run, "job" .. i, { cpus = 0, run = job }) end
        end)
        start(run, "high", { priority = 1, run = job })
        run:wait("high", { timeout = 10 })
        churn:cancel()
    """
    preempt = "preempt = function(_, running) coord.sleep(2) return { running[1] } end,"
    assert evicted(play(coord, main, fields=preempt))[0] == "low/0"


def test_a_claim_ends_though_another_rank_of_its_group_is_in_a_delay(coord):
    main = """
        start(run, "high", { priority = 1,
          restart = function() return "worker", { delay = 200 } end })
        run:signal("high", "KILL")
        start(run, "low", { cpus = 4 })
        run:scale("high", 2)
        coord.sleep(5)
        start(run, "other", { run = job })
        return run:wait("other", { timeout = 5 })[1].state
    """
    assert play(coord, main, fields=PREEMPTING).result == "completed"


def test_a_long_queue_does_not_have_the_preemption_policy_asked_about_all_of_it_each_time(coord):
    def asked(groups):
        main = f"""
            for i = 1, {groups} do run:start("g" .. i, {{ run = job, cpus = 1 }}) end
            run:wait()
            return asked / {groups}
        """
        preempt = "preempt = function() asked = asked + 1 end,"
        return play(coord, main, fields=preempt, top="local asked = 0").result

    assert asked(200) <= 2 * asked(20)


def test_the_room_that_a_preemption_makes_is_for_nobody_else(coord):
    main = """
        start(run, "low", { count = 3 })
        start(run, "high", { cpus = 4, priority = -1 })
        start(run, "small", { priority = 5 })
        local waits = { why("high/0"), why("small/0") }
        run:wait("high", { ready = true, timeout = 2 })
        return waits
    """
    preempt = """preempt = function(wanted, running)
      return wanted.group == "high" and running or nil end,"""
    high, small = play(coord, main, fields=preempt).result
    assert "must first end, to make room" in high
    assert "kept for a preemption: host0" in small


@pytest.mark.parametrize("answer", ['{ "low/0", "lwo/1" }', '{ "high/0" }', '"low/0"'])
def test_a_preemption_that_names_an_unfit_worker_stops_nobody(coord, answer):
    main = """
        start(run, "low", { count = 4 })
        start(run, "high", { priority = 1 })
        coord.sleep(5)
        local before = field(run, "low", "attempt")
        run:policy("run", { preempt = "priority" })
        run:wait("high", { ready = true, timeout = 5 })
        return before
    """
    run = play(coord, main, fields=f"preempt = function() return {answer} end,")
    assert run.result == [0] * 4
    assert len(run.expect(r"the preempt policy gave an answer .* experiment.lua:\d+")) == 1


def test_a_gpu_may_be_taken_while_a_search_for_room_waits_for_a_policy(coord):
    main = """
        local named, taken
        start(run, "low", { gpus = 1, placement = function(_, hosts) return hosts[#hosts] end })
        run:policy("run", { preempt = function() named = true return { "low/0" } end })
        start(run, "gang", { count = 2, gpus = 1, gang = true, placement = function(w, hosts)
          if named and w.rank == 1 and not taken then
            taken = true
            start(run, "thief", { run = job, gpus = 1 })
          end
          return hosts[1]
        end })
        run:wait("gang", { ready = true })
        return field(run, { "thief", "gang" }, "state")
    """
    states = play(coord, main, hosts=2, words=("--gpus", 1)).result
    assert sorted(states) == ["completed", "running", "running"]


def test_spares_are_preempted_before_any_worker(coord):
    main = """
        start(run, "low", { count = 2, spares = 2 })
        start(run, "high", { priority = 1, cpus = 2 })
        return { field(run, { "high", "low" }, "state"), #run:spares("low") }
    """
    run = play(coord, main, fields=PREEMPTING)
    assert (run.result, evicted(run)) == ([["running"] * 3, 0], [])
