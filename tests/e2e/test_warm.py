"""Warm starts: what one gives is what a cold start gives, or else the start is cold."""

import json
import os
import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from harness import BUILD, ended, until
from stuck import ask, ask_json
from test_host_ranges import Job as Hosts
from warm_runs import waiting, warm_events

LIBRARY = """\
    import os, random, sys
    PID, SEED, ENVIRONMENT, ARGV = os.getpid(), random.random(), dict(os.environ), list(sys.argv)
    print("library of attempt", os.environ["COORD_ATTEMPT"])
"""
JOB = """\
    import json, os, sys, time
    ahead = "library" in sys.modules
    {before}
    import library, own
    seen = dict(ahead=ahead, pid=os.getpid(), own=own.VALUE, seed=library.SEED)
    shown = "A API RANK MASTER_PORT TORCHELASTIC_RESTART_COUNT COORD_SIZE PYTHONPATH".split()
    seen["env"] = dict(zip(shown, map(library.ENVIRONMENT.get, shown)))
    print("up", os.environ["COORD_NAME"], os.environ["COORD_ATTEMPT"], json.dumps(seen))
    {after}
    while not os.path.exists("end"):
        time.sleep(0.02)
"""


def cases(table, *quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.full) for name in table]


class Job:
    """A script that imports a library and a module of its own, and says what it has seen."""

    def __init__(self, coord, before="", after="", library=""):
        self.coord, self.packages = coord, coord.folder / "lib" / "site-packages"
        coord.write(textwrap.dedent(LIBRARY) + library, self.packages / "library.py")
        coord.write("VALUE = 1", "own.py")
        self.write(before, after)
        self.env = {"PYTHONPATH": f"{self.packages}:{BUILD / 'python'}"}
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def write(self, before="", after=""):
        self.coord.write(textwrap.dedent(JOB).format(before=before, after=after), "job.py")

    def execute(self, *flags, command=(sys.executable, "job.py")):
        words = "exec", "--warm", "--max-restarts", 9, "--run-dir", "run", *flags, "--", *command
        self.run = self.coord.spawn(*words, env=self.env, run_dir=self.coord.folder / "run")
        return self

    def start(self, fields, main="nil"):
        group = f'cmd = {{ "{sys.executable}", "job.py" }}, warm = true, {fields}'
        script = (
            f"\nreturn coord.experiment {{ groups = {{ rank = {{ {group} }} }}, main = {main} }}"
        )
        self.run = self.coord.start(script, env=self.env)
        return self

    def seen(self, attempt, rank=0):
        return json.loads(self.run.expect(rf"up rank/{rank} {attempt} (.*)\n")[-1])

    def kill(self, attempt=0, rank=0):
        os.kill(self.seen(attempt, rank)["pid"], signal.SIGKILL)

    def finish(self):
        self.coord.write("", "end")
        return self.run.wait(0)


def test_a_world_starts_warm_again_and_again_with_its_own_modules_read_anew(coord):
    job = Job(coord).execute("-n", 2)
    pids = waiting(job.run, 2)
    assert [each["name"] for each in ask_json(coord, job.run, "status")["workers"]] == [
        "rank/0",
        "rank/1",
    ]
    assert "warm.py" not in ask(coord, job.run, "stack").stdout
    assert "attempt 1" not in job.run.stdout
    coord.write("VALUE = 22", "own.py")
    job.write(before="print('edited')")
    job.kill(0, 1)
    second = [job.seen(1, rank) for rank in (0, 1)]
    assert {each["pid"] for each in second} == set(pids)
    for rank, each in enumerate(second):
        assert each["ahead"] and each["own"] == 22
        assert each["env"]["RANK"] == str(rank) and each["env"]["TORCHELASTIC_RESTART_COUNT"] == "1"
        assert each["env"]["MASTER_PORT"] != job.seen(0)["env"]["MASTER_PORT"]
        assert "library of attempt 1\nedited\n" in job.run.log(f"rank/{rank}")
    waiting(job.run, 4)
    ask(coord, job.run, "restart", "rank/0")
    assert len({job.seen(attempt, rank)["seed"] for attempt in range(3) for rank in (0, 1)}) == 6
    assert job.seen(2)["ahead"]
    left = waiting(job.run, 6)
    assert "cold" not in job.finish().stderr
    assert all(ended(pid, 0) for pid in left)


