"""`coord why`, and the same report after `stall_after`."""

import re

import pytest
from stuck import Suspended, ask, ask_json, experiment, line_of, pids, waiters, why

# By group: what its worker does, what that is said to wait for, and whom it misses.
KINDS = {
    "barrier": (
        "coord.barrier('b', { members = { 'barrier', 'idle' } }):wait()",
        "barrier 'b'",
        ["idle/0"],
    ),
    "flags": (
        "coord.flags('f', { rows = 2, cols = 3 }):wait(1, 2)",
        "flag [1][2] of 'f' to be set",
        [],
    ),
    "counters": (
        "coord.counters('n', { size = 1 }):wait_min(5)",
        "counters 'n' to reach 5 (counter 0 is at 0)",
        [],
    ),
    "buffer": (
        "coord.buffer('m', { slots = 2 }):get(1, { from = 'idle' })",
        "slot 1 of buffer 'm' to pass version 0 (it is at 0)",
        ["idle/0"],
    ),
    "consumer": (
        "coord.queue('empty', { capacity = 4 }):get()",
        "an item from queue 'empty' (size 0 of 4)",
        [],
    ),
    "producer": (
        "for i = 1, 3 do coord.queue('full', { capacity = 2 }):put(i) end",
        "room in queue 'full' (size 2 of 2)",
        [],
    ),
    "key": ("coord.store:wait('a/b')", "key 'a/b'", []),
    "opener": (
        "coord.queue('unmade')",
        "queue 'unmade' to be created, by an open that gives its options",
        [],
    ),
    "caller": ("coord.call('idle/0', 'first')", "the answer to 'first'", ["idle/0"]),
    "gatherer": ("coord.call_all('idle', 'second')", "the answer to 'second'", ["idle/0"]),
    "async": ("coord.store:wait('later', { async = true }):wait()", "key 'later'", []),
    "task": ("coord.spawn(function() coord.store:wait('inner') end):wait()", "key 'inner'", []),
}
IDLE = "idle = { run = function() coord.sleep(math.huge) end },"


def late_rank(body, count=4, fields=""):
    """The last rank does `body` while the others wait for it."""
    return experiment(
        f"""w = {{ count = {count}, run = function(w)
          if w.rank == w.size - 1 then print("away") io.flush() {body} end
          coord.barrier("start"):wait()
        end }}""",
        fields,
    )


def missing_doing(report):
    return [other["doing"] for wait in report["waits"] for other in wait["missing"]]


def test_every_kind_of_wait_is_shown_with_its_line(coord, transport):
    groups = [
        f"{name} = {{ run = function() {code} end }}," for name, (code, _, _) in KINDS.items()
    ]
    run = coord.start(experiment("\n".join([*groups, IDLE])), "--transport", transport)
    expected = {
        f"{name}/0": (what, line_of(coord, run, code), missing)
        for name, (code, what, missing) in KINDS.items()
    }

    def found(report):
        return {
            wait["workers"][0]: (
                wait["what"],
                wait.get("place"),
                [m["name"] for m in wait["missing"]],
            )
            for wait in report["waits"]
        }

    report = why(coord, run, lambda report: found(report) == expected)
    assert len(report["waits"]) == len(KINDS) and report["cycles"] == [] and report["others"] == []
    text = ask(coord, run, "why").stdout
    for name, (what, place, _) in expected.items():
        assert re.search(
            rf"^{name} has waited [\d.]+ s for {re.escape(what)}, at {place}$", text, re.M
        ), text


@pytest.mark.parametrize("mode", ["gala", "sync"])
def test_a_gossip_wait_names_the_peer(coord, transport, mode):
    script = experiment(f"""w = {{ count = 2, run = function(w)
      local g, x = coord.gossip("g", {{ mode = "{mode}" }}), coord.tensor("f32", {{ 4 }})
      if w.rank == 1 then coord.sleep(math.huge) end
      while true do g:mix(x) end
    end }}""")
    run = coord.start(script, "--transport", transport)
    report = why(coord, run, lambda r: waiters(r) and "sleeping" in "".join(missing_doing(r)))
    (wait,) = report["waits"]
    assert (wait["workers"], wait["what"]) == (["w/0"], "gossip 'g'")
    assert wait["place"] == line_of(coord, run, "g:mix")
    assert [other["name"] for other in wait["missing"]] == ["w/1"]


