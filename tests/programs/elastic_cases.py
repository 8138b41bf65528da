"""Cases for coord.elastic, in a group `py` of three. PyTorch takes seconds to start, so one run of
`elastic_cases.py BACKEND CASE...` goes through several, each with a team of its own."""

import copy
import io
import itertools
import os
import signal
import sys
import threading
import time
import warnings
import zlib

import coord
import torch
from checks import raises
from torch import nn

BACKEND, RANK = sys.argv[1], coord.self().rank
DATA = torch.randn(64, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
teams, exchanges = itertools.count(1), itertools.count()


def wrap(optimizer, model, ranks=3, **options):
    # Each spelling of a selector names another team.
    members = f"py/{'*' * next(teams)}" if ranks == 3 else [f"py/{rank}" for rank in range(ranks)]
    options = {"backend": BACKEND, "members": members} | options
    return coord.elastic.Optimizer(optimizer, model, **options)


def network(*middle):
    torch.manual_seed(RANK)
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 1)).double()


def backward(model, indices):
    (model(DATA[indices]) - 1).square().mean().backward()


def everyones(value):
    number = next(exchanges)
    coord.store.put(f"values/{number}/{RANK}", value)
    return [coord.store.wait(f"values/{number}/{rank}") for rank in range(3)]


def bits(value):
    if isinstance(value, torch.Tensor):
        memory = value.detach().contiguous().flatten().view(torch.uint8).numpy()
        return f"{value.dtype} {value.stride()} {zlib.crc32(memory)}"
    if isinstance(value, dict):
        return {str(key): bits(item) for key, item in value.items()}
    return [bits(item) for item in value] if isinstance(value, list | tuple) else repr(value)


def assert_all_alike(optimizer):
    first, *rest = everyones(bits(optimizer.state_dict()))
    assert rest == [first, first], (first, rest)


def steps_of(batches):
    """The indices of each committed step, from the (step, indices) that each member has kept."""
    merged = {}
    for step, indices in itertools.chain(*everyones(batches)):
        merged.setdefault(step, []).extend(indices)
    return [merged[step] for step in sorted(merged)]


def assert_epochs(steps, count, epochs):
    used = list(itertools.chain(*steps))
    assert len(used) == count * epochs, used
    orders = [used[start : start + count] for start in range(0, len(used), count)]
    assert all(sorted(order) == list(range(count)) for order in orders), orders
    assert len(set(map(tuple, orders))) == epochs, "each epoch has its own shuffle"


def train(optimizer, model, batches, kept):
    for indices in batches:
        backward(model, indices)
        if optimizer.step():
            kept.append((optimizer.steps, indices))


def short_steps_and_idle_members_train_as_one_process():
    for count, sizes in (13, [2]), (17, [3, 2]), (19, [3, 2, 2]):
        model, kept, clipped = network(), [], 0
        first = everyones(model.state_dict())[0]
        adam = torch.optim.Adam(model.parameters(), 0.01)
        average = torch.optim.swa_utils.AveragedModel(model)
        optimizer = wrap(adam, model, extra={"average": average}, max_grad_norm=1.0)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        optimizer.extra.append(scheduler)
        for indices in optimizer.batches(count, batch_size=4, epochs=2):
            assert all(each.grad is None for each in model.parameters())
            backward(model, indices)
            assert optimizer.step() is True
            scheduler.step()
            average.update_parameters(model)
            kept.append((optimizer.steps, indices))
        assert (optimizer.steps, optimizer.epoch, average.n_averaged) == (4, 2, 4)
        assert [len(indices) for step, indices in kept if step == 2] == sizes[RANK : RANK + 1]
        assert_all_alike(optimizer)
        steps = steps_of(kept)
        assert_epochs(steps, count, 2)

        alone = network()
        alone.load_state_dict(first)
        adam = torch.optim.Adam(alone.parameters())
        for step, indices in enumerate(steps):
            adam.zero_grad()
            adam.param_groups[0]["lr"] = 0.01 * 0.9**step
            backward(alone, indices)
            clipped += nn.utils.clip_grad_norm_(alone.parameters(), 1.0) > 1
            adam.step()
        assert clipped
        torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=1e-12)


