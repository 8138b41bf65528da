"""Placement, gangs, priorities, preemption, evictions and spares, one rule at a time."""

import pytest
from simulating import events, simulate

HEAD = """
    local function idle() while not coord.stopping() do coord.sleep(0.1) end coord.sleep(1) end
    local function job() coord.sleep(1) end
    local function field(run, selector, name)
      local values = {}
      for i, worker in ipairs(run:workers(selector)) do values[i] = worker[name] or false end
      return values
    end
    local function start(run, name, fields)
      fields.run, fields.cpus = fields.run or idle, fields.cpus or 1
      fields.daemon = fields.run == idle
      run:start(name, fields)
      coord.sleep(0.5)
    end
    local function why(name)
      for _, wait in ipairs(coord.call("main", "coord.why").waits) do
        if (" " .. table.concat(wait.workers, " ")):find(" " .. name) then return wait.what end
      end
    end
"""


def play(coord, main, hosts=1, cpus=4, fields="", top="", words=(), status=0):
    script = f"""{HEAD} {top}
    return coord.experiment {{ {fields}
      main = function(run) {main} end, groups = {{ _ = {{ count = 0, run = function()
        return idle, job, {"work" if "function work" in top else "nil"} end }} }} }}"""
    return simulate(coord, script, "--hosts", hosts, "--cpus", cpus, *words, status=status)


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


PREEMPTING = 'preempt = "priority",'


def evicted(run):
    return sorted(name for event in events(run, "eviction") for name in event["workers"])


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


def test_gangs_that_wait_hold_no_room_through_their_spares(coord):
    main = """
        run:drain("host2")
        for _, name in ipairs { "a", "b" } do
          start(run, name, { count = 3, gang = true, spares = 1 })
        end
        run:undrain("host2")
        start(run, "c", { cpus = 2 })
        local held = why("c/0")
        run:remove("c")
        coord.wait({ run:drain("host0", { async = true }), run:drain("host1", { async = true }) },
          { count = 2 })
        coord.sleep(5)
        return { held, run:hosts()[3].free_cpus }
    """
    held, free = play(coord, main, hosts=3, cpus=3).result
    assert (held, free) == ("a host (no host has 2 CPUs free; room is held by 2 spares)", 0)


@pytest.mark.parametrize(("first", "last"), [(2, 6), (6, 2), (1, 3), (2, 4)])
def test_of_two_calls_of_scale_that_overlap_the_last_decides(coord, first, last):
    top = """local function work()
      while not coord.stopping() do coord.barrier("b"):wait() coord.sleep(1) end
    end"""
    main = f"""
        run:start("g", {{ run = work, count = 4, daemon = true }})
        coord.sleep(1.2)
        local earlier = run:scale("g", {first}, {{ async = true }})
        coord.sleep(0.2)
        run:scale("g", {last})
        earlier:wait()
        coord.sleep(5)
        return field(run, "g", "state")
    """
    assert play(coord, main, top=top).result == ["running"] * last


def test_a_torch_world_that_shrinks_starts_again_and_nobody_is_blamed(coord):
    top = """local function work(w)
      coord.store:put(w.name, os.getenv("WORLD_SIZE"))
      idle()
    end"""
    main = """
        run:start("g", { run = work, count = 3, torch = true, daemon = true })
        coord.sleep(1)
        run:scale("g", 2)
        coord.sleep(1)
        return coord.store:list("g")
    """
    assert play(coord, main, top=top).result == {"g/0": "2", "g/1": "2", "g/2": "3"}


def test_a_wait_leaves_out_a_group_that_is_removed_meanwhile(coord):
    main = """
        start(run, "a", { run = job })
        start(run, "b", {})
        local waiting = run:wait({ "a", "b" }, { async = true })
        coord.sleep(0.1)
        run:remove("b")
        return #waiting:wait()
    """
    assert play(coord, main).result == 1


def test_why_says_who_holds_up_the_restart_of_a_group(coord):
    top = "local function work(w) idle() coord.sleep(5 * w.rank) end"
    main = """
        run:start("g", { run = work, count = 2, daemon = true })
        coord.sleep(1)
        run:restart("g", { async = true })
        coord.sleep(3)
        return coord.call("main", "coord.why").text
    """
    text = play(coord, main, top=top).result
    assert "for the rest of its group to end" in text
    assert "g/1 (host" in text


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


def test_a_restart_gives_notice_and_spends_nothing(coord):
    top = """local function work(w)
      while w.attempt < 5 and not coord.stopping() do coord.sleep(0.1) end
      coord.store:add("saved")
    end"""
    main = """
        run:start("g", { run = work, max_restarts = 0 })
        for attempt = 1, 5 do
          coord.sleep(1)
          assert(run:restart("g/0", { reason = "slow" })[1] == "g/0")
          assert(run:workers("g")[1].attempt == attempt)
        end
        run:wait("g")
        return { coord.store:get("saved"), run:restart("g") }
    """
    run = play(coord, main, top=top)
    assert run.result == [6, []]
    assert len(run.expect("restarting g/0: slow")) == 5


@pytest.mark.parametrize(
    ("fields", "attempts"),
    [("", [0, 1, 0, 0]), ("gang = true", [1] * 4), ("per_process = 2", [1, 1, 0, 0])],
)
def test_a_gang_or_a_process_restarts_whole(coord, fields, attempts):
    main = f"""
        start(run, "g", {{ count = 4, {fields} }})
        run:restart("g/1")
        return field(run, "g", "attempt")
    """
    assert play(coord, main).result == attempts


