"""Breakpoints in Python workers: on the run's terminal, from a pipe, and by `coord debug`."""

import json
import os
import signal
import subprocess
import sys

import pytest
from harness import COORD, TORCH_PYTHON, needs_torch
from hosts import PORT

PROGRAM = """\
import os
loss = 40 + int(os.environ["COORD_RANK"])
breakpoint()
loss += 100
loss += 100
print("went on with", loss)
"""


def script(coord, program=PROGRAM, fields="", python=sys.executable, top=""):
    coord.write(program, "train.py")
    group = f'{{ cmd = {{ "{python}", "train.py" }}, {fields} }}'
    return f"\nreturn coord.experiment {{ {top} groups = {{ g = {group} }} }}"


def piped(coord, commands):
    return coord.write(commands, f"commands{len(coord.started)}").open()


def debug(coord, run, worker, commands, **options):
    with piped(coord, commands) as stdin:
        return coord.command("debug", worker, "--run-dir", run.run_dir, stdin=stdin, **options)


def test_a_breakpoint_has_the_terminal_of_the_run(coord, terminal):
    run = coord.start(script(coord), **terminal.options())
    terminal.expect("g/0 is at a breakpoint, at train.py:")
    terminal.answer("print('loss is', loss)\n", "[g/0] (Pdb) ")
    terminal.expect("[g/0] loss is 40")
    terminal.answer("until 6\n")
    terminal.expect('-> print("went on with", loss)')
    terminal.answer("interact\n")
    terminal.answer("loss * 2\n", ">>> ")
    terminal.expect("480")
    terminal.answer("\4", ">>> ")
    terminal.answer("loss = 7\n")
    terminal.answer("continue\n")
    terminal.expect("went on with 7")
    run.wait(0)


def test_piped_commands_go_to_one_rank_after_another(coord):
    with piped(coord, "p 'loss %d' % loss\ncontinue\n" * 3) as stdin:
        run = coord.run(script(coord, fields="count = 3"), stdin=stdin)
    for rank in range(3):
        assert f"[g/{rank}] 'loss 4{rank}'\n" in run.stdout
        assert f"[g/{rank}] (Pdb) continue\n" in run.stdout


def test_a_step_that_needs_another_rank_lets_that_one_have_the_terminal(coord):
    program = """\
        import os
        breakpoint()
        os.close(os.open("meeting", int(os.environ["COORD_RANK"])))
        pass
    """
    os.mkfifo(coord.folder / "meeting")
    with piped(coord, "until 4\ncontinue\ncontinue\n") as stdin:
        run = coord.run(script(coord, program, "count = 2"), stdin=stdin)
    assert "is still in its step" in run.stderr


def test_the_input_is_left_alone_while_no_worker_is_at_a_breakpoint(coord):
    with piped(coord, "for somebody else\n") as stdin:
        coord.run(script(coord, "import pdb"), stdin=stdin)
        assert stdin.read() == "for somebody else\n"


def test_a_worker_waits_for_coord_debug_and_is_neither_stalled_nor_hung(coord):
    program = """\
        import coord, os
        c = coord.connect(); both = c.barrier("both"); both.wait(); c.progress()
        if os.environ["COORD_RANK"] == "0": breakpoint()
        both.wait(); print("went on")
    """
    source = script(coord, program, "count = 2, hung_after = 1", top="stall_after = 1,")
    run = coord.start(source, env={"PYTHONPATH": str(COORD.parent.parent / "python")})
    [place] = run.expect(r"g/0 is at a breakpoint, at (train.py:[34]); `coord debug g/0 ")
    assert f"at a breakpoint, at {place}" in coord.command("why", "--run-dir", run.run_dir).stdout
    left = debug(coord, run, "g/0", "import time; time.sleep(2.5)\np 6 * 7")
    assert "(Pdb) p 6 * 7\n42\n" in left.stdout and "g/0 stays at its breakpoint" in left.stderr
    again = debug(coord, run, "g/0", "continue\nnever read\n")
    assert "train.py(" in again.stdout and "g/0 goes on" in again.stderr
    assert "went on" in run.wait(0).stdout and "stuck" not in run.stderr


