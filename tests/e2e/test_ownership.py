"""coord moves or replaces only its own files, and only once it knows that it will start."""

import fcntl
import json
import shutil
import signal

import pytest
from harness import until
from hosts import TOKEN, listening

SAVES = """
    local args = coord.args { n = 0, gpus = 0 }
    return coord.experiment {
      name = "saves",
      groups = { g = { gpus = args.gpus, run = function() print("hello") end } },
      main = function()
        coord.metric("n", args.n)
        coord.store:put("n", args.n, { durable = true })
        return args.n
      end,
    }
"""
PAUSES = """
    return coord.experiment { main = function()
      coord.metric("before", 1)
      print("paused")
      while not io.open("go") do coord.sleep(0.01) end
      coord.metric("after", 2)
      print("went on")
      return 7
    end }
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_hosts(coord, count, *words, **options):
    coord.write(TOKEN, "token")
    words = "--listen", "127.0.0.1:0", "--token-file", "token", "--hosts", count, *words
    return coord.start(SAVES, "--gpus", "none", *words, **options)


@pytest.mark.parametrize("words", [[], ["--resume"]])
@pytest.mark.parametrize(
    "name", ["result.json", "metrics.jsonl", "run.json", "live.json", "logs/main.log"]
)
def test_a_folder_that_has_a_file_with_one_of_coords_names_is_refused(coord, name, words):
    folder = coord.folder / "mine"
    coord.write('{"accuracy": 0.9}\n', f"mine/{name}")
    before = contents(folder)
    assert name in coord.run(SAVES, *words, run_dir=folder, status=2).stderr
    assert contents(folder) == before


def test_a_folders_other_files_stay_where_they_are(coord):
    folder = coord.folder / "mine"
    for name in "notes.txt", "logs/train.log", "result.json.new", "keys.sqlite.new":
        coord.write("mine", f"mine/{name}")
    before = contents(folder)
    for n in (1, 2):
        assert coord.run(SAVES, f"n={n}", run_dir=folder).result == n
    assert before.items() <= contents(folder).items()


def test_a_result_file_that_a_worker_wrote_is_kept(coord):
    run = coord.run("""
        return coord.experiment { main = function(run)
          io.open(run.dir .. "/result.json", "w"):write("mine"):close()
          return 7
        end }
    """)
    assert run.result == 7 and (run.run_dir / "result.1.json").read_text() == "mine"
    assert "it is now result.1.json" in run.stderr


def test_a_report_replaces_only_a_report(coord):
    run = coord.run(SAVES)
    for _ in range(2):
        coord.command("report", "--run-dir", run.run_dir)
    mine = coord.write("mine", "report.html")
    refused = coord.command("report", "--run-dir", run.run_dir, "-o", ".", status=2)
    assert "not one of coord's reports" in refused.stderr and mine.read_text() == "mine"


def test_each_job_has_a_directory_of_its_own_below_the_log_dir(coord):
    mine = coord.write("mine", "logs/result.json")
    for word in "first", "second":
        coord.command("exec", "--log-dir", "logs/", "echo", word)
    logs = sorted(path.read_text() for path in coord.folder.glob("logs/echo-*/logs/rank.0.log"))
    assert logs == ["first\n", "second\n"] and mine.read_text() == "mine"


@pytest.mark.parametrize("words", [[], ["--resume"], ["--trace"]])
def test_a_run_whose_hosts_cannot_hold_it_leaves_the_earlier_one_as_it_was(coord, words):
    folder = coord.run(SAVES, "n=1", "--trace").run_dir
    before = contents(folder)
    refused = with_hosts(coord, 1, "gpus=1", *words, run_dir=folder).wait(2)
    assert "is as it was" in refused.stderr and contents(folder) == before


def test_a_run_that_is_stopped_as_it_waits_for_hosts_leaves_the_earlier_one(coord):
    folder = coord.run(SAVES, "n=1").run_dir
    before = contents(folder)
    run = with_hosts(coord, 2, run_dir=folder)
    until((folder / "live.json").exists)
    shown = json.loads(coord.command("top", "--json", "--run-dir", folder).stdout)
    assert (shown["status"], shown["metrics"]) == ("running", [])
    run.send(signal.SIGINT)
    run.wait(130)
    assert contents(folder) == before


def test_the_earlier_run_is_moved_once_the_hosts_have_come(coord):
    folder = coord.run(SAVES, "n=1").run_dir
    run = with_hosts(coord, 2, "n=2", "--trace", run_dir=folder)
    coord.command("agent", "--join", listening(run), "--token-file", "token", "--name", "other")
    assert run.wait(0).result == 2
    assert json.loads((folder / "earlier/1/result.json").read_text())["result"] == 1
    assert [event["event"] for event in run.records("events.jsonl")[:3]] == ["run", "host", "host"]
    assert json.loads((folder / "trace-summary.json").read_text())["calls"] > 0


def test_a_lock_that_another_host_holds_keeps_a_run_out(coord):
    """Of a run on another NFS client, only the lock on the file is seen."""
    folder = coord.run(SAVES).run_dir
    (folder / "result.json").unlink()
    with (folder / ".coord-lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "in use by a live run" in coord.run(SAVES, run_dir=folder, status=2).stderr
        assert coord.command("status", "--run-dir", folder).stdout == "saves: running\n"
        assert "--join" in coord.command("stop", "--run-dir", folder, status=1).stderr
    assert coord.command("status", "--run-dir", folder).stdout == "saves: killed\n"


def test_a_live_run_holds_the_lock_that_other_hosts_see(coord):
    run = coord.start(PAUSES)
    run.expect("paused")
    with (run.run_dir / ".coord-lock").open("a") as lock, pytest.raises(BlockingIOError):
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def paused(coord):
    run = coord.start(PAUSES)
    until(lambda: (run.run_dir / "live.json").exists() and run.records("metrics.jsonl"))
    until(lambda: any(event["event"] == "host" for event in run.records("events.jsonl")))
    run.expect("paused")
    return run


def test_a_directory_that_is_removed_is_made_again_for_the_rest_of_the_run(coord):
    run = paused(coord)
    shutil.rmtree(run.run_dir)
    coord.write("", "go")
    assert run.wait(0).result == 7 and "has been removed" in run.stderr
    assert [point["name"] for point in run.records("metrics.jsonl")] == ["after"]
    assert run.log("main") == "went on\n"


@pytest.mark.parametrize("fate, place", [("removed", "run0-2"), ("moved", "moved")])
def test_a_run_never_writes_into_a_directory_that_has_taken_the_name_of_its_own(coord, fate, place):
    run = paused(coord)
    if fate == "moved":
        run.run_dir.rename(coord.folder / place)
    else:
        shutil.rmtree(run.run_dir)
    other = coord.run(SAVES, run_dir=run.run_dir)
    before = contents(other.run_dir)
    coord.write("", "go")
    run.wait(0).run_dir = coord.folder / place
    assert run.result == 7 and run.stderr.endswith(f"{place}\n")
    assert run.records("metrics.jsonl")[-1]["name"] == "after"
    assert contents(other.run_dir) == before
