"""A run that stays up while a test talks to its listeners, and can then show that it is well."""

import json
import os
import socket
from pathlib import Path

from harness import PATIENCE

SCRIPT = """
    return coord.experiment {
      groups = { g = { count = 2, run = function(w)
        coord.handle("rank", function() return w.rank end)
        coord.call("g/" .. 1 - w.rank, "rank")
        print("pid " .. w.pid)
        coord.store:wait("go")
        local heard = coord.call("g/" .. 1 - w.rank, "rank")
        coord.barrier("end"):wait()
        return heard
      end } },
      main = function() coord.handle("go", function() coord.store:put("go", true) end) end,
    }
"""


def listeners_of(pid):
    """The addresses on which a process listens: "@name", a path, or "HOST:PORT"."""
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        try:
            held.add(os.readlink(descriptor))
        except FileNotFoundError:
            pass

    def rows(table, inode):
        path = Path(f"/proc/{pid}/net/{table}")
        lines = path.read_text().splitlines()[1:] if path.exists() else []
        return [row for row in map(str.split, lines) if f"socket:[{row[inode]}]" in held]

    found = {row[7] for row in rows("unix", 6) if row[3] == "00010000"}
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for row in rows(table, 9):
            host, port = row[1].split(":")
            if row[3] == "0A" or table.startswith("udp"):
                found.add(f"{'127.0.0.1' if host == '0100007F' else host}:{int(port, 16)}")
    return found


def dial(address):
    """A socket that is connected to one of a run's own listeners."""
    local = address.startswith("@")
    assert local or address.startswith("127.0.0.1:")
    made = socket.socket(socket.AF_UNIX if local else socket.AF_INET)
    if not local:
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made.connect("\0" + address[1:] if local else ("127.0.0.1", int(address.split(":")[1])))
    return made


def await_close(link):
    link.settimeout(PATIENCE)
    try:
        while link.recv(4096):
            pass
    except ConnectionResetError:
        pass


class LiveRun:
    def __init__(self, coord, *words, **options):
        self.coord = coord
        self.run = coord.start(SCRIPT, *words, **options)
        workers = [int(pid) for pid in self.run.expect(r"pid (\d+)$", 2)]
        (agent,) = [e["pid"] for e in self.run.records("events.jsonl") if e["event"] == "host"]
        self.pids = [self.run.pid, agent, *workers]
        self.addresses = sorted(address for pid in self.pids for address in listeners_of(pid))
        live = json.loads((self.run.run_dir / "live.json").read_text())
        self.address, self.token_file = live["address"], live["token_file"]

    def finish(self):
        self.coord.command("call", "main", "go", "--run-dir", self.run.run_dir, status=None)
        assert [worker["result"] for worker in self.run.wait(0).report["workers"]] == [1, 0]
