"""Placement, gangs and priorities, one rule at a time."""

import pytest
from competing import play
from simulating import simulate


@pytest.mark.parametrize("wait", ["", "run:workers()", "coord.sleep(0.01)", "coord.sleep(2)"])
def test_each_placement_sees_every_earlier_answer(coord, wait):
    main = f"""
        for i = 1, 4 do
          run:start("g" .. i, {{ run = idle, daemon = true, placement = function(w, hosts, run)
            {wait}
            return require("coord.placement").spread(w, hosts)
          end }})
        end
        run:wait("g*", {{ ready = true }})
        return field(run, "g*", "host")
    """
    assert sorted(play(coord, main, hosts=4).result) == [f"host{i}" for i in range(4)]


@pytest.mark.parametrize("kind", ["placement", "gang", "env"])
def test_what_a_function_changes_in_its_arguments_nobody_else_sees(coord, kind):
    top = """
        local function work(w) return { w.config.deep.n, w.config.t[1] } end
        local function scribble(w, hosts)
          local copy = {}
          for key, value in pairs(w) do copy[key] = value end
          assert(copy.config.deep.n == 1 and w.config.t[1] == 0)
          w.config.deep.n, w.config.t[1] = 2, 2
          for _, host in ipairs(hosts or {}) do
            assert(host.free_cpus > 0 and not host.labels.x and #host.running == host.workers)
            host.labels.x = "x"
            assert(host.labels.x)
            host.free_cpus = -1
            table.insert(host.running, "x")
          end
          return hosts and table.remove(hosts) or {}
        end
        local of = { placement = scribble, env = scribble, gang = function(workers, hosts)
          local host = scribble(workers[1], hosts)
          return { host, host, scribble(workers[2], {}) and host.name }
        end }
    """
    main = f"""
        run:start("g", {{ run = work, count = 3, {kind} = of.{kind},
          config = {{ deep = {{ n = 1 }}, t = coord.tensor("i32", {{ 1 }}) }} }})
        run:wait("g")
        return field(run, "g", "result")
    """
    assert play(coord, main, hosts=2, top=top).result == [[1, 0]] * 3


def test_policies_are_given_the_run_and_a_failure_its_host(coord):
    main = """
        local seen
        run:start("g", { run = work, restart = function(failure, run)
          seen = { failure.host, run:hosts()[1].running }
          return "ignore"
        end })
        run:wait("g")
        return seen
    """
    top = "local function work() error('no') end"
    assert play(coord, main, top=top).result == ["host0", ["g/0"]]


@pytest.mark.parametrize("gang", ["true", "function(w, h) return { h[1], h[1], h[1] } end"])
def test_a_gang_reserves_nothing_until_all_of_it_fits(coord, gang):
    main = f"""
        start(run, "first", {{ count = 2 }})
        start(run, "a", {{ count = 3, gang = {gang} }})
        local waiting = {{ run:hosts()[1].free_cpus, why("a/0") }}
        start(run, "small", {{ count = 1 }})
        run:stop("first")
        run:wait("a", {{ ready = true }})
        return {{ waiting, run:hosts()[1].running }}
    """
    assert play(coord, main).result == [
        [2, "a host (its gang of 3 needs 1 CPU each, and there is room for 2)"],
        ["small/0", "a/0", "a/1", "a/2"],
    ]


def test_declared_gangs_and_priorities_take_turns(coord):
    script = """
        local function work(w) coord.barrier(w.group):wait() coord.sleep(1) return coord.now() end
        local function of(fields)
          fields.count, fields.cpus, fields.run = 3, 1, work
          return fields
        end
        return coord.experiment { groups = {
          a = of { gang = true }, b = of { gang = true }, c = of { priority = 1, gang = true } } }
    """
    workers = simulate(coord, script, "--cpus", 4).workers
    assert [round(workers[f"{name}/0"]["result"]) for name in "cab"] == [1, 2, 3]


