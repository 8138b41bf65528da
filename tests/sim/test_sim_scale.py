"""What a larger cluster costs, in messages and in virtual time."""

import pytest
from harness import ROOT
from simulating import group, results, simulate

CLUSTER = ROOT / "tests" / "bench" / "experiments" / "cluster.lua"


def costs(coord, hosts, each):
    words = f"workers={hosts * each}", f"bytes={32 << 20}", "--hosts", hosts, "--cpus", each
    return simulate(coord, CLUSTER, *words).result


def test_the_coordinator_has_no_more_to_do_for_each_of_ten_times_the_hosts(coord):
    few, many = costs(coord, 6, 4), costs(coord, 60, 4)
    for phase in "start", "barrier", "weights":
        assert many[phase]["coordinator_messages"] <= 11 * few[phase]["coordinator_messages"]
    assert many["start"]["seconds"] < 1.2 * few["start"]["seconds"]
    assert many["weights"]["seconds"] < 3 * few["weights"]["seconds"]
    assert many["weights"]["coordinator_bytes"] < 1 << 20


@pytest.mark.parametrize("each", [4, 40])
def test_a_barrier_costs_the_coordinator_two_messages_for_each_other_host(coord, each):
    """The workers of its own host link to it directly, and the last to come is answered alone."""
    assert costs(coord, 5, each)["barrier"]["coordinator_messages"] <= 2 * 4 + 2 * each + 1


def test_arrivals_that_differ_or_are_too_many_for_one_message_keep_their_meaning(coord):
    body = """
        local barriers = { [0] = coord.barrier("even", { parties = 200 }),
                           coord.barrier("odd", { parties = 201 }) }
        local barrier = barriers[w.rank < 380 and w.rank // 190 or w.rank % 2]
        coord.sleep(1 - coord.now())
        local passed, outcome = pcall(barrier.wait, barrier, { timeout = w.rank < 399 and 1 or 0 })
        return passed and outcome or outcome.code"""
    fields = "placement = function(_, hosts) return hosts[2] end"
    outcomes = results(simulate(coord, group(body, 400, fields), "--hosts=2"))
    assert outcomes == [1] * 190 + ["timeout"] * 190 + [1, "timeout"] * 10


def test_a_crowd_that_has_passed_its_barrier_is_not_asked_what_it_waits_for(coord):
    body = """
        coord.sleep(w.rank == 0 and 0.7 or 0)
        coord.barrier("all"):wait()
        coord.sleep(0.1)
        local before = sim.traffic().messages
        coord.sleep(w.rank == 0 and 5 or 6)
        return sim.traffic().messages - before"""
    assert results(simulate(coord, group(body, 1000)))[0] < 100
