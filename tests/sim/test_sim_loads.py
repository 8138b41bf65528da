"""Scripts that a simulation loads and unloads."""

import pytest
from simulating import events, group, simulate

CONTROLLER = """
    local coord = require "coord"
    return function()
      local copy = coord.store:add("copies")
      coord.spawn(function()
        while true do
          coord.sleep(require "period")
          print(copy, math.floor(coord.now()))
        end
      end)
    end
"""
TICKS = ["1\t14", "1\t18", "2\t24", "2\t28"]


@pytest.fixture(autouse=True)
def controller(coord):
    coord.write(CONTROLLER, "ops/c.lua")
    coord.write("return 4", "ops/period.lua")


def test_options_load_and_unload_at_their_times(coord):
    words = "--load", "ops/c.lua@10", "--load", "./ops/c.lua@20", "--unload", "ops/c.lua@0.5min"
    run = simulate(coord, group("coord.sleep(60)"), *words)
    assert run.stdout.splitlines() == TICKS
    made = events(run, "load") + events(run, "unload")
    assert [(e["name"], round(e["time"])) for e in made] == [("ops/c.lua", t) for t in (10, 20, 30)]


def test_a_script_schedules_them_and_a_real_run_ignores_that(coord):
    top = 'sim.load { file = "ops/c.lua", name = "c", at = 10 }'
    body = """
        sim.unload { name = "c", at = 30 }
        coord.sleep(sim.active and 20 or 0)
        sim.load { file = "ops/c.lua", name = "c" }
        coord.sleep(sim.active and 40 or 0)
    """
    assert simulate(coord, "\n" + top + group(body)).stdout.splitlines() == TICKS
    assert events(coord.run(coord.folder / "experiment.lua"), "load") == []


def test_a_seed_replays_with_its_loads(coord):
    coord.write('return function(run) run:scale("w", 3) return 7 end', "grow.lua")
    script = group("coord.sleep(60) error 'the end'", fields="max_restarts = 9")
    words = "--hosts 2 --cpus 2 --faults delay --load big=grow.lua@0 --load ops/c.lua@5 --seed 3"
    first = simulate(coord, script, *words.split(), status=1)
    assert "grow.lua returned 7" in first.stderr and len(first.workers) == 3
    (replay,) = first.expect("to replay it: coord (.*)")
    coord.command(*replay.split(), "--run-dir", "again", status=1)
    recorded = [
        (path / "events.jsonl").read_bytes() for path in (first.run_dir, coord.folder / "again")
    ]
    assert recorded[0] == recorded[1] and b'"name":"big"' in recorded[0]


def test_a_load_that_fails_is_reported_and_the_old_one_goes_on(coord):
    coord.write("return function()\n  error 'no'\nend", "bad.lua")
    words = "--load", "c=ops/c.lua@0", "--load", "c=bad.lua@1", "--unload", "d@2"
    run = simulate(coord, group("coord.sleep(5)"), *words)
    assert "loading bad.lua failed: bad.lua:2: no" in run.stderr and run.stdout == "1\t4\n"
    assert "unloading d failed: there is no load 'd'" in run.stderr


def test_a_run_waits_for_the_load_that_ends_its_wait(coord):
    body = 'for _ = 1, 20 do coord.sleep(20) end coord.store:put("go", 1) coord.sleep(math.huge)'
    coord.write(f'local coord = require "coord" return function() {body} end', "go.lua")
    run = simulate(coord, group('coord.store:wait("go")'), "--load", "go.lua@1h")
    assert "failed" not in run.stderr


@pytest.mark.parametrize(
    "top, words, said",
    [
        ("", ["--load", "ops/c.lua"], "--load takes a file and a time"),
        ("", ["--load", "ops/c.lua@soon"], "not 'soon'"),
        ("", ["--load", "ops/d.lua@1"], "ops/d.lua: No such file"),
        ("sim.load { file = 'none.lua' }", [], "none.lua: No such file"),
        ("sim.load { at = 1 }", [], "`file` of a load must be a string"),
        ("sim.unload { nmae = 'c' }", [], "did you mean 'name'?"),
    ],
)
def test_what_is_wrong_is_refused_before_the_run(coord, top, words, said):
    assert said in simulate(coord, "\n" + top + group(""), *words, status=2).stderr
