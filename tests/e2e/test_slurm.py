"""The Slurm launcher: on a real cluster of two hosts, and with a stand-in for `srun`."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest
from harness import COORD, ROOT, until
from hosts import needs_root

SEARCH = os.environ["PATH"] + ":/usr/sbin"
needs_slurm = pytest.mark.skipif(
    not all(shutil.which(name, path=SEARCH) for name in ("slurmctld", "slurmd", "srun", "munged")),
    reason="there is no Slurm: install slurmctld, slurmd, slurm-client and munge",
)

CONFIGURATION = """
ClusterName=test
SlurmctldHost=a(10.77.0.1)
AuthInfo=socket={base}/munge,cred_expire=5
StateSaveLocation={base}/state
SlurmdSpoolDir={base}/spool-%n
SlurmctldPidFile={base}/slurmctld.pid
SlurmdPidFile={base}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MailProg=/bin/true
NodeName=a NodeAddr=10.77.0.1 CPUs=2
NodeName=b NodeAddr=10.77.0.2 CPUs=2
PartitionName=all Nodes=a,b Default=YES
"""


class Slurm:
    def __init__(self, network):
        base, self.folder = network.base, network.folder
        self.first, _ = network.add(2, shared=True)
        (base / "slurm.conf").write_text(CONFIGURATION.format(base=base))
        (base / "key").write_bytes(os.urandom(64))
        (base / "key").chmod(0o600)
        self.env = {"SLURM_CONF": f"{base}/slurm.conf", "PATH": f"{COORD.parent}:{SEARCH}"}
        files = {"socket": "munge", "key-file": "key", "pid-file": "m.pid", "seed-file": "seed"}
        options = [f"--{option}={base}/{name}" for option, name in files.items()]
        self.first.start("munged", "--foreground", "--force", *options, env=self.env)
        until((base / "munge").exists)
        self.first.start("slurmctld", "-D", env=self.env).expect("Running as primary")
        for host in network.hosts:
            host.start("slurmd", "-D", "-N", host.name, env=self.env)
        until(lambda: self.run("sinfo", "-h", "-o", "%t %D") == "idle 2\n", "the nodes")

    def run(self, *words):
        return subprocess.check_output([*self.first.prefix, *words], env=self.env, text=True)

    def expect(self, job, pattern):
        path = self.folder / f"slurm-{job}.out"
        until(path.exists, "the job's start")
        try:
            return until(lambda: re.findall(pattern, path.read_text()), pattern)
        except AssertionError as problem:
            raise AssertionError(path.read_text()) from problem


@pytest.fixture
def slurm(network):
    return Slurm(network)


@needs_root
@needs_slurm
def test_exec_finds_the_nodes_of_an_allocation(coord, slurm):
    allocate = [*slurm.first.prefix, "salloc", "--nodes=2", "--ntasks=4", "--quiet"]
    show = "sh", "-c", "echo $(hostname) $LOCAL_RANK $MASTER_ADDR"
    run = coord.command("exec", "--nproc-per-node=2", *show, prefix=allocate, env=slurm.env)
    assert sorted(run.stdout.splitlines()) == [
        f"[rank/{rank}] {name} {rank % 2} 10.77.0.1" for rank, name in enumerate("aabb")
    ]
    assert len(run.stderr.splitlines()) == 1


@needs_root
@needs_slurm
def test_preemption_is_a_stop_with_notice_and_the_requeued_job_resumes(coord, slurm):
    shutil.copytree(ROOT / "examples" / "slurm", coord.folder, dirs_exist_ok=True)
    job = slurm.run("sbatch", "--parsable", "job.sbatch", "steps=1000000").strip()
    slurm.expect(job, r"(?s)on a, from step 0.*on b, from|on b, from step 0.*on a, from")
    slurm.run("scontrol", "requeue", job)
    (saved,) = slurm.expect(job, r"saved step (\d+)")
    slurm.expect(job, "count interrupted")
    result = json.loads((coord.folder / f"runs/count-job{job}/result.json").read_text())
    assert [worker["result"] for worker in result["workers"]] == [int(saved)] * 2
    until(lambda: slurm.run("squeue", "-h", "-o", "%t") == "PD\n", "the requeue")
    # Slurm dates credentials in whole seconds, and refuses one no later than the last it revoked.
    requeued = time.time()
    until(lambda: time.time() > requeued + 2, "a later second")
    slurm.run("scontrol", "update", f"job={job}", "StartTime=now")
    slurm.expect(job, f"on b, from step {saved}\n")


@needs_root
@needs_slurm
def test_a_cancelled_job_of_commands_is_interrupted_and_blames_nobody(coord, slurm):
    script = "exec coord exec --run-dir=run sh -c 'echo up; exec sleep 1000'"
    job = slurm.run("sbatch", "--parsable", "--nodes=2", "--wrap", script).strip()
    slurm.expect(job, r"(?s)up.*up")
    slurm.run("scancel", job)
    slurm.expect(job, "see run")
    report = json.loads((coord.folder / "run" / "result.json").read_text())
    assert [each["state"] for each in report["workers"]] + [report["status"]] == ["interrupted"] * 3


@needs_root
@needs_slurm
def test_an_agent_that_cannot_be_started_ends_the_run(coord, slurm):
    allocate = [*slurm.first.prefix, "salloc", "--nodes=2", "--quiet"]
    words = "exec", "--remote-coord=/gone/coord", "true"
    run = coord.command(*words, prefix=allocate, env=slurm.env, status=1)
    assert "/gone/coord: No such file" in run.stderr and "could not start an agent" in run.stderr


HOSTS = """
    return coord.experiment { main = function(run)
      local names = {}
      for i, host in ipairs(run:hosts()) do names[i] = host.name end
      return table.concat(names, " ")
    end }
