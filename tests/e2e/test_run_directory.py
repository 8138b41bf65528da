"""The run directory, and what its files hold."""

import json
import re
import signal
import time

import pytest

WAITS = """
    return coord.experiment { name = "waits", groups = { g = { run = function()
      print("waiting")
      coord.sleep(math.huge)
    end } } }
"""
COUNTS = """
    local args = coord.args { n = 0 }
    return coord.experiment {
      name = "counts",
      groups = { g = { run = function() print("run " .. args.n) coord.metric("n", args.n) end } },
      main = function() return args.n end,
    }
"""


def strictly(path):
    return json.loads(path.read_bytes().decode(), parse_constant=pytest.fail)


def result_of(coord, expression):
    run = coord.run(f"""
        local function make() return {expression} end
        return coord.experiment {{ groups = {{ g = {{ run = make }} }}, main = make }}
    """)
    report = strictly(run.run_dir / "result.json")
    assert report["result"] == report["workers"][0]["result"]
    return report["result"]


def test_the_default_directory_is_named_after_the_experiment_and_the_time(coord):
    coord.write('local coord = require "coord"' + COUNTS)
    said = [coord.command("run", "experiment.lua").stderr for _ in range(3)]
    made = sorted((coord.folder / "runs").iterdir())
    assert len(made) == 3
    for folder, line in zip(made, said, strict=True):
        assert re.fullmatch(r"counts-\d{8}-\d{6}(-\d)?", folder.name)
        assert line.endswith(f"see runs/{folder.name}\n")
        assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*")) == [
            *[".coord-lock", "events.jsonl", "logs", "logs/g.0.log", "metrics.jsonl"],
            *["result.json", "run.json"],
        ]


def test_a_name_is_never_a_path(coord):
    coord.write("return require('coord').experiment { name = '../' .. ('é'):rep(200) }")
    coord.command("run", "experiment.lua")
    (made,) = (coord.folder / "runs").iterdir()
    assert made.name.encode().startswith(".._é".encode()) and (made / "result.json").exists()


def test_a_failed_run_records_its_cause_and_every_worker_in_order(coord):
    run = coord.run(
        """
        return coord.experiment { name = "fails", groups = { g = { count = 11, run = function(w)
          coord.barrier("all"):wait()
          if w.rank == 2 then os.execute("kill -9 " .. w.pid) end
          coord.sleep(math.huge)
        end } } }
        """,
        status=1,
    )
    report = run.report
    assert [report[key] for key in ("format", "name", "status", "result")] == [
        *[1, "fails", "failed", None]
    ]
    cause = report["cause"]
    assert (cause["worker"], cause["exit_code"], cause["signal"]) == ("g/2", None, 9)
    assert cause["host"] and "SIGKILL" in cause["message"]
    assert [(w["name"], w["state"], w["attempt"], w["result"]) for w in report["workers"]] == [
        (f"g/{rank}", "error" if rank == 2 else "interrupted", 0, None) for rank in range(11)
    ]


def test_numbers_read_back_exactly_and_those_json_lacks_are_strings(coord):
    numbers = "0/0, 1/0, -1/0, math.maxinteger, math.mininteger, 0.1, 1/3, 2.0, 5e-324, 1e308"
    expected = ["NaN", "Infinity", "-Infinity", 2**63 - 1, -(2**63), 0.1, 1 / 3, 2.0, 5e-324, 1e308]
    assert repr(result_of(coord, f"{{ {numbers} }}")) == repr(expected)


def test_bytes_that_are_not_utf8_are_escaped(coord):
    result = result_of(coord, r'{ ["k\xff"] = { "é\0\n\"", "\xc3(", "\xed\xa0\x80", "\xc0\x80" } }')
    assert result == {"k\\xff": ['é\0\n"', "\\xc3(", "\\xed\\xa0\\x80", "\\xc0\\x80"]}


def test_maps_tensors_and_false_are_results(coord):
    assert result_of(coord, "false") is False
    assert result_of(
        coord, "{ [0] = 'a', [5] = {}, t = coord.tensor('f32', { 1, 2 }):fill(0/0) }"
    ) == {
        "0": "a",
        "5": {},
        "t": {"dtype": "f32", "shape": [1, 2], "values": ["NaN", "NaN"]},
    }


def test_a_json_list_keeps_its_nulls(coord):
    run = coord.run("""
        return coord.experiment { main = function()
          local json = require "coord.json"
          return json.encode(json.decode("[1, null, 2, null]"))
        end }
    """)
    assert run.result == "[1,null,2,null]"


