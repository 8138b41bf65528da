"""`coord exec --nnodes MIN:MAX`. Each command is a host, and they meet on loopback."""

import os
import re
import shutil
import signal
import socket
import sys
import tempfile

import pytest
from harness import BUILD, COORD, ROOT, TORCH_PYTHON, Process, needs_torch
from stuck import ask
from test_torch_groups import execute

SHOW = (
    'echo "#$TORCHELASTIC_RESTART_COUNT $RANK/$WORLD_SIZE on $GROUP_RANK/$GROUP_WORLD_SIZE is $$"'
)
WAIT = "sh", "-c", SHOW + "; until [ -e go ]; do sleep 0.02; done"

KEEPING = """
import coord
kept, queue = coord.buffer("kept", slots=1), coord.queue("items", capacity=2)
value = bytes(range(256)) * 20_000
if coord.self().attempt == 0:
    kept.put(0, value), queue.put(value)
    print("kept")
    coord.serve()
else:
    assert kept.get(0)[0] == value == queue.get()
"""

TRAINING = """
import coord
team = coord.team(elastic=True, min_size=2)
while True:
    if team.begin() == 1:
        print("has begun")
    team.commit()
"""


class Job:
    """The first command that is started is the coordinator, `run`."""

    def __init__(self, coord, *flags, words=WAIT, conf="last_call_timeout=0.1", **options):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.coord, self.words, self.options = coord, words, options
        self.flags = *flags, f"--rdzv-endpoint=localhost:{self.port}", f"--rdzv-conf={conf}"

    def start(self, name, *flags):
        words = *self.flags, *flags, f"--name={name}", *self.words
        return execute(self.coord, *words, **self.options)

    def add(self, name, *flags):
        started = self.start(name, *flags)
        started.expect("listening on|joined '")
        self.run = getattr(self, "run", started)
        return started

    def world(self, attempt, hosts, each=1):
        """Waits until that attempt runs with exactly these ranks."""
        size = hosts * each
        found = self.run.expect(rf"#{attempt} (\S+ on \S+) is", size)
        assert sorted(found) == [f"{r}/{size} on {r // each}/{hosts}" for r in range(size)]

    def finish(self):
        self.coord.write("", "go")
        return self.run.wait(0)


def test_the_world_follows_its_hosts_and_only_a_loss_spends_a_restart(coord):
    job = Job(coord, "--nnodes=2:3", "--nproc-per-node=2", "--max-restarts=2")
    job.add("a").expect("has 1 of the 2 hosts that it needs")
    b = job.add("b")
    job.world(0, 2, each=2)
    c = job.add("c")
    job.world(1, 3, each=2)
    d = job.add("d")
    job.run.expect("d stands by")
    b.send(signal.SIGKILL)
    job.world(2, 3, each=2)
    d.send(signal.SIGKILL)
    job.world(3, 2, each=2)
    assert re.findall(r"restarting its group \((\d) of 2\)", job.finish().stderr) == ["1", "2"]
    assert [job.run.workers[f"rank/{rank}"]["host"] for rank in range(4)] == list("aacc")
    c.wait(0)


def test_hosts_that_come_within_the_last_call_start_together(coord):
    job = Job(coord, "--nnodes=1:3", conf="last_call_timeout=600")
    for name in "abc":
        job.add(name)
    job.world(0, 3)
    assert "restarting" not in job.finish().stderr


def test_a_loss_beyond_the_budget_fails_the_job(coord):
    job = Job(coord, "--nnodes=1:2", conf="last_call_timeout=600")
    job.add("a")
    b = job.add("b")
    job.world(0, 2)
    b.send(signal.SIGKILL)
    assert job.run.wait().status != 0
    assert job.run.report["cause"]["host"] == "b"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_host_leaves_with_no_restart_spent_and_the_job_waits_for_another(coord, number):
    job = Job(coord, "--nnodes=2:3")
    job.add("a")
    b = job.add("b")
    job.world(0, 2)
    before = job.run.stderr.count("has 1 of the 2 hosts")
    b.send(number)
    b.wait(0)
    job.run.expect("has 1 of the 2 hosts", before + 1)
    job.add("b")
    job.world(1, 2)
    job.finish()