@pytest.mark.parametrize("leave", ["\4", "\3", None], ids=["ctrl_d", "ctrl_c", "kill"])
def test_leaving_coord_debug_leaves_the_worker_where_it_is(coord, terminal, leave):
    run = coord.start(script(coord))
    run.expect("is at a breakpoint")
    first = coord.spawn("debug", "g/0", "--run-dir", run.run_dir, **terminal.options())
    terminal.answer("until 5\n")
    terminal.expect("train.py(5)")
    terminal.answer(leave or "")
    if not leave:
        first.send(signal.SIGKILL)
    first.wait(0 if leave == "\4" else None)
    second = debug(coord, run, "g/0", "p loss\nc\n")
    assert "at train.py:5" in second.stderr and "\n140\n" in second.stdout
    run.wait(0)


def test_coord_debug_takes_over_from_the_terminal_and_gives_it_back(coord, terminal):
    run = coord.start(script(coord), **terminal.options())
    terminal.expect("(Pdb) ")
    debug(coord, run, "g/0", "loss = 1\n")
    terminal.expect("g/0 has been taken over by `coord debug`")
    terminal.answer("\4")
    terminal.expect("g/0 stays at its breakpoint")
    debug(coord, run, "g/0", "c\n")
    terminal.expect("went on with 201")
    run.wait(0)


def test_a_run_in_the_background_leaves_the_terminal_until_it_is_in_the_foreground(coord, terminal):
    options = terminal.options()
    options["prefix"] += ["bash", "-mc", '"$@" & read -r line; echo "shell got $line"; fg', "-"]
    run = coord.start(script(coord), **options)
    terminal.expect("is at a breakpoint")
    assert "at a breakpoint" in coord.command("why", "--run-dir", run.run_dir).stdout
    terminal.type("this\n")
    terminal.expect("shell got this")
    terminal.answer("c\n")
    terminal.expect("went on with 240")
    run.wait(0)


def test_wrong_workers_get_clear_errors(coord):
    program = "import os, time\nif os.environ['COORD_RANK'] == '1': breakpoint()\ntime.sleep(600)"
    run = coord.start(script(coord, program, "count = 2"))
    run.expect("is at a breakpoint")
    refused = debug(coord, run, "g/0", "", status=1)
    assert "g/0 is not at a breakpoint; those at one are: g/1" in refused.stderr
    assert "there is no worker 'nobody/7'" in debug(coord, run, "nobody/7", "", status=2).stderr


@pytest.mark.parametrize(
    "stop",
    [
        "try: 1 / 0\n    except Exception: pdb.post_mortem()",
        "thread = threading.Thread(target=inner); thread.start(); thread.join()",
        "child = multiprocessing.Process(target=inner); child.start(); child.join()",
    ],
    ids=["post_mortem", "thread", "process"],
)
def test_other_ways_to_stop(coord, stop):
    program = (
        "import multiprocessing, pdb, threading\nsecret = 'found it'\n"
        "def inner():\n    pdb.set_trace()\n    pass\n"
        f"if __name__ == '__main__':\n    {stop}\n    print('went on')\n"
    )
    with piped(coord, "p secret.upper()\nc\n") as stdin:
        run = coord.run(script(coord, program), stdin=stdin)
    assert "FOUND IT" in run.stdout and "went on" in run.stdout


def test_the_commands_of_pdb_that_stop_again_or_read_more(coord):
    commands = "break 5\ncommands\np 'hit %d' % loss\nend\nc\ndebug abs(loss)\nc\nquit\n"
    with piped(coord, commands) as stdin:
        run = coord.run(script(coord), stdin=stdin, status=1)
    assert "'hit 140'" in run.stdout and "((Pdb)) c\n" in run.stdout
    assert "at train.py:5" in run.stderr and "went on" not in run.stdout