OBSERVER = """\
    import multiprocessing, os, signal, sys, threading, time
    ahead = "library" in sys.modules
    import library
    def child():
        print("child", __name__, library.PID == os.getpid())
    def fail():
        raise ValueError("as planned")
    if __name__ == "__main__":
        print("begin", ahead)
        print(sys.argv, library.ARGV, sys.path, sys.flags, os.getcwd(), sorted(globals()), __file__)
        print(sys.stdin.read(), sys.stdout.write_through, sys._getframe().f_back is None)
        print([signal.getsignal(number) for number in range(1, 32)], threading.active_count())
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), len(os.listdir("/proc/self/fd")))
        print(sorted(os.environ), library.ENVIRONMENT == os.environ, os.environ["COORD_WARM"])
        print(type(library.__spec__) is type(os.__spec__), open("/proc/self/cmdline").read())
        process = multiprocessing.get_context("spawn").Process(target=child)
        process.start()
        process.join()
        while not os.path.exists("end"):
            time.sleep(0.02)
        fail()
"""


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-O", "-X", "utf8", "job.py", "a b"],
        pytest.param([sys.executable, "-um", "installed.job", "-m"], marks=pytest.mark.full),
        pytest.param(["./job.py"], marks=pytest.mark.full),
    ],
    ids=["script", "module", "executable"],
)
def test_a_program_sees_in_a_warm_start_what_it_does_in_a_cold_one(coord, command):
    job = Job(coord)
    coord.write(f"#!{sys.executable}\n" + textwrap.dedent(OBSERVER), "job.py").chmod(0o755)
    coord.write(OBSERVER, job.packages / "installed" / "job.py")
    coord.write("print('package')", job.packages / "installed" / "__init__.py")
    run = job.execute("--max-restarts", 1, command=command).run
    waiting(run, 1)
    coord.write("", "end")
    run.wait(1)
    log = re.sub(r"library of attempt \d\n", "", run.log("rank/0"))
    cold, warm = log[: log.index("as planned\n") + 11], log[log.index("as planned\n") + 11 :]
    assert "begin False" in cold and "child __mp_main__ True" in cold and "Traceback" in cold
    assert warm == cold.replace("begin False", "begin True")
    assert run.report["cause"]["exit_code"] == 1


def test_a_worker_that_restarts_alone_attaches_as_its_new_incarnation(coord):
    attach = "import coord; me = coord.self(); print('attached', me.name, me.attempt, me.ports.api)"
    job = Job(coord, after=attach)
    job.start("""count = 2, restart = "worker", ports = { "api" },
        env = function(w) return { API = tostring(w.ports.api) } end""")
    waiting(job.run, 2)
    job.kill(0, 1)
    assert job.seen(1, 1)["ahead"]
    assert job.run.expect(r"attached rank/1 1 (\d+)") == [job.seen(1, 1)["env"]["API"]]
    assert [each["attempt"] for each in job.finish().report["workers"]] == [0, 1]


@pytest.mark.full
def test_a_rank_of_an_elastic_group_starts_warm(coord):
    job = Job(coord, after="import coord; print('attached', coord.self().attempt)")
    waiting(job.execute("--elastic", "-n", 2).run, 2)
    job.kill(0, 1)
    assert job.seen(1, 1)["ahead"] and job.run.expect("attached 1")


FAKE_CUDA = """
import types
sys.modules["torch.cuda"] = types.ModuleType("torch.cuda")
sys.modules["torch.cuda"].is_initialized = lambda: True
"""
# What is done before the import, what the library does, and what coord says.
OBSTACLES = {
    "variable": ("os.environ['A'] = 'b'", "", "from its import of library on, .* sets A before"),
    "folder": ("os.chdir('lib')", "", "from .* on, since the script changes its working directory"),
    "logging": (
        "import logging; logging.basicConfig()",
        "",
        "from .* on, .* sets up logging before",
    ),
    "stream": ("sys.stderr = sys.stdout", "", "from .* on, since the script replaces sys.stdout"),
    "path": ("sys.path.insert(0, 'other/site-packages')", "", "since the script changes sys.path"),
    "own": ("", "import own", "from .* on, since library imports your module own"),
    "cuda": ("", FAKE_CUDA, "since importing library initializes CUDA"),
    "failure": ("sys.given = 1", "sys.given", "since library cannot be imported ahead .*given"),
}