def test_a_host_that_leaves_hands_over_its_large_values(coord):
    coord.write(KEEPING, "keep.py")
    env = {"PYTHONPATH": str(BUILD / "python")}
    job = Job(coord, "--nnodes=1:2", words=(sys.executable, "keep.py"), env=env)
    job.add("a", "--cpus=0")
    b = job.add("b")
    job.run.expect("kept$")
    b.send(signal.SIGTERM)
    b.wait(0)
    job.add("c")
    job.run.wait(0)


def test_a_host_is_used_again_when_its_drain_is_undone_and_scale_is_refused(coord):
    job = Job(coord, "--nnodes=1:2", conf="last_call_timeout=600")
    job.add("a")
    job.add("b")
    job.world(0, 2)
    assert "follows the hosts" in ask(coord, job.run, "scale", "rank", 3, status=None).stderr
    ask(coord, job.run, "drain", "b")
    job.world(1, 1)
    ask(coord, job.run, "drain", "b", "--undo")
    job.world(2, 2)
    job.finish()


def test_elastic_ranks_finish_their_work_on_fewer_hosts_than_the_least(coord):
    job = Job(coord, "--elastic", "--nnodes=2:3", conf="last_call_timeout=0,join_timeout=1.5")
    job.add("a")
    b = job.add("b")
    job.run.expect("#0 [01]/2 ", 2)
    b.send(signal.SIGTERM)
    job.run.expect("goes on without rank/1")
    assert job.finish().workers["rank/0"]["state"] == "completed"


def test_why_says_that_the_job_waits_for_hosts(coord):
    run = Job(coord, "--nnodes=2:3").add("a")
    assert "hosts to join (it has 1, and needs 2)" in ask(coord, run, "why").stdout


def test_the_wait_for_enough_hosts_has_an_end(coord):
    run = Job(coord, "--nnodes=2:3", conf="join_timeout=0.2").add("a").wait(1)
    assert "no more have joined in 0.2 s" in run.report["cause"]["message"]


def test_elastic_ranks_come_and_go_with_their_hosts_and_the_rest_are_not_restarted(coord):
    job = Job(coord, "--elastic", "--nnodes=1:2", "--nproc-per-node=2")
    job.add("a").expect("#0 [01]/2 ", 2)
    b = job.add("b")
    job.run.expect("#0 [23]/4 ", 2)
    job.add("c")
    b.send(signal.SIGKILL)
    job.run.expect("#0 [45]/6 ", 2)
    ends = [(w["host"], w["state"], w["attempt"]) for w in job.finish().workers.values()]
    assert (
        ends[::2] == ends[1::2] == [("a", "completed", 0), ("b", "lost", 0), ("c", "completed", 0)]
    )
    assert "not replaced: rank/2, rank/3" in job.run.stderr


def test_an_elastic_rank_that_is_lost_for_good_is_not_added_again(coord):
    job = Job(coord, "--elastic", "--nnodes=1:2", "--nproc-per-node=2")
    os.kill(int(job.add("a").expect(r"#0 1/2 .* is (\d+)$")[0]), signal.SIGKILL)
    job.run.expect("goes on without it")
    b = job.add("b")
    job.run.expect("#0 [23]/4 ", 2)
    b.send(signal.SIGTERM)
    b.wait(0)
    assert job.finish().workers["rank/0"]["attempt"] == 0
    assert len(job.run.workers) == 4


def test_the_ranks_of_a_lost_host_start_on_the_next_that_joins(coord):
    job = Job(coord, "--elastic", "--nnodes=2", "--max-restarts=1")
    job.add("a")
    b = job.add("b")
    job.run.expect("#0 ./2 ", 2)
    b.send(signal.SIGKILL)
    job.run.expect("restarting it")
    job.add("c")
    job.run.expect("#1 1/2 ")
    assert [(w["host"], w["attempt"]) for w in job.finish().workers.values()] == [
        ("a", 0),
        ("c", 1),
    ]