def a_rate_that_the_body_sets_reaches_idle_members():
    model, rates = network(), []
    optimizer = wrap(torch.optim.SGD(model.parameters(), 1.0), model)
    optimizer.register_step_pre_hook(lambda sgd, *_: rates.append(sgd.param_groups[0]["lr"]))
    for indices in optimizer.batches(7, batch_size=2, epochs=9, steps=4):
        optimizer.param_groups[0]["lr"] = optimizer.steps / 8
        backward(model, indices)
        optimizer.step()
    assert rates == [0, 0.125, 0.25, 0.375]
    assert_all_alike(optimizer)


def every_kind_of_parameter_is_averaged_and_healed():
    torch.manual_seed(RANK)
    shapes = {"tied": 3, "frozen": 3, "unused": 3, "some": 3, "empty": 0, "image": (2, 3, 2, 2)}
    model = nn.ParameterDict({name: torch.randn(shape) for name, shape in shapes.items()})
    for name, dtype in ("brain", torch.bfloat16), ("small", torch.half), ("turn", torch.cfloat):
        model[name] = torch.randn(2, dtype=dtype)
    model["twin"] = model["tied"]
    model["frozen"].requires_grad_(False)
    model["image"].data = model["image"].data.contiguous(memory_format=torch.channels_last)
    model.register_buffer("hidden", torch.randn(2, dtype=torch.cfloat), persistent=False)
    outside = nn.Parameter(torch.randn(()))
    nadam = torch.optim.NAdam([*model.parameters(), outside], 0.01, eps=1e-3, weight_decay=0.1)
    if RANK == 0:  # the others' optimizers are fresh
        nadam.param_groups[0]["betas"] = 0.8, 0.9
        sum(model[name].abs().sum() for name in ("brain", "image")).backward()
        nadam.step()
    optimizer = wrap(nadam, model)
    assert optimizer.begin() == 0
    assert_all_alike(optimizer)
    unused, used = model["unused"].clone(), ("tied", "twin", "image", "brain", "small", "turn")
    ramp = torch.arange(24.0).view(2, 3, 2, 2)
    for _ in range(2):
        terms = [(model[name] * (ramp if name == "image" else 1)).real.sum() for name in used]
        terms += [outside, model["empty"].sum(), *[model["some"].sum()] * (RANK == 2)]
        (sum(terms) * (RANK + 1) * 2).backward()
    assert optimizer.step(weight=[2, 1, 1][RANK])
    means = {"tied": 14, "some": 3, "brain": 7, "small": 7, "turn": 7, "image": 7 * ramp}
    for name, mean in means.items():
        torch.testing.assert_close(model[name].grad, torch.ones_like(model[name]) * mean)
    assert model["unused"].grad is None and torch.equal(model["unused"], unused)
    assert_all_alike(optimizer)

    assert optimizer.begin() == 1
    (outside * [float("nan"), 1, 3][RANK]).backward()
    assert optimizer.step(weight=RANK > 0) and abs(outside.grad - 2) < 1e-6


def buffers_are_rank_zeros_after_a_commit_and_restored_after_a_failure():
    model = network(nn.BatchNorm1d(6))
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
    optimizer.begin()
    before = bits(optimizer.state_dict())
    backward(model, [RANK, 5, 6])
    assert optimizer.step(vote=RANK != 1) is False
    assert bits(optimizer.state_dict()) == before
    optimizer.begin()
    backward(model, [RANK, 5, 6])
    assert optimizer.begin() == 0 and bits(optimizer.state_dict()) == before
    backward(model, [RANK, 5, 6])
    own = everyones(bits(dict(model.named_buffers())))
    assert optimizer.step(weight=RANK)
    assert bits(dict(model.named_buffers())) == own[0] != own[1]


