"""elastic_job.py LIBRARY OPTIONS_AS_JSON: a rank of the jobs in training.py.

Every library trains the network of examples/elastic_training.py, until it is stopped. Each rank
adds a line to commits.jsonl for each step that it commits.
"""

import json
import os
import sys
import time
from datetime import timedelta

import coord.elastic
import torch
import torch.distributed as dist
from elastic_training import BATCH_SIZE, LEARNING_RATE, make_data, make_model

RANK = int(os.environ["RANK"])
LOG = open("commits.jsonl", "ab", buffering=0)

torch.manual_seed(0)
inputs, targets = make_data()
model = make_model()
adam = torch.optim.Adam(model.parameters(), LEARNING_RATE)
torch.seed()


def backward(network):
    indices = torch.randint(len(inputs), (BATCH_SIZE,))
    loss = torch.nn.functional.mse_loss(network(inputs[indices]), targets[indices])
    loss.backward()
    return loss.item()


def record(step, ranks, loss, healing=None):
    """`ranks` is how many gave a gradient, and `healing` how long it took to get the state."""
    line = {"time": time.monotonic(), "rank": RANK, "pid": os.getpid(), "step": step}
    line |= {"samples": ranks * BATCH_SIZE, "loss": loss, "healing": healing}
    LOG.write(json.dumps(line | {"weight": model[-1].bias[0].item()}).encode() + b"\n")


def state_dict():
    return {"model": model.state_dict(), "adam": adam.state_dict()}


def load_state_dict(state):
    model.load_state_dict(state["model"])
    adam.load_state_dict(state["adam"])


def with_coord(**options):
    optimizer = coord.elastic.Optimizer(adam, model, min_size=2, **options)
    start, healing = time.monotonic(), None
    while True:
        optimizer.begin()
        healing = healing or time.monotonic() - start
        loss = backward(model)
        if optimizer.step():
            record(optimizer.steps, optimizer.team.size, loss, healing)


def with_ddp(checkpoint_every=None):
    dist.init_process_group("gloo")
    step = 0
    if os.path.exists("checkpoint.pt"):
        state = torch.load("checkpoint.pt")
        load_state_dict(state)
        step = state["step"]
    network = torch.nn.parallel.DistributedDataParallel(model)
    while True:
        adam.zero_grad()
        loss = backward(network)
        adam.step()
        step += 1
        record(step, dist.get_world_size(), loss)
        if checkpoint_every and step % checkpoint_every == 0 and RANK == 0:
            torch.save(state_dict() | {"step": step}, "checkpoint.new")
            os.replace("checkpoint.new", "checkpoint.pt")


def with_torchft(timeout=60, heartbeat_interval=0.1):
    """Each rank is a replica group. The gradients are views of one tensor, so a step has one
    allreduce and no copy. torchft's DDP wrapper is not used: an error in gloo fails an assertion in
    it, and that ends the survivors too."""
    import torchft

    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(timedelta(seconds=timeout)),
        load_state_dict,
        state_dict,
        min_replica_size=1,
        rank=0,
        world_size=1,
        replica_id=f"rank{RANK}",
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="127.0.0.1",
        heartbeat_interval=timedelta(seconds=heartbeat_interval),
    )
    sizes = [parameter.numel() for parameter in model.parameters()]
    gradients = torch.zeros(sum(sizes))
    for parameter, view in zip(model.parameters(), gradients.split(sizes), strict=True):
        parameter.grad = view.view_as(parameter)
    start, healing = time.monotonic(), None
    while True:
        manager.start_quorum()
        if not healing:
            manager.wait_quorum()  # which fetches the state; should_commit loads it
            healing = None if manager.errored() else time.monotonic() - start
        gradients.zero_()
        loss = backward(model)
        manager.allreduce(gradients).wait()
        if manager.should_commit():
            adam.step()
            record(manager.current_step(), manager.num_participants(), loss, healing)


globals()[f"with_{sys.argv[1]}"](**json.loads(sys.argv[2]))
