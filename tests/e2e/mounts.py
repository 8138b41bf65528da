"""Small file systems in a mount namespace of a test's own."""

import contextlib
import subprocess
from pathlib import Path

import pytest


class Mounts:
    def __init__(self, pid, cwd):
        self.pid = pid
        # Put before a command, it runs that command inside.
        self.prefix = [
            "nsenter",
            f"-t{pid}",
            "-U",
            "-m",
            "--preserve-credentials",
            "env",
            "-C",
            cwd,
        ]

    def outside(self, path):
        """The name by which the test reaches a path inside."""
        return Path(f"/proc/{self.pid}/root{path}")


@contextlib.contextmanager
def small_disks(cwd, sizes):
    """Mounts an empty tmpfs of each size on its folder. Skips where the system forbids that."""
    steps = [f"mount -t tmpfs -o size={size} tmpfs '{folder}'" for folder, size in sizes.items()]
    words = ["unshare", "-Urm", "sh", "-c", " && ".join([*steps, "echo ready", "exec cat"])]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            pytest.skip("this system allows no mount namespace")
        yield Mounts(holder.pid, cwd)
