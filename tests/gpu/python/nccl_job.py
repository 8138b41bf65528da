"""`coord exec` starts two ranks that use NCCL, and coord beside it. Rehearsals use gloo."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import coord
from rig import ON_GPU, case, command, raises, together

NETWORK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_DEBUG": "INFO",
}


def launch(function, *options):
    os.environ.update(NETWORK)
    worker = Path(__file__).with_name("worker.py")
    command("exec", "-n", "2", *options, "--", sys.executable, worker, "nccl_job", function)


@case(workers=0)
def two_ranks_train_under_exec():
    launch("one_rank")


@case(workers=0)
def a_rank_that_hangs_is_named_with_the_collective_and_its_line():
    with raises(subprocess.CalledProcessError):
        launch("hanging_rank", "--stall-after", "2", "--hung-after", "5")
    cause = json.loads(Path("run/result.json").read_text())["cause"]
    assert (cause["worker"], cause["reason"]) == ("rank/1", "hung"), cause
    assert "rank/0 waited" in cause["message"] and "of float32[7]" in cause["message"], cause
    assert "in hanging_rank" in cause["traceback"], cause
    events = map(json.loads, Path("run/events.jsonl").read_text().splitlines())
    (wait,) = [event for event in events if event["event"] == "stall"][-1]["waits"]
    assert wait["what"].startswith("all_reduce #"), wait
    assert [each["name"] for each in wait["missing"]] == ["rank/1"], wait


@case(workers=0, limit=120)
def elastic_training_goes_on_through_a_kill_and_a_freeze():
    launch("elastic_rank", "--elastic", "--max-restarts", "1")
    workers = json.loads(Path("run/result.json").read_text())["workers"]
    assert [each["attempt"] for each in workers] == [0, 1], workers
    first, second = (each["result"] for each in workers)
    assert first and first == second, workers


def elastic_rank():
    """Rank 1 is lost twice after it has said that it is ready, so rank 0 is blocked in NCCL."""
    import torch
    from coord._elastic_groups import ProcessGroups

    rank, device = take_device()
    torch.manual_seed(rank)
    line = torch.nn.Linear(1, 1).to(device)
    sgd = torch.optim.SGD(line.parameters(), lr=0.1, momentum=0.5)
    backend = "nccl" if ON_GPU else "gloo"
    optimizer = coord.elastic.Optimizer(sgd, line, min_size=2, step_timeout=3, backend=backend)
    plain_sum, failures = ProcessGroups.sum, 0
    faults = {20: lambda: time.sleep(5)}
    if coord.self().attempt == 0:
        faults[10] = lambda: os.kill(os.getpid(), signal.SIGKILL)

    def faulty_sum(groups, flats):
        if rank == 1 and optimizer.steps in faults:
            faults.pop(optimizer.steps)()
        return plain_sum(groups, flats)

    ProcessGroups.sum = faulty_sum
    x = torch.tensor([[-1.0], [1.0]], device=device)
    while optimizer.begin() < 40:
        (line(x) - (3 * x + rank)).square().mean().backward()
        failures += not optimizer.step()
    weight, bias = line.weight.item(), line.bias.item()
    assert abs(weight - 3) < 1e-3 and abs(bias - 0.5) < 1e-3, (weight, bias)
    assert failures >= 2 - rank, failures
    coord.result([weight, bias])


def hanging_rank():
    import torch
    import torch.distributed as dist

    rank, device = join_world()
    for step in range(4):
        if rank == 1 and step == 3:
            time.sleep(600)
        total = torch.ones(7, device=device)
        dist.all_reduce(total)
        total.sum().item()


def take_device():
    import torch

    rank, device = int(os.environ["RANK"]), "cpu"
    if ON_GPU:
        cards = torch.cuda.device_count()
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % cards}"
        torch.cuda.set_device(device)
        if cards == 1:  # NCCL refuses two ranks on one card, unless it takes them for two hosts
            os.environ["NCCL_HOSTID"] = f"rank{rank}"
    return rank, device


def join_world():
    import torch.distributed as dist

    rank, device = take_device()
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    return rank, device


def one_rank():
    import torch
    import torch.distributed as dist
    from tensors import pattern, same

    rank, device = join_world()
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
