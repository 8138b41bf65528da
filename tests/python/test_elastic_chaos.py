"""A PyTorch job on three hosts trains through seeded kills, freezes and cuts, and ends with the
weights of one process that replays the committed batches."""

import json
import os
import random
import signal
import subprocess
import time

import pytest
from harness import ROOT, TORCH_PYTHON, needs_torch, until
from hosts import needs_root
from launching import ENV

pytestmark = [needs_torch, needs_root, pytest.mark.full]

PROGRAM = ROOT / "tests" / "programs" / "elastic_chaos.py"
FAULTS = ["kill"] * 25 + ["freeze"] * 35 + ["reset"] * 25 + ["cut"] * 15
# The job's step_timeout is 0.3 s, so some outages are waited out and the others drop a member.
LONGEST_OUTAGE = 0.6


class Journal:
    """Follows the commits that the members write down."""

    def __init__(self, path, run):
        self.file, self.run, self.rest = path.open(), run, ""
        self.latest = {}

    def read(self):
        assert self.run.popen.poll() is None, self.run
        *lines, self.rest = (self.rest + self.file.read()).split("\n")
        self.latest |= {each["name"]: each for each in map(json.loads, lines) if "bits" in each}
        return max((each["step"] for each in self.latest.values()), default=0)

    def next_holders(self, count):
        """Waits until that many members have committed a step that has not begun yet."""
        step = self.read() + 2

        def holders():
            self.read()
            found = [each for each in self.latest.values() if each["step"] >= step]
            return len(found) >= count and sorted(found, key=lambda each: each["name"])

        return until(holders, f"{count} members to commit step {step}")


def inflict(fault, journal, hosts, chance):
    holders = journal.next_holders(3 if fault in ("kill", "reset") else 2)
    pid, host = holders[int(chance.random() * len(holders))]["pid"], chance.choice(hosts[1:])
    outage = chance.uniform(0, LONGEST_OUTAGE)
    if fault == "kill":
        os.kill(pid, signal.SIGKILL)
    elif fault == "freeze":
        os.kill(pid, signal.SIGSTOP)
        time.sleep(outage)
        os.kill(pid, signal.SIGCONT)
    elif fault == "reset":
        assert host.reset()
    else:
        host.cut_off()
        time.sleep(outage)
        host.reconnect()


@pytest.mark.parametrize("backend", ["coord", "gloo"])
def test_a_hundred_faults_change_nothing_but_the_sizes_of_the_steps(coord, network, backend):
    hosts, chance = network.add(3, shared=True), random.Random(backend)
    coord.write(str(10**9), "epochs")
    path = coord.write("", "journal")
    script = f"""
        return coord.experiment {{ groups = {{ rank = {{
          count = 5, restart = "elastic", max_restarts = 100,
          cmd = {{ "{TORCH_PYTHON}", "{PROGRAM}", "{backend}" }},
          placement = function(w, hosts) return hosts[w.rank % #hosts + 1] end,
        }} }} }}
    """
    for host in hosts[1:]:
        network.agent(host, env=ENV)
    run = network.start(script, "--hosts", len(hosts), env=ENV)
    journal = Journal(path, run)
    for fault in chance.sample(FAULTS, len(FAULTS)):
        inflict(fault, journal, hosts, chance)
    epochs = (journal.next_holders(5)[0]["epoch"] // 4 + 10) * 4
    coord.write(str(epochs), "epochs.new").replace(coord.folder / "epochs")
    run.wait(0)
    # gloo's own thread can abort its process when a socket is destroyed under it.
    aborts = run.stderr.count("terminate called after throwing an instance of 'gloo::IoException'")
    assert (
        sum(worker["attempt"] for worker in run.workers.values()) == FAULTS.count("kill") + aborts
    )

    words = [TORCH_PYTHON, PROGRAM, "replay"]
    summary = json.loads(subprocess.check_output(words, cwd=coord.folder, env=os.environ | ENV))
    print(summary)
    assert (summary["epochs"], summary["left"]) == (epochs, [])
    assert summary["failed"] >= FAULTS.count("kill") // 2
    assert summary["fd"] < 80 and summary["task"] < 25, "old process groups are kept"
