"""What `coord top` knows of a run: live or ended, here or by --join. Its screen is tested apart."""

import json
import re
import signal

import pytest
from harness import BUILD, until
from hosts import TOKEN, listening
from stuck import ask, ask_json, experiment

BUSY = experiment("""
  feeder = { run = function(w)
    print("feeding")
    local q = coord.queue("batches", { capacity = 4 })
    while true do q:put(1) end
  end },
  learner = { count = 3, restart = "worker", topology = function(rank) return { { 0 } } end,
    run = function(w)
      if w.rank == 2 and w.attempt == 0 then error("once") end
      coord.metric("loss", 1 / (w.rank + 1), 10)
      if w.rank == 1 then
        local ballast = ("x"):rep(64 << 20)
        while ballast do end
      end
      coord.barrier("step"):wait()
    end },""")


def snapshot(coord, run, holds=lambda _: True):
    def look():
        taken = ask_json(coord, run, "top")
        taken["by_name"] = {worker["name"]: worker for worker in taken["workers"]}
        return holds(taken) and taken

    return until(look, "such a snapshot")


def settled(taken):
    hog = taken["by_name"].get("learner/1", {})
    waiters = [wait["workers"] for wait in taken["waits"] if wait.get("place")]
    return (
        ["learner/0", "learner/2"] in waiters
        and ["feeder/0"] in waiters
        and len(taken["metrics"]) == 3
        and hog.get("cpu", 0) > 0
        and hog["memory"] > 64 << 20
    )


def test_a_live_run_is_shown_whole(coord):
    run = coord.start(BUSY, "--name", "home")
    taken = snapshot(coord, run, settled)
    assert (taken["format"], taken["status"], taken["live"]) == (1, "running", True)
    learners = taken["groups"][1]
    assert (learners["count"], learners["restarts"], learners["states"]) == (3, 1, {"running": 3})
    assert learners["topology"]["edges"] == [[1, 0], [2, 0]]
    assert taken["queues"] == [
        {"name": "batches", "size": 4, "capacity": 4, "leased": 0, "closed": False}
    ]
    lean, hog = (taken["by_name"][f"learner/{rank}"]["memory"] for rank in (0, 1))
    assert lean + (32 << 20) < hog < taken["hosts"][0]["memory"]
    assert "gpu_memory" not in taken["by_name"]["learner/0"]

    text = ask(coord, run, "top").stdout
    assert "\x1b" not in text
    for line in [
        r"job: running, [\d.]+ s",
        r"learner +3 +1 +3 running",
        r"home +joined .* 4 +\d+% +[\d.]+ MiB",
        r"batches +4 +4 +\[#+\]",
        r"learner/1 +learner/0, learner/2 +[\d.]+ s +barrier 'step', at experiment.lua:\d+",
        r"loss +[\d.]+ +10 +learner/\d +0.61111 +0.33333 +1",
        r"learner/2 +running +1 +home +\d+% +[\d.]+ MiB +waiting for barrier 'step'",
    ]:
        assert re.search(f"^{line}$", text, re.MULTILINE), text


def test_rates_come_from_managed_workers_and_from_steps(coord):
    script = experiment("""
      managed = { worker = { poll = function() coord.sleep(0.01) return 100, 1 end } },
      plain = { run = function()
        for step = 1, math.maxinteger do coord.metric("x", 0, 1000 * step) coord.sleep(0.01) end
      end },""")

    def has_rates(taken):
        managed, plain = (taken["by_name"].get(name, {}) for name in ("managed/0", "plain/0"))
        return managed.get("samples_per_second") and plain.get("steps_per_second")

    workers = snapshot(coord, coord.start(script), has_rates)["by_name"]
    managed = workers["managed/0"]
    assert managed["samples_per_second"] == pytest.approx(100 * managed["batches_per_second"])
    assert workers["plain/0"]["steps_per_second"] < 150_000


def test_gpu_memory_is_that_of_a_worker_and_its_children_on_all_gpus(coord):
    script = experiment("""
      w = { count = 2, cmd = { "sh", "-c", "sleep 600 & echo pids $COORD_RANK $$ $!; wait" } },""")
    library = {"LD_LIBRARY_PATH": str(BUILD / "nvml")}
    run = coord.start(script, env=library | {"NVML_PROCESSES": str(coord.folder / "gpus")})
    (_, parent, child), _ = sorted(run.expect(r"pids (\d) (\d+) (\d+)", 2))
    unknown = 2**64 - 1
    held = [(0, parent, 1 << 30), (1, parent, 1 << 29), (1, child, 1 << 29), (0, child, unknown)]
    coord.write("".join(f"{gpu} {pid} {size}\n" for gpu, pid, size in held), "gpus")
    taken = snapshot(coord, run, lambda taken: taken["by_name"]["w/0"].get("gpu_memory") == 2 << 30)
    assert taken["by_name"]["w/1"]["gpu_memory"] == 0
    assert re.search(r"GPU MEMORY.*\nw/0 .* 2\.0 GiB", ask(coord, run, "top").stdout)

    run = coord.start(script, env=library)  # the library is there, and no driver
    taken = snapshot(coord, run, lambda taken: "memory" in taken["by_name"].get("w/0", {}))
    assert "gpu_memory" not in taken["by_name"]["w/0"]


