"""Serving, in the simulator: there, times can be asserted."""

import csv
import json
import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from simulating import EXAMPLES, simulate

HERE = Path(__file__).parent / "serving"
SERVING = EXAMPLES / "serving"
SEEDS = 200 if os.environ.get("COORD_FULL") else 20


def scenario(coord, body, *words, status=0):
    shutil.copy(HERE / "rig.lua", coord.folder)
    script = f"""
        local rig, serving = require "rig", require "serving"
        return coord.experiment {{ main = function(run) {body} end }}"""
    return simulate(coord, script, *words, status=status)


def rows_of(run, name="queries.csv"):
    with (run.run_dir / name).open() as file:
        return list(csv.DictReader(file))


def test_under_faults_every_query_ends_exactly_once_and_the_service_recovers(coord):
    world = "--hosts 2 --faults delay --delay-time 2ms --replace-after 1 --max-time 60".split()
    run = simulate(coord, HERE / "faults.lua", *world, "--seeds", SEEDS)
    total = Counter()
    for path in run.run_dir.glob("seed-*/result.json"):
        total.update(json.loads(path.read_text())["result"])
    assert all(total[outcome] for outcome in ("on_time", "late", "dropped", "failed")), total


def test_the_report_agrees_with_the_rows_and_the_metrics(coord):
    words = "rate=200 queries=600 models=bert,resnet50 targets=0.1,0.05".split()
    run = simulate(coord, SERVING / "serve.lua", *words)
    rows, report = rows_of(run), run.result
    assert len(rows) == len(rows_of(run, "served.csv")) == report["all"]["queries"] == 600
    for model, target in {"bert": 0.1, "resnet50": 0.05}.items():
        own, summary = [row for row in rows if row["model"] == model], report["models"][model]
        counts = Counter(row["outcome"] for row in own)
        done = sorted(float(row["latency"]) for row in own if row["outcome"] in ("on_time", "late"))
        assert counts["dropped"] == summary["dropped"] > 0
        assert counts["on_time"] == summary["on_time"] == sum(each <= target for each in done)
        assert summary["violated"] == pytest.approx(1 - counts["on_time"] / len(own))
        assert summary["goodput"] == pytest.approx(counts["on_time"] / report["seconds"])
        assert summary["p50"] == pytest.approx(done[(len(done) - 1) // 2], rel=0.003)
        assert summary["p99"] == pytest.approx(done[-(len(done) // 100) - 1], rel=0.003)
    points = [m for m in run.records("metrics.jsonl") if m["name"] == "serving/all/p99"]
    assert [point["step"] for point in points] == list(range(1, len(points) + 1))
    assert len(points) >= 3


def test_abacus_violates_least_on_a_device_where_overlap_pays(coord):
    script = f"""
        local serving, predictor = require "serving", require "serving.predictor"
        return coord.experiment {{ main = function(run)
          local toy = dofile "{SERVING / "toy.lua"}"
          local profile = toy {{ "resnet50", "inception_v3", "bert", "vgg16" }}
          local fitted, violated = predictor.fit(profile, {{ steps = 2000 }}), {{}}
          local service = serving.start(run, {{ predictor = fitted, profile = profile }})
          for name in pairs(serving.policies) do
            serving.set_policy(name)
            violated[name] = service:load {{ rate = 170, queries = 300 }}.all.violated
          end
          serving.set_policy("{SERVING / "policies" / "cautious.lua"}")
          violated.own = service:load {{ rate = 170, queries = 300 }}.all.violated
          return violated
        end }}"""
    violated = simulate(coord, script).result
    alone = [violated.pop(name) for name in ("fcfs", "sjf", "edf", "clock")]
    assert len(violated) == 5
    assert max(violated.values()) < 0.1 < min(alone)


def test_the_next_group_is_planned_while_this_one_runs_for_when_it_should_end(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { predictor = rig.constant(0.6), targets = 5, policy = { source = [[
          local coord = require "coord"
          return function(queues, _, now)
            print(("asked %.1f ahead"):format(now - coord.now()))
            return { queues[1][1] }
          end ]] } }, 0.1)
        local first, second = rig.ask("node/0", "a", 1), rig.ask("node/0", "a", 2)
        first:wait() second:wait()""",
    )
    assert run.log("node/0").splitlines()[:2] == ["asked 0.0 ahead", "asked 0.3 ahead"]
    assert len(run.log("node/0").splitlines()) <= 3


@pytest.mark.parametrize(
    ("predicted", "left", "outcome"),
    [(0.08, 0.07, "late"), (0.04, 0.05, "dropped")],
    ids=["sooner", "later"],
)
def test_a_plan_is_made_again_if_the_running_group_was_mispredicted(
    coord, predicted, left, outcome
):
    """The first query takes 60 ms. The second is dropped only if it really has no time left."""
    run = scenario(
        coord,
        f"""
        rig.start(run, {{ predictor = rig.constant({predicted}), policy = "fcfs" }}, 0.01)
        rig.ask("node/0", "a", 1)
        coord.sleep(0.001)
        return rig.ask("node/0", "c", 2, {left}):wait().outcome""",
    )
    assert run.result == outcome


def test_what_cannot_be_served_is_answered_at_once(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { capacity = 2, targets = 100, policy = "fcfs", rows = "served.csv" }, 1)
        for number = 1, 3 do
          rig.ask("balancer", "a", number)
          coord.sleep(0.01)
        end
        local began, answers, x = coord.now(), {}, rig.input(1)
        for _, to in ipairs { "balancer", "node" } do
          for _, request in ipairs {
            { model = "a", input = x }, { model = "=e,", input = x }, { model = "b" }, "b",
            { model = "b", input = x, left = "soon" }, { model = "b", input = x, left = 0 / 0 },
            { model = "b", input = coord.tensor("f32", {}) },
          } do
            table.insert(answers, coord.call(to, "query", request))
          end
        end
        return { answers = answers, took = coord.now() - began }""",
    )
    answers = run.result["answers"]
    reasons = ["full", "unknown_model", *["invalid"] * 5]
    assert [answer["reason"] for answer in answers] == reasons * 2
    assert [answer["outcome"] for answer in answers] == ["dropped", *["failed"] * 6] * 2
    assert answers[1]["message"] == "no model '=e,' is served here; there are: a, b, c, d"
    assert run.result["took"] < 0.01
    assert [row["reason"] for row in rows_of(run, "served.csv")][:7] == reasons


def test_a_model_that_raises_fails_that_query_alone(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { policy = rig.STEPWISE })
        local calls = { rig.ask("balancer", "a", -1), rig.ask("balancer", "b", 1) }
        calls[3] = rig.ask("balancer", "a", 2)
        return { calls[1]:wait(), calls[2]:wait().outcome, calls[3]:wait().outcome }""",
    )
    failed, *others = run.result
    assert (failed["reason"], failed["tries"], others) == ("model_error", 1, ["on_time"] * 2)
    assert "a negative input" in failed["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("error('oops')", "mine:1: oops"),
        ("while true do end", "mine:1: it was stopped after 50 million instructions"),
        ("while true do pcall(function() while true do end end) end", "mine:1: it was stopped"),
        ("coroutine.wrap(function() while true do end end)()", "after 50 million instructions"),
        ("local text = ('x'):rep(300 << 20)", "mine:1: it was stopped at 256 MiB of memory"),
        ("coroutine.yield()", "mine:1: it yielded"),
        ("error { reason = 'oops' }", 'mine:1: { reason = "oops" }'),
        ("return queues[1][1]", "it must return a list of parts"),
        ("return { { model = 'a' } }", "part 1 is neither a waiting query nor a prefix of one"),
        ("return { queues[1][1], queues[1][1] }", "the group has two parts for a"),
        ("return { serving.prefix(queues[1][1], 0) }", "part 1 ends at 0, and must at an integer"),
        ("return queues[1], { queues[1][1] }", "is no waiting query, or is in the group"),
        ("table.remove(queues[1]) error('oops')", "oops"),
    ],
)
def test_a_policy_that_fails_gives_way_to_the_one_before_and_loses_no_query(coord, body, words):
    source = f"local serving = require 'serving' return function(queues) {body} end"
    run = scenario(
        coord,
        f"""
        rig.start(run, {{ policy = "edf" }})
        serving.set_policy {{ name = "mine", source = [[{source}]] }}
        coord.sleep(0.01)
        return rig.ask("balancer", "a", 1):wait()""",
    )
    assert (run.result["outcome"], run.result["policy"]) == ("on_time", "edf")
    assert "the scheduling policy mine failed: " in run.stderr
    assert words in run.stderr


def test_a_loaded_script_keeps_its_budget_after_it_has_compiled_a_policy(coord):
    run = scenario(
        coord,
        """
        local function script()
          pcall(serving.set_policy, { source = "return 1" })
          while true do end
        end
        return select(2, require("coord.runtime.budget").run(script)).message""",
    )
    assert "it was stopped after 50 million instructions" in run.result


def test_a_policy_file_is_read_however_it_was_saved(coord):
    source = "-- mine\rreturn require('serving').policies.edf\r"
    (coord.folder / "mine.lua").write_bytes(source.encode("utf-16"))
    body = 'rig.start(run, { policy = "mine.lua" }) return rig.ask("balancer", "a", 1):wait()'
    assert scenario(coord, body).result["policy"] == "mine.lua"


def test_a_query_ends_even_if_the_policies_never_choose(coord):
    run = scenario(
        coord,
        """
        local nothing = { source = "return function() end" }
        rig.start(run, { policy = nothing })
        local at_node = rig.ask("balancer", "a", 1):wait()
        serving.set_routing(nothing)
        coord.sleep(0.01)
        local at_balancer = rig.ask("balancer", "a", 2):wait()
        serving.set_policy "fcfs"
        serving.set_routing { source = "return function() return 3 end" }
        coord.sleep(0.01)
        local held = rig.ask("balancer", "a", 3)
        coord.sleep(0.01)
        serving.set_routing "random"
        return { at_node.outcome, at_balancer.outcome, held:wait().outcome }""",
    )
    assert run.result == ["dropped", "dropped", "on_time"]
    assert "it must return one of the nodes that it is given" in run.stderr


def test_under_clock_a_query_waits_for_an_idle_node_for_at_most_its_headroom(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { nodes = 2, policy = "clock" }, 0.01)
        local calls, answers = {}, {}
        for i, query in ipairs { { "b", 1 }, { "c", 1 }, { "a", 0.02 }, { "d", 1 } } do
          calls[i] = rig.ask("balancer", query[1], i, query[2])
          coord.sleep(0.001)
        end
        for i, call in ipairs(calls) do
          answers[i] = call:wait().node or call:wait().outcome
        end
        return answers""",
    )
    assert run.result == ["node/0", "node/1", "dropped", "node/1"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ('kind = "kill", worker = "node/1"', "node_lost"),
        ('kind = "kill", worker = "worker/4"', "worker_lost"),
        ('kind = "crash", host = "host1"', "node_lost"),
    ],
)
def test_a_lost_query_is_tried_elsewhere_only_if_its_deadline_allows(coord, fault, reason):
    run = scenario(
        coord,
        f"""
        local last = {{ source = "return function(_, nodes) return nodes[#nodes] end" }}
        rig.start(run, {{ nodes = 2, policy = "fcfs", routing = last, silence = 0.2 }}, 0.01)
        coord.sleep(0.01)
        local hurried, patient = rig.ask("balancer", "a", 1, 0.01), rig.ask("balancer", "a", 2, 1)
        sim.fault {{ {fault}, at = coord.now() + 0.03 }}
        local answers = {{ hurried:wait(), patient:wait() }}
        coord.sleep(40)
        return {{ answers[1], answers[2], rig.ask("balancer", "a", 3):wait() }}""",
        *("--hosts", 2, "--replace-after", 1),
    )
    hurried, patient, later = run.result
    assert (hurried["outcome"], hurried["reason"], hurried["tries"]) == ("failed", reason, 1)
    assert (patient["outcome"], patient["node"], patient["tries"]) == ("on_time", "node/0", 2)
    assert (later["outcome"], later["node"], later["tries"]) == ("on_time", "node/1", 1)


def test_a_worker_that_dies_idle_fails_what_it_had_begun_and_holds_up_no_other_model(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { targets = 5, policy = { source = [[
          return function(queues)
            local head = queues[1][1]
            local begun = head and head.first == 0 and require("serving").prefix(head, 1)
            return { begun or queues[2][1] }
          end ]] } })
        run:policy("worker", { restart = function() return "worker", { delay = 3 } end })
        local begun = rig.ask("balancer", "a", 1)
        coord.sleep(0.01)
        run:signal("worker/0", "KILL")
        coord.sleep(0.01)
        local calls = { begun, rig.ask("balancer", "a", 2), rig.ask("balancer", "b", 3) }
        coord.wait(calls, { count = 3, timeout = 0.1 })
        return { calls[1]:wait().reason, calls[2]:wait().reason, calls[3]:wait().outcome }""",
    )
    assert run.result == ["worker_lost", "worker_lost", "on_time"]


def test_a_query_whose_worker_has_forgotten_it_is_lost_and_no_error_of_the_model(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { targets = 5, policy = { source = [[
          return function(queues)
            local head = queues[1][1]
            return { head.first == 0 and require("serving").prefix(head, 1) or nil }
          end ]] } })
        local begun = rig.ask("node", "a", 1)
        coord.sleep(0.1)
        coord.call("worker/0", "forget", {})
        require("serving").set_policy "fcfs"
        return { begun:wait().reason, rig.ask("node", "a", 2):wait().outcome }""",
    )
    assert run.result == ["worker_lost", "on_time"]


def test_queries_under_way_at_a_stop_are_recorded_as_failed(coord):
    run = scenario(
        coord,
        """
        local service = rig.start(run, { rows = "served.csv", policy = "clock", targets = 60 }, 1)
        local calls = { rig.ask("balancer", "a", 1), rig.ask("balancer", "a", 2) }
        coord.sleep(0.1)
        service:stop()
        coord.wait(calls, { count = 2 })
        return { calls[1]:wait().reason, calls[2]:wait().reason }""",
    )
    assert run.result == [row["reason"] for row in rows_of(run, "served.csv")] == ["stopped"] * 2


def test_a_load_that_is_interrupted_reports_every_query_that_it_sent(coord):
    shutil.copy(HERE / "rig.lua", coord.folder)
    run = coord.start("""
        local rig = require "rig"
        return coord.experiment { main = function(run)
          local service = rig.start(run, { targets = 600, patience = 600 }, 60)
          coord.spawn(function()
            repeat coord.sleep(0.01) until coord.call("balancer", "nodes")[1].load == 20
            print("all are sent")
          end)
          return service:load { rate = 1000, queries = 20 }
        end }""")
    run.expect("all are sent")
    run.send(signal.SIGINT)
    run.wait(128 + signal.SIGINT)
    assert run.result["all"]["failed"] == len(rows_of(run)) == 20


def test_a_node_has_its_workers_on_its_host_and_its_gpu(coord):
    run = scenario(
        coord,
        """
        rig.start(run, { nodes = 4, gpus = 1, models = { "a", "b" } })
        local nodes, workers = {}, {}
        for i, node in ipairs(run:workers "node") do
          nodes[i] = node.host .. " " .. node.gpus[1]
        end
        for i, worker in ipairs(run:workers "worker") do
          workers[i] = worker.host .. " " .. coord.call(worker.name, "tell").gpus
        end
        return { nodes, workers }""",
        *("--hosts", 2, "--gpus", 2),
    )
    nodes, workers = run.result
    assert len(set(nodes)) == 4
    assert workers == [place for place in nodes for _ in "ab"]


def test_the_load_is_open_loop_and_latency_counts_from_when_a_query_was_due(coord):
    """The sender is frozen for a second: what fell due meanwhile is sent late, and is violated."""
    shutil.copy(HERE / "rig.lua", coord.folder)
    script = """
        local rig, generator = require "rig", require "serving.generator"
        local function send(w)
          local at, rows = coord.now() + 1, w.group .. ".csv"
          sim.fault { kind = "stall", worker = w.name, at = at, seconds = w.config.stall }
          return generator.run(w.config.service, { rate = 50, queries = 150, rows = rows })
        end
        return coord.experiment { main = function(run)
          local service = rig.start(run, {})
          for name, stall in pairs { free = 0.001, frozen = 1 } do
            run:start(name, { run = send, config = { service = service.config, stall = stall } })
            run:wait(name)
          end
        end }"""
    run = simulate(coord, script)
    free, frozen = rows_of(run, "free.csv"), rows_of(run, "frozen.csv")
    assert sorted(row["due"] for row in free) == sorted(row["due"] for row in frozen)
    assert {row["outcome"] for row in free} == {"on_time"}
    missed = [row for row in frozen if 1.01 < float(row["due"]) < 1.8]
    assert len(missed) > 20
    assert all(float(row["due"]) + float(row["latency"]) > 1.99 for row in missed)
    assert {row["outcome"] for row in missed} == {"dropped"}


def test_the_load_follows_a_table_of_rates_as_a_spreadsheet_saves_it(coord):
    coord.write(
        "\ufeffTraffic\r\nminute;Rate\r\n1;100,5\r\n\r\n2;0\r\n3;25\r\n".encode(), "rates.csv"
    )
    run = simulate(coord, SERVING / "generator.lua", "table=rates.csv", "period=2")
    counts = Counter(float(row["due"]) // 2 for row in rows_of(run))
    assert counts == {0: pytest.approx(201, abs=45), 2: pytest.approx(50, abs=22)}
    assert run.result["seconds"] == pytest.approx(6, abs=0.1)


def test_each_load_keeps_the_rows_of_those_before_it(coord):
    twice = """
        local service = rig.start(run, {})
        service:load { rate = 10, queries = 3 }
        service:load { rate = 10, queries = 4 }"""
    run = scenario(coord, twice)
    coord.command("sim", "experiment.lua", "--run-dir", run.run_dir)
    names = "queries.1.csv", "queries.2.csv", "queries.3.csv", "queries.csv"
    assert [len(rows_of(run, name)) for name in names] == [3, 4, 3, 4]


def test_rows_replace_no_other_file(coord):
    mine = coord.write("mine\n", "run0/queries.csv")
    run = scenario(coord, "rig.start(run, {}):load { rate = 10, queries = 3 }", status=1)
    assert "name another file" in run.stderr and mine.read_text() == "mine\n"


def test_a_second_training_keeps_the_first_ones_predictor(coord):
    rows = [f"vgg16,0,{1 + i % 19},4,0,{100 + i}.5,100.5,1.5\n" for i in range(40)]
    coord.write("model,start,end,bs,seq_len,median,mean,var\n" + "".join(rows), "times.csv")
    words = SERVING / "train.lua", "profile=times.csv", "steps=10"
    folder = simulate(coord, *words).run_dir
    first = (folder / "predictor.json").read_text()
    coord.command("sim", *words, "seed=2", "--run-dir", folder)
    assert (folder / "predictor.1.json").read_text() == first


def test_the_balancer_example_shares_by_weight_and_loses_nothing_with_a_node(coord):
    words = "routing=weighted weights=1,1,2 queries=900 rate=150 kill_at=2 down_for=1 --hosts 3"
    run = simulate(coord, SERVING / "balancer.lua", *words.split())
    rows = rows_of(run)
    assert run.result["all"]["on_time"] == 900

    def share(begin, end):
        nodes = [row["node"] for row in rows if begin < float(row["due"]) < end]
        return nodes.count("node/2") / len(nodes)

    assert share(2, 3) == 0
    assert share(0, 1.9) == pytest.approx(0.5, abs=0.1) == share(3.5, 9)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("rig.start(run, { polcy = 'edf' })", "serving.start has no option 'polcy'"),
        ("rig.start(run, { policy = 'fifo' })", "there is no scheduling policy 'fifo'; give a"),
        ("rig.start(run, { policy = 'absent.lua' })", "absent.lua: No such file"),
        ("rig.start(run, { policy = print })", "give a name, a .lua file or { source = text }"),
        ("serving.set_policy { source = 'return 1' }", "custom must return a function"),
        ("serving.set_routing { source = 'return (' }", "custom:1: unexpected symbol"),
        ("rig.start(run, { nodes = 0 })", "`nodes` must be a whole number above 0, not 0"),
        ("rig.start(run, { weights = { 1, 2 } })", "a number for each of the 1 nodes"),
        ("rig.start(run, { targets = { a = 1 } })", "the target of b must be a number above 0"),
        ("rig.start(run, { models = { 'a', 'a' } })", "the model 'a' is named twice"),
        ("rig.start(run, { models = { 'a', 'e' } })", "not for a with e"),
        ("rig.start(run, { models = { 'a', 'b', 'c', 'd', 'e' } })", "1 to 4 models"),
        ("serving.start(run, {})", "a service needs a `predictor`"),
        ("rig.start(run, {}):load { rate = -1, queries = 1 }", "`rate` must be a number above 0"),
        ("rig.start(run, {}):load { rate = 1 }", "`queries` must be a whole number above 0"),
        ("rig.start(run, {}):load { rates = 'bad.csv' }", "bad.csv: row 3, column 1 (rate)"),
    ],
)
def test_a_wrong_setting_is_named(coord, call, words):
    coord.write("rate\n5\nmany\n", "bad.csv")
    assert words in scenario(coord, call, status=1).stderr


