"""What may be written to: tensors that are read-only, or that share memory."""

import ctypes
import itertools
import random

import coord
import numpy
import pytest
from checks import raises
from numpy.lib.stride_tricks import sliding_window_view

FLAGS_AT = 24


@pytest.fixture
def fill(client, name):
    """Sends a value through a buffer, into a destination."""
    buffer = client.buffer(name, slots=1)

    def send(value, into):
        buffer.put(0, value)
        buffer.get(0, into=into)

    return send


class Exporter:
    """It has DLPack alone. Only a capsule of version 1 can have flags: 1 is read-only, 2 a copy."""

    def __init__(self, flags):
        self.tensor, self.flags = coord.tensor("f64", 2), flags

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, *, max_version=None):
        capsule = self.tensor.__dlpack__(max_version=max_version)
        if max_version:
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
            address = pointer_of(capsule, b"dltensor_versioned")
            ctypes.c_uint64.from_address(address + FLAGS_AT).value = self.flags
        return capsule


def test_what_cannot_take_a_write_is_refused(fill):
    frozen = numpy.zeros(2)
    frozen.flags.writeable = False
    for into in frozen, frozen[::-1], memoryview(frozen), Exporter(1), Exporter(2):
        with raises(coord.Invalid, "read-only"):
            fill(numpy.ones(2), into)
    plain = Exporter(0)
    fill(numpy.ones(2), plain)
    assert list(plain.tensor) == [1, 1]
    windows = sliding_window_view(numpy.zeros(4), 2, writeable=True)
    with raises(coord.Invalid, "elements share memory"):
        fill(numpy.ones((3, 2)), windows)
    assert not windows.any()
    for into in bytearray(2), memoryview(bytearray(2)), numpy.uint8(0), range(2):
        with raises(coord.Invalid):
            fill(numpy.ones(2, "u1"), into)


def random_view(base, draw):
    def cut(size):
        start = draw.randrange(size)
        return slice(start, draw.randrange(start, size) + 1, draw.choice([1, 1, 2, 3]))

    view = base[tuple(map(cut, base.shape))]
    view = view[::-1] if draw.random() < 0.2 else view
    return view.transpose(draw.sample(range(3), 3))


def test_strided_destinations_are_written_right_unless_they_share_memory(fill):
    draw, refused = random.Random(17), 0
    for _ in range(400):
        base = numpy.zeros((4, 5, 6), draw.choice(["u1", "f4", "f8"]))
        views = [random_view(base, draw) for _ in range(draw.choice([2, 3]))]
        sent = [numpy.full(view.shape, i + 1, view.dtype) for i, view in enumerate(views)]
        shared = [pair for pair in itertools.combinations(views, 2) if numpy.shares_memory(*pair)]
        if not shared:
            fill(sent, views)
            assert all(map(numpy.array_equal, views, sent))
            assert base.sum() == sum(each.sum() for each in sent)
        elif not all(a.flags.c_contiguous and b.flags.c_contiguous for a, b in shared):
            with raises(coord.Invalid, "overlap"):
                fill(sent, views)
            assert not base.any()
            refused += 1
    assert 50 < refused < 350


def test_the_columns_of_a_large_array_are_told_apart(fill):
    base = numpy.zeros((100_000, 2), "f4")
    fill([numpy.full(100_000, i, "f4") for i in (1, 2)], list(base.T))
    assert (base == [1, 2]).all()


def test_strided_tensors_in_a_team_and_in_gossip(py):
    def body():
        import numpy

        rank, team = coord.self().rank, coord.team()
        base = numpy.full((3, 4), rank + 1.0)
        for call in team.allreduce, coord.gossip("g", mode="sync").mix:
            with raises(coord.Invalid, "overlap"):
                call([base[:, :2], base[:, 1:3]])
        team.allreduce({"tied": base[:, :2], "again": base[:, :2], "apart": base[:, 3]})
        return base[0].tolist()

    assert py.results(body, count=2) == [[3, 3, 1, 3], [3, 3, 2, 3]]
