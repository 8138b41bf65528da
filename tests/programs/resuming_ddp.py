"""A script written for torchrun, which saves a checkpoint every 50 steps and starts from the last.
It trains until there is a file named `go`."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
attempt, size = os.environ["TORCHELASTIC_RESTART_COUNT"], dist.get_world_size()
layer, step = torch.nn.Linear(1, 1, bias=False), 0
if os.path.exists("checkpoint"):
    step, state = torch.load("checkpoint")
    layer.load_state_dict(state)
print(f"from step {step}")
first, done = step, torch.zeros(1)
model = torch.nn.parallel.DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while not done.item():
    x = torch.randn(16, 1)
    optimizer.zero_grad()
    (model(x) - 3 * x).square().mean().backward()
    optimizer.step()
    step += 1
    if step % 50 == 0 and dist.get_rank() == 0:
        torch.save((step, layer.state_dict()), "draft")
        os.replace("draft", "checkpoint")
        if step == first + 50:
            print(f"attempt {attempt}: {size} ranks have saved")
    dist.all_reduce(done.fill_(os.path.exists("go")))
print(f"weight {layer.weight.item():.6f}")
# gloo's threads may abort a process whose interpreter is being finalized.
dist.barrier()
sys.stdout.flush()
os._exit(0)