"""

SRUN = """#!/bin/sh
echo "$* bind=$SLURM_CPU_BIND" >> calls
token=$(cat)
while [ "${1#--}" != "$1" ]; do
  [ "${1#--nodelist=}" != "$1" ] && nodes=${1#--nodelist=}
  shift
done
for node in $(echo "$nodes" | tr , ' '); do echo "$token" | SLURMD_NODENAME=$node "$@" & done
wait
"""


def in_job(coord, nodes, *words, status=0, **env):
    coord.write(SRUN.encode(), "bin/srun").chmod(0o755)
    path = f"{coord.folder}/bin:{os.environ['PATH']}"
    env = {"PATH": path, "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": nodes} | env
    return coord.run(HOSTS, *words, env=env, status=status)


LOOPBACK = "--launcher=slurm", "--listen=127.0.0.1:0"


def test_a_list_of_nodes_is_expanded_and_each_size_of_node_gets_one_srun(coord):
    env = {"SLURM_JOB_CPUS_PER_NODE": "8(x3),4(x5)", "SLURM_CPU_BIND": "mask_cpu:1"}
    run = in_job(coord, "n[09-10,7],r[1-2]c[0-1],gpu", *LOOPBACK, SLURMD_NODENAME="n10", **env)
    assert run.result == "n09 n10 n7 r1c0 r1c1 r2c0 r2c1 gpu"
    large, small = sorted((coord.folder / "calls").read_text().splitlines())
    assert "--nodelist=n09,n7 --nodes=2 " in large and "--cpus-per-task=8 " in large
    assert "--cpus-per-task=4 " in small and small.endswith("bind=")


@pytest.mark.parametrize("nodes", ["n[1-", "n[3-1]", "n[a]", "n[1,]", "n[1-99999]", "-x", ""])
def test_a_malformed_list_of_nodes_is_refused(coord, nodes):
    (line,) = in_job(coord, nodes, *LOOPBACK, status=2).stderr.splitlines()
    assert f"Slurm's list of nodes, '{nodes}'" in line


@pytest.mark.parametrize(
    "nodes, words, env",
    [
        ("n1", [], {}),
        ("n[1-2]", ["--launcher=local"], {}),
        ("n[1-2]", [], {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}),
    ],
)
def test_a_run_stays_on_its_node_if_the_others_are_not_its_own(coord, nodes, words, env):
    assert in_job(coord, nodes, *words, SLURMD_NODENAME="n1", **env).result == "n1"
    assert not (coord.folder / "calls").exists()