def test_the_terminal_goes_to_the_replacement_of_a_killed_worker(coord, terminal):
    run = coord.start(script(coord, fields='restart = "worker"'), **terminal.options())
    terminal.expect("(Pdb) ")
    status = json.loads(coord.command("status", "--json", "--run-dir", run.run_dir).stdout)
    os.kill(status["workers"][0]["pid"], signal.SIGKILL)
    terminal.expect("is at a breakpoint")
    terminal.answer("c\n")
    terminal.expect("went on with 240")
    run.wait(0)


def test_a_debugger_with_an_input_of_its_own_keeps_it(coord):
    program = """\
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "breakpoint()"], input=b"p 6 * 7\\nc\\n", check=True)
    """
    run = coord.run(script(coord, program))
    assert "42" in run.stdout and "at a breakpoint" not in run.stderr


def test_ctrl_c_at_a_prompt_stops_the_run(coord, terminal):
    run = coord.start(script(coord), **terminal.options())
    terminal.answer("\3")
    run.wait(130)


def test_a_stop_does_not_wait_for_the_step_of_a_worker_at_a_breakpoint(coord):
    program = "import coord\nc = coord.connect()\nwhile not c.stopping():\n    breakpoint()\n"
    source = script(coord, program, top="grace = 0.5,")
    run = coord.start(source, env={"PYTHONPATH": str(COORD.parent.parent / "python")})
    run.expect("is at a breakpoint")
    coord.spawn("stop", "--run-dir", run.run_dir).wait(0, timeout=15)
    run.wait(143)


def test_a_restart_ends_coord_debug_and_the_next_attempt_can_be_joined(coord):
    run = coord.start(script(coord))
    run.expect("is at a breakpoint")
    joined = coord.spawn("debug", "g/0", "--run-dir", run.run_dir, stdin=subprocess.PIPE)
    joined.expect(r"\(Pdb\)")
    coord.command("restart", "g/0", "--run-dir", run.run_dir)
    with joined.popen.stdin:
        assert "g/0 has ended" in joined.wait(0).stderr
    run.expect("is at a breakpoint", 2)
    with piped(coord, "p loss\nc\n") as stdin:
        told = coord.command("debug", "g/0", "--run-dir", run.run_dir, "--json", stdin=stdin)
    news = [json.loads(line) for line in told.stdout.splitlines()]
    assert "40\n" in [each["output"] for each in news] and news[-1]["ended"] == "goes on"
    run.wait(0)


def test_coord_debug_reaches_a_worker_on_any_host(coord, network):
    source = script(coord, fields="count = 2, cpus = 1", top='files = { "train.py" },')
    run, _ = network.form(source, each=["--cpus", 1])
    run.expect("is at a breakpoint", 2)
    hosts = set()
    for rank in range(2):
        with piped(coord, "p 'on ' + os.uname().nodename\nn\nc\n") as stdin:
            words = "--join", f"a:{PORT}", "--token-file", network.token
            prefix = network.hosts[1].prefix
            joined = coord.command("debug", f"g/{rank}", *words, stdin=stdin, prefix=prefix)
        hosts.update(joined.expect(r"^'on (\w+)'"))
    assert len(hosts) == 2
    run.wait(0)


@needs_torch
def test_the_breakpoint_of_torch_distributed(coord, terminal):
    program = """\
        import torch.distributed as dist
        dist.init_process_group("gloo")
        mine = "rank %d" % dist.get_rank()
        dist.breakpoint(rank=1)
        print("went on")
        dist.destroy_process_group()
    """
    coord.write(program, "train.py")
    words = "exec", "-n", 2, "--run-dir", "run", "--", TORCH_PYTHON, "train.py"
    run = coord.spawn(*words, **terminal.options())
    terminal.expect("/1 is at a breakpoint, at train.py:4")
    terminal.answer("up\n")
    terminal.answer("p mine.upper()\n")
    terminal.expect("RANK 1")
    assert "at a breakpoint, at train.py:4" in coord.command("why", "--run-dir", "run").stdout
    terminal.answer("c\n")
    terminal.expect("went on")
    terminal.expect("went on")
    run.wait(0)
