"""Teams as a run shows them. tests/conformance has what their calls return and raise."""

import signal
from pathlib import Path

import pytest
from harness import ROOT, program
from stuck import ask, experiment, line_of, pids, waiters, why

SETUP = 'local team, x = coord.team("w"), coord.tensor("f32", { 4 })\n'


def members(count, body, fields=""):
    return experiment(f"w = {{ count = {count}, run = function(w) {SETUP} {body} end }}", fields)


def results(run):
    return [worker["result"] for worker in run.workers.values()]


def test_the_first_example_gives_the_mean(coord, transport):
    run = coord.run(ROOT / "examples" / "average.lua", "learners=8", "--transport", transport)
    assert run.result == 3.5 and results(run) == [3.5] * 8


def test_the_weight_sync_example_ends_with_the_last_version(coord, transport):
    run = coord.run(ROOT / "examples" / "weight_sync.lua", "trainers=3", "--transport", transport)
    assert run.stdout.count("of 20 versions") == 4


def test_a_member_that_ends_is_the_cause_and_those_who_waited_are_its_victims(coord, transport):
    body = 'if w.rank > 0 then team:allreduce(x, "sum") end'
    run = coord.run(members(4, body), "--transport", transport, status=1)
    assert "peer_lost: w/0 " in run.stderr and "allreduce in team 'w'" in run.stderr
    assert run.report["cause"]["worker"] == "w/0"


def test_a_mismatch_fails_the_run_and_shows_both_sides(coord):
    body = 'team:allreduce(coord.tensor("f32", { w.rank == 2 and 5 or 4 }), "sum")'
    run = coord.run(members(3, body), status=1)
    sides = 'w/0 called allreduce "sum" on f32[4], and w/2 called allreduce "sum" on f32[5]'
    assert sides in run.report["cause"]["message"]


def test_the_one_who_was_missing_is_blamed_for_a_timeout(coord):
    body = """team:allreduce(x, "sum")
      if w.rank == 1 then coord.sleep(math.huge) end
      team:allreduce(x, "sum", { timeout = 0.3 })"""
    run = coord.run(members(2, body), status=1)
    assert run.report["cause"]["worker"] == "w/1"


def test_why_says_who_waits_in_a_collective_and_for_whom(coord, transport):
    body = """if w.rank == 9 then coord.sleep(math.huge) end
      team:broadcast(x, 0)"""
    run = coord.start(members(11, body), "--transport", transport)

    def settled(report):
        seen = [(w["what"], [m["name"] for m in w["missing"]]) for w in report["waits"]]
        expected = [("broadcast in team 'w' (collective 1)", ["w/9"])]
        return seen == expected and len(waiters(report)) == 10

    why(coord, run, settled)
    assert line_of(coord, run, "team:broadcast") in ask(coord, run, "why").stdout
    run.send(signal.SIGTERM)
    run.wait(128 + signal.SIGTERM)
    assert {worker["state"] for worker in run.workers.values()} == {"interrupted"}


@pytest.mark.parametrize("call", ['team:allreduce(x, "sum")', "team:recv(1, x)"])
def test_a_teams_call_against_a_barrier_is_a_deadlock(coord, transport, call):
    body = f"""team:allgather(x)
      local _, e = pcall(function()
        if w.rank == 0 then {call} else coord.barrier("b"):wait() end
      end)
      return {{ e.code, e.cycle }}"""
    run = coord.run(members(2, body), "--transport", transport)
    assert results(run) == [["deadlock", ["w/0", "w/1"]]] * 2


def test_a_call_that_has_returned_needs_its_caller_no_more(coord, transport):
    """Each member then stays outside coord until all have returned."""
    body = """x = coord.tensor("f32", { 3000000 })
      team:allreduce(x, "sum")
      if w.rank == 0 then team:send(1, x) elseif w.rank == 1 then team:recv(0, x) end
      io.open("returned" .. w.rank, "w"):close()
      for rank = 0, w.size - 1 do
        os.execute("until test -e returned" .. rank .. "; do sleep 0.02; done")
      end"""
    coord.run(members(3, body), "--transport", transport)


@pytest.mark.parametrize("ending", ["close", "exit"])
def test_c_programs_form_a_team_and_may_end_as_soon_as_they_are_done(coord, transport, ending):
    script = experiment(f'w = {{ count = 3, cmd = {{ "{program("team")}", "{ending}" }} }}')
    assert results(coord.run(script, "--transport", transport)) == [3.0] * 3


def shared_bytes(pid):
    descriptors = Path(f"/proc/{pid}/fd").iterdir()
    (pool,) = [path for path in descriptors if "coord-arena" in str(path.readlink())]
    return pool.stat().st_blocks * 512


WEIGHTS = """
local function model() return { w = coord.tensor("u8", { 64 << 20 }):fill(1) } end
return coord.experiment { groups = {
  trainer = { run = function()
    local weights, own = coord.buffer("weights", { slots = 1 }), model()
    for version = 1, VERSIONS do
      weights:put(0, own)
      coord.counters("read", { size = 4 }):wait_min(version)
    end
    print "sent"
    coord.serve()
  end },
  reader = { count = 4, run = function(w)
    local weights, own = coord.buffer "weights", model()
    for version = 1, VERSIONS do
      weights:get(0, { after = version - 1, into = own })
      coord.counters("read"):set(w.rank, version)
    end
  end },
} }"""


@pytest.mark.parametrize(("versions", "copies"), [(1, 1), (12, 4)])
def test_readers_share_one_copy_and_old_versions_are_freed(coord, versions, copies):
    run = coord.start(WEIGHTS.replace("VERSIONS", str(versions)))
    run.expect("sent")
    assert 64 << 20 <= shared_bytes(pids(coord, run)["trainer/0"]) < (copies * 64 + 1) << 20