def a_body_that_continues_breaks_or_raises_loses_no_index():
    model, kept = network(), []
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
    with warnings.catch_warnings(record=True) as warned:
        for turn, indices in enumerate(optimizer.batches(60, batch_size=4)):
            if turn == 3:
                break
            if (turn, RANK) == (1, 1):
                continue
            backward(model, indices)
            assert optimizer.step() == (turn != 1)
            kept += [(optimizer.steps, indices)] * (turn != 1)
    assert [each.filename for each in warned] == [__file__] * (RANK == 1)
    with raises(KeyError):
        for indices in optimizer.batches(60, batch_size=4):
            optimizer.step(weight=0)
            kept.append((optimizer.steps, indices))
            raise KeyError
    for _ in range(3):
        train(optimizer, model, optimizer.batches(60, batch_size=4), kept)
    assert_epochs(steps_of(kept), 60, 3)
    with raises(coord.Invalid, "20 steps in a row"), warnings.catch_warnings(action="ignore"):
        for _ in optimizer.batches(60, batch_size=4):
            continue
    assert optimizer.steps == 15


def a_checkpoint_resumes_with_another_size_in_a_later_loop():
    def run(ranks, checkpoint=None, until=None):
        model = network()
        adam = torch.optim.Adam(model.parameters(), 1.0)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)
        optimizer = wrap(adam, model, ranks, extra=scheduler)
        if checkpoint:
            optimizer.load_state_dict(torch.load(io.BytesIO(checkpoint), weights_only=True))
        for epoch in range(4):
            train(optimizer, model, optimizer.batches(30, 4, seed=epoch, steps=until), kept)
            if optimizer.steps == until:
                break
            with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped
                scheduler.step()
        return optimizer

    kept, file = [], io.BytesIO()
    torch.save(run(3, until=7).state_dict(), file)
    if RANK < 2:
        resumed = run(2, file.getvalue() if RANK == 1 else None)
        assert (resumed.steps, resumed.epoch, resumed.param_groups[0]["lr"]) == (14, 4, 1 / 16)
    assert_epochs(steps_of(kept), 30, 4)


def a_checkpoint_of_any_moment_resumes_at_its_epoch_and_its_rate():
    def run(checkpoint, epochs_of, seed_of):
        model, saved, rates = network(), {}, []
        sgd = torch.optim.SGD(model.parameters(), 1 / 64)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(sgd, 0.5)
        optimizer = wrap(sgd, model, extra=scheduler)
        if checkpoint:
            optimizer.load_state_dict(copy.deepcopy(checkpoint))
        for epoch in epochs_of(optimizer):
            for indices in optimizer.batches(24, 4, seed=seed_of(epoch)):
                backward(model, indices)
                assert optimizer.step()
                rates.append((optimizer.steps, epoch, sgd.param_groups[0]["lr"]))
                saved[optimizer.steps] = copy.deepcopy(optimizer.state_dict())
            with warnings.catch_warnings(action="ignore"):
                scheduler.step()
            saved[optimizer.steps + 0.5] = copy.deepcopy(optimizer.state_dict())
        return saved, rates, bits(optimizer.state_dict())

    counted, plain = (lambda optimizer: optimizer.epochs(3)), (lambda _: range(3))
    for epochs_of, seed_of in (counted, lambda _: 0), (counted, int), (plain, int):
        saved, rates, last = run(None, epochs_of, seed_of)
        for moment in 1, 2, 2.5, 3, 4, 4.5:
            _, later, resumed = run(saved[moment], epochs_of, seed_of)
            assert (later, resumed) == (rates[int(moment) :], last), (moment, later)
    saved, _, _ = run(None, plain, lambda _: 0)
    for epochs_of in plain, lambda optimizer: range(optimizer.epoch, 3):
        for moment in 3, 4.5:
            with raises(coord.Invalid, match="optimizer.epochs"):
                run(saved[moment], epochs_of, lambda _: 0)


