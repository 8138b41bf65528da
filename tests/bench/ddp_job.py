"""ddp_job.py hang|step|share: the ranks of rows_probe.py."""

import os
import sys
import time

import torch
import torch.distributed as dist
from timing import report

WORK, STEPS = sys.argv[1], 400
HANGS = WORK == "hang"


def probe_seconds():
    threads = sys.modules["_coord_probe"].THREADS if WORK == "share" else ()
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in threads)


def step():
    optimizer.zero_grad()
    model(torch.ones(32, width)).square().mean().backward()
    optimizer.step()


dist.init_process_group("gloo")
width = 8 if HANGS else 1000
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(width, width))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    step()
if HANGS:
    pair, _ = dist.new_subgroups(2)
    for _ in range(2000):  # this fills the flight recorder, as in a job that has run for a while
        dist.all_reduce(torch.ones(1), group=pair)
    print(os.getpid())
    time.sleep(600 if dist.get_rank() == 2 else 0)
start, before = time.monotonic(), probe_seconds()
for _ in range(STEPS):
    step()
seconds = time.monotonic() - start
report((probe_seconds() - before) / seconds if WORK == "share" else seconds / STEPS)
dist.destroy_process_group()