def test_a_gang_that_could_never_fit_is_refused_with_its_line(coord):
    script = """return coord.experiment { groups = { g = { count = 3, cpus = 3, run = print,
        gang = true } } }"""
    run = simulate(coord, script, "--hosts", 2, "--cpus", 5, status=2)
    assert "experiment.lua:2: the gang 'g' needs 9 CPUs" in run.stderr
    main = """
        start(run, "g", { count = 4, gang = true })
        start(run, "loose", { count = 5 })
        local refusals = {
          select(2, pcall(run.start, run, "h", { count = 5, cpus = 1, gang = true, run = job })),
          select(2, pcall(run.scale, run, "g", 5)),
          (select(2, pcall(run.policy, run, "loose", { gang = true }))),
        }
        for _, problem in ipairs(refusals) do
          assert(problem.code == "limit" and problem.message:find("^experiment.lua:%d+: the gang"))
        end
        return { #refusals, #run:workers() }
    """
    assert play(coord, main).result == [3, 9]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ('placement = function() return { name = "hots0" } end', "no such host; did you mean"),
        ("placement = function(_, _, run) return run:hosts()[1] end", "has no room for it"),
        ('gang = function() return { "host1", "mars" } end', "no such host"),
        ('gang = function() return { "host1", "host0" } end', "host0 for g/1, and that host has"),
        ("gang = function(_, hosts) return { hosts[1] } end", "a host for each of 2 workers"),
    ],
)
def test_an_answer_that_names_an_unfit_host_is_refused_and_the_run_goes_on(coord, policy, words):
    main = f"""
        start(run, "full", {{ cpus = 4 }})
        start(run, "g", {{ count = 2, run = job, {policy} }})
        coord.sleep(5)
        local waiting = {{ field(run, "g", "state"), why("g/0") }}
        run:policy("g", {{ placement = "pack", gang = true }})
        run:wait("g")
        return waiting
    """
    run = play(coord, main, hosts=2)
    states, why = run.result
    assert states == ["pending"] * 2
    assert words in why
    assert len(run.expect(rf"gave an answer that is refused: experiment.lua:\d+: .*{words}")) == 1


@pytest.mark.parametrize(
    "high", ["", "env = function() coord.sleep(1) end", "gang = function(_, h) return h end"]
)
def test_the_higher_priority_gets_the_room_that_comes_free(coord, high):
    main = f"""
        start(run, "first", {{ count = 2 }})
        start(run, "low", {{ count = 2, gang = true }})
        start(run, "high", {{ count = 2, priority = 1, {high} }})
        run:stop("first")
        coord.sleep(5)
        return field(run, {{ "high", "low" }}, "state")
    """
    assert play(coord, main, hosts=2, cpus=1).result == ["running"] * 2 + ["pending"] * 2


def test_a_smaller_shared_process_does_not_wait_behind_one_that_has_no_room(coord):
    main = """
        start(run, "g", { count = 5, per_process = 2 })
        return field(run, "g", "state")
    """
    assert play(coord, main, cpus=3).result == ["running"] * 2 + ["pending"] * 2 + ["running"]


def test_a_higher_priority_that_comes_while_a_lower_ones_policy_waits_goes_first(coord):
    main = """
        run:start("low", { run = idle, daemon = true, cpus = 4,
          placement = function(_, hosts) coord.sleep(0.2) return hosts[1] end })
        coord.sleep(0.1)
        start(run, "high", { cpus = 4, priority = 1 })
        return field(run, { "high", "low" }, "state")
    """
    assert play(coord, main).result == ["running", "pending"]


def test_a_priority_can_be_changed(coord):
    main = """
        for _, name in ipairs { "first", "a", "b" } do start(run, name, { cpus = 4 }) end
        run:policy("b", { priority = 1 })
        run:stop("first")
        return run:wait("b", { ready = true, timeout = 1 })[1].state
    """
    assert play(coord, main).result == "running"


@pytest.mark.parametrize("restart", ["worker", "group"])
def test_a_replacement_has_the_room_of_the_worker_that_failed(coord, restart):
    main = f"""
        start(run, "g", {{ count = 4, restart = function() coord.sleep(1) return "{restart}" end }})
        start(run, "queued", {{}})
        run:signal("g/1", "KILL")
        coord.sleep(5)
        return field(run, {{ "g", "queued" }}, "state")
    """
    assert play(coord, main).result == ["running"] * 4 + ["pending"]


def test_a_gang_that_cannot_replace_a_worker_gives_up_its_room(coord):
    main = """
        for _, name in ipairs { "a", "b" } do
          start(run, name, { count = 3, gang = true, placement = "spread", restart = "worker" })
        end
        sim.fault { kind = "crash", host = "host2" }
        coord.sleep(60)
        local states = field(run, { "a", "b" }, "state")
        table.sort(states)
        return states
    """
    words = ["--replace-after", "never"]
    run = play(coord, main, hosts=3, cpus=2, words=words)
    assert run.result == ["pending"] * 3 + ["running"] * 3


def test_a_gang_keeps_its_room_through_failures_that_overlap(coord):
    main = """
        start(run, "g", { count = 4, gang = true,
          restart = function() return "worker", { delay = 5 } end })
        start(run, "queued", {})
        run:signal("g/0", "KILL")
        coord.sleep(1)
        run:signal("g/1", "KILL")
        coord.sleep(10)
        return field(run, "g", "attempt")
    """
    assert play(coord, main).result == [1, 1, 0, 0]


def test_a_gangs_replacement_does_not_wait_for_a_rank_that_was_added(coord):
    main = """
        start(run, "other", { cpus = 2 })
        start(run, "g", { count = 2, gang = true, restart = "worker" })
        run:scale("g", 3)
        run:signal("g/0", "KILL")
        coord.sleep(10)
        return { field(run, "g", "state"), field(run, "g", "attempt") }
    """
    assert play(coord, main).result == [["running", "running", "pending"], [1, 0, 0]]