def test_in_a_ring_only_the_one_who_holds_it_up_is_named(coord):
    script = experiment("""w = { count = 6, run = function(w)
      local g, x = coord.gossip("g", { mode = "sync" }), coord.tensor("f32", { 4 })
      if w.rank == 5 then coord.sleep(math.huge) end
      while true do g:mix(x) end
    end }""")
    run = coord.start(script)
    why(
        coord,
        run,
        lambda r: (
            [wait["what"] for wait in r["waits"]] == ["gossip 'g'"]
            and len(waiters(r)) == 5
            and "sleeping" in "".join(missing_doing(r))
        ),
    )
    waiting, missing = ask(coord, run, "why").stdout.splitlines()
    assert waiting.startswith("w/0-4 (5 workers) have waited")
    assert missing.startswith("  missing: w/5 (host ")


def test_main_waiting_for_workers_is_shown_and_is_no_stall(coord):
    run = coord.start("""
    return coord.experiment {
      stall_after = 0.2,
      groups = { w = { count = 2, run = function(w)
        if w.rank == 1 then
          coord.handle("quit", function() end)
          coord.serve()
        end
      end } },
      main = function(run)
        run:wait("w")
      end,
    }""")

    def settled(report):
        serving = [(o["name"], o["doing"].split(",")[0]) for o in report["others"]]
        return serving == [("w/1", "serving calls")] and report["waits"][0]["seconds"] > 1

    why(coord, run, settled)
    lines = ask(coord, run, "why").stdout.splitlines()
    assert re.fullmatch(
        rf"main has waited .* for w/1 to end, at {line_of(coord, run, 'run:wait')}", lines[0]
    )
    assert re.fullmatch(
        rf"w/1 \(host .*\) is serving calls, at {line_of(coord, run, 'coord.serve')}", lines[1]
    )
    assert run.stderr == ""


@pytest.mark.parametrize("count", [9, pytest.param(300, marks=pytest.mark.full)])
def test_like_waiters_are_one_line(coord, transport, count):
    run = coord.start(late_rank("coord.sleep(math.huge)", count), "--transport", transport)
    run.expect("away")
    why(coord, run, lambda r: len(waiters(r)) == count - 1 and len(missing_doing(r)) == 1)
    first, second = ask(coord, run, "why").stdout.splitlines()
    assert first.startswith(f"w/0-{count - 2} ({count - 1} workers) have waited")
    assert second.startswith(f"  missing: w/{count - 1} (host ")


def test_waits_that_differ_only_in_a_number_are_one_line(coord):
    run = coord.start(
        experiment("w = { count = 6, run = function(w) coord.store:wait('in/' .. w.rank) end }")
    )
    why(coord, run, lambda report: len(waiters(report)) == 6)
    first, line = ask(coord, run, "why").stdout.splitlines()
    assert first.startswith("every worker waits")
    assert "w/0-5 (6 workers) have waited" in line and "key 'in/0' and 5 more like it" in line


@pytest.mark.parametrize(
    ("body", "doing"),
    [
        ("for _ = 1, 1e11 do end", "computing, at experiment.lua:4"),
        ("os.execute('sleep 100')", "blocked in a call that is not coord's, at experiment.lua:4"),
        ("coord.future():wait()", "waiting for a future, at experiment.lua:4"),
    ],
)
def test_it_says_what_the_missing_worker_is_doing(coord, body, doing):
    run = coord.start(late_rank(body, 2))
    run.expect("away")
    why(coord, run, lambda report: missing_doing(report) == [doing])


def test_a_worker_stopped_by_a_signal_is_named_even_inside_a_wait(coord, transport):
    run = coord.start(late_rank("coord.sleep(math.huge)", 3), "--transport", transport)
    run.expect("away")
    why(coord, run, lambda report: len(waiters(report)) == 2)
    pid = pids(coord, run)
    with Suspended(pid["w/0"]), Suspended(pid["w/2"]):
        text = ask(coord, run, "why").stdout
    assert re.search(
        rf"^  missing: w/2 \(host .*, pid {pid['w/2']}\) is stopped by a signal$", text, re.M
    ), text
    assert re.search(r"^w/0 \(host .*\) is stopped by a signal$", text, re.M), text
    why(coord, run, lambda report: "sleeping" in missing_doing(report)[0] and not report["others"])


def test_workers_that_have_yet_to_start_say_what_holds_them(coord):
    run = coord.start(
        experiment("""db = { cmd = { "sleep", "100" }, ready = "call" },
        app = { count = 2, after = { "db" }, cmd = { "true" } }""")
    )
    app, db = why(coord, run, lambda report: "coord.ready()" in str(report["waits"]))["waits"]
    assert (app["workers"], db["workers"]) == (["app/0", "app/1"], ["db/0"])
    assert app["what"] == "'db' to be ready" and app["missing"][0]["name"] == "db/0"
    assert "coord.ready()" in db["what"]


