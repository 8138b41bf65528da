"""The commands that attach to a run: status, logs, stop, ctl and call."""

import json
import os
import re
import signal

import pytest
from harness import until
from stuck import Suspended, ask, ask_json, experiment, pids

SERVICE = experiment("""server = { count = 2, run = function(w)
  coord.handle("echo", function(args) return args end)
  coord.handle("say", function(text) print(text) io.flush() end)
  coord.handle("fail", function() error("no such model") end)
  coord.handle("hang", function()
    print("hanging") io.flush()
    coord.sleep(math.huge)
  end)
  print("up " .. w.rank) io.flush()
  coord.serve()
end },
actor = { count = 2, worker = {
  configure = function(w) print("up " .. w.rank) io.flush() end,
  reconfigure = function(w, args) return args.rate * 2 end,
  poll = function() coord.sleep(0.01) return 1 end,
} }""")
FAILING = experiment("""w = { count = 2, run = function(w)
  print("rank " .. w.rank) io.flush()
  coord.barrier("b"):wait()
  if w.rank == 1 then error("boom", 0) end
  coord.sleep(math.huge)
end }""")
IDLE = experiment("w = { cmd = { 'sh', '-c', 'echo up; exec sleep 100' } }")
COMMANDS = [["status"], ["why"], ["logs"], ["stop"], ["ctl", "ping", "w"], ["call", "w/0", "m"]]


@pytest.fixture(autouse=True)
def only_these_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("COORD_RUNS", str(tmp_path))
    monkeypatch.delenv("COORD_RUN_DIR", raising=False)


@pytest.fixture
def service(coord):
    run = coord.start(SERVICE)
    run.expect(r"\] up", 4)
    return run


def idle(coord, **options):
    run = coord.start(IDLE, **options)
    run.expect("up")
    return run


def states(coord, run):
    return {w["name"]: w["state"] for w in ask_json(coord, run, "status")["workers"]}


def test_status_shows_each_worker_of_a_live_run(coord, transport):
    run = coord.start(SERVICE, "--transport", transport)
    until(lambda: list(states(coord, run).values()) == ["running"] * 4)
    report = ask_json(coord, run, "status")
    assert (report["format"], report["name"], report["status"]) == (1, "job", "running")
    assert report["pid"] == run.pid and len(report["hosts"]) == 1
    heading, columns, *rows = ask(coord, run, "status").stdout.splitlines()
    assert re.fullmatch(r"job: running, [\d.]+ s", heading)
    assert columns.split()[:5] == ["WORKER", "STATE", "ATTEMPT", "HOST", "PID"]
    assert [row.split()[:5] for row in rows] == [
        [w["name"], "running", "0", w["host"], str(w["pid"])] for w in report["workers"]
    ]


@pytest.mark.parametrize("count", [48, pytest.param(500, marks=pytest.mark.full)])
def test_status_of_many_idle_workers_is_short_and_asks_none_of_them(coord, count):
    body = "print('up') io.flush() coord.serve()"
    run = coord.start(experiment(f"w = {{ count = {count}, run = function() {body} end }}"))
    run.expect("up", count)
    with Suspended(pids(coord, run)["w/7"]):
        _, _, row = ask(coord, run, "status").stdout.splitlines()
    assert row.split()[:2] == [f"w/0-{count - 1}", "running"]
    assert len(ask(coord, run, "status", "--verbose").stdout.splitlines()) == count + 2


def test_a_run_that_has_failed_still_answers_from_its_directory(coord):
    run = coord.run(FAILING, status=1)
    for command in "status", "why":
        heading, cause = ask(coord, run, command).stdout.splitlines()[:2]
        assert heading.startswith("job: failed, ") and cause == "cause: w/1: boom"
        assert ask_json(coord, run, command)["cause"] == run.report["cause"]
    assert ask_json(coord, run, "status") == run.report
    assert ask(coord, run, "logs", "w/0", "--follow").stdout == "[w/0] rank 0\n"
    assert "[w/1] error: boom\n" in ask(coord, run, "logs").stdout
    assert ask(coord, run, "stop").stdout == "job: failed\n"
    for words in ["ctl", "ping", "w"], ["call", "w/0", "m"]:
        assert "has ended" in ask(coord, run, *words, status=1).stderr


def test_a_run_that_was_killed_says_so(coord):
    run = idle(coord)
    run.send(signal.SIGKILL)
    run.wait()
    for command in "status", "why", "stop":
        assert ask(coord, run, command).stdout == "job: killed\n"
        assert ask_json(coord, run, command)["status"] == "killed"


def test_a_suspended_coordinator_is_named_and_not_waited_for(coord):
    run = idle(coord)
    ask(coord, run, "status")
    with Suspended(run.pid):
        for command in "why", "stop":
            assert f"kill -CONT {run.pid}" in ask(coord, run, command, status=1).stderr


def test_with_no_directory_the_one_live_run_is_meant(coord):
    for words in COMMANDS:
        assert "you have no live run below" in coord.command(*words, status=2).stderr
    first = idle(coord)
    assert json.loads(coord.command("status", "--json").stdout)["pid"] == first.pid
    second = idle(coord, run_dir=coord.folder / "with space")
    for words in COMMANDS:
        refusal = coord.command(*words, status=2).stderr.splitlines()
        assert refusal[0] == "coord: you have 2 live runs; choose one with --run-dir:"
        assert refusal[1:] == [f"  {first.run_dir}", f"  {second.run_dir}"]
    coord.command("stop", env={"COORD_RUN_DIR": str(first.run_dir)})
    first.wait(143)
    assert coord.command("logs").stdout == "[w/0] up\n"
    coord.command("stop")
    second.wait(143)


