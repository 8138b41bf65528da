"""What follows a failure, and what each kind of restart keeps."""

import pytest


def attempts(run):
    return [worker["attempt"] for worker in run.workers.values()]


def test_only_the_killed_actor_is_replaced_and_its_name_reaches_the_replacement(coord, transport):
    script = """
        return coord.experiment { groups = { actor = { count = 8, daemon = true, restart = "worker",
          run = function(w)
            coord.handle("pid", function() return w.pid end)
            coord.serve()
          end } },
          main = function(run)
            local function pids()
              local list = {}
              for i, reply in ipairs(coord.call_all("actor", "pid")) do
                list[i] = assert(reply.value) end
              return list
            end
            local before, died = pids(), coord.future()
            run:on("worker", function(w) if w.state == "error" then died:resolve() end end)
            run:signal("actor/3", "KILL")
            died:wait()
            return { before, pids() }
          end }
    """
    run = coord.run(script, "--transport", transport)
    before, after = run.result
    assert [rank for rank in range(8) if before[rank] != after[rank]] == [3]
    assert attempts(run) == [0, 0, 0, 1, 0, 0, 0, 0]
    assert "SIGKILL from run:signal" in run.stderr


def test_a_barrier_waits_for_the_replacement(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { count = 3, restart = "worker", run = function(w)
          local barrier = coord.barrier("b")
          local first = w.attempt == 0 and barrier:wait()
          if w.rank == 1 and first then os.exit(7) end
          return barrier:wait()
        end } } }
    """)
    assert [w["result"] for w in run.workers.values()] == [2, 2, 2]
    assert attempts(run) == [0, 1, 0]


def test_a_worker_restart_drops_only_that_workers_ephemeral_keys_and_leases(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { restart = "worker", run = function(w)
          local store, queue = coord.store, coord.queue("q", { capacity = 2 })
          if w.attempt == 0 then
            store:put("kept", 1)
            store:put("mine", 2, { ephemeral = true })
            queue:put("job")
            queue:lease()
            error("once")
          end
          return { keys = store:list(""), item = queue:get { timeout = 0 } }
        end } } }
    """)
    assert run.workers["g/0"]["result"] == {"keys": {"kept": 1}, "item": "job"}


def test_a_group_restart_reaps_everyone_resets_its_barriers_and_counts_once(coord, transport):
    script = """
        return coord.experiment { groups = {
          other = { run = function() return coord.store:wait("done") end },
          g = { count = 4, restart = "group", max_restarts = 1, run = function(w)
            for _, pid in pairs(coord.store:list("pid/" .. w.attempt - 1)) do
              assert(not io.open("/proc/" .. pid .. "/stat"), "an old member is still there")
            end
            coord.store:put(("pid/%d/%d"):format(w.attempt, w.rank), w.pid)
            local generation = coord.barrier("b"):wait()
            if w.attempt == 0 and w.rank < 2 then error("both at once") end
            coord.barrier("b"):wait()
            coord.store:put("done", true)
            return generation
          end } } }
    """
    run = coord.run(script, "--transport", transport)
    assert attempts(run) == [1, 1, 1, 1, 0]
    assert [run.workers[f"g/{rank}"]["result"] for rank in range(4)] == [1] * 4
    assert sum(event["event"] == "restart" for event in run.records("events.jsonl")) == 1


def test_a_group_comes_back_as_one_attempt_without_those_stopped_for_good(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { count = 3,
          restart = function(failure) return failure.restarts == 0 and "worker" or "group" end,
          run = function(w)
            if w.rank == 0 and w.attempt < 2 then
              coord.store:wait("go")
              error("again")
            elseif w.attempt < 2 then
              coord.sleep(math.huge)
            end
          end } },
          main = function(run)
            run:stop("g/2")
            coord.store:put("go", true)
          end }
    """)
    assert attempts(run) == [2, 2, 0]
    assert run.workers["g/2"]["state"] == "interrupted"


def test_a_run_restart_keeps_only_durable_keys_and_runs_main_again(coord, transport):
    script = """
        return coord.experiment { groups = {
          bystander = { daemon = true, cmd = { "sleep", "600" } },
          g = { restart = "run", run = function(w)
            coord.call("main", "hello")
            assert(w.attempt == 2, "not yet")
          end } },
          main = function(run)
            local store, counters = coord.store, coord.counters("n", { size = 1 })
            local mains = (store:get("mains") or 0) + 1
            store:put("mains", mains, { durable = true })
            local seen = { mains, store:add("plain", 1), counters:add(0, 1) }
            run:start("extra", { like = "bystander" })
            coord.handle("hello", function() end)
            run:wait("g")
            return seen
          end }
    """
    run = coord.run(script, "--transport", transport)
    assert run.result == [3, 1, 1]
    assert attempts(run) == [2, 2, 2]


def test_an_ignored_failure_lets_the_run_complete_and_breaks_its_barriers(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { count = 2, restart = "ignore", run = function(w)
          if w.rank == 0 then os.exit(5) end
          local barrier = coord.barrier("b")
          local _, problem = pcall(barrier.wait, barrier)
          return { problem.code, problem.worker }
        end } }, main = function(run) return run:wait("g") end }
    """)
    assert (run.result[0]["state"], run.result[0]["exit_code"]) == ("error", 5)
    assert run.result[1]["result"] == ["peer_lost", "g/0"]


