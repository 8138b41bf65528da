"""The user's own policies: their budgets, the fall-back, and the examples."""

import pytest
from harness import ROOT

EXAMPLES = ROOT / "examples" / "policies"

FAULTS = {
    "raises": ('error("my mistake")', "my mistake"),
    "raises Lua's words": ('error("not enough memory")', "not enough memory"),
    "loops": ("while true do end", "50 million instructions"),
    "loops in pcall": (
        "while true do pcall(function() while true do end end) end",
        "50 million instructions",
    ),
    "loops in a coroutine": (
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "50 million instructions",
    ),
    "eats memory": (
        'local all, s = {}, ("x"):rep(4096) while true do all[#all + 1] = s:rep(1024) end',
        "256 MiB of memory",
    ),
    "eats memory by tensors": (
        'local all = {} for i = 1, 1000 do all[i] = coord.tensor("u8", { 1 << 21 }):fill(1) end',
        "256 MiB of memory",
    ),
    "asks for too much at once": ('return ("x"):rep(1 << 30)', "256 MiB of memory"),
    "recurses": ("local function deeper() return 1 + deeper() end deeper()", "stack overflow"),
    "yields": ("coroutine.yield()", "it yielded"),
    "returns nonsense": ("return 42", "it returned 42"),
}
SLOW_FAULTS = {
    "waits": ("coord.sleep(math.huge)", "after 10 s"),
    "waits in pcall": ("while true do pcall(coord.sleep, 1) end", "after 10 s"),
    "loops over slow calls": ('while true do ("x"):rep(1 << 24):upper() end', "after 10 s"),
    "loops over coord's calls": (
        'while true do coord.store:get("key") end',
        "it was stopped after",
    ),
}
ALL_FAULTS = [pytest.param(*fault, id=name) for name, fault in FAULTS.items()] + [
    pytest.param(*fault, id=name, marks=pytest.mark.full) for name, fault in SLOW_FAULTS.items()
]


@pytest.mark.parametrize(("body", "words"), ALL_FAULTS)
def test_a_faulty_replacement_is_named_and_gives_way_to_the_policy_before_it(coord, body, words):
    run = coord.run(f"""
        local function faulty() {body} end
        return coord.experiment {{ groups = {{ g = {{ restart = "worker", run = function(w)
          coord.store:wait("go")
          assert(w.attempt == 2)
        end }} }}, main = function(run)
          run:policy("g", {{ restart = faulty }})
          coord.store:put("go", true)
        end }}
    """)
    assert run.workers["g/0"]["attempt"] == 2
    assert (
        len(
            run.expect(
                rf"the restart policy of 'g' failed: experiment.lua:2: .*{words}.*going back"
            )
        )
        == 1
    )


@pytest.mark.parametrize("kind", ["restart", "placement"])
@pytest.mark.parametrize("fault", ["raises", "eats memory", "returns nonsense"])
def test_a_faulty_declared_policy_fails_the_run_cleanly(coord, kind, fault):
    body, words = FAULTS[fault]
    script = f"""
        local function faulty() {body} end
        return coord.experiment {{ groups = {{
          bystander = {{ cmd = {{ "sleep", "600" }} }}, g = {{ {kind} = faulty,
            cmd = {{ "false" }} }} }} }}
    """
    run = coord.run(script, status=1)
    message = run.report["cause"]["message"]
    assert message.startswith(f"the {kind} policy of 'g' failed: experiment.lua:2: ")
    assert words in message
    assert run.workers["bystander/0"]["state"] == "interrupted"


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("", "it returned nil"),
        ('"wroker"', "did you mean 'worker'?"),
        ('"worker", { dealy = 1 }', "did you mean 'delay'?"),
        ('"worker", 5', "{ delay = seconds }"),
        ('"worker", { delay = -1 }', "{ delay = seconds }"),
        ('"worker", { delay = 0 / 0 }', "{ delay = seconds }"),
    ],
)
def test_a_wrong_answer_is_explained(coord, answer, words):
    script = f"""
        return coord.experiment {{ groups = {{ g = {{ cmd = {{ "false" }},
          restart = function() return {answer} end }} }} }}
    """
    assert words in coord.run(script, status=1).report["cause"]["message"]


