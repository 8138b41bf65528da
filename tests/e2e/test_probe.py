"""`coord stack`, and the probe in Python commands, which must never change what they do."""

import os
import re
import subprocess
import sys

import pytest
from harness import COORD, TORCH_PYTHON, needs_torch, until
from live_run import await_close, dial
from stuck import ask, ask_json, why


@pytest.fixture(params=["own", pytest.param("other", marks=needs_torch)])
def python(request):
    return sys.executable if request.param == "own" else TORCH_PYTHON


def execute(coord, python, source, *words, flags=(), **options):
    coord.write(source, "job.py")
    run_dir = coord.folder / f"run{len(coord.started)}"
    words = "exec", "--run-dir", run_dir, *words, "--", python, *flags, "job.py"
    return coord.spawn(*words, run_dir=run_dir, **options)


def stacks_when(coord, run, *places):
    def look():
        stacks = ask_json(coord, run, "stack")["stacks"]
        return set(places) <= {stack.get("place") for stack in stacks} and stacks

    return {stack.get("place"): stack for stack in until(look, "those stacks")}


THREADED = """\
    import multiprocessing, os, re, sys, threading, time
    def in_thread():
        threading.Event().wait()
    def in_child():
        time.sleep(600)
    if __name__ == "__main__":
        multiprocessing.get_context(os.environ["METHOD"]).Process(target=in_child).start()
        threading.Thread(target=in_thread, name="helper").start()
        if os.environ["RANK"] == "4":
            re.match(r"(a+)+b", "a" * 60)
        time.sleep(600)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_like_stacks_are_shown_once_and_the_odd_one_first_though_it_holds_the_gil(
    coord, python, method
):
    run = execute(coord, python, THREADED, "-n", 6, env={"METHOD": method})
    everyone = [f"rank/{rank}" for rank in range(6)]

    def all_there():
        found = stacks_when(coord, run, "job.py:3", "job.py:5", "job.py:10", "job.py:11")
        return found["job.py:5"]["workers"] == everyone and len(found["job.py:11"]["workers"]) == 5

    until(all_there)
    text = ask(coord, run, "stack").stdout
    assert re.match(r"rank/4 \(.*\), main thread: computing, at job.py:10 in <module>\n", text)
    assert "\nrank/0-3, rank/5 (5 workers), main thread: sleeping, at job.py:11 in" in text
    assert "\nrank/0-5 (6 workers), main thread of another process: sleeping, at job.py:5" in text
    assert re.search(r"^rank/4 .*, thread '\w+': blocked, at job.py:3 in in_thread$", text, re.M)
    assert "thread 'helper': blocked, at job.py:3" in text and "_coord_probe" not in text
    assert "rank/4" not in ask(coord, run, "stack", "rank/1").stdout
    assert "no group 'rnak'" in ask(coord, run, "stack", "rnak", status=None).stderr


def test_of_another_command_it_shows_what_the_system_knows(coord):
    words = "exec", "--run-dir", "run", "sh", "-c", "sleep 600 & echo up; wait"
    run = coord.spawn(*words, run_dir=coord.folder / "run")
    run.expect("up")
    until(lambda: "main thread of `sleep 600`: sleeping" in ask(coord, run, "stack").stdout)


def test_python_that_a_shell_script_starts_is_seen(coord, python):
    coord.write("import time\ntime.sleep(600)\n", "job.py")
    words = "exec", "--run-dir", "run", "sh", "-c", f"{python} job.py; true"
    run = coord.spawn(*words, run_dir=coord.folder / "run")
    report = why(coord, run, lambda report: [each for each in report["others"] if "place" in each])
    until(lambda: "is sleeping, at job.py:2" in ask(coord, run, "why").stdout, report)


OBSERVER = """\
    import os, signal, sys, threading, warnings
    import sitecustomize
    print("mine", sitecustomize.MINE, sys.path[1:3])
    print(threading.enumerate()[1:], sys.excepthook is sys.__excepthook__)
    print([signal.getsignal(number) for number in sorted(signal.valid_signals()) if number < 32])
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    signal.signal(signal.SIGURG, lambda *_: print("urgent"))
    for _ in range(2):
        warnings.warn("once")
        os.waitpid(os.fork() or signal.raise_signal(signal.SIGURG) or os._exit(0), 0)
    for threads in range(2):
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            os.waitpid(os.fork() or os._exit(0), 0)
        print(len(warned))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def test_a_program_sees_what_it_would_without_the_probe(coord, python):
    coord.write("MINE = 42", "own/sitecustomize.py")
    env = {"PYTHONPATH": str(coord.folder / "own")}
    with_, without = (
        execute(coord, python, OBSERVER, *words, flags=["-X", "dev"], env=env).wait(0).log("rank/0")
        for words in ([], ["--no-probe"])
    )
    assert with_ == without and "mine 42" in with_


