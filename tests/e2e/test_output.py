"""Workers' output: whole tagged lines, and never a reason for supervision to stall."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys

import pytest
from harness import until
from mounts import small_disks


def python(coord, source, count=1):
    coord.write(source, "job.py")
    return f"""
        return coord.experiment {{ groups = {{
          g = {{ count = {count}, cmd = {{ "{sys.executable}", "-S", "job.py" }} }} }} }}
    """


def dropped(text):
    return sum(int(count) for count in re.findall(r"coord: dropped (\d+) line", text))


def test_long_lines_written_in_pieces_are_whole_and_tagged_once(coord, transport):
    script = """
        return coord.experiment { groups = { g = { count = 8, run = function(w)
          local together = coord.barrier("together")
          for piece = 1, 20 do
            io.write(tostring(w.rank):rep(20000), piece % 5 == 0 and piece < 20 and "\\n" or "")
            io.flush()
            together:wait()
          end
        end } } }
    """
    run = coord.run(script, "--transport", transport)
    expected = [f"[g/{rank}] " + str(rank) * 100000 for rank in range(8) for _ in range(4)]
    assert sorted(run.stdout.splitlines()) == expected
    assert run.log("g/7") == ("7" * 100000 + "\n") * 4


def test_lines_keep_their_stream_and_their_bytes(coord):
    source = r"""
        import os
        os.write(1, b"100% %1 \xff\0\tend\r\n\n")
        os.write(2, b"warning\n")
    """
    run = coord.run(python(coord, source))
    assert run.stdout == "[g/0] 100% %1 \udcff\0\tend\n[g/0] \n"
    assert run.stderr.startswith("[g/0] warning\n")
    assert sorted(run.log("g/0").splitlines()) == ["", "100% %1 \udcff\0\tend", "warning"]


def test_what_main_writes_is_untagged_and_logged(coord):
    run = coord.run("""
        return coord.experiment { main = function()
          print("a", 1, nil)
          io.write("b", 2):write("\\n")
          io.stderr:write("c\\n")
          io.write("1/2\\r", "2/2\\r", "done\\r\\n")
          io.stdout:write("unfinished")
        end }
    """)
    assert run.stdout == "a\t1\tnil\nb2\ndone\nunfinished\n" and run.stderr.startswith("c\n")
    assert run.log("main") == "a\t1\tnil\nb2\nc\ndone\nunfinished\n"


BAR = r"""
    import os, time
    for step in range(2001):
        os.write(2, b"\r%d/2000" % step)
    while not os.path.exists("go"):
        time.sleep(0.01)
    os.write(2, b"\rdone\n")
"""


def test_a_progress_bar_shows_while_it_runs_and_does_not_flood_the_log(coord):
    run = coord.start(python(coord, BAR))
    run.expect(r"^\[g/0\] \d+/2000$")
    coord.write("", "go")
    assert run.wait(0).stderr.count("\n") < 100 and "[g/0] done\n" in run.stderr
    assert run.log("g/0") == "done\n"


def test_on_a_terminal_a_progress_bar_is_redrawn_in_place(coord):
    screen, terminal = pty.openpty()
    run = coord.start(python(coord, BAR), stdout=terminal, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    while b"[g/0] 2000/2000" not in shown:
        shown += os.read(screen, 4096)
    assert b"\n" not in shown
    coord.write("", "go")
    while b"completed" not in shown:
        shown += os.read(screen, 4096)
    run.wait(0)
    os.close(screen)
    assert b"2000/2000\r\x1b[K" in shown and b"[g/0] done\r\n" in shown


@pytest.mark.parametrize(
    "job",
    [
        """cmd = { "sh", "-c", "printf 'last words'; kill -9 $$" }""",
        """run = function(w) print("last words") os.execute("kill -9 " .. w.pid) end""",
    ],
)
def test_the_lines_of_workers_that_die_at_once_all_appear(coord, job):
    run = coord.run(f"""
        return coord.experiment {{ groups = {{ g = {{ count = 10, restart = "ignore", {job} }} }} }}
    """)
    assert sorted(run.stdout.splitlines()) == [f"[g/{rank}] last words" for rank in range(10)]


LINES = 30000
FLOOD = f"""
    local function flood() for _ = 1, {LINES} do io.write(("x"):rep(999), "\\n") end end
    local args = coord.args {{ main = false, stay = false }}
    return coord.experiment {{
      groups = {{ g = {{ count = args.main and 0 or 1, run = flood }} }},
      main = function(run)
        if args.main then flood() else run:wait("g") end
        coord.metric("flooded", 1)
        coord.sleep(args.stay and math.huge or 0)
        return ("over"):rep(5000)
      end,
    }}