FAILING = experiment("""w = { count = 2, restart = "worker", max_restarts = 1, run = function(w)
  coord.metric("\\27[2Jodd\\nname \\xff", w.attempt, 7)
  if w.rank == 1 then error("no data") end
  coord.sleep(600)
end }""")


@pytest.mark.parametrize("command", ["run", "sim"])
def test_an_ended_run_has_its_cause_on_top(coord, command):
    script = coord.write('local coord = require "coord"' + FAILING)
    run = coord.command(command, script, "--run-dir", "out", run_dir=coord.folder / "out", status=1)
    taken = snapshot(coord, run)
    assert (taken["status"], taken["live"]) == ("failed", False)
    assert taken["simulated"] == (command == "sim")
    assert taken["groups"][0]["restarts"] == 1 and taken["hosts"][0]["cpus"] > 0
    assert taken["groups"][0]["states"] == {"error": 1, "interrupted": 1}
    text = ask(coord, run, "top").stdout
    assert re.match(r"job: failed, .*\ncause: w/1: .*no data\n", text)
    assert "\x1b" not in text and re.search(r"^odd name \\xff +[01] +7", text, re.MULTILINE)


def test_a_directory_that_was_cut_off_anywhere_opens_with_what_it_has(coord):
    run = coord.run(FAILING, status=1)
    names = "events.jsonl", "metrics.jsonl", "result.json"
    whole = {name: (run.run_dir / name).read_bytes() for name in names}
    seen = []
    for tenths in range(10):
        for name, data in whole.items():
            (run.run_dir / name).write_bytes(data[: len(data) * tenths // 10])
        assert ask(coord, run, "top").stdout.startswith("job: killed")
        seen.append(len(snapshot(coord, run)["workers"]))
    assert seen == sorted(seen) and (seen[0], seen[-1]) == (0, 2)

    (run.run_dir / "events.jsonl").write_bytes(whole["events.jsonl"].replace(b"\n", b"\r\n\r\n"))
    assert snapshot(coord, run)["status"] == "failed"
    (run.run_dir / "events.jsonl").write_text('{"format":2,"event":"run"}\n')
    assert "format 2, from a newer release" in ask(coord, run, "top", status=2).stderr


def test_a_resumed_run_is_shown_without_the_one_before(coord):
    run = coord.run(FAILING, status=1)
    coord.run(experiment("other = { run = function() end }"), "--resume", run_dir=run.run_dir)
    assert [group["name"] for group in snapshot(coord, run)["groups"]] == ["other"]


def test_commands_reach_a_run_by_its_address(coord):
    coord.write(TOKEN, "token")
    run = coord.start(BUSY, "--listen", "127.0.0.1:0", "--token-file", "token")
    join = "--join", listening(run), "--token-file", "token"

    def look():
        taken = json.loads(coord.command("top", "--json", *join).stdout)
        return settled(taken | {"by_name": {worker["name"]: worker for worker in taken["workers"]}})

    until(look, "a whole snapshot")
    assert "learner/2" in coord.command("status", *join).stdout
    assert "missing: learner/1" in coord.command("why", *join).stdout
    assert coord.command("call", "learner/0", "coord.ping", *join).stdout == '"pong"\n'
    for name in "keys.sqlite", "logs/../run.json", "../token":
        part = json.dumps({"name": name, "offset": 0, "limit": 10})
        refused = coord.command("call", "main", "coord.range", part, *join, status=2)
        assert "not one of a run's logs or records" in refused.stderr
    following = coord.spawn("logs", "-f", "feeder", *join)
    following.expect(r"^\[feeder/0\] feeding$")
    assert coord.command("stop", *join).stdout == "job: interrupted\n"
    assert "without the answer" not in run.wait(128 + signal.SIGTERM).stderr
    following.wait(0)


def test_a_running_simulation_is_not_taken_for_a_killed_run(coord):
    script = experiment(
        "w = { run = function() print('begun') while true do coord.sleep(1) end end }"
    )
    bounds = "--max-time", "10000d", "--max-events", 10**12
    path = coord.write('local coord = require "coord"' + script)
    run = coord.spawn("sim", path, *bounds, "--run-dir", "out", run_dir=coord.folder / "out")
    run.expect("begun")
    assert ask(coord, run, "top").stdout.startswith("job: running")
    run.send(signal.SIGKILL)
    run.wait()
    assert ask(coord, run, "top").stdout.startswith("job: killed")


def test_a_wrong_way_to_name_a_run_is_explained(coord):
    coord.write(TOKEN, "token")
    coord.write(TOKEN[::-1], "other")
    run = coord.start(BUSY, "--listen", "127.0.0.1:0", "--token-file", "token")
    join = "--join", listening(run)
    for words, status, message in [
        (join, 2, "--join and --token-file go together"),
        ([*join, "--token-file", "token", "--run-dir", "."], 2, "either --run-dir or --join"),
        ([*join, "--token-file", "other"], 1, "token"),
        (["--run-dir", "."], 2, "not a run directory"),
    ]:
        assert message in coord.command("top", *words, status=status).stderr
