"""The methods of `run`."""

import signal

import pytest
from harness import ended


def test_wait_and_workers_list_by_rank(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { count = 12, ports = { "p" }, run = function(w)
          coord.store:wait("go")
          return { w.rank, w.pid, w.ports.p, w.host, w.address }
        end } }, main = function(run)
          local _, late = pcall(run.wait, run, { "g/1", "g/3" }, { timeout = 0 })
          local later = run:wait("g", { async = true })
          coord.store:put("go", true)
          return { late.missing, later:wait(), run:workers("g") }
        end }
    """)
    missing, waited, listed = run.result
    assert missing == ["g/1", "g/3"]
    assert waited == listed
    for rank, w in enumerate(listed):
        assert (w["name"], w["state"], w["exit_code"], w["attempt"]) == (
            f"g/{rank}",
            "completed",
            0,
            0,
        )
        assert w["result"] == [rank, w["pid"], w["ports"]["p"], w["host"], w["address"]]


def test_start_adds_groups(coord):
    run = coord.run("""
        local function double(w) return 2 * w.config end
        return coord.experiment { groups = { template = { count = 0, config = 1, run = function(w)
          return w.config + w.rank
        end } }, main = function(run)
          run:start("a", { like = "template", count = 2, config = 10 })
          run:start("b", { like = "template" })
          run:start("c", { run = double, config = 4, after = { "a" } })
          run:start("d", { like = "template", cmd = { "echo", "hello" } })
        end }
    """)
    results = {name: w["result"] for name, w in run.workers.items()}
    assert results == {"a/0": 10, "a/1": 11, "b/0": 1, "c/0": 8, "d/0": None}
    assert run.stdout == "[d/0] hello\n"


MISTAKES = {
    'run:wait("lerner")': "not_found: .*did you mean 'learner'",
    'run:workers("learner/9")': "not_found: .*learner/9",
    'run:stop({ "learner", "nothing" })': "not_found: .*nothing",
    "run:stop()": "invalid: .*selector",
    'run:control("lerner", "ping")': "not_found: .*did you mean 'learner'",
    'run:control("learner", "ping", nil, { each = { ["learner/1"] = 1 } })': "invalid: .*learner/1",
    'run:signal("learner", "USR3")': "invalid: .*no signal",
    'run:scale("lerner", 1)': "not_found: .*did you mean 'learner'",
    'run:scale("learner", -1)': "invalid: .*whole number",
    'run:scale("learner", 70000)': "limit: .*65536",
    'run:start("learner", { cmd = { "true" } })': "exists: ",
    'run:start("x", { like = "lerner" })': "not_found: .*did you mean 'learner'",
    'run:start("x", { cmd = { "true" }, cuont = 2 })': "invalid: .*did you mean 'count'",
    'run:start("x", { cmd = { "true" }, after = { "x" } })': "not_found: .*no group 'x'",
    'run:start("x", { cmd = { "true" }, memory = "500T" })': "limit: .*memory",
    'run:start("x", { run = function() end })': "invalid: .*top level",
    'run:on("workers", print)': "invalid: .*did you mean 'worker'",
    'run:policy("learner", { restrat = print })': "invalid: .*did you mean 'restart'",
    'run:policy("learner", { restart = "wroker" })': "invalid: .*did you mean 'worker'",
    'run:wait("learner", { timeuot = 1 })': "invalid: .*did you mean 'timeout'",
    'run.wait("learner")': r"invalid: .*run:wait\(",
}


def test_a_mistake_is_named_and_changes_nothing(coord):
    calls = "\n".join(
        f"print({i}, select(2, pcall(function() {call} end)))" for i, call in enumerate(MISTAKES)
    )
    run = coord.run(f"""
        return coord.experiment {{ groups = {{ learner = {{
          run = function() coord.store:wait("go") end }} }},
          main = function(run)
            {calls}
            coord.store:put("go", true)
          end }}
    """)
    for i, pattern in enumerate(MISTAKES.values()):
        run.expect(rf"^{i}\t{pattern}")
    assert [(name, w["state"]) for name, w in run.workers.items()] == [("learner/0", "completed")]


def test_shrinking_removes_the_highest_ranks_and_barriers_stop_counting_them(coord, transport):
    script = """
        return coord.experiment { groups = { g = { count = 4, run = function(w)
          local barrier = coord.barrier("b")
          barrier:wait()
          coord.store:put("met", true)
          if w.rank >= 2 then coord.sleep(math.huge) end
          return barrier:wait()
        end } }, main = function(run)
          coord.store:wait("met")
          run:scale("g", 2)
          return #run:wait("g")
        end }
    """
    run = coord.run(script, "--transport", transport)
    assert run.result == 2
    assert [(w["state"], w["result"]) for w in run.workers.values()] == [
        ("completed", 2),
        ("completed", 2),
        ("interrupted", None),
        ("interrupted", None),
    ]


def test_new_ranks_count_from_the_next_generation(coord, transport):
    script = """
        return coord.experiment { groups = { g = { count = 2, run = function(w)
          local barrier, seen = coord.barrier("b"), {}
          if w.rank == 0 then
            local first = barrier:wait { async = true }
            coord.store:put("waiting", true)
            seen[1] = first:wait()
          elseif w.rank == 1 then
            coord.store:wait("grown")
            seen[1] = barrier:wait()
          else
            coord.store:wait("passed")
            coord.store:put("third", w.size)
          end
          coord.store:put("passed", true)
          table.insert(seen, barrier:wait())
          table.insert(seen, coord.store:get("third"))
          return seen
        end } }, main = function(run)
          coord.store:wait("waiting")
          run:scale("g", 3)
          coord.store:put("grown", true)
        end }
    """
    run = coord.run(script, "--transport", transport)
    assert [w["result"] for w in run.workers.values()] == [[1, 2, 3], [1, 2, 3], [2, 3]]


def test_a_group_can_be_scaled_up_and_down_by_several_tasks_at_once(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { daemon = true, run = function(w)
          coord.handle("pid", function() return w.pid end)
          coord.serve()
        end } }, main = function(run)
          local tasks = {}
          for i = 1, 3 do
            tasks[i] = coord.spawn(function()
              for step = 1, 8 do run:scale("g", (i * 7 + step * 3) % 5) coord.sleep(0.002 * i) end
            end)
          end
          for _, task in ipairs(tasks) do task:wait() end
          run:scale("g", 4)
          local agree = {}
          for i, reply in ipairs(coord.call_all("g", "pid")) do
            agree[i] = reply.value == run:workers("g")[i].pid end
          return agree
        end }
    """)
    assert run.result == [True] * 4


