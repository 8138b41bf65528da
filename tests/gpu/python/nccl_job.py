"""`coord exec` starts two ranks that use NCCL, and coord beside it. Rehearsals use gloo."""

import os
import sys
from pathlib import Path

import coord
from rig import ON_GPU, case, command, together


@case(
    workers=0,
    env={
        "NCCL_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_NET": "Socket",
        "NCCL_IB_DISABLE": "1",
        "NCCL_DEBUG": "INFO",
    },
)
def two_ranks_train_under_exec():
    worker = Path(__file__).with_name("worker.py")
    command("exec", "-n", "2", "--", sys.executable, worker, "nccl_job", "one_rank")


def one_rank():
    import torch
    import torch.distributed as dist
    from tensors import pattern, same

    rank, device = int(os.environ["RANK"]), "cpu"
    if ON_GPU:
        cards = torch.cuda.device_count()
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % cards}"
        torch.cuda.set_device(device)
        if cards == 1:  # NCCL refuses two ranks on one card, unless it takes them for two hosts
            os.environ["NCCL_HOSTID"] = f"rank{rank}"
    dist.init_process_group("nccl" if ON_GPU else "gloo")

    by_torch, by_coord = pattern(rank, device=device), pattern(rank, device=device)
    dist.all_reduce(by_torch)
    coord.team().allreduce(by_coord)
    for total in by_torch, by_coord:
        same(total, pattern(0, device=device) + pattern(1, device=device))

    torch.manual_seed(rank)
    line = torch.nn.Linear(1, 1).to(device)
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.25)
    x = torch.tensor([[-1.0], [1.0]], device=device)
    for _ in range(20):
        optimiser.zero_grad()
        (model(x) - (3 * x + rank)).square().mean().backward()
        optimiser.step()
    weight, bias = line.weight.item(), line.bias.item()  # the bias is the mean of the ranks' own
    assert abs(weight - 3) < 1e-3 and abs(bias - 0.5) < 1e-3, (weight, bias)

    together()
    dist.destroy_process_group()
    if not ON_GPU:  # gloo's threads can abort an interpreter that is being finalized
        os._exit(0)
