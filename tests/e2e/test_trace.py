"""`coord run --trace`. Who is blamed for how long is tested on a virtual clock, in tests/sim."""

import json
import os
import signal
import subprocess
from collections import Counter

import pytest
from harness import program, until
from hosts import TOKEN, listening
from stuck import Suspended, experiment, pids, waiters, why
from traces import accounts, slices, summary


def test_every_pass_of_a_barrier_is_there_though_it_takes_the_shortcut(coord, transport):
    script = experiment("""w = { count = 2, run = function()
      local b = coord.barrier("step")
      for _ = 1, 600 do b:wait() end
    end }""")
    run = coord.run(script, "--trace", "--transport", transport)
    calls = slices(run, "barrier.wait step")
    first, second = ([c for c in calls if c["worker"] == name] for name in ("w/0", "w/1"))
    assert len(first) == len(second) == 600 and summary(run)["complete"]
    assert all(
        a["ts"] <= b["end"] and b["ts"] <= a["end"] for a, b in zip(first, second, strict=True)
    )
    assert "traced 1202 calls into " in run.stderr and "mostly in barrier.wait step" in run.stderr


def test_c_workers_are_traced_though_they_never_close_their_clients(coord):
    run = coord.run(
        experiment(f'w = {{ count = 3, cmd = {{ "{program("team")}", "exit" }} }}'), "--trace"
    )
    calls = Counter(call["name"].split()[0] for call in slices(run))
    for verb in "allreduce", "broadcast", "allgather", "send", "recv":
        assert calls[f"team.{verb}"] >= 1, calls
    assert [call["args"]["bytes"] for call in slices(run, "team.allreduce w")] == [4 * 300001] * 3


def test_main_and_workers_that_share_a_process_have_tracks_of_their_own(coord):
    script = experiment(
        """w = { count = 4, per_process = 2, run = function(w)
          coord.queue("q \\"\\xff\\n", { capacity = 9 }):put(w.rank)
        end }""",
        """main = function()
          local q, gets = coord.queue("q \\"\\xff\\n"), {}
          for i = 1, 4 do gets[i] = q:get { async = true } end
          for _, get in ipairs(gets) do get:wait() end
        end,""",
    )
    run = coord.run(script, "--trace")
    workers = [call["worker"] for call in slices(run, 'queue.put q "\\xff\n')]
    assert sorted(workers) == ["w/0", "w/1", "w/2", "w/3"]
    assert [call["worker"] for call in slices(run, 'queue.get q "\\xff\n')] == ["main"] * 4


def test_a_killed_worker_keeps_its_last_calls_and_the_one_that_it_was_in(coord):
    script = experiment("""w = { restart = "worker", run = function(w)
      for i = 1, 5 do coord.store:put("attempt " .. w.attempt, i) end
      if w.attempt == 0 then
        coord.store:wait("never", { async = true })
        os.execute("kill -9 " .. w.pid)
      end
    end }""")
    run = coord.run(script, "--trace")
    (cut,) = slices(run, "store.wait never")
    before, after = (slices(run, f"store.put attempt {attempt}") for attempt in (0, 1))
    assert len(before) == len(after) == 5 and cut["args"]["outcome"] == "unfinished"
    assert before[-1]["end"] <= cut["ts"] < cut["end"] <= after[0]["ts"]


HUNG = experiment("""w = { count = 3, run = function(w)
  local b = coord.barrier("step")
  b:wait()
  if w.rank == 1 then coord.sleep(600) end
  b:wait()
end }""")


def test_a_hang_is_charged_to_the_one_who_never_came(coord, transport):
    run = coord.start(HUNG, "--trace", "--transport", transport)
    why(
        coord,
        run,
        lambda report: waiters(report) == ["w/0", "w/2"] and report["waits"][0]["seconds"] > 0.3,
    )
    run.send(signal.SIGINT)
    run.wait(130)
    stopped = [call for call in slices(run) if "outcome" in call["args"]]
    assert sorted(call["worker"] for call in stopped) == ["w/0", "w/2"]
    assert accounts(run)["w/1"]["kept_waiting"] >= sum(call["dur"] for call in stopped) / 1e6 - 1e-6


def test_the_trace_is_written_as_the_run_goes_and_so_outlives_the_coordinator(coord):
    run = coord.start(HUNG, "--trace")
    path = run.run_dir / "trace.json"
    until(lambda: path.exists() and path.read_text().count("barrier.wait") == 3, "three waits")
    run.send(signal.SIGKILL)
    run.wait()
    assert len(json.loads(path.read_text() + "]}")["traceEvents"]) > 6


def test_hosts_are_aligned_though_their_clocks_are_hours_apart(coord):
    ahead = ["unshare", "--time", "--monotonic", "7200", "--fork", "--kill-child"]
    if subprocess.run([*ahead, "true"], capture_output=True).returncode:
        pytest.skip("a clock of its own needs root and time namespaces")
    script = experiment("""w = { count = 2, placement = "spread", run = function(w)
      for _ = 1, 20 do coord.barrier("step"):wait() end
    end }""")
    coord.write(TOKEN, "token")
    token = "--token-file", "token"
    run = coord.start(script, "--trace", "--listen", "127.0.0.1:0", "--hosts", 2, *token)
    coord.spawn("agent", "--join", listening(run), "--name", "away", *token, prefix=ahead)
    run.wait(0)
    assert summary(run)["clock_offsets"] == {"away": pytest.approx(7200, abs=0.1)}
    calls = slices(run, "barrier.wait step")
    away = [call for call in calls if call["host"] == "away"]
    home = [call for call in calls if call["host"] != "away"]
    assert len(home) == len(away) == 20
    assert all(
        a["ts"] < b["end"] + 1e5 and b["ts"] < a["end"] + 1e5
        for a, b in zip(home, away, strict=True)
    )


def test_there_is_no_trace_unasked_and_none_is_lost_when_a_directory_is_used_again(coord):
    script = experiment('w = { run = function() coord.store:put("k", 1) end }')
    run = coord.run(script, "--trace")
    assert "nobody was waited for" in run.stderr
    coord.run(script, "--trace", "--resume", run_dir=run.run_dir)
    assert "trace" not in coord.run(script, run_dir=run.run_dir).stderr.replace(
        str(coord.folder), ""
    )
    kept = sorted(str(path.relative_to(run.run_dir)) for path in run.run_dir.rglob("*trace.json"))
    assert kept == ["earlier/1/trace.json", "earlier/2/trace.json"]


def resident(pid):
    with open(f"/proc/{pid}/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.full
def test_a_coordinator_that_takes_nothing_costs_a_worker_no_more_than_the_bound(coord):
    script = experiment("""w = { run = function(w)
      local team, x = coord.team(), coord.tensor("f32", { 1 })
      team:allreduce(x, "sum")
      print("ready")
      while not io.open("go") do os.execute("sleep 0.01") end
      for _ = 1, 500000 do team:allreduce(x, "sum") end
      io.open("done", "w"):close()
      coord.store:get("k")
      coord.sleep(1.5)
      coord.store:get("k")
    end }""")
    run = coord.start(script, "--trace")
    run.expect("ready")
    pid = pids(coord, run)["w/0"]
    before = resident(pid)
    with Suspended(run.pid):
        coord.write("", "go")
        until((coord.folder / "done").exists, "its calls")
        assert resident(pid) - before < 24 << 20  # of the 55 MB that it has recorded
    run.wait(0)
    assert not summary(run)["complete"] and "too fast to be kept" in run.stderr
    assert 50000 < len(slices(run)) < 500000