@pytest.mark.parametrize("action", ["worker", "group", "run"])
@pytest.mark.parametrize(("budget", "last"), [("nil", 3), ("0", 0), ("{ 2, per = 600 }", 2)])
def test_the_run_fails_once_the_budget_is_spent(coord, action, budget, last):
    script = f"""
        return coord.experiment {{ groups = {{ g = {{
          restart = "{action}", max_restarts = {budget}, cmd = {{ "sh", "-c", "exit 4" }} }} }} }}
    """
    run = coord.run(script, status=1)
    assert attempts(run) == [last]
    assert run.report["cause"]["exit_code"] == 4
    assert "used up its max_restarts" in run.stderr


def test_the_budget_is_the_groups(coord):
    script = """
        return coord.experiment { groups = { g = { count = 4, restart = "worker",
          cmd = { "sh", "-c", "test $COORD_ATTEMPT = 1" } } } }
    """
    assert sum(attempts(coord.run(script, status=1))) == 3


def test_old_restarts_leave_the_window(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { max_restarts = { 1, per = 0.02 },
          restart = function() return "worker", { delay = 0.05 } end,
          cmd = { "sh", "-c", "test $COORD_ATTEMPT = 3" } } } }
    """)
    assert attempts(run) == [3]


def test_a_policy_is_told_how_the_worker_failed(coord):
    run = coord.run("""
        local failures = {}
        return coord.experiment { groups = { g = {
          restart = function(failure)
            table.insert(failures, failure)
            return failure.attempt < 2 and "worker" or "ignore"
          end,
          run = function(w)
            if w.attempt == 0 then os.exit(9) end
            if w.attempt == 1 then os.execute("kill -9 " .. w.pid) end
            error("last")
          end } },
          main = function(run) run:wait("g") return failures end }
    """)
    fields = ("worker", "group", "rank", "attempt", "restarts", "reason", "exit_code", "signal")
    assert [tuple(failure.get(field) for field in fields) for failure in run.result] == [
        ("g/0", "g", 0, 0, 0, "exit", 9, None),
        ("g/0", "g", 0, 1, 1, "signal", None, 9),
        ("g/0", "g", 0, 2, 2, "error", 1, None),
    ]


@pytest.mark.parametrize("action", ["worker", "group"])
@pytest.mark.parametrize("call", ['run:stop("g")', 'run:scale("g", 0)', "run:finish()"])
def test_a_stop_overtakes_a_delayed_restart(coord, action, call):
    run = coord.run(f"""
        return coord.experiment {{ groups = {{ g = {{ cmd = {{ "false" }},
          restart = function() return "{action}", {{ delay = 600 }} end }} }},
          main = function(run)
            local delayed = coord.future()
            run:on("worker", function(w)
              if w.state == "pending" and w.attempt == 1 then delayed:resolve() end
            end)
            delayed:wait()
            {call}
          end }}
    """)
    assert run.workers["g/0"]["state"] == "interrupted"


def test_a_replacement_starts_only_after_the_old_process_is_reaped_and_gets_its_gpu(coord):
    coord.write(
        """
        test "$CUDA_VISIBLE_DEVICES" = 6 || echo wrong GPU
        test -e pid && test -e "/proc/$(cat pid)" && echo still there
        echo $$ > pid
        test "$COORD_ATTEMPT" = 20
        """,
        "once.sh",
    )
    script = """
        return coord.experiment { groups = { g = {
          gpus = 1, restart = "worker", max_restarts = math.huge, cmd = { "sh", "once.sh" } } } }
    """
    run = coord.run(script, "--gpus", "6")
    assert (run.stdout, attempts(run)) == ("", [20])


def test_a_group_restart_starts_its_gossip_afresh(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { count = 2, restart = "group", run = function(w)
          local gossip = coord.gossip("mean", { mode = "sync" })
          local x = coord.tensor("f32", { 1 }):fill(w.attempt == 0 and 100 or w.rank)
          gossip:mix(x)
          if w.attempt == 0 and w.rank == 0 then error("between two rounds") end
          gossip:mix(x)
          coord.barrier("end"):wait()
          return x[1]
        end } } }
    """)
    assert [w["result"] for w in run.workers.values()] == [0.5, 0.5]


@pytest.mark.parametrize("action", ["worker", "group", "run"])
def test_workers_that_fail_at_any_moment_all_end_well(coord, action):
    run = coord.run(f"""
        return coord.experiment {{ groups = {{ g = {{ count = 4, ports = {{ "p" }}, cpus = 1,
          restart = function() coord.sleep(0.001) return "{action}" end, max_restarts = 100,
          run = function(w)
            math.randomseed(w.rank, w.attempt)
            coord.sleep(math.random() / 100)
            if w.attempt < 6 and math.random(2) == 1 then os.execute("kill -9 " .. w.pid) end
            assert(w.attempt >= 6)
            coord.barrier("end"):wait()
          end }} }} }}
    """, "--cpus", "4")  # fmt: skip
    assert [(w["state"], w["attempt"]) for w in run.workers.values()] == [("completed", 6)] * 4


@pytest.mark.parametrize(
    "first",
    [
        "while true do end",
        "while true do pcall(coord.sleep, 0.01) end",
        'run:control("g", "pause", nil, { timeout = 600 }) coord.sleep(600)',
        'coord.spawn(function() repeat pcall(run.scale, run, "g", 2) until coord.sleep(0.02) end)',
    ],
    ids=["computes", "ignores the stop", "controls", "leaves a task"],
)
def test_a_run_restart_ends_the_old_main_whatever_it_is_doing(coord, first):
    run = coord.run(f"""
        return coord.experiment {{ grace = 0.3, groups = {{ g = {{ restart = "run",
          run = function(w) assert(w.attempt > 0) end }} }},
          main = function(run)
            if coord.self().attempt == 0 then
              {first}
              return "first"
            end
            coord.sleep(0.1)
            return #run:wait("g")
          end }}
    """)
    assert run.result == 1
