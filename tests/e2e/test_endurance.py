"""A run on separate hosts, under random kills, cuts and resets, for as long as it is asked to.

`make endurance` sets COORD_MINUTES and COORD_SEED. A seed fixes the faults, and not their moments.
"""

import collections
import contextlib
import os
import random
import re
import signal
import statistics
import time
from pathlib import Path

import pytest
from harness import ended, until
from hosts import needs_root

pytestmark = [needs_root, pytest.mark.full]

SCRIPT = Path(__file__).parent / "endurance" / "experiment.lua"
MINUTES = float(os.environ.get("COORD_MINUTES", 0.3))
SEED = int(os.environ.get("COORD_SEED", 1))
LOST_AFTER = 3
SIZES = {"producer": 2, "consumer": 3, "server": 2, "trainer": 3, "command": 1}
VICTIMS = [f"{group}/{rank}" for group, size in SIZES.items() for rank in range(size)]
# What may be added from the second quarter of the run to the last: links come and go with their
# rings, and a collector lets garbage pile up.
SLACK = {"KiB": 512, "descriptors": 12, "KiB of blocks": 2048}
# In each quarter. A run of a few minutes has too few to tell growth from chance.
FEWEST_SAMPLES = 25


class Journal:
    """What the workers were told, in the order they wrote it down."""

    def __init__(self, path):
        path.touch()
        self.path, self.offset = path, 0
        self.said = collections.defaultdict(collections.Counter)
        self.pids, self.stepped = {}, set()

    def read(self):
        with self.path.open("rb") as file:
            file.seek(self.offset)
            text = file.read().rpartition(b"\n")[0]
        self.offset += len(text) + bool(text)
        for line in text.decode().splitlines():
            self.take(*line.split(" ", 2))
        return self

    def take(self, worker, verb, what):
        assert verb != "wrong", f"{worker}: {what}"
        if verb == "step":
            self.pids[worker] = int(what)
            self.stepped.add(worker)
            return
        self.said[verb][what] += 1
        assert verb == "acking" or self.said[verb][what] == 1, f"{what} was {verb} twice"
        cause = {"acked": "putting", "served": "calling"}.get(verb)
        assert not cause or what in self.said[cause], f"{what} was {verb}, and never sent"


def status_of(pid, field):
    return int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1])


def pool_of(pid):
    """The KiB of shared memory that it keeps, whether or not it has touched them."""
    files = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:" in os.readlink(path):
                files[path.stat().st_ino] = path.stat().st_blocks // 2
    return sum(files.values())


