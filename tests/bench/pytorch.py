"""PyTorch's side of the benchmarks. Each line of its input is `WORK WORKERS ROUNDS`."""

import multiprocessing
import os
import signal
import sys
import time

import torch.distributed as distributed
from timing import measure, report

PATIENCE = 60


def store(rank, workers, rounds, size, shared):
    """Its server is in another process. `add` is its best case: `get` takes two round trips."""
    client = distributed.TCPStore("127.0.0.1", shared.port.value)
    measure(lambda: client.add("key", 1), rounds, True)
    assert client.add("key", 0) > rounds


def join_group(rank, workers, shared):
    client = distributed.TCPStore("127.0.0.1", shared.port.value)
    distributed.init_process_group("gloo", store=client, rank=rank, world_size=workers)
    distributed.barrier()


def barrier(rank, workers, rounds, size, shared):
    join_group(rank, workers, shared)
    measure(distributed.barrier, rounds, rank == 0)
    distributed.destroy_process_group()


def death(rank, workers, rounds, size, shared):
    join_group(rank, workers, shared)
    if rank == workers - 1:
        time.sleep(0.2)
        shared.killed_at.value = time.monotonic()
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        distributed.barrier()
    except RuntimeError:
        report(time.monotonic() - shared.killed_at.value)
    os._exit(0)  # which is how a rank that waits for a live one hears


class Shared:
    def __init__(self, context):
        self.port, self.killed_at = context.Value("i"), context.Value("d")
        self.up = context.Event()


def main(work, workers, rounds, size=64):
    context = multiprocessing.get_context("fork")
    shared = Shared(context)

    def body(rank):
        shared.up.wait()
        globals()[work](rank, int(workers), int(rounds), int(size), shared)

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    processes = [context.Process(target=body, args=(rank,)) for rank in range(int(workers))]
    for process in processes:
        process.start()
    server = distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared.port.value = server.port
    shared.up.set()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode > 0 for process in processes))


if __name__ == "__main__":
    for line in sys.stdin:
        turn = multiprocessing.get_context("fork").Process(target=main, args=line.split())
        turn.start()
        turn.join(PATIENCE)
        turn.kill()
        print("ended with", turn.exitcode, flush=True)
