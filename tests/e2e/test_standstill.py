"""When every worker waits for something that none of them will give, the run says so at once."""

import os
import subprocess
import sys

import pytest
from harness import BUILD, program, until
from stuck import ask, ask_json, experiment, waiters, why

SAID = "every worker waits, with no timeout, for something that none of them will give"
NEVER = "stall_after = 3600,"
GET = "coord.queue('jobs', { capacity = 1 }):get()"
GETTERS = f"w = {{ count = 2, run = function() {GET} end }},"
PYTHON = {**os.environ, "PYTHONPATH": str(BUILD / "python")}


def in_python(code, name="py"):
    return f"{name} = {{ cmd = {{ '{sys.executable}', '-c', [[import coord\n{code}]] }} }},"


def stalls(run):
    return [record for record in run.records("events.jsonl") if record["event"] == "stall"]


def test_it_is_said_once_of_lua_python_and_c_and_nothing_is_raised(coord, transport):
    groups = (
        GETTERS
        + "f = { run = function() coord.flags('f', { rows = 1, cols = 1 }):wait(0, 0) end },"
        + in_python("coord.store.wait('key')")
        + f"c = {{ cmd = {{ '{program('getter')}' }} }},"
    )
    main = """main = function(run)
      run:on("stall", function(report) print("told: " .. report.text:match("[^\\n]*")) end)
      run:wait("w")
    end,"""
    run = coord.start(experiment(groups, NEVER + main), "--transport", transport, env=PYTHON)
    run.expect(f"told: {SAID}")
    run.expect(f"^coord: the run may be stuck:\n  {SAID}$")
    report = ask_json(coord, run, "why")
    assert report["standstill"] is True
    assert waiters(report) == ["c/0", "f/0", "main", "py/0", "w/0", "w/1"]
    assert ask(coord, run, "why").stdout.startswith(SAID + "\n")
    assert SAID in ask(coord, run, "top").stdout
    ask(coord, run, "stop")
    run.wait()
    assert [record["standstill"] for record in stalls(run)] == [True]
    assert run.report["status"] == "interrupted"


def test_it_is_not_said_again_after_stall_after(coord):
    script = experiment(GETTERS, "stall_after = 2,")
    run = coord.start(script)
    run.expect(SAID)
    why(coord, run, lambda report: report["waits"][0]["seconds"] > 3)
    assert len(stalls(run)) == 1


@pytest.mark.parametrize(
    ("groups", "fields"),
    [
        ("p = { run = function() coord.sleep(1.5) end },", ""),
        ("", "main = function() coord.sleep(1.5) end,"),
        (
            f"""t = {{ run = function()
              coord.spawn(function() coord.sleep(1.5) end) {GET}
            end }},""",
            "",
        ),
    ],
    ids=["a worker ends", "main ends", "a task ends"],
)
def test_it_is_said_once_the_last_that_could_act_has_ended(coord, groups, fields):
    run = coord.start(experiment(GETTERS + groups, NEVER + fields))
    run.expect(SAID)
    (stall,) = until(lambda: stalls(run))
    assert stall["time"] - run.records("events.jsonl")[0]["time"] > 1.5


def test_a_guest_could_act_but_one_that_watches_could_not(coord):
    gated = f"w = {{ run = function() coord.store:wait('go', {{ timeout = 600 }}) {GET} end }},"
    run = coord.start(experiment(gated, NEVER))
    why(coord, run, waiters)
    coord.spawn("web", "--run-dir", run.run_dir).expect("showing")
    code = f"""import coord, time
guest = coord.connect(run_dir="{run.run_dir}")
guest.store.put("go", True)
time.sleep(600)"""
    guest = subprocess.Popen([sys.executable, "-c", code], env=PYTHON)
    try:
        report = why(coord, run, lambda report: has_waited(report, "queue", 1.5))
        assert "standstill" not in report and not stalls(run)
    finally:
        guest.kill()
        guest.wait()
    run.expect(SAID)


def has_waited(report, what, seconds):
    return any(what in wait["what"] and wait["seconds"] > seconds for wait in report["waits"])


THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()\n"
COULD_ACT = {
    "a timeout": "t = { run = function() coord.store:wait('k', { timeout = 600 }) end },",
    "a server": "s = { run = function() coord.serve() end },",
    "a server that also waits": f"s = {{ run = function() coord.spawn(coord.serve) {GET} end }},",
    "a thread in Python": in_python(THREAD + "coord.store.wait('k')"),
    "a thread in C": f"c = {{ cmd = {{ '{program('getter')}', 'thread' }} }},",
    "a loop in C": f"c = {{ cmd = {{ '{program('getter')}', 'loop' }} }},",
    "a command": "c = { cmd = { 'sleep', '600' } },",
    "a pending worker": "e = { external = true },",
}


@pytest.mark.parametrize("case", [*COULD_ACT, "main"])
def test_it_is_not_said_while_anything_could_act(coord, case):
    main = "main = function(run) run:wait('w', { timeout = 600 }) end," if case == "main" else ""
    run = coord.start(experiment(GETTERS + COULD_ACT.get(case, ""), NEVER + main), env=PYTHON)
    report = why(coord, run, lambda report: has_waited(report, "queue 'jobs'", 1.5))
    assert "standstill" not in report and not stalls(run)


def test_with_reports_turned_off_only_why_says_it(coord):
    run = coord.start(experiment(GETTERS, "stall_after = math.huge,"))
    why(coord, run, lambda report: report.get("standstill") and has_waited(report, "queue", 1.5))
    assert not stalls(run)


def test_a_callback_can_end_it_and_the_next_one_is_said_too(coord):
    main = """main = function(run)
      local said = 0
      run:on("stall", function()
        said = said + 1
        coord.queue("jobs"):put(said)
      end)
      run:wait("w")
      return said
    end,"""
    group = f"w = {{ run = function() {GET} {GET} end }},"
    assert coord.run(experiment(group, NEVER + main)).result == 2


def test_a_workers_child_may_yet_give_what_is_waited_for(coord):
    child = "import coord, time; time.sleep(2); coord.store.put('key', 1)"
    code = f'import subprocess, sys\nsubprocess.Popen([sys.executable, "-c", "{child}"])\n'
    script = experiment(in_python(code + "coord.store.wait('key')"), NEVER)
    assert not stalls(coord.run(script, env=PYTHON))
