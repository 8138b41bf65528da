"""Signs of progress: which calls give one, and when the coordinator hears of them."""

import pytest
from harness import program
from stuck import experiment

# `heard(name, count)` waits until the coordinator has noted that many signs of a worker.
LISTENING = """main = function(run)
  local progress, counts = require "coord.diagnose.progress", {}
  local note = progress.note
  function progress.note(live, member, at)
    counts[member.name] = (counts[member.name] or 0) + 1
    local key = ("heard/%%s/%%d"):format(member.name, counts[member.name])
    coord.store:put(key, true, { async = true })
    note(live, member, at)
  end
  local function heard(name, count) coord.store:wait(("heard/%%s/%%d"):format(name, count)) end
  %s
  return counts
end,"""

COLLECTIVES = {
    "barrier": "coord.barrier('b'):wait()",
    "allreduce": "coord.team():allreduce(x)",
    "broadcast": "coord.team():broadcast(x)",
    "allgather": "coord.team():allgather(x)",
    "gossip": "coord.gossip('g'):mix(x)",
}


def counts(coord, groups, *words, main="run:wait('w')"):
    return coord.run(experiment(groups, LISTENING % main), *words).result or {}


def test_signs_are_heard_while_the_worker_computes_outside_coord(coord, transport):
    flag = coord.folder / "heard"
    group = f"""w = {{ run = function()
      for count = 1, 2 do
        coord.progress()
        local began = os.clock()
        repeat until io.open("{flag}" .. count) and os.clock() - began > 0.2
      end
    end }}"""
    main = (
        f"""for count = 1, 2 do heard("w/0", count) io.open("{flag}" .. count, "w"):close() end"""
    )
    assert counts(coord, group, "--transport", transport, main=main) == {"w/0": 2}


def test_a_tight_loop_of_signs_sends_few_messages(coord):
    group = """w = { run = function()
      local began = coord.now()
      repeat coord.progress() until coord.now() - began > 0.5
      return coord.now() - began
    end }"""
    run = coord.run(experiment(group, LISTENING % "run:wait('w')"))
    assert 1 <= run.result["w/0"] <= 1 + run.workers["w/0"]["result"] / 0.2


@pytest.mark.parametrize("kind", COLLECTIVES)
def test_a_collective_is_a_sign_only_in_a_group_with_hung_after(coord, kind):
    work = f"run = function() local x = coord.tensor('f32', {{ 4 }}); {COLLECTIVES[kind]} end"
    watched = counts(coord, f"w = {{ count = 2, hung_after = 600, {work} }}")
    assert watched == {"w/0": 1, "w/1": 1}
    assert not counts(coord, f"w = {{ count = 2, {work} }}")


def test_a_collective_that_fails_is_no_sign(coord):
    group = """w = { hung_after = 600, run = function()
      local barrier = coord.barrier("b", { parties = 2 })
      assert(not pcall(barrier.wait, barrier, { timeout = 0.01 }))
    end }"""
    assert not counts(coord, group)


@pytest.mark.parametrize("part", ["barriers", "allreduces", "calls"])
def test_a_worker_in_c_goes_on_giving_signs_also_on_the_fast_paths(coord, part):
    group = f"""w = {{ count = 2, hung_after = 600, cmd = {{ "{program("signs")}", "{part}" }} }}"""
    heard = counts(coord, group, main="heard('w/0', 3) heard('w/1', 3) run:stop('w')")
    assert min(heard.values()) >= 3


@pytest.mark.parametrize(("did", "heard"), [("32, 1", True), ("0, 0", False), ("nil", False)])
def test_a_poll_is_a_sign_if_it_has_counted_something(coord, did, heard):
    group = (
        f"w = {{ hung_after = 600, worker = {{ poll = function(w) w:finish() return {did} end }} }}"
    )
    assert bool(counts(coord, group)) == heard