def test_a_stop_during_a_restart_is_for_good_and_an_ignored_failure_can_be_restarted(coord):
    main = """
        start(run, "g", { count = 3, restart = "ignore" })
        local restarting = run:restart("g/0", { async = true })
        run:stop("g/0")
        restarting:wait()
        run:signal("g/1", "KILL")
        run:wait("g/1")
        local names = run:restart { "g/0", "g/1" }
        coord.sleep(1)
        return { names, field(run, "g", "state") }
    """
    assert play(coord, main).result == [["g/1"], ["interrupted", "running", "running"]]


def test_a_drained_host_takes_no_workers_until_it_is_undrained(coord):
    main = """
        start(run, "g", { count = 3 })
        local moved = run:drain("host0")
        coord.sleep(1)
        local hosts = field(run, "g", "host")
        local left = hosts[1] and "g/1" or "g/0"
        local during = { moved, run:hosts()[2].workers, why(left), run:hosts()[1].drained }
        run:undrain("host0")
        run:wait("g", { ready = true })
        return { during, run:workers(left)[1].host, select(2, pcall(run.drain, run, "hots0")).code }
    """
    assert play(coord, main, hosts=2, cpus=2).result == [
        [
            ["g/0", "g/1"],
            2,
            "a host (no host has 1 CPU free; drained: host0)",
            True,
        ],
        "host0",
        "not_found",
    ]


def test_a_restart_policy_can_drain_a_host_whose_workers_are_slow_to_stop(coord):
    top = "local function work() idle() coord.sleep(15) end"
    main = """
        run:start("g", { count = 2, run = work, daemon = true, restart = function(failure, run)
          run:drain(failure.host)
          return "worker"
        end })
        coord.sleep(1)
        run:signal("g/0", "KILL")
        coord.sleep(20)
        return field(run, "g", "host")
    """
    assert play(coord, main, hosts=2, top=top).result == ["host1"] * 2


def test_a_removed_group_frees_its_name_and_starts_afresh(coord):
    top = "local function work() coord.barrier('b'):wait() idle() end"
    main = """
        for count = 3, 1, -1 do
          run:start("g", { run = work, count = count, daemon = true, spares = 1, cpus = 1 })
          coord.sleep(1)
          assert(table.concat(field(run, "g", "attempt")) == ("0"):rep(count))
          run:remove("g")
        end
        run:start("server", { run = idle, ready = "call" })
        run:start("client", { run = job, after = { "server" } })
        coord.sleep(1)
        run:remove("server")
        return { run:hosts()[1].workers, run:wait("client")[1].state,
          select(2, pcall(run.remove, run, "g")).code }
    """
    assert play(coord, main, top=top).result == [0, "interrupted", "not_found"]


def test_a_group_can_be_removed_while_its_torch_world_restarts(coord):
    main = """
        run:start("slow", { run = idle, daemon = true, torch = "world" })
        run:start("quick", { run = job, torch = "world" })
        coord.sleep(0.5)
        local restarting = run:restart("slow", { async = true })
        run:remove("quick")
        restarting:wait()
        return run:wait("slow", { ready = true })[1].attempt
    """
    assert play(coord, main).result == 1


def test_a_spare_takes_the_name_and_rank_of_a_failed_worker_and_is_made_again(coord):
    top = """local function work(w)
      coord.store:put(w.name, { w.pid, w.attempt, os.getenv("COORD_RANK"), w.config })
      idle()
    end"""
    main = """
        run:start("g", { run = work, count = 2, cpus = 1, spares = 2, daemon = true,
          restart = "worker", config = function(w) return w.rank end })
        coord.sleep(1)
        local spare, free = run:spares("g")[1], run:hosts()[1].free_cpus
        run:signal("g/1", "KILL")
        coord.sleep(1)
        return { free, spare, coord.store:get("g/1"), #run:spares("g"), #run:workers("g") }
    """
    free, spare, told, spares, workers = play(coord, main, top=top).result
    assert (free, spares, workers, spare["ready"]) == (0, 2, 2, True)
    assert told == [spare["pid"], 1, "1", 1]


def test_a_spare_serves_a_gang_whose_host_is_lost_and_that_has_no_other_room(coord):
    main = """
        start(run, "g", { count = 4, spares = 1, gang = true, restart = "worker",
          placement = function(w, hosts) return w.spare and hosts[1] or hosts[#hosts] end })
        sim.fault { kind = "crash", host = "host2" }
        coord.sleep(60)
        return { field(run, "g", "host"), field(run, "g", "attempt") }
    """
    words = ["--replace-after", "never"]
    run = play(coord, main, hosts=3, cpus=2, words=words)
    assert run.result == [["host0", "host0", "host1", "host1"], [1, 1, 0, 0]]


def test_spares_are_preempted_before_any_worker(coord):
    main = """
        start(run, "low", { count = 2, spares = 2 })
        start(run, "high", { priority = 1, cpus = 2 })
        return { field(run, { "high", "low" }, "state"), #run:spares("low") }
    """
    run = play(coord, main, fields=PREEMPTING)
    assert (run.result, evicted(run)) == ([["running"] * 3, 0], [])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('cmd = { "true" }', "is for a group with `run`, `worker` or `managed`"),
        ("run = print, per_process = 2", "cannot go with `per_process`"),
        ("run = print, env = print", "cannot go with a function as `env`"),
        ("external = true", "is for workers that coord starts"),
    ],
)
def test_spares_are_refused_where_they_cannot_work(coord, fields, words):
    script = f"return coord.experiment {{ groups = {{ g = {{ spares = 1, {fields} }} }} }}"
    assert f"experiment.lua:1: groups.g.spares {words}" in simulate(coord, script, status=2).stderr
