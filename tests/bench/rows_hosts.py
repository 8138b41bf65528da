"""Between two hosts: this network namespace, and a second one at the other end of a veth pair.
Every server is on the first, and the side that measures crosses the pair."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from contenders import (
    BIN,
    Missing,
    Row,
    coord_c,
    experiment,
    mpi,
    output_of,
    program,
    python,
    reported,
    worst_report,
)
from peers import BULK, TLS_PORT, certificate_folder, pytorch, redis_over_tls

HERE, THERE, PORT = "10.78.0.1", "10.78.0.2", TLS_PORT


@contextlib.contextmanager
def running(words, **options):
    with subprocess.Popen([str(word) for word in words], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def second_host():
    """Gives the words that run a command there, and a temporary folder."""
    if not os.environ.get("COORD_BENCH_ISOLATED"):
        raise Missing("no network namespace could be made")
    holder = ["unshare", "--net", "sh", "-c", "echo up; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(holder, **pipes) as held, tempfile.TemporaryDirectory() as folder:
        held.stdout.readline()
        there = ["nsenter", f"--target={held.pid}", "--net"]
        output_of(f"ip link add here type veth peer name there netns {held.pid}".split())
        for prefix, name, address in ([], "here", HERE), (there, "there", THERE):
            setup = f"ip address add {address}/24 dev {name} && ip link set dev {name} up"
            output_of([*prefix, "sh", "-c", f"{setup} && ip link set lo up"])
        try:
            yield there, Path(folder)
        finally:
            output_of("ip link delete here".split())


def agent(address, folder, name):
    words = ["--join", address, "--token-file", folder / "token", "--name", name]
    return [BIN / "coord", "agent", *words, "--cpus=1", "--quiet"]


def coord(work, rounds, size=64):
    def measure():
        address = f"{HERE}:{PORT}"
        with second_host() as (there, folder), running([*there, *agent(address, folder, "b")]):
            flags = ["--listen", address, "--token-file", folder / "token", "--hosts=2", "--cpus=1"]
            return worst_report(output_of([*coord_c(work, 2, rounds, size)(), *flags]))

    return measure


def in_python(peer, work, rounds, size, there, folder):
    """Only a barrier has a party on each host."""
    words = python("across", peer, work, f"{HERE}:{PORT}", rounds, size, folder)()
    with running([*words, 0]) if work == "barrier" else contextlib.nullcontext():
        return worst_report(output_of([*there, *words, 1]))


def manager(work, rounds, size=64):
    def measure():
        words = python("across", "serve", f"{HERE}:{PORT}", size)()
        with second_host() as places, running(words, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            return in_python("manager", work, rounds, size, *places)

    return measure


def redis_barrier():
    with second_host() as (there, _), redis_over_tls(HERE):
        return in_python("redis", "barrier", 1_500, 1, there, certificate_folder())


def redis(work, rounds, size):
    def measure():
        client = program("redis")
        with second_host() as (there, _), redis_over_tls(HERE) as address:
            return worst_report(output_of([*there, client, work, rounds, size, address]))

    return measure


def form(count):
    """From starting the coordinator and its agents, until a run of four idle workers has ended."""

    def measure():
        address = f"127.0.0.1:{PORT}"
        with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
            folder, start = Path(name), time.monotonic()
            flags = "--listen", address, "--token-file", folder / "token", "--hosts", count + 1
            words = experiment("idle", *flags, "--run-dir", folder / "run", seconds=0)()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            run = stack.enter_context(running(words, **quiet))
            for number in range(count):
                stack.enter_context(running(agent(address, folder, f"n{number}")))
            assert run.wait() == 0
            return {"value": time.monotonic() - start}

    return measure


ROWS = [
    Row(
        "hosts-barrier",
        "barrier, 2 hosts",
        {
            "coord": coord("barrier", 4_000),
            "manager, no TLS": manager("barrier", 800),
            "Redis from Python": redis_barrier,
            "MPI on loopback, no TLS": reported(mpi("barrier", 2, 10_000, link="tcp")),
            "gloo on loopback, no TLS": pytorch("barrier", 2, 100),
        },
        {"manager, no TLS": 0.6, "Redis from Python": 1},
    ),
    Row(
        "hosts-call",
        "RPC round trip, 2 hosts",
        {
            "coord": coord("call", 6_000),
            "manager, no TLS": manager("get", 2_000),
            "Redis": redis("call", 4_000, 64),
        },
        {"manager, no TLS": 1, "Redis": 1},
    ),
    Row(
        "hosts-bulk",
        "64 MiB through a buffer, 2 hosts",
        {
            "coord": coord("bulk", 3, BULK),
            "manager, no TLS": manager("get", 2, BULK),
            "Redis": redis("get", 3, BULK),
        },
        {"manager, no TLS": 1, "Redis": 1},
    ),
    Row("hosts-form", "64 agents form a run, and it ends", {"coord": form(64)}, bound=2),
]
