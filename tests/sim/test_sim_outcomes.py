"""Seeded histories of cancels, timeouts, ends and stops that count every item and step."""

import os

import pytest
from simulating import simulate

SEEDS = 1000 if os.environ.get("COORD_FULL") else 20
WORLD = ["--hosts", 3, "--cpus", 2, "--faults", "delay=0.2", "--delay-time", "2ms"]

ITEMS = """
    local function item(n)
      return { n = n, load = math.random(8) == 1 and coord.tensor("u8", { 20000 }) or nil }
    end
    local function produce(w)
      local queue = coord.queue("q", { capacity = 2 })
      for n = 20 * w.rank + 1, 20 * w.rank + 20 do
        local put = queue:put(item(n), { async = true })
        coord.sleep(math.random() * 1e-3)
        if math.random(4) == 1 then
          put:cancel()
          if not pcall(put.wait, put) then queue:put(item(n), { async = true }) end
        end
      end
    end
    local function consume()
      local queue, got, held = coord.queue("q"), {}, {}
      local function note(ok, value) got[#got + 1] = ok and value.n or nil end
      local ways = {
        function() note(pcall(queue.get, queue, { timeout = math.random() * 1e-3 })) end,
        function(get) get:cancel() end,
        function(get) get:cancel() note(pcall(get.wait, get)) end,
        function(get) note(pcall(get.wait, get, { timeout = 1e-4 })) get:cancel() end,
        function(get) held[#held + 1] = get end,
        function() collectgarbage() end,
        function()
          local task = coord.spawn(function() note(true, queue:get()) end)
          coord.sleep(math.random() * 1e-3)
          task:cancel()
          pcall(task.wait, task)
        end,
      }
      for _ = 1, math.random(30) do
        local get = queue:get { async = true }
        coord.sleep(math.random() * 1e-3)
        ways[math.random(#ways)](get)
      end
      return got
    end
    return coord.experiment {
      groups = { producer = { count = 2, run = produce }, consumer = { count = 3, run = consume } },
      main = function(run)
        local counts, queue, total = {}, coord.queue("q"), 0
        local function count(n)
          counts[n], total = assert(not counts[n], "an item has come twice"), total + 1
        end
        for _, worker in ipairs(run:wait("consumer")) do
          for _, n in ipairs(worker.result) do count(n) end
        end
        while total < 40 do count(queue:get({ timeout = 60 }).n) end
        run:wait("producer")
        assert(queue:size() == 0, "an item is there twice")
      end }
"""

# Each rank's result is its last step, which it has only if the loop has come to its end.
LOOPS = """
    local args = coord.args { step = "" }
    local x, under_way = coord.tensor("f32", { 4 }), nil
    local function work() coord.sleep(math.random() * 0.3) end
    local steps = {
      allreduce = function() work() coord.team():allreduce(x) work() end,
      barrier = function() work() coord.barrier("b"):wait() work() end,
      gossip = function() work() coord.gossip("g", { mode = "sync" }):mix(x) work() end,
      gala = function()
        coord.sleep(0.02 + 0.05 * coord.self().rank)
        coord.gossip("g", { mode = "gala", staleness = 0 }):mix(x)
      end,
      slow = function() coord.sleep(math.random(4)) coord.team():allreduce(x) work() end,
      sometimes = function(step)
        coord.sleep(math.random() * 0.01)
        if step % 4 == 0 then coord.team():allreduce(x) end
      end,
      uneven = function(step)
        work()
        coord.team():allreduce(x)
        for _ = 1, step == 1 and 2 * coord.self().rank or 0 do coord.stopping() end
      end,
      overlapped = function()
        work()
        local earlier = under_way and under_way:wait()
        under_way = coord.team():allreduce(x, "sum", { async = true })
        return earlier
      end,
      ring = function()
        local team = coord.team()
        coord.sleep(math.random() * 0.03)
        team:send((team.rank + 1) % team.size, x)
        team:recv((team.rank - 1) % team.size, x)
      end,
      overfed = function() coord.sleep(0.4) coord.queue("q"):get() end,
      starved = function() coord.queue("q"):get() end,
      fed = function()
        for _ = 1, 4 do coord.queue("q"):get() end
        coord.team():allreduce(x)
      end,
    }
    local function loop(train)
      return function()
        local step = 0
        while not coord.stopping() do
          step = step + 1
          train(step)
        end
        return step
      end
    end
    local function feed() work() coord.queue("q", { capacity = 2 }):put(1) end
    local FED = { fed = 2, overfed = 4, starved = 1 }
    local APART = { sometimes = true, overfed = true, starved = true }
    return coord.experiment {
      groups = {
        learner = { count = 3, run = loop(steps[args.step]) },
        actor = { count = FED[args.step] or 0, run = loop(feed) },
      },
      main = function(run)
        coord.sleep(1 + 3 * math.random())
        local began = coord.now()
        run:stop("*/*")
        assert(coord.now() - began < (args.step == "slow" and 10 or 5), "the stop was slow")
        local first = run:workers("learner")[1].result
        for _, worker in ipairs(run:workers()) do
          assert(worker.result, worker.name .. " has not saved")
          local in_step = worker.group == "learner" and not APART[args.step]
          assert(not in_step or worker.result == first, "they have saved different steps")
        end
      end }
"""
STEPS = "allreduce barrier gossip gala slow sometimes uneven overlapped ring fed overfed starved"


def test_no_item_is_lost_or_repeated_by_cancels_timeouts_and_ends(coord):
    simulate(coord, ITEMS, *WORLD, "--seeds", SEEDS)


@pytest.mark.parametrize("step", STEPS.split())
def test_the_checkpoint_loop_ends_on_every_rank_whenever_the_stop_comes(coord, step):
    simulate(coord, LOOPS, f"step={step}", *WORLD, "--seeds", SEEDS)