def test_replacements_fall_back_one_by_one_even_to_the_same_function(coord):
    run = coord.run("""
        local asked = {}
        local function fickle(_, hosts)
          table.insert(asked, "fickle")
          return #asked > 2 and hosts[1] or "nonsense"
        end
        return coord.experiment { groups = { g = { count = 0, placement = fickle,
          cmd = { "true" } } },
          main = function(run)
            run:policy("g", { placement = fickle })
            run:policy("g", { placement = function() table.insert(asked, "last") error("no") end })
            run:scale("g", 1)
            run:wait("g")
            return asked
          end }
    """)
    assert run.result == ["last", "fickle", "fickle"]


def test_garbage_does_not_count_against_a_policy_and_it_may_wait(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { cmd = { "false" }, restart = function()
          local piece = ("x"):rep(1 << 10):rep(1 << 10)
          for i = 1, 400 do local _ = piece .. i end
          coord.store:put("answer", "ignore")
          coord.sleep(0.01)
          return coord.store:get("answer")
        end } } }
    """)
    assert run.workers["g/0"]["state"] == "error"


def test_a_busy_main_has_no_budget_and_does_not_hold_up_restarts(coord):
    run = coord.run("""
        return coord.experiment { groups = { g = { restart = function() return "worker" end,
          cmd = { "sh", "-c", "test $COORD_ATTEMPT = 2 && touch done" } } },
          main = function()
            for _ = 1, 6e7 do end
            while not io.open("done") do end
          end }
    """)
    assert run.workers["g/0"]["attempt"] == 2


@pytest.mark.parametrize(
    ("descend", "spare"),
    [("deeper(depth + 1)", 16), ("select(2, pcall(deeper, depth + 1))", 4)],
    ids=["Lua calls", "C calls"],
)
def test_coords_own_tasks_need_no_room_on_the_stack_of_a_busy_main(coord, descend, spare):
    run = coord.run(f"""
        local deepest, goal = 0, nil
        local function deeper(depth)
          deepest = depth
          if depth == goal then
            io.open("deep", "w"):close()
            while not io.open("done") do end
            return "finished"
          end
          return ({descend})
        end
        return coord.experiment {{ groups = {{ g = {{ restart = function() return "worker" end,
          cmd = {{ "sh", "-c", [[
            until [ -e deep ]; do sleep 0.01; done
            test $COORD_ATTEMPT = 2 && touch done ]] }} }} }},
          main = function()
            pcall(deeper, 1)
            goal = deepest - {spare}
            local _, outcome = pcall(deeper, 1)
            assert(outcome == "finished", outcome)
          end }}
    """)
    assert run.workers["g/0"]["attempt"] == 2


def test_a_worker_that_placement_keeps_pending_does_not_hold_up_the_others(coord):
    run = coord.run("""
        local shown
        return coord.experiment { groups = { g = { count = 3, cpus = 1, gpus = 0.5,
          cmd = { "true" },
          placement = function(w, hosts)
            shown = shown or hosts
            return w.rank > 0 and hosts[1] or nil
          end } },
          main = function(run)
            run:wait { "g/1", "g/2" }
            local state = run:workers("g/0")[1].state
            run:policy("g", { placement = "spread" })
            return { state, shown }
          end }
    """, "--cpus", "3", "--gpus", "0,1", "--label", "rack=7")  # fmt: skip
    state, (host,) = run.result
    assert (state, run.workers["g/0"]["state"]) == ("pending", "completed")
    assert (host["free_cpus"], host["free_gpus"], host["workers"], host["labels"]) == (
        3,
        2,
        0,
        {"rack": "7"},
    )


def test_a_placement_policy_is_asked_again_though_nothing_has_happened(coord):
    run = coord.run("""
        local opens
        return coord.experiment { groups = { g = { cmd = { "true" }, placement = function(_, hosts)
          opens = opens or coord.now() + 0.1
          return coord.now() > opens and hosts[1] or nil
        end } } }
    """)
    assert run.workers["g/0"]["state"] == "completed"


def test_the_views_that_are_kept_between_calls_are_those_that_would_be_made_afresh(coord):
    run = coord.run("""
        local json, resources = require "coord.json", require "coord.supervisor.resources"
        local trials = require "coord.policy.trial"

        local SCRIBBLES = {
          function(view) view.workers = -1 end,
          function(view) view.labels.rack = "none" end,
          function(view) table.insert(view.running, "nobody") end,
          function(view) for key in pairs(view) do view[key] = nil end end,
        }

        local function compare(trial, needs)
          local views, expected = trial:offer(needs, 1).views, {}
          for _, host in ipairs(trial.model.hosts) do
            local state = trial:state(host)
            expected[#expected + 1] = state:has_room(needs) and state:view(needs) or nil
          end
          assert(#views == #expected)
          for i, view in ipairs(views) do
            assert(view.name == expected[i].name and view.workers == expected[i].workers)
            assert(view.free_gpus == expected[i].free_gpus and view.labels.rack == "a")
            if math.random(4) == 1 then
              assert(json.encode(view) == json.encode(expected[i]))
            elseif math.random(4) == 1 then
              SCRIBBLES[math.random(#SCRIBBLES)](view)
            end
          end
          return views[1] and trial.model.hosts[views[math.random(#views)].name]
        end

        local function play()
          local model, held, placed = { hosts = {}, room_changes = { count = 0 } }, {}, 0
          for i = 1, math.random(0, 11) do
            model.hosts[i] = resources.new { name = i, cpus = math.random(4), gpus = { "0" },
              labels = { rack = "a" } }
          end
          local needs = { cpus = math.random(0, 1), gpus = math.random(0, 1) / 4 }
          for _ = 1, 60 do
            local fork = trials.actual(model):fork()
            for _ = 1, 3 do
              local host = compare(fork, needs)
              if host then fork:change(host):reserve(needs, "tried") end
            end
            local host = compare(trials.actual(model), needs)
            if host and math.random(4) > 1 then
              held[#held + 1], placed = { host, host:reserve(needs, "w" .. placed) }, placed + 1
              resources.note(model.room_changes, host)
            elseif held[1] then
              local freed = table.remove(held, math.random(#held))
              freed[1]:account(freed[2], -1)
              resources.note(model.room_changes, freed[1])
              for _ = 1, math.random(0, 1) * 300 do -- more changes than the model remembers
                resources.note(model.room_changes, model.hosts[1])
              end
            end
          end
          return placed
        end

        return coord.experiment { main = function()
          math.randomseed(1)
          local placed = 0
          for _ = 1, 50 do placed = placed + play() end
          return placed
        end }
    """)
    assert run.result > 1000


def test_what_the_built_in_placements_choose(coord):
    run = coord.run("""
        local placement = require "coord.placement"
        local function choice(policy, ...)
          local hosts = {}
          for i, workers in ipairs { ... } do
            hosts[i] = { name = i, cpus = 2 * i, workers = workers }
          end
          return placement[policy](nil, hosts).name
        end
        return coord.experiment { main = function()
          return { choice("pack", 1, 0), choice("pack", 2, 0), choice("pack", 2, 4),
            choice("spread", 1, 0) }
        end }
    """)
    assert run.result == [1, 2, 2, 2]


def test_the_back_off_example_doubles_its_delays_up_to_the_longest(coord):
    run = coord.run(EXAMPLES / "backoff.lua", "first=0.02", "longest=0.1", "failures=4")
    events = run.records("events.jsonl")
    assert [event["delay"] for event in events if event["event"] == "restart"] == [
        0.02,
        0.04,
        0.08,
        0.1,
    ]
    assert run.report["seconds"] >= 0.24
    assert run.workers["flaky/0"]["result"] == 4


def test_the_label_example_starts_its_workers_only_on_a_suitable_host(coord):
    waiting = coord.start(EXAMPLES / "by_label.lua", "--label", "disk=hdd", "--verbose")
    waiting.expect("loader/1 is pending")
    run = coord.run(EXAMPLES / "by_label.lua", "--label", "disk=ssd")
    assert [w["state"] for w in run.workers.values()] == ["completed"] * 2
    coord.command("stop", "--run-dir", waiting.run_dir)
    assert [w["host"] for w in waiting.wait(143).workers.values() if w.get("host")] == []


def test_the_scaling_example_follows_the_queue(coord):
    sizes = coord.run(
        EXAMPLES / "autoscale.lua", "jobs=40", "most=3", "work=0.01", "period=0.01"
    ).result
    assert (sizes[:2], sizes[-1], max(sizes)) == ([0, 3], 0, 3)