@pytest.mark.parametrize("obstacle", cases(OBSTACLES, "variable"))
def test_an_import_that_cannot_be_made_ahead_is_cold_and_that_is_said_once(coord, obstacle):
    before, library, reason = OBSTACLES[obstacle]
    coord.write(LIBRARY, "other/site-packages/library.py")
    job = Job(coord, before=before, library=library).execute("-n", 2)
    until(lambda: len(warm_events(job.run, "cold")) >= 2)
    job.kill()
    assert not job.seen(1, 0)["ahead"] and not job.seen(1, 1)["ahead"]
    assert len(re.findall(f"coord: rank/. starts cold {reason}", job.run.stderr)) == 1, job.run
    assert job.run.log("rank/0").count("library of attempt 1") == 1


@pytest.mark.full
def test_a_variable_that_is_put_back_or_set_after_the_imports_is_no_obstacle(coord):
    before = "os.environ['B'] = 'c'; del os.environ['B']; sys.path.insert(0, 'src'); import coord"
    job = Job(coord, before=before, after="os.environ['A'] = 'b'").execute()
    waiting(job.run, 1)
    job.kill()
    assert job.seen(1)["ahead"] and "cold" not in job.finish().stderr


@pytest.mark.full
def test_a_library_that_is_imported_late_is_added(coord):
    late = "print('late', 'late' in sys.modules); time.sleep(1.5); import late"
    job = Job(coord, after=late)
    coord.write("import os; open(f'late{os.getpid()}', 'w').close()", job.packages / "late.py")
    (pid,) = waiting(job.execute().run, 1)
    until((coord.folder / f"late{pid}").exists)
    job.kill()
    job.run.expect("late True")


@pytest.mark.full
def test_a_variable_that_is_new_in_a_warm_attempt_has_the_imports_recorded_afresh(coord):
    job = Job(coord).execute()
    waiting(job.run, 1)
    job.write(after="os.environ['A'] = 'b'")
    for attempt in range(3):
        waiting(job.run, attempt + 1)
        job.kill(attempt)
    assert [job.seen(attempt)["ahead"] for attempt in range(4)] == [False, True, False, True]
    assert job.run.stderr.count("starts cold since the script now sets A, perhaps before") == 1


# What happens while an interpreter waits, and what coord says.
CHANGES = {
    "library": (
        lambda job, _: job.coord.write(LIBRARY + "    NEW = 1", job.packages / "library.py"),
        r"since \S+/library.py has changed",
    ),
    "hidden": (lambda job, _: job.coord.write(LIBRARY, "library.py"), r"since library is now \S+"),
    "script": (
        lambda job, _: job.write(before="os.environ['A'] = 'b'"),
        "since the script now sets A before it imports library",
    ),
    "killed": (
        lambda _, pid: os.kill(pid, signal.SIGKILL),
        "since its waiting interpreter (has ended|does not answer)",
    ),
    "frozen": (
        lambda _, pid: os.kill(pid, signal.SIGSTOP),
        "since its waiting interpreter does not answer",
    ),
}


@pytest.mark.parametrize("change", cases(CHANGES, "library", "script", "killed"))
def test_what_spoils_a_waiting_interpreter_costs_only_a_cold_start(coord, change):
    job = Job(coord).execute()
    (pid,) = waiting(job.run, 1)
    spoil, reason = CHANGES[change]
    spoil(job, pid)
    job.kill()
    seen = job.seen(1)
    assert not seen["ahead"] and seen["env"].get("A") == ("b" if change == "script" else None)
    job.run.expect(f"coord: rank/0 starts cold {reason}")
    assert change == "script" or ended(pid)
    assert job.finish().workers["rank/0"]["attempt"] == 1