def a_member_that_differs_raises_and_the_others_go_on():
    for change, words in [
        ("width", r"tensor '0.weight' is float64\[6, 5\] here, and float64\[6, 4\] in py/0"),
        ("class", "the optimizer is SGD here, and Adam in py/0"),
        ("extra", r"tensor 'extra.0.bias' is float32\[2\] here"),
        ("seed", "seed=1"),
    ]:
        odd, model, kept = change if RANK == 2 else None, network(), []
        if odd == "width":
            model[0] = nn.Linear(5, 6).double()
        kind = torch.optim.SGD if odd == "class" else torch.optim.Adam
        extra = nn.ParameterDict({"bias": torch.ones(1 + (odd == "extra"))})
        optimizer = wrap(kind(model.parameters()), model, extra=extra)
        batches = optimizer.batches(24, 4, seed=int(odd == "seed"))
        if odd:
            with raises(coord.Mismatch, words):
                next(batches)
        else:
            train(optimizer, model, batches, kept)
        assert_epochs(steps_of(kept), 24, 1)


def bad_input_is_named():
    model = nn.Embedding(3, 2, sparse=True)
    sgd = torch.optim.SGD(model.parameters())
    for arguments, options, words in [
        ((model, sgd), {}, "first argument"),
        ((sgd, model), {"backend": "glo"}, "did you mean 'gloo'"),
        ((sgd, model), {"backend": "nccl"}, "one GPU, not on cpu"),
        ((sgd, model), {"extra": [3]}, "state_dict"),
        ((sgd, model), {"max_grad_norm": 0}, "above 0"),
    ]:
        with raises(coord.Invalid, words):
            coord.elastic.Optimizer(*arguments, **options)
    optimizer = wrap(sgd, model)
    state = copy.deepcopy(optimizer.state_dict())
    for call, words in [
        (optimizer.step, "no step has begun"),
        (lambda: optimizer.batches(5, 0), "`batch_size` is a whole number"),
        (lambda: optimizer.load_state_dict(sgd.state_dict()), "the one that is wrapped"),
        (lambda: optimizer.load_state_dict(state | {"format": 2}), "format 2, and this coord"),
        (lambda: (optimizer.begin(), optimizer.step(weight=-1)), "0 or more"),
        (lambda: (model(torch.tensor(1)).sum().backward(), optimizer.step()), "'weight' has a sp"),
        (lambda: optimizer.load_state_dict(state), "before the first"),
    ]:
        with raises(coord.Invalid, words):
            call()
    optimizer.begin()
    assert optimizer.step()
    with raises(coord.Invalid, "only one elastic optimizer"):
        wrap(sgd, model, members=optimizer.team.name).begin()


def process_groups_leave_nothing_behind():
    def held():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

    def settle():
        while sum(each.name == "coord.elastic" for each in threading.enumerate()) > groups:
            time.sleep(0.01)

    model, epochs = network(), set()
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
    groups = 1 + sum(each.name == "coord.elastic" for each in threading.enumerate())
    for turn in range(41):
        optimizer.begin()
        backward(model, [RANK])
        assert optimizer.step(vote=turn % 2 == 0) == (turn % 2 == 0)
        epochs.add(optimizer.team.epoch)
        if turn == 2:
            settle()
            before = held()
    settle()
    assert len(epochs) == 21 and all(
        now <= then + 1 for now, then in zip(held(), before, strict=True)
    )
    everyones(None)
    used = {int(key.split("/")[1]) for key in coord.store.list("coord.elastic")}
    assert used & epochs == {optimizer.team.epoch}, used


def a_member_that_is_silent_in_the_rendezvous_or_the_sum_is_dropped():
    from coord import _elastic_groups as groups

    for owner, name in (groups._Store, "set"), (groups._Store, "get"), (groups._Group, "sum"):
        model, plain = network(), getattr(owner, name)
        optimizer = wrap(torch.optim.Adam(model.parameters()), model, step_timeout=0.5)
        pid = everyones(os.getpid())[2]

        def freeze(*arguments, owner=owner, name=name, plain=plain):
            setattr(owner, name, plain)
            os.kill(os.getpid(), signal.SIGSTOP)
            return plain(*arguments)

        if RANK == 2:
            setattr(owner, name, freeze)
        thawed = False
        while optimizer.begin() < 1 or optimizer.team.size < 3:
            if optimizer.steps and not thawed and RANK == 0:
                os.kill(pid, signal.SIGCONT)
                thawed = True
            backward(model, [RANK])
            optimizer.step()
        backward(model, [RANK])
        assert optimizer.step() and optimizer.steps >= 2
        assert_all_alike(optimizer)


