"""The unchanged DDP script of rows_restart.py. Each rank prints when it has made its first step."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1000, 1000))
optimizer = torch.optim.Adam(model.parameters())
for step in range(100_000):
    optimizer.zero_grad()
    model(torch.ones(32, 1000)).square().mean().backward()
    optimizer.step()
    if step == 0:
        os.write(1, f"stepped {dist.get_rank()} {os.getpid()} {time.monotonic()}\n".encode())