@pytest.mark.full
def test_a_group_whose_size_has_changed_starts_cold_and_removed_ranks_keep_no_interpreter(coord):
    job = Job(coord).start('count = 2, restart = "worker"')
    pids = waiting(job.run, 2)
    ask(coord, job.run, "scale", "rank", 1)
    until(lambda: any(ended(pid, 0) for pid in pids))
    job.kill()
    assert not job.seen(1)["ahead"] and job.seen(1)["env"]["COORD_SIZE"] == "1"
    job.run.expect(r"starts cold since its environment has changed \(COORD_SIZE\)")
    assert all(map(ended, pids))


@pytest.mark.full
def test_nothing_is_started_ahead_once_the_probes_files_are_gone(coord):
    job = Job(coord).execute()
    waiting(job.run, 1)
    (Path(job.seen(0)["env"]["PYTHONPATH"].partition(":")[0]) / "sitecustomize.py").unlink()
    job.kill()
    job.run.expect("starts cold since the probe's files have been removed")
    assert job.seen(1)["ahead"] and "up rank/0 2" not in job.finish().stdout


@pytest.mark.full
def test_a_world_that_gains_a_host_starts_cold_and_is_warm_again_after_that(coord):
    job = Job(coord)
    flags = "--nnodes=1:2", "--warm", "--max-restarts=1"
    hosts = Hosts(coord, *flags, words=(sys.executable, "job.py"), env=job.env)
    job.run = hosts.add("a")
    (first,) = waiting(job.run, 1)
    hosts.add("b")
    job.run.expect(r"starts cold since its environment has changed \(.*WORLD_SIZE")
    assert not job.seen(1)["ahead"] and ended(first)
    waiting(job.run, 3)
    job.kill(1, 1)
    assert all(job.seen(2, rank)["ahead"] for rank in (0, 1))
    assert job.finish().stderr.count("starts cold") == 1


def test_an_attempt_that_fails_at_once_is_followed_by_a_cold_one(coord):
    job = Job(coord, before="assert os.environ['COORD_ATTEMPT'] == '2'").execute()
    assert not job.seen(2)["ahead"]
    assert job.finish().stderr.count("cold since its last attempt ended before it was under") == 1


def test_a_command_that_is_not_python_is_never_started_ahead(coord):
    job = Job(coord).execute(command=["sh", "-c", f"echo shell; exec {sys.executable} job.py"])
    job.run.expect("rank/0 starts cold since sh is not a Python command")
    job.kill()
    assert not job.seen(1)["ahead"]
    assert job.finish().stdout.count("shell") == 2 and job.run.stderr.count("starts cold") == 1


@pytest.mark.full
def test_a_next_attempt_that_is_another_program_is_never_started_ahead(coord):
    later = '{ "sh", "-c", "echo shell" }'
    first = f'{{ "{sys.executable}", "job.py" }}'
    job = Job(coord).start(f"""restart = "worker",
        cmd = function(w) return w.attempt == 0 and {first} or {later} end""")
    job.run.expect("starts cold since its next command begins otherwise")
    assert "shell" not in job.finish().stdout


def test_a_waiting_interpreter_ends_when_the_coordinator_is_killed(coord):
    run = Job(coord).execute().run
    (pid,) = waiting(run, 1)
    assert Path(f"/proc/{pid}").exists()
    run.send(signal.SIGKILL)
    assert ended(pid)


@pytest.mark.parametrize(
    "fields, message",
    [
        ("run = function() end", "is for a group whose `cmd` is a Python command"),
        ('cmd = { "python3" }, probe = false', "needs the probe"),
        ('cmd = { "python3" }, managed = true, spares = 1', "cannot go with `spares`"),
    ],
)
def test_a_group_that_cannot_be_warm_is_refused(coord, fields, message):
    script = f"\nreturn coord.experiment {{ groups = {{ g = {{ warm = true, {fields} }} }} }}"
    assert f"groups.g.warm {message}" in coord.run(script, status=2).stderr


def test_warm_is_refused_without_the_probe(coord):
    refused = coord.command("exec", "--warm", "--no-probe", "true", status=2)
    assert "--warm needs the probe" in refused.stderr