def test_without_the_probe_the_environment_is_untouched(coord):
    words = "exec", "--no-probe", "sh", "-c", 'echo "<$PYTHONPATH|$COORD_PROBE>"'
    assert "<mine|>" in coord.command(*words, env={"PYTHONPATH": "mine", "COORD_PROBE": "x"}).stdout


def test_a_shell_that_adds_to_an_unset_pythonpath_still_gets_the_working_directory(coord, python):
    coord.write("import sys; print(sys.path)", "tools/job.py")
    words = "sh", "-c", f"{python} tools/job.py; PYTHONPATH=$PYTHONPATH:src {python} tools/job.py"
    with_, without = (
        coord.command("exec", *flags, *words, prefix=["env", "-u", "PYTHONPATH"]).stdout
        for flags in ([], ["--no-probe"])
    )
    assert with_ == without


def test_a_collection_of_garbage_cannot_begin_while_the_threads_are_listed(coord):
    source = """\
        import gc, sys, threading
        listing = sys._current_frames
        sys._current_frames = lambda: print("collects", gc.isenabled()) or listing()
        threading.Event().wait()
    """
    run = execute(coord, sys.executable, source)
    stacks_when(coord, run, "job.py:4")
    assert run.expect(r"collects (\w+)")[0] == str(sys.version_info >= (3, 12))


def test_an_error_in_the_users_sitecustomize_is_still_shown(coord, python):
    coord.write("raise KeyError('mine')", "own/sitecustomize.py")
    run = execute(coord, python, "", env={"PYTHONPATH": str(coord.folder / "own")}).wait(0)
    assert "KeyError: 'mine'" in run.stderr


def test_a_sleep_in_c_is_not_cut_short(coord, python):
    source = "import ctypes\nprint('woke', ctypes.CDLL(None).sleep(600))\n"
    run = execute(coord, python, source)
    for _ in range(3):
        stacks_when(coord, run, "job.py:2")
        ask(coord, run, "why")
    assert "woke" not in run.stdout


def test_nothing_is_written_to_files_that_have_taken_the_probes_descriptors(coord, python):
    source = """\
        import os, re
        os.closerange(3, 64)
        own = [open(f"own{i}", "w") for i in range(8)]
        os.waitpid(os.fork() or os._exit(all(os.fstat(file.fileno()) for file in own) - 1), 0)
        print("up")
        re.match(r"(a+)+b", "a" * 60)
    """
    run = execute(coord, python, source)
    run.expect("up")
    for _ in range(2):
        assert "computing" in ask(coord, run, "stack").stdout
    assert [path.read_text() for path in coord.folder.glob("own*")] == [""] * 8


def test_names_in_a_stack_stay_text(coord, python):
    source = r"""
        import threading, time
        code = compile("time.sleep(600)", "caf\xe9 \x1b[31m\udcff\".py", "exec")
        threading.Thread(target=exec, args=(code, globals()), name="a\x1b]0;b\x07\n\0").start()
        print("up")
    """
    run = execute(coord, python, source)
    text = until(lambda: "café" in (text := ask(coord, run, "stack").stdout) and text)
    assert not re.search("[\0\a\x1b]", text)


@pytest.mark.parametrize("ending", ["completes", "is killed"])
def test_the_probes_folder_goes_with_the_run(coord, tmp_path_factory, ending):
    temporary = tmp_path_factory.mktemp("temporary")
    source = "import time\nprint('up')\n" + ("time.sleep(600)" if ending == "is killed" else "")
    run = execute(coord, sys.executable, source, env={"TMPDIR": str(temporary)})
    run.expect("up")
    if ending == "is killed":
        assert list(temporary.glob("coord-probe-*"))
        run.popen.kill()
    run.wait()
    until(lambda: not list(temporary.glob("coord-probe-*")))


def test_bytes_from_something_that_is_no_probe_are_turned_away(coord):
    source = "import os, signal\nprint(os.environ['COORD_PROBE']); signal.pause()"
    run = execute(coord, sys.executable, source)
    (name,) = run.expect(r"coord-probe:\w+")
    for sent in b"\xff\0\n", b"[]\n", b'{"kind":"process"}\n', b'{"kind":"other"}\n':
        with dial("@" + name) as link:
            link.sendall(sent)
            await_close(link)
    stacks_when(coord, run, "job.py:2")


def test_a_failure_keeps_the_others_stacks_for_coord_stack_to_show_later(coord, python):
    coord.write("import time\nprint('up', flush=True); time.sleep(600)\n", "job.py")
    run = coord.start(f"""
        return coord.experiment {{ groups = {{
          sleeper = {{ cmd = {{ "{python}", "job.py" }} }},
          failer = {{ run = function() coord.store:wait("go") error("now") end }} }},
          main = function() coord.handle("go", function() coord.store:put("go", true) end) end,
        }}""")
    stacks_when(coord, run, "job.py:2")
    ask(coord, run, "call", "main", "go", status=None)
    assert "stacks are in" in run.wait(1).stderr
    assert re.search(
        r"when failer/0 had failed\n\nsleeper/0 .*job.py:2", ask(coord, run, "stack").stdout
    )