class Trial:
    def __init__(self, network):
        self.network, self.random = network, random.Random(SEED)
        self.journal = Journal(network.base / "journal")
        self.home, *self.others = network.add(4)
        self.log = (network.base / "output").open("a")
        self.guards = {host: self.join(host) for host in self.others}
        words = f"journal={self.journal.path}", f"lost_after={LOST_AFTER}", "--hosts=4"
        self.run = network.start(SCRIPT, *words, stdout=self.log, stderr=self.log)
        self.faults, self.samples = collections.Counter(), collections.defaultdict(list)
        self.recover()
        observer = self.journal.pids["observer/0"]
        self.lasting = {"coordinator": self.run.pid, "observer": observer}
        self.lasting["agent"] = status_of(observer, "PPid")

    def join(self, host):
        return self.network.agent(host, stdout=self.log, stderr=self.log)

    def signal(self, pid, number):
        """A pid from the journal may be of a process that has ended, and be another's by now."""
        with contextlib.suppress(ProcessLookupError):
            if any(pid in host.processes() for host in self.network.hosts):
                os.kill(pid, number)

    def victim(self):
        return self.journal.read().pids[self.random.choice(VICTIMS)]

    def replace(self, host):
        """Whatever ended its agent, nothing of the run is left on the host."""
        self.guards[host].wait()
        until(lambda: not host.processes(), f"the end of all that ran on {host.name}")
        self.guards[host] = self.join(host)

    def kill_worker(self, _):
        self.signal(self.victim(), signal.SIGKILL)

    def freeze_worker(self, _):
        pid = self.victim()
        self.signal(pid, signal.SIGSTOP)
        time.sleep(self.random.random())
        self.signal(pid, signal.SIGCONT)

    def kill_guard(self, host):
        self.guards[host].send(signal.SIGKILL)
        self.replace(host)

    def kill_agent(self, host):
        guard = self.guards[host]
        children = Path(f"/proc/{guard.pid}/task/{guard.pid}/children")
        until(lambda: ended(guard.pid, 0) or children.read_text(), "an agent below its guard")
        for pid in [] if ended(guard.pid, 0) else children.read_text().split():
            self.signal(int(pid), signal.SIGKILL)
        self.replace(host)

    def cut_briefly(self, host):
        host.cut_off(self.random.choice([None, *self.network.hosts]))
        time.sleep(self.random.random() * LOST_AFTER)
        host.reconnect()

    def cut_for_good(self, host):
        host.cut_off()
        assert ended(self.guards[host].pid), f"{host.name} has not given up"
        host.reconnect()
        self.replace(host)

    def crash(self, host):
        """Its processes end, and for a while no other host can tell."""
        host.cut_off()
        for pid in host.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(self.random.random() * 2 * LOST_AFTER)
        host.reconnect()
        for pid in host.processes():  # those that were starting
            self.signal(pid, signal.SIGKILL)
        self.replace(host)

    def strike(self):
        """The later faults of a burst find the run recovering from the earlier."""
        faults = [self.kill_worker] * 6 + [self.freeze_worker, self.cut_briefly] * 2
        faults += [self.kill_guard, self.kill_agent, self.cut_for_good, self.crash]
        for _ in range(self.random.randint(1, 3)):
            fault, host = self.random.choice(faults), self.random.choice(self.others)
            self.faults[fault.__name__] += 1
            print("fault:", fault.__name__, host.name, file=self.log, flush=True)
            fault(host)
            time.sleep(self.random.random() ** 3)

    def recover(self):
        """Every worker takes a step. On a busy machine a brief cut can lose a host too."""

        def all_have_stepped():
            assert self.run.popen.poll() is None, "the run has ended"
            for host, guard in self.guards.items():
                if guard.popen.poll() is not None:
                    self.replace(host)
            return self.journal.read().stepped >= {*VICTIMS, "observer/0"}

        self.journal.read().stepped.clear()
        try:
            until(all_have_stepped, "a step of every worker")
        except AssertionError as failure:
            words = "why", "--run-dir", self.run.run_dir
            why = self.network.coord.command(*words, prefix=self.home.prefix, status=None)
            failure.add_note(f"these have stepped: {sorted(self.journal.stepped)}\n{why!r}")
            raise

    def children_of_commands(self):
        found = []
        for pid in (pid for host in self.network.hosts for pid in host.processes()):
            with contextlib.suppress(OSError):
                found += [pid] * (b"\x001000000" in Path(f"/proc/{pid}/cmdline").read_bytes())
        return found

    def look(self):
        until(lambda: len(self.children_of_commands()) <= 1, "the end of a killed worker's child")
        for name, pid in self.lasting.items():
            self.samples[name, "KiB"].append(status_of(pid, "RssAnon"))
            self.samples[name, "descriptors"].append(len(os.listdir(f"/proc/{pid}/fd")))
        self.samples["agent", "KiB of blocks"].append(pool_of(self.lasting["agent"]))
        print("held:", *(samples[-1] for samples in self.samples.values()), file=self.log)

    def end(self):
        self.run.send(signal.SIGUSR1)
        self.run.wait(0)
        for guard in self.guards.values():
            guard.send(signal.SIGTERM)  # one that had yet to join would go on trying
            guard.wait()
        until(lambda: not any(host.processes() for host in self.network.hosts), "their end")
        self.log.close()


def test_kills_and_partitions_lose_nothing_and_leave_nothing(network):
    trial = Trial(network)
    print(f"seed {SEED}; the journal and the output are in {network.base}")
    deadline = time.monotonic() + 60 * MINUTES
    with network.resets(every=0.2) as counts:
        while time.monotonic() < deadline:
            trial.strike()
            trial.recover()
            trial.look()
    trial.end()
    trial.faults["connections reset"] = sum(counts)
    assert sum(counts) > 0

    said = trial.journal.read().said
    print(dict(trial.faults), {verb: len(items) for verb, items in said.items()}, sep="\n")
    unanswered = said["put"].keys() - said["acked"].keys()
    assert said["acked"] and not unanswered - said["acking"].keys(), "these items are lost"
    consumers = [w for w in trial.run.workers.values() if w["name"].startswith("consumer")]
    assert len(unanswered) <= sum(w["attempt"] + 1 for w in consumers), "one for each death at most"
    assert max(map(int, said["added"])) <= trial.run.result <= len(said["put"])

    grown = []
    for (name, unit), samples in trial.samples.items():
        quarter = len(samples) // 4
        if quarter < FEWEST_SAMPLES:
            break
        parts = [samples[i * quarter :][:quarter] for i in range(4)]
        medians = [statistics.median(part) for part in parts]
        print(f"{name}, {unit} in each quarter:", *(f"{median:g}" for median in medians))
        if medians[3] > medians[1] + SLACK[unit]:
            grown.append((name, unit))
    assert not grown
