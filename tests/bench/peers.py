"""Contenders that several rows are compared with. Each is made once, so those rows are measured
together, and it runs once in each of their turns."""

import atexit
import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from contenders import HERE, Missing, mpi, output_of, program, python, reported, worst_report
from redis_server import redis_server

TLS_PORT = 7000
BULK = 64 << 20

# Rounds that last about a tenth of a second.
BARRIER_ROUNDS = {2: 300_000, 4: 20_000, 16: 2_000}


@functools.cache
def open_mpi(*work):
    return reported(mpi(*work))


@functools.cache
def bare(work, workers, rounds, size=64):
    return reported(lambda: [program("bare"), work, rounds, size, workers])


@functools.cache
def manager(work, workers):
    rounds = 2_000 if work == "call" else 1_600 // workers
    return reported(python("manager", work, workers, rounds))


@functools.cache
def certificate_folder():
    if not shutil.which("openssl"):
        raise Missing("openssl is not installed")
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=redis".split()
    output_of([*request, "-keyout", folder / "key", "-out", folder / "certificate"])
    return folder


@functools.cache
def bare_tls(work, rounds, size=64):
    return reported(lambda: [program("bare_tls"), work, rounds, size, certificate_folder()])


@contextlib.contextmanager
def redis_over_tls(host):
    """Gives its address."""
    folder = certificate_folder()
    words = f"""--tls-port {TLS_PORT} --bind {host} --protected-mode no
        --tls-auth-clients no --tls-ciphersuites TLS_AES_128_GCM_SHA256""".split()
    words += ["--tls-cert-file", folder / "certificate", "--tls-key-file", folder / "key"]
    with redis_server(*words):
        yield f"{host}:{TLS_PORT}"


@functools.cache
def redis(work, rounds, size=64, tls=False):
    """Without TLS it is reached by a Unix socket, which is its best case."""

    def measure():
        client = program("redis")
        with redis_over_tls("127.0.0.1") if tls else redis_server() as address:
            return worst_report(output_of([client, work, rounds, size, address]))

    return measure


def torch_python():
    if not os.environ.get("COORD_TORCH_PYTHON"):
        raise Missing("COORD_TORCH_PYTHON is not set")
    return os.environ["COORD_TORCH_PYTHON"]


@functools.cache
def torch_process():
    """It imports PyTorch once, forks for each measurement, and ends with its input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([torch_python(), HERE / "pytorch.py"], text=True, **pipes)


@functools.cache
def pytorch(work, workers, rounds):
    def measure():
        process, output = torch_process(), ""
        print(work, workers, rounds, file=process.stdin, flush=True)
        while (line := process.stdout.readline()) and not line.startswith("ended with"):
            output += line
        if line != "ended with 0\n":
            raise RuntimeError(f"PyTorch's {work} failed:\n{output}{line}")
        return worst_report(output)

    return measure


STORES = {"TCPStore": pytorch("store", 1, 4_000), "manager": manager("call", 1)}
REDIS_CALL = redis("call", 6_000)