def test_a_stopped_worker_is_interrupted_whatever_its_status_and_is_not_restarted(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { restart = "worker", ready = "started",
          cmd = { "sh", "-c", "trap 'exit 9' TERM; touch up; while :; do sleep 0.05; done" } } },
          main = function(run)
            while not io.open("up") do coord.sleep(0.01) end
            run:stop("g")
            return run:workers("g")[1]
          end }
    """)
    assert (run.result["state"], run.result["exit_code"], run.result["attempt"]) == (
        "interrupted",
        9,
        0,
    )


@pytest.mark.parametrize("name", ['"USR1"', '"SIGUSR1"', '"usr1"'])
def test_signal_reaches_only_the_chosen_worker(coord, name):
    run = coord.run(f"""
        return coord.experiment {{ groups = {{ g = {{ count = 2, daemon = true, restart = "ignore",
          cmd = {{ "sleep", "600" }} }} }},
          main = function(run)
            run:wait("g", {{ ready = true }})
            run:signal("g/1", {name})
            return {{ run:wait("g/1")[1].signal, run:workers("g/0")[1].state }}
          end }}
    """)
    assert run.result == [signal.SIGUSR1, "running"]


def test_finish_stops_endless_actors_and_leaves_another_run_alone(coord):
    other = coord.start("""
        return coord.experiment { groups = { actor = {
          run = function() print("up") coord.store:wait("go") end } },
          main = function(run) run:on("signal", function() coord.store:put("go", true) end) end }
    """)
    other.expect("up")
    run = coord.run("""
        return coord.experiment { groups = {
          actor = { count = 2, run = function(w)
            print("pid", w.pid)
            coord.barrier("up", { members = { "actor", "main" } }):wait()
            while true do if w.rank == 0 then coord.store:add("steps", 1) end end
          end },
          program = { cmd = { "sleep", "600" } },
        }, main = function(run)
          coord.barrier("up", { members = { "actor", "main" } }):wait()
          run:finish { best = 3 }
          run:wait("actor")
          return "too late"
        end }
    """)
    assert (run.report["status"], run.result) == ("completed", {"best": 3})
    assert {w["state"] for w in run.workers.values()} == {"interrupted"}
    assert all(ended(int(pid), 0) for pid in run.expect(r"pid\t(\d+)", 2))
    other.send(signal.SIGUSR1)
    assert other.wait(0).workers["actor/0"]["state"] == "completed"


def test_a_user_signal_reaches_its_callback_and_the_run_goes_on(coord):
    run = coord.start("""
        return coord.experiment { groups = { g = {
          run = function() return coord.store:wait("go") end } },
          main = function(run)
            run:on("signal", function(name)
              print("got", name)
              if name == "SIGUSR2" then coord.store:put("go", name) end
            end)
            print("listening")
          end }
    """)
    run.expect("listening")
    run.send(signal.SIGUSR1)
    run.expect("got\tSIGUSR1")
    run.send(signal.SIGUSR2)
    assert run.wait(0).workers["g/0"]["result"] == "SIGUSR2"


def test_callbacks_see_states_metrics_hosts_and_stalls(coord):
    run = coord.run("""
        return coord.experiment { stall_after = 0.2, groups = { g = { restart = "worker",
          run = function(w)
          assert(w.attempt == 1)
          coord.metric("loss", 0.5, 3)
          coord.store:wait("go")
        end } }, main = function(run)
          local seen = { states = {} }
          run:on("worker", function(w) table.insert(seen.states, w.state) end)
          run:on("worker", error):cancel()
          run:on("metric", function(point) seen.metric = point end)
          run:on("host", function(host) seen.host = host.state end)
          run:on("stall", function(report) coord.store:put("go", report.text) end)
          run:wait("g")
          seen.stall = coord.store:get("go")
          return seen
        end }
    """)
    assert run.result["states"] == [
        "starting",
        "running",
        "error",
        "pending",
        "starting",
        "running",
        "completed",
    ]
    assert run.result["metric"] == {"worker": "g/0", "name": "loss", "value": 0.5, "step": 3}
    assert run.result["host"] == "joined"
    assert run.result["stall"]


def test_main_begins_before_its_host_joins_however_slow_the_coordinator(coord):
    run = coord.run("""
        local own = require "coord.cluster.local_host"
        local start = own.start
        function own.start(...) -- the coordinator loses its processor while the agent starts
          local started = start(...)
          os.execute("sleep 0.5")
          return started
        end
        return coord.experiment { groups = { g = { cmd = { "true" } } }, main = function(run)
          local seen = {}
          run:on("host", function(host) table.insert(seen, host.state) end)
          run:on("worker", function(w) table.insert(seen, w.state) end)
          run:wait("g")
          return seen
        end }
    """)
    assert run.result[:2] == ["joined", "starting"]


def test_a_callback_can_start_more_work_after_main_has_returned(coord):
    run = coord.run("""
        return coord.experiment { groups = { first = { cmd = { "true" } } }, main = function(run)
          run:on("worker", function(w)
            if w.name == "first/0" and w.state == "completed" then
              run:start("second", { like = "first" }) end
          end)
        end }
    """)
    assert run.workers["second/0"]["state"] == "completed"


def test_an_error_in_a_callback_fails_the_run(coord):
    script = """
        return coord.experiment { groups = { g = {
          cmd = { "sleep", "600" } } }, main = function(run)
          run:on("worker", function() error("my mistake") end)
        end }
    """
    assert "experiment.lua:4: my mistake" in coord.run(script, status=1).report["cause"]["message"]


@pytest.mark.parametrize("call", ['run:scale("g", 0)', 'run:stop("g")'])
def test_a_stop_returns_although_another_task_has_brought_the_rank_back(coord, call):
    run = coord.run(f"""
        return coord.experiment {{ groups = {{
          g = {{ daemon = true, cmd = {{ "sleep", "600" }} }} }},
          main = function(run)
            run:wait("g", {{ ready = true }})
            run:on("worker", function(w)
              if w.state == "interrupted" and w.attempt == 0 then
                run:scale("g", 0)
                run:scale("g", 1)
              end
            end)
            {call}
            return run:workers("g")[1].attempt
          end }}
    """)
    assert run.result == 1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_any_mix_of_scaling_stops_kills_and_restarts_leaves_a_sound_group(coord, seed):
    script = """
        local args = coord.args { seed = 1 }
        local function restart()
          if math.random(3) == 1 then coord.sleep(0.002) end
          local actions = { "worker", "group", "ignore" }
          return actions[math.random(3)], { delay = math.random(0, 1) / 200 }
        end
        local function meddle(run)
          for _ = 1, 15 do
            local choice, some = math.random(4), "g/" .. math.random(0, 3) .. "*"
            if choice == 1 then run:scale("g", math.random(0, 6)) end
            if choice == 2 then run:stop(some) end
            if choice > 2 then run:signal(some, "KILL") end
            coord.sleep(math.random() / 200)
          end
        end
        return coord.experiment { groups = { g = { count = 4, daemon = true, gpus = 1,
          ports = { "p" }, restart = restart, max_restarts = math.huge, worker = {
            handlers = { gpu = function() return coord.self().gpus[1] end } } } },
          main = function(run)
            math.randomseed(args.seed)
            local tasks = { coord.spawn(meddle, run), coord.spawn(meddle, run) }
            for _, task in ipairs(tasks) do task:wait() end
            run:scale("g", 0)
            run:scale("g", 4)
            local gpus = {}
            for i, reply in ipairs(run:control("g", "gpu")) do
              gpus[i] = reply.value or reply.error.message
            end
            return gpus
          end }
    """
    run = coord.run(script, f"seed={seed}", "--gpus", "0,1,2,3")
    assert sorted(run.result) == ["0", "1", "2", "3"]