@pytest.mark.parametrize(
    ("wait", "result", "within"),
    [
        ("coord.sleep(600)", "saved", 1),
        ("coord.store:wait('never')", None, 1),
        ("coord.serve()", "saved", 1),
        ("coord.spawn(function() while true do coord.sleep(1) end end):wait()", None, 21),
    ],
)
def test_a_step_that_cannot_end_does_not_hold_a_stop_up(coord, wait, result, within):
    script = f"""
        local function loop() while not coord.stopping() do {wait} end return "saved" end
        return coord.experiment {{ groups = {{ w = {{ run = loop }} }}, main = function(run)
          coord.sleep(1)
          run:stop("w")
          return coord.now() - 1
        end }}
    """
    run = simulate(coord, script)
    assert run.workers["w/0"]["result"] == result and run.result < within


def test_a_wait_that_others_could_end_is_given_a_few_seconds(coord):
    script = """
        local function loop() while not coord.stopping() do coord.store:wait("never") end end
        local function busy() while true do coord.sleep(0.1) end end
        return coord.experiment {
          groups = { w = { run = loop }, busy = { daemon = true, run = busy } },
          main = function(run) coord.sleep(1) run:stop("w") return coord.now() - 1 end }
    """
    assert 3 < simulate(coord, script).result < 6


def test_a_rank_that_is_removed_finishes_its_step_at_the_groups_barrier(coord):
    script = """
        local function loop()
          while not coord.stopping() do coord.sleep(math.random()) coord.barrier("b"):wait() end
          return "saved"
        end
        return coord.experiment { groups = { w = { count = 4, run = loop } }, main = function(run)
          coord.sleep(1 + math.random())
          run:on("worker", function(w) assert(w.state ~= "interrupted" or w.result == "saved") end)
          run:scale("w", 2)
          coord.sleep(3)
          run:stop("w")
        end }
    """
    simulate(coord, script, "--seeds", SEEDS)


@pytest.mark.parametrize("mode", ["sync", "gala"])
def test_ranks_that_gossip_with_a_replacement_all_reach_the_barrier_after_their_loop(coord, mode):
    script = f"""
        local function loop(w)
          local gossip, x = coord.gossip("g", {{ mode = "{mode}" }}), coord.tensor("f32", {{ 4 }})
          for step = 1, math.huge do
            if coord.stopping() then break end
            assert(w.attempt > 0 or w.rank ~= 1 or step < 5)
            coord.sleep(math.random() * 0.04)
            gossip:mix(x)
          end
          return coord.barrier("b"):wait()
        end
        return coord.experiment {{
          groups = {{ w = {{ count = 4, restart = "worker", run = loop }} }},
          main = function(run)
            coord.sleep(2 + math.random())
            run:stop("w")
            for _, worker in ipairs(run:workers()) do assert(worker.result) end
            assert(coord.now() < 8, "the stop was slow")
          end }}
    """
    simulate(coord, script, *WORLD, "--seeds", SEEDS)


def test_a_stop_says_whose_step_it_has_cut_short_and_whose_writes_it_has_withdrawn(coord):
    script = """
        local function loop() while not coord.stopping() do coord.store:wait("never") end end
        local function fill()
          for item = 1, 3 do coord.queue("q", { capacity = 1 }):put(item, { async = true }) end
        end
        return coord.experiment { groups = { a = { run = loop }, b = { run = fill } },
          main = function(run) coord.sleep(0.1) run:interrupt() end }
    """
    said = simulate(coord, script, status=None).stderr
    assert "a/0 was stopped before it could finish" in said
    assert "b/0 was stopped with asynchronous writes to 'q' under way" in said


def test_a_daemon_finishes_its_step_when_the_run_completes(coord):
    script = """
        local function loop()
          while not coord.stopping() do
            coord.sleep(2)
            coord.team():allreduce(coord.tensor("u8", {}))
          end
          return "saved"
        end
        return coord.experiment { groups = { d = { count = 2, daemon = true, run = loop } },
          main = function() coord.sleep(3) end }
    """
    assert [each["result"] for each in simulate(coord, script).report["workers"]] == ["saved"] * 2


def test_a_worker_lets_go_of_a_call_whose_handler_never_returns(coord):
    script = """
        local function loop() coord.sleep(1e6) end
        local function serve() coord.handle("loop", loop) coord.serve() end
        local function call() coord.call("s/0", "loop", nil, { async = true }) end
        return coord.experiment {
          groups = { s = { daemon = true, run = serve }, w = { run = call } } }
    """
    run = simulate(coord, script)
    assert "w/0 ends without the answer to its call 'loop' of s/0" in run.stderr
    assert run.report["seconds"] < 7


def test_a_mix_tells_of_the_shares_that_one_which_timed_out_has_taken_in(coord):
    script = """
        local function work(w)
          coord.sleep(({ 0, 0, 3, 1 })[w.rank + 1])
          local gossip = coord.gossip("g", { mode = "push_sum", staleness = 1 })
          local x = coord.tensor("f64", { 1 }):fill(w.rank)
          if w.rank == 0 then
            coord.sleep(1.4)
            gossip:mix(x)
          end
          coord.sleep(w.rank == 3 and 1 or 0)
          if w.rank ~= 0 then
            return gossip:mix(x), coord.sleep(5)
          end
          assert(x[1] == 0 and not pcall(gossip.mix, gossip, x, { timeout = 1 }) and x[1] > 0)
          return gossip:mix(x)
        end
        return coord.experiment {
          groups = { w = { count = 4, topology = "exponential", run = work } } }
    """
    assert simulate(coord, script).workers["w/0"]["result"] is True