@pytest.mark.full
@pytest.mark.parametrize("rounds", ["false", "true"])
def test_the_comparison_sets_its_figures_beside_those_in_the_files(coord, rounds):
    pairs = {
        "Res50+Bert": "resnet50_bert",
        "Res50+Res152": "resnet50_resnet152",
        "Res101+IncepV3": "resnet101_inception_v3",
        "Res152+VGG19": "resnet152_vgg19",
    }
    policies = ["FCFS", "SJF", "EDF", "Abacus"]
    head = ",".join(f"{p}_{c}" for p in policies for c in ("tail", "throughput", "violation"))
    for rate in (50, 100):
        lines = [f"{name}" + f",1.5,{rate + at},0.25" * 4 for at, name in enumerate(pairs)]
        coord.write("\n".join([f"colocation,{head}", *lines]), f"results_{rate}_per_second.csv")
    script = f"""
        local profile = require "serving.profile"
        return coord.experiment {{ main = function()
          for name in ("{" ".join(pairs.values())}"):gmatch "%S+" do
            local file <close> = io.open(name .. ".csv", "w")
            file:write(profile.header(2), "\\n")
            local toy = dofile "{SERVING / "toy.lua"}"
            for _, row in ipairs(toy {{ name:match "(.-)_(.*)" }}.rows) do
              file:write(row.group[2] and profile.line(row) or "", "\\n")
            end
          end
        end }}"""
    simulate(coord, script)
    words = ["data=.", "seeds=2", "queries=60", "steps=1000", f"rounds={rounds}"]
    run = simulate(coord, SERVING / "paper.lua", *words)
    *rows, mean = run.result["100"]
    assert [row["theirs"]["SJF"]["completed"] for row in rows] == [100, 101, 102, 103]
    assert mean["theirs"]["EDF"] == {"tail": 1.5, "completed": 101.5, "violated": 0.25}
    assert mean["ours"]["Abacus"]["violated"] < mean["ours"]["FCFS"]["violated"]
    assert "failed" not in run.stderr
    assert "| resnet50, bert | " in run.stdout