def test_the_deepest_value_is_a_result(coord):
    result = result_of(coord, "{" * 128 + "1" + "}" * 128)
    assert json.dumps(result) == "[" * 128 + "1" + "]" * 128


def test_a_result_set_early_outlives_a_failure(coord):
    run = coord.run(
        r"""
        return coord.experiment { groups = { g = { run = function()
          coord.result { best = 3 }
          error("bad \xff byte")
        end } } }
        """,
        status=1,
    )
    report = strictly(run.run_dir / "result.json")
    assert report["workers"][0]["result"] == {"best": 3}
    assert "bad \\xff byte" in report["cause"]["message"]


def test_metrics_are_all_recorded_in_each_workers_order(coord, transport):
    began = time.time()
    run = coord.run(
        """
        return coord.experiment {
          groups = { g = { count = 2, run = function()
            for step = 0, 499 do coord.metric("loss é", step / 2, step) end
          end } },
          main = function() coord.metric("diverged", 0/0) end,
        }
        """,
        *["--transport", transport],
    )
    points = run.records("metrics.jsonl")
    assert all(p["format"] == 1 and began - 1 < p["time"] < time.time() + 1 for p in points)

    def of(worker):
        return [(p["name"], p["value"], p.get("step")) for p in points if p["worker"] == worker]

    assert of("g/0") == of("g/1") == [("loss é", step / 2, step) for step in range(500)]
    assert of("main") == [("diverged", "NaN", None)]


def test_events_tell_the_run_from_start_to_end(coord):
    events = coord.run(COUNTS).records("events.jsonl")
    assert all(event["format"] == 1 for event in events)
    assert [events[0]["status"], events[-1]["status"]] == ["started", "completed"]
    states = [event["state"] for event in events if event.get("worker") == "g/0"]
    assert states == ["pending", "starting", "running", "completed"]


def test_a_directory_used_again_keeps_its_logs_and_starts_fresh(coord):
    run_dir = coord.folder / "deep" / "again"
    for n in (1, 2, 3):
        run = coord.run(COUNTS, f"n={n}", run_dir=run_dir)
    assert run.result == 3 and run.log("g/0") == "run 1\nrun 2\nrun 3\n"
    assert [point["value"] for point in run.records("metrics.jsonl")] == [3]
    assert [strictly(run_dir / f"earlier/{n}/result.json")["result"] for n in (1, 2)] == [1, 2]


def test_a_live_runs_directory_is_refused_and_a_killed_ones_is_free(coord):
    live = coord.start(WAITS)
    live.expect("waiting")
    (coord.folder / "link").symlink_to(live.run_dir)
    for words in ([], ["--resume"]):
        refused = coord.run(WAITS, *words, run_dir=coord.folder / "link", status=2)
        assert "in use by a live run" in refused.stderr
    assert not (live.run_dir / "earlier").exists()
    assert "running" in coord.command("status", "--run-dir", live.run_dir).stdout
    live.send(signal.SIGKILL)
    live.wait(-signal.SIGKILL)
    assert not (live.run_dir / "result.json").exists()
    assert coord.run(COUNTS, "n=5", run_dir=live.run_dir).result == 5


def test_an_earlier_result_is_not_taken_for_that_of_a_live_run(coord):
    run_dir = coord.run(COUNTS).run_dir
    coord.start(WAITS, run_dir=run_dir).expect("waiting")
    assert not (run_dir / "result.json").exists()


def test_a_directory_removed_under_a_run_does_not_cost_it_its_result(coord):
    run = coord.run("""
        return coord.experiment { main = function(run)
          assert(os.execute("rm -r " .. coord.self().run_dir))
          print("still here")
          return 7
        end }
    """)
    assert run.result == 7 and run.stdout == "still here\n"
    assert (run.run_dir / "run.json").exists()


def test_twenty_runs_at_once_share_nothing(coord):
    coord.write("""
        local coord = require "coord"
        local args = coord.args { n = 0 }
        return coord.experiment {
          groups = { g = { run = function() coord.store:put("run/" .. args.n, args.n) end } },
          main = function(run)
            run:wait("g")
            print("written")
            while not io.open("go") do coord.sleep(0.02) end
            return coord.store:list("run")
          end,
        }
    """)
    runs = [coord.spawn("run", "experiment.lua", f"n={n}") for n in range(20)]
    for run in runs:
        run.expect("written")
    coord.write("", "go")
    for n, run in enumerate(runs):
        run.run_dir = coord.folder / run.wait(0).stderr.split()[-1]
        assert run.result == {f"run/{n}": n}
