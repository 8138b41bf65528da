"""Restarting, draining, scaling, removing and spares, one rule at a time."""

import pytest
from competing import play
from simulating import simulate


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
