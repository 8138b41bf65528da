"""PyTorch's tensors. Starting it takes seconds, so each worker checks several things."""

import coord
from checks import raises
from harness import TORCH_PYTHON, needs_torch

pytestmark = needs_torch


def test_tensors_are_taken_as_they_stand(py):
    def body():
        import numpy
        import torch

        buffer = coord.buffer("b", slots=1)

        def back(value, **options):
            buffer.put(0, value)
            return buffer.get(0, **options)[0]

        for name in "bool int8 uint8 int32 int64 uint64 float16 bfloat16 float32 float64".split():
            base = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, name))
            for sent in base, base[1], base.mT, base[:, ::2], base[0, 0, 1], base[:0]:
                received = back(sent)
                assert (received.dtype, received.shape) == (sent.dtype, sent.shape)
                assert received.tolist() == sent.tolist()
        assert isinstance(back(numpy.ones(1)), numpy.ndarray)
        assert back(torch.ones(1).expand(3)).tolist() == [1, 1, 1]
        assert back(torch.tensor([2j]).conj().imag).tolist() == [-2]
        assert back(torch.nn.Parameter(torch.ones(2)) * 2).tolist() == [2, 2]

        target = torch.zeros(3, 2, dtype=torch.bfloat16)
        back(torch.tensor([1.5, 2.5, 3.5], dtype=torch.bfloat16), into=target[:, 1])
        assert target.tolist() == [[0, 1.5], [0, 2.5], [0, 3.5]]
        assert back(numpy.ones(2, "f4"), into=torch.nn.Parameter(torch.zeros(2))).sum() == 2
        own = coord.tensor("bf16", [2])
        torch.from_dlpack(own)[1] = 3
        assert own[1] == 3

        for refused, words in [
            (torch.zeros(1, dtype=torch.int16), "torch.int16"),
            (torch.zeros(1, dtype=torch.complex64), "torch.complex64"),
            (torch.eye(2).to_sparse(), "sparse"),
            (torch.zeros(1, device="meta"), "meta"),
            (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear"),
        ]:
            with raises(coord.Invalid, words + r".*\(at value\['x'\]\)"):
                back({"x": refused})
        with raises(coord.Invalid, "expanded"):
            back(torch.ones(3), into=torch.ones(1).expand(3))
        coord.metric("loss", torch.tensor(0.5, requires_grad=True), numpy.int64(3))
        return "checked"

    run = py.run(body, python=TORCH_PYTHON)
    assert run.workers["py/0"]["result"] == "checked"
    assert [(each["value"], each["step"]) for each in run.records("metrics.jsonl")] == [(0.5, 3)]


def test_a_tensor_is_checked_against_its_storage_and_its_right_to_be_written(py):
    def body():
        import torch
        from torch._subclasses.fake_tensor import FakeTensorMode

        buffer, team = coord.buffer("b", slots=2), coord.team()
        buffer.put(0, torch.ones(2, 3))

        def shrunk(size, view=lambda whole: whole):
            tensor = view(torch.zeros(2, 3))
            tensor.untyped_storage().resize_(size)
            return tensor

        with FakeTensorMode():
            fake = torch.zeros(2, 3)
        reads = [lambda x: buffer.put(1, x), lambda x: coord.tensor("f32", [2, 3]).copy(x)]
        writes = [lambda x: buffer.get(0, into=x), team.allreduce, coord.gossip("g").mix]
        for call in reads + writes:
            for tensor, words in [
                (shrunk(0), "needs 24 bytes of a storage that has 0"),
                (shrunk(20), "freed or resized"),
                (shrunk(20, lambda whole: whole.T), "freed or resized"),
                (shrunk(12, lambda whole: whole[1]), "freed or resized"),
                (torch._efficientzerotensor(2, 3), "storage that has 0"),
                (torch.nn.UninitializedParameter(), "no memory of its own"),
                (fake, "FakeTensor"),
            ]:
                with raises(coord.Invalid, words):
                    call(tensor)
            with raises(coord.Invalid, "no memory of its own"):
                torch.vmap(call)(torch.zeros(2, 2, 3))
        base = torch.zeros(3, 3)
        for call in writes:
            with raises(coord.Invalid, "elements share memory"):
                call(torch.zeros(4).unfold(0, 3, 1))
            with raises(coord.Invalid, "overlap"):
                call([base, base.T])
        buffer.put(1, shrunk(12, lambda whole: whole[0]))

        with torch.inference_mode():
            made = [torch.zeros(2, 3), torch.zeros(3, 2).T]
        for target in *made, torch.zeros(2, 3, dtype=torch.complex64).conj().imag:
            buffer.get(0, into=target)
            assert target.tolist() == [[1] * 3] * 2

        later, target = coord.buffer("later", slots=1), torch.zeros(1 << 20)
        got = later.get(0, into=target, wait=False)
        target.data = torch.zeros(1)  # which would free what the call is to write
        later.put(0, torch.ones(1 << 20))
        got.wait()
        return target.tolist()

    assert py.results(body, python=TORCH_PYTHON) == [[0]]


def test_a_state_dict_is_mixed_and_filled_in_place(py):
    def body():
        import torch
        from torch import nn

        def build(value):
            layers = nn.Conv2d(2, 2, 2), nn.BatchNorm2d(2), nn.Linear(2, 2), nn.Linear(2, 2)
            model = nn.Sequential(*layers, nn.Linear(2, 2, dtype=torch.bfloat16))
            model[3].weight = model[2].weight
            for tensor in model.state_dict().values():
                tensor.fill_(value)
            return model.to(memory_format=torch.channels_last)

        def values(model):
            tensors = [*model.parameters(), model[1].running_mean]
            return sorted({x for tensor in tensors for x in tensor.flatten().tolist()})

        rank = coord.self().rank
        model, weights = build(4 * rank), coord.buffer("weights", slots=2)
        assert not model[0].weight.is_contiguous()
        assert coord.gossip("g", mode="sync").mix(model.state_dict())
        mixed = values(model), model[1].num_batches_tracked.item()
        weights.put(rank, build(10 + rank).state_dict())
        weights.get(1 - rank, into=model.state_dict())
        filled = values(model)
        model.load_state_dict(weights.get(rank)[0])
        return [*mixed, filled, values(model)]

    results = py.results(body, count=2, python=TORCH_PYTHON)
    assert results == [[[2], 0, [11], [10]], [[2], 4, [10], [11]]]


def test_a_worker_ends_cleanly_while_coords_threads_are_in_pytorch(py):
    def body():
        import torch

        def compute(*_):
            coord.store.put(f"busy/{rank}", True)
            for _ in range(10_000_000):
                torch.ones(64, 64).sum()

        rank = coord.self().rank
        if rank == 0:
            coord.spawn(compute)
        elif rank == 1:
            jobs = coord.queue("jobs", capacity=1)
            coord.stage(jobs, compute)
            jobs.put(1)
        else:
            coord.store.watch("go", compute)
            coord.store.put("go", True)
        coord.store.wait(f"busy/{rank}")
        return rank

    assert py.results(body, count=3, python=TORCH_PYTHON) == [0, 1, 2]