TRAINING = """\
    import os, threading, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    data = torch.utils.data.TensorDataset(torch.randn(64, 8) + dist.get_rank())
    def churn(depth):
        return sum(churn(depth - 1) for _ in range(2)) if depth else 1
    def keep_busy():
        while True:
            thread = threading.Thread(target=churn, args=(8,))
            thread.start(), thread.join(), threading.Event().wait(0.002)
    threading.Thread(target=keep_busy, daemon=True).start()
    print("training")
    epoch, going = 0, torch.ones(1)
    while going:
        for (x,) in torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=2):
            optimizer.zero_grad(), model(x).square().mean().backward(), optimizer.step()
        epoch += 1
        going[0] = epoch != int(os.environ["EPOCHS"]) and not os.path.exists("enough")
        dist.broadcast(going, 0)
    print("result", epoch, model.module.weight.detach().numpy().tobytes().hex())
    dist.destroy_process_group()
"""


@needs_torch
@pytest.mark.parametrize("rounds", [50, pytest.param(5000, marks=pytest.mark.full)])
def test_rounds_of_coord_stack_leave_a_threaded_job_alive_and_its_result_unchanged(coord, rounds):
    run = execute(coord, TORCH_PYTHON, TRAINING, "-n", 2, env={"EPOCHS": "0"})
    run.expect("training", 2)
    for i in range(rounds):
        for word in ["why", "stack"] if i % 50 == 0 else ["stack"]:
            shown = subprocess.check_output([COORD, word, "--run-dir", run.run_dir], text=True)
        assert "job.py" in shown
    (coord.folder / "enough").touch()
    (epochs, weights), *_ = run.wait(0).expect(r"result (\d+) (\w+)", 2)
    os.remove(coord.folder / "enough")
    plain = execute(coord, TORCH_PYTHON, TRAINING, "-n", 2, "--no-probe", env={"EPOCHS": epochs})
    assert set(plain.wait(0, timeout=600).expect(r"result (\d+) (\w+)", 2)) == {(epochs, weights)}
    assert run.stderr.count("\n") == plain.stderr.count("\n")


@needs_torch
def test_looking_at_collectives_imports_nothing(coord):
    source = """\
        import os, sys, time, torch.distributed as dist
        dist.init_process_group("gloo")
        before = set(sys.modules)
        while dist.get_rank() and not os.path.exists("go"):
            time.sleep(0.01)
        dist.barrier()
        print("imported", set(sys.modules) - before)
        dist.destroy_process_group()
    """
    run = execute(coord, TORCH_PYTHON, source, "-n", 2)
    why(coord, run, lambda report: [w for w in report["waits"] if "barrier #1" in w["what"]])
    ask(coord, run, "status")
    (coord.folder / "go").touch()
    assert run.expect("imported (.*)", 2) == ["set()"] * 2


@needs_torch
def test_neither_a_printed_error_nor_a_forked_child_makes_a_rank_the_cause(coord):
    source = """\
        import code, os, sys, time, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 0:
            code.InteractiveInterpreter().runsource("1 / 0")
            if not os.fork():
                dist.distributed_c10d._update_default_pg(None)
                print("forked")
                time.sleep(600)
        while dist.get_rank() == 0 or not os.path.exists("go"):
            time.sleep(0.01)
        raise ValueError("own")
    """
    run = execute(coord, TORCH_PYTHON, source, "-n", 2)
    run.expect("forked")
    assert "raised" not in ask(coord, run, "why").stdout
    (coord.folder / "go").touch()
    assert run.wait(1).report["cause"]["worker"] == "rank/1"


@needs_torch
def test_without_the_flight_recorder_a_rank_that_still_waits_is_not_taken_for_hung(coord):
    source = """\
        import datetime, time, torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        groups = [dist.new_group([i, 2], datetime.timedelta(seconds=[600, 3][i])) for i in (0, 1)]
        time.sleep(600) if rank == 2 else dist.barrier(groups[rank])
    """
    run = execute(coord, TORCH_PYTHON, source, "-n", 3, env={"TORCH_FR_BUFFER_SIZE": "0"})
    assert run.wait(1).report["cause"]["worker"] == "rank/2"


@needs_torch
def test_without_pytorchs_private_calls_it_gives_stacks_alone(coord):
    source = """\
        import sys, time, torch, torch.distributed as dist
        sys.modules["_coord_probe"].probe.describe_torch.__self__.recorders = [None]
        dist.init_process_group("gloo")
        time.sleep(600) if dist.get_rank() else dist.barrier()
    """
    run = execute(coord, TORCH_PYTHON, source, "-n", 2)
    report = why(coord, run, lambda r: [e.get("place") for e in r["others"]] == ["job.py:4"] * 2)
    assert report["waits"] == []