def a_process_group_that_cannot_be_closed_holds_nobody_up():
    from coord._elastic_groups import _Group

    model, released, plain = network(), threading.Event(), _Group.disconnect_gloo
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
    _Group.disconnect_gloo = lambda group: released.wait()
    for vote in True, False, True:
        optimizer.begin()
        backward(model, [RANK])
        assert optimizer.step(vote=vote) == vote
    _Group.disconnect_gloo = plain
    released.set()


def a_process_group_that_cannot_be_made_raises():
    model = network()
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1), model)
    if RANK == 2:
        os.environ["GLOO_SOCKET_IFNAME"] = "nowhere"
        with raises(coord.Io, "gloo has failed in 10 steps in a row: .*nowhere"):
            train(optimizer, model, optimizer.batches(24, 4), [])
        optimizer.team.leave()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    else:
        train(optimizer, model, optimizer.batches(24, 4), [])
        assert optimizer.steps == 3


def a_replacement_is_healed_although_its_first_source_dies():
    """py/2 dies in the second loop, and py/0 half-way through healing the replacement."""
    model, attempt = network(nn.BatchNorm1d(6)), coord.self().attempt
    adam = torch.optim.Adam(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)
    optimizer = wrap(adam, model, extra=[scheduler], min_size=3, members="py")
    send = optimizer.team.send

    def send_or_die(rank, message):
        if isinstance(message, list) and optimizer.steps and not attempt:
            os.kill(os.getpid(), signal.SIGKILL)
        return send(rank, message)

    if RANK == 0:
        optimizer.team.send = send_or_die
    for _ in range(3):
        for indices in optimizer.batches(36, batch_size=4):
            backward(model, indices)
            if (RANK, attempt, optimizer.steps) == (2, 0, 4):
                os.kill(os.getpid(), signal.SIGKILL)
            if optimizer.step():
                coord.store.put(f"kept/{RANK}/{optimizer.steps}", [optimizer.steps, indices])
        with warnings.catch_warnings(action="ignore"):
            scheduler.step()
    assert adam.param_groups[0]["lr"] == 0.01 / 8 and model[1].num_batches_tracked == 9
    assert_all_alike(optimizer)
    assert_epochs(steps_of(list(coord.store.list(f"kept/{RANK}").values())), 36, 3)


def a_replacement_goes_straight_to_the_teams_epoch():
    model, attempt, seen = network(), coord.self().attempt, []
    sgd = torch.optim.SGD(model.parameters(), 1 / 64)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(sgd, 0.5)
    optimizer = wrap(sgd, model, extra=[scheduler], min_size=3, members="py")
    for epoch in optimizer.epochs(4):
        seen.append(epoch)
        for indices in optimizer.batches(24, batch_size=4):
            backward(model, indices)
            if (RANK, attempt, optimizer.steps) == (0, 0, 5):
                os.kill(os.getpid(), signal.SIGKILL)
            if optimizer.step():
                coord.store.put(f"kept/{RANK}/{optimizer.steps}", [optimizer.steps, indices])
        with warnings.catch_warnings(action="ignore"):
            scheduler.step()
    assert seen == [0, 1, 2, 3][2 * attempt :] and sgd.param_groups[0]["lr"] == 1 / 1024
    assert_all_alike(optimizer)
    assert_epochs(steps_of(list(coord.store.list(f"kept/{RANK}").values())), 24, 4)


if __name__ == "__main__":
    for case in sys.argv[2:]:
        globals()[case]()
        print("passed:", case)