def test_with_no_waits_it_says_so_and_what_everyone_does(coord):
    run = coord.start(experiment(IDLE + "\ntool = { cmd = { 'sleep', '100' } }"))
    expected = [
        f"sleeping, at {line_of(coord, run, 'coord.sleep')}",
        "running, not attached to coord",
    ]
    report = why(
        coord, run, lambda report: [other["doing"] for other in report["others"]] == expected
    )
    assert report["waits"] == [] and report["format"] == 1
    assert ask(coord, run, "why").stdout.startswith("nobody is waiting\nidle/0 (host ")


def test_a_stall_is_reported_once_with_the_rank_its_host_and_pid(coord, transport):
    script = experiment(
        """w = { count = 4, run = function(w)
          local b = coord.barrier("start")
          b:wait()
          if w.rank >= 2 then
            coord.handle("go", function() coord.spawn(b.wait, b) end)
            coord.sleep(math.huge)
          end
          b:wait() -- stuck
        end }""",
        "stall_after = 0.5,",
    )
    run = coord.start(script, "--transport", transport)
    run.expect(r"missing: w/3 .* is sleeping")
    ask(coord, run, "call", "w/2", "go")
    why(coord, run, lambda r: len(waiters(r)) == 3 and min(w["seconds"] for w in r["waits"]) > 1.2)
    late = ask_json(coord, run, "status")["workers"][3]
    ask(coord, run, "stop")
    reports = run.wait(143).stderr.split("coord: the run may be stuck:")
    (report,) = [report for report in reports if line_of(coord, run, "-- stuck") in report]
    assert report == reports[-1]
    waited = re.search(r"w/0, w/1 have waited ([\d.]+) s for barrier 'start'", report)
    assert float(waited[1]) >= 0.5
    assert f"missing: w/3 (host {late['host']}, pid {late['pid']})" in report
    stalls = [record for record in run.records("events.jsonl") if record["event"] == "stall"]
    assert len(stalls) == len(reports) - 1 and stalls[-1]["waits"][0]["workers"] == ["w/0", "w/1"]


def test_main_hears_of_a_stall_and_each_new_one_is_reported(coord):
    run = coord.run("""
    return coord.experiment {
      stall_after = 0.3,
      groups = { w = { run = function()
        coord.store:wait("first")
        coord.store:wait("second")
      end } },
      main = function(run)
        run:on("stall", function(report)
          coord.store:put(report.waits[1].what:match("'(.*)'"), true)
        end)
        run:wait("w")
      end,
    }""")
    assert re.findall(r"w/0 has waited .* for key '(\w+)'", run.stderr) == ["first", "second"]


def test_a_replacement_that_hangs_in_the_same_place_is_reported_again(coord):
    run = coord.run("""
    return coord.experiment {
      stall_after = 0.3,
      groups = { w = { restart = "worker", run = function() coord.store:wait("k") end } },
      main = function(run)
        local stalls = 0
        run:on("stall", function()
          stalls = stalls + 1
          if stalls == 1 then run:signal("w", "KILL") else coord.store:put("k", true) end
        end)
        run:wait("w")
      end,
    }""")
    assert run.stderr.count("for key 'k'") == 2


@pytest.mark.full
def test_a_worker_that_no_host_takes_is_reported(coord):
    group = "w = { cmd = { 'true' }, placement = function() end }"
    run = coord.start(experiment(group, "stall_after = 0.1,"))
    (seconds,) = run.expect(r"w/0 has waited ([\d.]+) s for a host")
    assert float(seconds) >= 5


def test_a_worker_that_attaches_during_a_survey_is_not_taken_for_a_silent_one(coord):
    run = coord.run("""
    return coord.experiment {
      groups = { w = { placement = function() end, run = function()
        coord.store:put("attached", true)
        coord.sleep(math.huge)
      end } },
      main = function(run)
        local inquiry = require "coord.diagnose.inquiry"
        local ask = inquiry.ask
        function inquiry.ask(...)
          run:policy("w", { placement = "spread" })
          coord.store:wait("attached")
          return ask(...)
        end
        local report = coord.call("main", "coord.why")
        run:stop("w")
        return report.others[1].doing
      end,
    }""")
    assert run.result == "running"


def test_a_worker_says_which_function_or_delay_keeps_it_from_starting(coord):
    run = coord.start(
        experiment("""
          deciding = { cmd = { "false" }, restart = function() coord.sleep(600) end },
          delayed = { cmd = { "false" }, restart = function() return "worker", { delay = 99 } end },
          prepared = { cmd = { "true" }, config = function() coord.sleep(600) end },
        """)
    )
    expected = {
        "deciding/0": "its restart policy",
        "delayed/0": "the delay before its restart",
        "prepared/0": "its group's ports, or its `cmd`, `env` or `config` function",
    }
    why(coord, run, lambda now: {w["workers"][0]: w["what"] for w in now["waits"]} == expected)
