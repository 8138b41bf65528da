"""PyTorch's tensors in teams and gossip."""

import coord
import torch
from rig import BY_IPC, DEVICE, SIZE, SOME, case, counting, rank, together
from tensors import blank, model, pattern, receiver, same, sender

BOTH_WAYS = BY_IPC | {"sent_ipc": SOME, "received_ipc": SOME}


@case(workers=3)
def collectives_give_exact_results():
    team = coord.team()
    for op, expected in ("sum", 3 * pattern(1)), ("mean", pattern(1)), ("max", pattern(2)):
        x = pattern(rank())
        with counting(BOTH_WAYS):
            team.allreduce(x, op)
        same(x, expected)

    x = pattern(rank())
    root = BY_IPC | {"sent_ipc": SOME, "copied": 0}
    with counting(receiver(), root, receiver()):
        team.broadcast(x, 1)
    same(x, pattern(1))

    with counting(BOTH_WAYS):
        gathered = team.allgather(pattern(rank()))
    assert len(gathered) == 3
    for seed, each in enumerate(gathered):
        same(each, pattern(seed))

    weights = model(rank())
    team.allreduce(weights, "mean")
    same(weights, model(1))
    weights = model(rank())
    team.broadcast(weights, 2)
    same(weights, model(2))
    holey = {"empty": torch.empty(0, device=DEVICE), "x": pattern(rank())}
    team.allreduce(holey, "min")
    same(holey, {"empty": torch.empty(0, device=DEVICE), "x": pattern(0)})


@case()
def send_and_recv_in_either_order():
    team, x = coord.team(), blank()
    if rank() == 0:  # the send comes first, and must not depend on the tensor afterwards
        team.send(1, x.copy_(pattern(1)))
        x.zero_()
    together()
    if rank() == 1:
        team.recv(0, x)
        same(x, pattern(1))

    for seed in 2, 3:
        posted = team.recv(0, x, wait=False) if rank() == 1 else None
        with counting(sender(copied=0), receiver()):
            if rank() == 0:
                team.send(1, x.copy_(pattern(seed)))
                x.zero_()
            else:
                posted.wait()
        if rank() == 1:
            same(x, pattern(seed))

    weights = model(0)
    team.send(1 - rank(), model(5 + rank()))
    team.recv(1 - rank(), weights)
    same(weights, model(6 - rank()))
    together()


@case()
def gossip_averages_floats_and_leaves_integers():
    gossip = coord.gossip("mixing", mode="sync")
    for seed in 0, 10:
        x = pattern(seed + 2 * rank())
        with counting(BY_IPC | {"sent_ipc": SIZE, "received_ipc": SIZE}):
            assert gossip.mix(x)
        same(x, pattern(seed + 1))
    weights, own = model(2 * rank()), model(2 * rank())
    assert gossip.mix(weights)
    same(weights, {k: v if v.is_floating_point() else own[k] for k, v in model(1).items()})
    together()


@case()
def an_elastic_optimizer_heals_and_averages_through_the_team():
    torch.manual_seed(rank())
    model = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4)).to(DEVICE)
    average = torch.optim.swa_utils.AveragedModel(model)
    adam = torch.optim.Adam(model.parameters(), 0.1)
    optimizer = coord.elastic.Optimizer(adam, model, extra=average, backend="coord")
    x = torch.linspace(-1, 1, 11, device=DEVICE).unsqueeze(1)
    for indices in optimizer.batches(len(x), batch_size=4, epochs=3):  # rank 1 is idle at times
        (model(x[indices]) - 1).square().mean().backward()
        assert optimizer.step()
        average.update_parameters(model)
    assert average.n_averaged == 6 and model[1].bias.min() > 0.3
    state = [*model.parameters(), *model.buffers(), *average.parameters()]
    own = torch.cat([each.detach().flatten().float() for each in state])
    same(*coord.team("w/*").allgather(own))