def test_a_fixed_world_does_not_wait_for_ever_for_a_lost_host(coord):
    job = Job(coord, "--nnodes=2", "--max-restarts=1", conf="join_timeout=1.5")
    job.add("a")
    b = job.add("b")
    job.world(0, 2)
    b.send(signal.SIGKILL)
    assert "no more have joined in 1.5 s" in job.run.wait(1).report["cause"]["message"]


def test_a_min_size_that_no_host_comes_to_fill_raises(coord):
    coord.write(TRAINING, "train.py")
    job = Job(
        coord,
        *("--elastic", "--nnodes=2", "--max-restarts=1"),
        words=(sys.executable, "train.py"),
        conf="join_timeout=1.5",
        env={"PYTHONPATH": str(BUILD / "python")},
    )
    job.add("a")
    b = job.add("b")
    job.run.expect("has begun", 2)
    b.send(signal.SIGKILL)
    report = job.run.wait(1).report
    assert (report["cause"]["host"], report["victims"]) == ("b", ["rank/0"])
    assert "only 1 of the 2 members" in job.run.log("rank/0")


@pytest.mark.parametrize("gpus, moves", [("0,1", True), ("0", False), ("none", True)])
def test_a_lost_hosts_rank_moves_to_another_if_that_has_a_gpu_for_it(coord, gpus, moves):
    job = Job(coord, "--elastic", "--nnodes=2", "-n", 2, "--max-restarts=1", f"--gpus={gpus}")
    job.add("a")
    b = job.add("b")
    job.run.expect("#0 ./2 ", 2)
    b.send(signal.SIGKILL)
    job.run.expect("#1 1/2 " if moves else "restarting it")
    assert job.finish().workers["rank/1"]["state"] == ("completed" if moves else "interrupted")


def test_a_host_may_start_before_node_0_and_no_token_is_written(coord):
    job = Job(coord, "--nnodes=2")
    second = job.start("b", "--node-rank=1")
    job.add("a", "--node-rank=0")
    job.world(0, 2)
    assert "another job meets at port" in job.start("c", "--node-rank=0").wait(2).stderr
    job.finish()
    second.wait(0)
    assert sorted(path.name for path in coord.folder.iterdir()) == ["go", "run1"]


def test_another_jobs_command_does_not_join(coord):
    job = Job(coord, "--nnodes=1:2")
    job.add("a", "--rdzv-id=one")
    assert 'whose --rdzv-id is "one"' in job.start("b", "--rdzv-id=two").wait(1).stderr
    job.finish()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_two_users_who_name_one_port_do_not_join_each_other(coord):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        binary = shutil.copy(COORD, folder)

        def theirs(job):
            options = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": folder}
            coord.started.append(Process([binary, "exec", *job.flags, *WAIT], **options))
            return coord.started[-1]

        ours = Job(coord, "--nnodes=1:2")
        ours.add("a")
        assert "another user's job meets at port" in theirs(ours).wait(1).stderr
        other = Job(coord, "--nnodes=1:2")
        first = theirs(other)
        first.expect("#0 0/1")
        assert "another user's job meets at port" in other.start("b").wait(1).stderr
        first.send(signal.SIGTERM)
        assert "joined" not in first.wait().stderr + ours.finish().stderr


@needs_torch
@pytest.mark.full
def test_a_pytorch_job_trains_on_from_its_checkpoint_as_hosts_come_and_go(coord):
    words = (ROOT / "tests" / "programs" / "resuming_ddp.py",)
    job = Job(
        coord, "--nnodes=2:3", "--max-restarts=1", words=words, env={"PYTHON_EXEC": TORCH_PYTHON}
    )
    job.add("a")
    b = job.add("b")
    job.run.expect("attempt 0: 2 ranks have saved")
    c = job.add("c")
    job.run.expect("attempt 1: 3 ranks have saved")
    b.send(signal.SIGKILL)
    job.run.expect("attempt 2: 2 ranks have saved")
    starts = [int(step) for step in re.findall(r"0\] from step (\d+)", job.finish().stdout)]
    assert 0 == starts[0] < starts[1] < starts[2]
    first, second = re.findall(r"weight (\S+)", job.run.stdout)
    assert first == second and float(first) == pytest.approx(3, abs=0.01)
    c.wait(0)