"""


@pytest.mark.parametrize("writer", ["worker", pytest.param("main", marks=pytest.mark.full)])
def test_a_console_that_nobody_reads_drops_lines_and_says_how_many(coord, writer):
    reader, console = os.pipe()
    run = coord.start(FLOOD, f"main={writer == 'main'}", stdout=console)
    os.close(console)
    assert run.wait(0).result == "over" * 5000
    with open(reader, "rb") as pipe:
        assert pipe.read().count(b"\n") + dropped(run.stderr) == LINES
    assert run.log("main" if writer == "main" else "g/0").count("\n") == LINES


def test_a_run_whose_two_streams_are_blocked_still_answers_and_stops(coord):
    ours, console = socket.socketpair()
    with ours, console:
        run = coord.start(FLOOD, "main=true", "stay=true", stdout=console, stderr=console)
        until(lambda: (run.run_dir / "metrics.jsonl").exists() and run.records("metrics.jsonl"))
        assert "running" in coord.command("status", "--run-dir", run.run_dir).stdout
        run.send(signal.SIGTERM)
        until((run.run_dir / "result.json").exists)
    assert run.wait(143).report["status"] == "interrupted"


def test_a_flood_of_short_lines_does_not_hold_up_a_stop(coord):
    script = """
        return coord.experiment { groups = { g = { count = 2, cmd = { "seq", 1 << 26 } } } }
    """
    run = coord.start(script, stdout=subprocess.DEVNULL)
    until(lambda: (run.run_dir / "logs" / "g.1.log").exists() and run.log("g/1"))
    run.send(signal.SIGINT)
    assert run.wait(130).workers["g/1"]["state"] == "interrupted"


def test_a_line_with_no_end_is_split_and_kept(coord):
    script = python(coord, "import sys; sys.stdout.write('x' * (17 << 20))")
    lines = coord.run(script, stdout=subprocess.DEVNULL).log("g/0").splitlines()
    assert len(lines) == 2 and "".join(lines) == "x" * (17 << 20)


@pytest.mark.parametrize("console", ["closed pipe", "full device"])
def test_a_console_that_refuses_writes_does_not_end_the_run(coord, console):
    reader, writer = os.pipe()
    os.close(reader)
    script = "\nreturn coord.experiment { groups = { g = { cmd = { 'seq', 1000 } } } }"
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        run = coord.run(script, stdout=pipe if console == "closed pipe" else full)
    assert dropped(run.stderr) == 1000 and run.log("g/0").count("\n") == 1000


def test_a_run_with_no_standard_streams_completes(coord):
    run = coord.run(python(coord, "print('hi')"), prefix=["sh", "-c", '"$@" <&- >&- 2>&-', "sh"])
    assert run.log("g/0") == "hi\n"


def test_a_disk_that_is_full_for_a_while_loses_no_line(coord):
    script = """
        return coord.experiment { main = function(run)
          os.execute("cat /dev/zero > disk/filler 2> /dev/null")
          run:start("g", { cmd = { "seq", 100000 } })
          for step = 1, 1000 do coord.metric("loss", step, step) end
          run:wait("g")
          assert(os.remove("disk/filler"))
        end }
    """
    disk = coord.folder / "disk"
    disk.mkdir()
    with small_disks(coord.folder, {disk: "2m"}) as mounts:
        run = coord.run(
            script, run_dir=disk / "run", prefix=mounts.prefix, stdout=subprocess.DEVNULL
        )
        run.run_dir = mounts.outside(run.run_dir)
        assert "No space left on device" in run.stderr
        assert run.log("g/0").split() == [str(number) for number in range(1, 100001)]
        assert [each["value"] for each in run.records("metrics.jsonl")] == list(range(1, 1001))


def test_a_full_disk_drops_lines_says_how_many_and_keeps_room_for_the_result(coord):
    disk = coord.folder / "disk"
    disk.mkdir()
    with small_disks(coord.folder, {disk: "1m"}) as mounts:
        run = coord.run(
            FLOOD, run_dir=disk / "run", prefix=mounts.prefix, stdout=subprocess.DEVNULL, status=1
        )
        run.run_dir = mounts.outside(run.run_dir)
        assert run.result == "over" * 5000 and "No space left on device" in run.stderr
        assert len(run.records("metrics.jsonl")) == 1  # in the room that `live.json` has left
        lost_records = dropped(run.stderr) - (LINES - run.log("g/0").count("\n"))
        assert 0 <= lost_records <= 2


def test_a_run_whose_metrics_never_find_room_says_how_many_and_fails(coord):
    script = """
        return coord.experiment { main = function()
          os.execute("cat /dev/zero > disk/filler 2> /dev/null")
          for step = 1, 1000 do coord.metric("loss", step, step) end
        end }
    """
    disk = coord.folder / "disk"
    disk.mkdir()
    with small_disks(coord.folder, {disk: "1m"}) as mounts:
        run = coord.run(script, run_dir=disk / "run", prefix=mounts.prefix, status=1)
        kept = (mounts.outside(run.run_dir) / "metrics.jsonl").read_text().count("\n")
        assert f"metrics.jsonl lacks {1000 - kept} points" in run.stderr
