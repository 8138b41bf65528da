"""A Redis server of the benchmarks' own, which lasts for one measurement and keeps nothing."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from contenders import Missing


def executable():
    """Debian's redis-server is a link to a program in redis-tools, which acts by the name it is
    given. That package is enough, and installing it starts no daemon."""
    found = shutil.which("redis-server") or shutil.which("redis-check-rdb")
    if not found:
        raise Missing("Redis is not installed")
    return found


@contextlib.contextmanager
def redis_server(*options):
    """Gives the path of its Unix socket. `options` are words for it, such as "--port", "7000"."""
    program = executable()
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "socket"
        words = ["redis-server", "--port", "0", "--bind", "127.0.0.1", "--unixsocket", socket]
        words += ["--save", "", "--appendonly", "no", "--dir", folder, *options]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [str(word) for word in words], executable=program, **streams
        ) as redis:
            try:
                log = ""
                while "ready to accept connections" not in log.lower():
                    if not (line := redis.stdout.readline()):
                        raise RuntimeError(f"Redis did not start:\n{log}")
                    log += line
                yield socket
            finally:
                redis.kill()