def test_a_directory_that_is_not_a_runs_is_refused(coord):
    for words in COMMANDS:
        for path in "absent", ".":
            refusal = coord.command(*words, "--run-dir", path, status=2)
            assert refusal.stderr == f"coord: {path} is not a run directory\n"


@pytest.mark.parametrize(
    ("content", "complaint"), [("{ torn", "is damaged"), ('{"format": 99}', "newer release")]
)
def test_an_unreadable_result_is_refused(coord, content, complaint):
    run = coord.run(experiment(""))
    (run.run_dir / "result.json").write_text(content)
    for command in "status", "why", "stop":
        assert complaint in ask(coord, run, command, status=2).stderr


def test_logs_are_chosen_by_group_worker_or_glob(coord, service):
    def tags(*selectors):
        return re.findall(r"^\[(.*)\] up \d$", ask(coord, service, "logs", *selectors).stdout, re.M)

    assert tags() == ["actor/0", "actor/1", "server/0", "server/1"]
    assert tags("server") == ["server/0", "server/1"]
    assert tags("*/1") == tags("server/1", "actor/1") == ["actor/1", "server/1"]
    assert ask_json(coord, service, "logs", "actor/0") == {"worker": "actor/0", "text": "up 0"}
    assert "did you mean 'server'?" in ask(coord, service, "logs", "sever", status=2).stderr


def test_following_logs_prints_each_line_once_until_the_run_ends(coord, service):
    follower = coord.spawn("logs", "-f", "server/1")
    follower.expect("up 1")
    ask(coord, service, "call", "server/0", "say", '"not chosen"')
    ask(coord, service, "call", "server/1", "say", '"100% \\"new\\""')
    follower.expect("new")
    ask(coord, service, "stop")
    assert follower.wait(0).stdout == '[server/1] up 1\n[server/1] 100% "new"\n'


def test_stop_returns_once_the_result_is_written(coord, transport):
    run = coord.start(SERVICE, "--transport", transport)
    run.expect(r"\] up", 4)
    workers = pids(coord, run).values()
    assert ask_json(coord, run, "stop") == {"format": 1, "name": "job", "status": "interrupted"}
    assert run.report["status"] == "interrupted"
    assert not any(os.path.exists(f"/proc/{pid}") for pid in workers)
    run.wait(143)


def test_ctl_commands_managed_workers(coord, service):
    until(lambda: set(states(coord, service).values()) == {"running"})
    assert ask(coord, service, "ctl", "pause", "actor").stdout == "actor/0, actor/1: ok\n"
    assert states(coord, service)["actor/1"] == "paused"
    assert re.search(r"^actor/0 .* is paused$", ask(coord, service, "why").stdout, re.M)
    replies = ask_json(coord, service, "ctl", "reconfigure", "actor/1", '{"rate": 4}')
    assert replies == [{"worker": "actor/1", "ok": True, "value": 8}]
    ask(coord, service, "ctl", "start", "actor/0")
    refused = ask(coord, service, "ctl", "pause", "actor", status=1).stdout
    assert refused == "actor/0: ok\nactor/1: invalid: cannot pause: it is paused\n"
    (reply,) = ask_json(coord, service, "ctl", "pause", "server/0", status=1)
    assert not reply["ok"] and "not a managed worker" in reply["error"]["message"]


def test_ctl_names_a_mistake(coord, service):
    assert "did you mean 'actor'?" in ask(coord, service, "ctl", "ping", "actr", status=2).stderr
    assert "did you mean 'pause'?" in ask(coord, service, "ctl", "puase", "actor", status=1).stdout
    assert "JSON" in ask(coord, service, "ctl", "configure", "actor", "{x", status=2).stderr
    late = ask_json(coord, service, "ctl", "hang", "server", "--timeout", "0.1", status=1)
    assert [reply["error"]["code"] for reply in late] == ["timeout"] * 2


def test_call_passes_json_both_ways(coord, service):
    for value in {"a": [1, 2.5, "é\n", True], "b": {}, "c": [], "big": 2**62}, "text", False:
        answer = ask(coord, service, "call", "server/0", "echo", json.dumps(value), "--json")
        assert json.loads(answer.stdout) == value and answer.stdout.count("\n") == 1
    assert ask(coord, service, "call", "server/0", "echo").stdout == "null\n"


@pytest.mark.parametrize(
    ("status", "cases"),
    [
        (
            2,
            {
                ("server", "echo"): "name one worker, such as 'server/0'",
                ("server/9", "echo"): "server/9",
                ("server/0", "ecoh"): "server/0 has no method 'ecoh'",
                ("server/0", "echo", "text"): "a string needs its quotes",
                ("server/0", "echo", "--timeout", "soon"): "--timeout takes a number of seconds",
                ("server/0",): "missing argument",
            },
        ),
        (
            1,
            {
                ("server/0", "fail"): "experiment.lua:6: no such model",
                ("server/0", "hang", "--timeout", "0.1"): "timed out",
            },
        ),
    ],
    ids=["wrong", "failed"],
)
def test_a_bad_call_says_why_and_leaves_the_run_alone(coord, service, status, cases):
    for words, complaint in cases.items():
        refusal = ask(coord, service, "call", *words, status=status)
        assert complaint in refusal.stderr and refusal.stdout == ""
    assert ask_json(coord, service, "call", "server/0", "echo", "1") == 1


def test_a_call_ends_when_the_run_does(coord, service):
    caller = coord.spawn("call", "server/0", "hang")
    service.expect("hanging")
    service.send(signal.SIGKILL)
    assert caller.wait(1).stderr.startswith("coord: ")
