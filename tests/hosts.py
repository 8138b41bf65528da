"""Separate hosts on one machine. Each has its own network, host name, /etc/hosts and temporary
folder, and a veth pair to a switch that reaches nothing else. They go when the test's process does.

The test's folder is the first host's disk: on the others that path is an empty folder."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from harness import Process

PORT = 7000
TOKEN = "0123456789abcdef" * 4

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("nft")),
    reason="separate hosts need root, iproute2 and nftables",
)


class Machine:
    """A set of namespaces, held by a process that ends when its standard input does."""

    def __init__(self, name, setup=""):
        self.name, self.servers = name, []
        script = f"set -e; hostname {name}; ip link set lo up; {setup}\necho up; exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"up\n"
        self.pid = self.holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def shell(self, script):
        return subprocess.check_output([*self.enter, "sh", "-ec", script], text=True)

    def start(self, *words, **options):
        """A server, which ends with the machine."""
        self.servers.append(Process([*self.enter, *words], **options))
        return self.servers[-1]

    def processes(self):
        """Those that run on it, but for its holder."""
        own, found = os.readlink(f"/proc/{self.pid}/ns/uts"), []
        for path in Path("/proc").glob("[0-9]*/ns/uts"):
            try:
                if os.readlink(path) == own and int(path.parts[2]) != self.pid:
                    found.append(int(path.parts[2]))
            except OSError:
                continue
        return found

    def close(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for server in self.servers:
            server.wait()
        self.holder.stdin.close()
        self.holder.stdout.close()
        self.holder.wait()


class Host(Machine):
    def __init__(self, network, number, shared):
        name, base = "abcdefgh"[number], network.base
        self.address, self.address6 = f"10.77.0.{number + 1}", f"fd77::{number + 1}"
        self.interface = f"eth{name}"
        self.temporary, self.disk = base / f"tmp-{name}", network.folder
        self.temporary.mkdir()
        names = [f"10.77.0.{i + 1} {other}" for i, other in enumerate("abcdefgh") if other != name]
        own = ["127.0.0.1 localhost", "::1 localhost", f"127.0.1.1 {name}"]
        (base / f"hosts-{name}").write_text("\n".join([*own, *names, ""]))
        setup = f"mount --bind {base}/hosts-{name} /etc/hosts"
        if number and not shared:
            self.disk = base / f"disk-{name}"
            self.disk.mkdir()
            setup += f"; mount --bind {self.disk} {network.folder}"
        super().__init__(name, setup)
        self.prefix = [*self.enter, f"--wdns={network.folder}", "env", f"TMPDIR={self.temporary}"]
        network.switch.shell(
            f"ip link add to-{name} type veth peer name {self.interface} netns {self.pid};"
            f"ip link set dev to-{name} master switch up"
        )
        self.shell(
            f"ip address add {self.address}/24 dev {self.interface};"
            f"ip address add {self.address6}/64 dev {self.interface} nodad;"
            f"ip link set dev {self.interface} up"
        )

    def cut_off(self, other=None):
        """Drops all that comes from other hosts or goes to them; or only what `other` sends."""
        rules = {"input": f"iifname {self.interface}", "output": f"oifname {self.interface}"}
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {rule} drop; }};"
            for hook, rule in ({"input": f"ip saddr {other.address}"} if other else rules).items()
        )
        self.shell(f"nft 'table inet cut {{ {chains} }}'")

    def refuse(self, other):
        """Answers what `other` sends with resets, as a firewall may."""
        rule = f"ip saddr {other.address} meta l4proto tcp reject with tcp reset"
        chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
        self.shell(f"nft 'table inet cut {{ {chain}; }}'")

    def ports(self):
        """Its own ends of its connections."""
        lines = self.shell("ss -Htn state established").splitlines()
        return {line.split()[2].rpartition(":")[2] for line in lines}

    def accepted(self):
        """How many connections it has ever taken."""
        return int(self.shell("nstat -saz TcpPassiveOpens").split()[2])

    def reset(self, other=None, port=None):
        """Resets its connections, or those with `other` or on `port`, and returns their count."""
        chosen = f"dst {other.address}" if other else f"sport = :{port}" if port else ""
        return len(self.shell(f"ss -HKtn state established {chosen} 2> /dev/null").splitlines())

    def reconnect(self):
        self.shell("nft delete table inet cut")

    def limit(self, rate):
        """Slows what it sends."""
        self.shell(f"tc qdisc add dev {self.interface} root tbf rate {rate} burst 64k latency 50ms")


class Network:
    def __init__(self, coord, base):
        self.coord, self.folder, self.base = coord, coord.folder, base
        self.switch = Machine("switch", "ip link add name switch up type bridge")
        self.hosts = []
        self.token = base / "token"
        self.token.write_text(TOKEN + "\n")

    def add(self, count=1, shared=False):
        for _ in range(count):
            self.hosts.append(Host(self, len(self.hosts), shared))
        return self.hosts[-count:]

    def agent(self, host, *words, join=f"a:{PORT}", **options):
        words = "agent", "--join", join, "--token-file", self.token, *words
        return self.coord.spawn(*words, prefix=host.prefix, **options)

    def start(self, script, *words, listen=f":{PORT}", **options):
        """`coord run` on the first host."""
        words = *words, "--listen", listen, "--token-file", self.token
        return self.coord.start(script, *words, prefix=self.hosts[0].prefix, **options)

    def form(self, script, *words, count=2, each=(), **options):
        """Starts new hosts' agents, then the coordinator; returns its process, then theirs."""
        hosts = self.hosts or self.add(count)
        agents = [self.agent(host, *each) for host in hosts[1:]]
        return self.start(script, *words, *each, "--hosts", len(hosts), **options), *agents

    @contextlib.contextmanager
    def resets(self, every=0.1):
        """Resets one host's connections after another; gives the list of how many each time."""
        counts, over, choose = [], threading.Event(), random.Random(1).choice

        def reset():
            while not over.wait(every):
                counts.append(choose(self.hosts).reset())

        thread = threading.Thread(target=reset)
        thread.start()
        try:
            yield counts
        finally:
            over.set()
            thread.join()

    def close(self):
        for machine in [*self.hosts, self.switch]:
            machine.close()


def listening(process):
    """The address that a coordinator on this machine's loopback has said it listens on."""
    return process.expect(r"listening on (\S+:\d+)")[0]


def pids_in(process, count):
    return [int(pid) for pid in process.expect(r"pid=(\d+)", count)]
