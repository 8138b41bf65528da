"""The pool's benchmarks, as a guest: `actors.py WORK`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time

import coord
import coord.testing

ROUNDS, PAYLOAD = 50_000, bytes(64)


@coord.remote
class Echo:
    def echo(self, value):
        return value

    def spin(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        coord.store.put("busy", True)
        while True:
            pass


def call():
    """On the pool's own host."""
    with tempfile.TemporaryDirectory() as folder:
        words = "pool", "--listen", "127.0.0.1:0", "--token-file", "token", "--run-dir", "run"
        command = [os.path.join(os.path.dirname(coord.__file__), "bin", "coord"), *words]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as pool:
            try:
                address = pool.stderr.readline().split()[3].rstrip(";")
                with coord.connect(address, f"{folder}/token"):
                    actor = Echo()
                    for rounds in ROUNDS // 4, ROUNDS:
                        start = time.monotonic()
                        for _ in range(rounds):
                            assert actor.echo(PAYLOAD) == PAYLOAD
                    return (time.monotonic() - start) / ROUNDS
            finally:
                pool.terminate()


def ready():
    start = time.monotonic()
    with coord.testing.Pool(agents=2):
        return time.monotonic() - start


def start():
    with coord.testing.Pool():
        start = time.monotonic()
        Echo()
        return time.monotonic() - start


def free():
    """From killing a client whose actor computes, and heeds no SIGTERM."""
    with coord.testing.Pool() as pool:
        guest = pool.connect(namespace="bench")
        words = sys.executable, __file__, "occupy", pool.address, pool.token_file
        with subprocess.Popen(words) as client:
            guest.store.wait("busy")
            start = time.monotonic()
            client.kill()
        pool.wait_for(lambda status: status.slots.free_cpus == status.slots.cpus)
        return time.monotonic() - start


def occupy(address, token_file):
    coord.connect(address, token_file, namespace="bench")
    Echo().spin()


if __name__ == "__main__":
    print("measured", json.dumps({"value": globals()[sys.argv[1]](*sys.argv[2:])}))
