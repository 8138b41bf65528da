"""A script written for torchrun, which knows nothing of coord. Its argument is the number of
attempts in which rank 1 fails."""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record


@record
def main() -> None:
    dist.init_process_group("gloo")
    rank, attempt = dist.get_rank(), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    store = dist.distributed_c10d._get_default_store()
    print(f"attempt {attempt}, seen {store.add(f'seen by {rank}', 1)} time")
    dist.barrier()
    if rank == 1 and attempt < int(sys.argv[1]):
        raise ValueError("a bad batch")
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    for _ in range(100):
        x = torch.randn(16, 1)
        model.zero_grad()
        (model(x) - (3 * x + rank)).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad
    print(f"weight {model.module.weight.item():.6f} bias {model.module.bias.item():.6f}")
    dist.destroy_process_group()


main()
# gloo's threads outlive the group. One that lets go of its last work while the interpreter is
# finalized aborts the process, so that step is left out.
sys.stdout.flush()
os._exit(0)
