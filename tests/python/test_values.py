"""Values and tensors, to Lua and back."""

import array
import collections
import gc
import math
import sys
import types

import coord
import numpy
import pytest
from checks import raises

DTYPES = "bool int8 uint8 int32 int64 uint64 float16 float32 float64".split()


@pytest.fixture
def back(client, name):
    """Through a buffer."""
    buffer = client.buffer(name, slots=1)

    def send(value, **options):
        buffer.put(0, value)
        return buffer.get(0, **options)[0]

    return send


def test_plain_values_come_back_as_they_went(back):
    value = {
        "none": None,
        "flags": [True, False],
        "ints": [0, -129, 2**63 - 1, -(2**63)],
        "floats": [0.1, math.inf, -0.0, 2.0],
        "text": ["", "é\0☃", "x" * 100_000],
        "bytes": [b"", b"\xff\0", bytes(100_000)],
        7: {},
        b"key": [],
    }
    assert repr(back(value)) == repr(value)


def test_like_types_travel_as_the_plain_ones(back):
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    assert list(back(ordered)) == ["b", "a"]
    given = [(1, 2), range(2), bytearray(b"a"), memoryview(b"b"), types.MappingProxyType({"k": 1})]
    assert back(given) == [[1, 2], [0, 1], b"a", b"b", {"k": 1}]
    scalars = [numpy.float32(0.5), numpy.int16(3), numpy.bool_(True), numpy.str_("s")]
    assert repr(back(scalars)) == "[0.5, 3, True, 's']"


def test_values_pass_through_lua(client):
    weights = numpy.arange(6, dtype="f4").reshape(2, 3)
    echoed = client.call("main", "echo", {"w": weights, "n": [1, 2.5, "x"], "empty": []})
    assert echoed["n"] == [1, 2.5, "x"] and echoed["empty"] == []
    assert numpy.array_equal(echoed["w"], weights)
    assert client.call("main", "binary") == b"\xff\0"


class Model:
    pass


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [1, {"b": Model()}]}, r"type test_values.Model .*\(at value\['a'\]\[1\]\['b'\]\)"),
        ([{1}], r"type set cannot be sent.*\(at value\[0\]\)"),
        ({"n": 2**63}, r"64 signed bits.*\(at value\['n'\]\)"),
        (["\ud800"], r"lone surrogate.*\(at value\[0\]\)"),
        ({(1, 2): 3}, r"a list cannot be the key of a map"),
        ([numpy.zeros(2, "i2")], r"numpy.ndarray of int16 cannot be sent.*\(at value\[0\]\)"),
        (numpy.zeros(2, "u4"), "of uint32"),
        (numpy.zeros(2, ">f4"), "of >f4"),
        (numpy.zeros(2, "c8"), "of complex64"),
        (numpy.array([None]), "of object"),
        (numpy.array(["a"]), "of <U1"),
        (numpy.zeros(2, "M8[s]"), "of datetime64"),
        (numpy.datetime64("2020-01-01"), "type numpy.datetime64"),
        (numpy.timedelta64(1, "s"), "type numpy.timedelta64"),
        (numpy.ma.masked_array([1.0], [True]), "masked array"),
    ],
)
def test_what_cannot_travel_is_named_with_its_place(client, value, message):
    with pytest.raises(coord.Invalid, match=message):
        client.store.put("refused", value)
    assert client.store.get("refused") is None


def test_a_value_that_holds_itself_is_past_the_limit(client):
    loop = []
    loop.append(loop)
    with raises(coord.Limit, r"nests at most 128 deep \(at value(\[0\]){8}\.\.\.\)$"):
        client.store.put("refused", loop)


def doubled(leaf, pair):
    for _ in range(60):
        leaf = pair(leaf)
    return leaf


@pytest.mark.parametrize(
    "make",
    [
        lambda: doubled([1], lambda part: [part, part]),
        lambda: doubled(numpy.zeros(1), lambda part: (part, part)),
        lambda: doubled("x" * 1000, lambda part: collections.OrderedDict(a=part, b=part)),
        lambda: [[0] * 100_000] * 100_000,
        lambda: range(2**26 + 1),
        lambda: [range(10**30)],
    ],
)
def test_a_value_with_too_many_items_is_refused_by_every_call(client, name, make):
    queue, buffer = client.queue(name, capacity=1), client.buffer(name + "b", slots=1)
    for call in (
        lambda value: client.store.put("refused", value),
        lambda value: client.call("main", "echo", value),
        lambda value: buffer.put(0, value),
        queue.put,
    ):
        with raises(coord.Limit, r"at most 2\^26 items"):
            call(make())
    assert queue.size() == 0


def test_a_part_that_occurs_often_is_converted_once_and_arrives_each_time(back):
    class Counted(dict):
        conversions = 0

        def items(self):
            Counted.conversions += 1
            return super().items()

    row = [Counted(text="x" * 2000)] * 10
    assert back([row] * 1000 + [list(range(70_000))] * 2)[:1000] == [row] * 1000
    assert Counted.conversions <= 1024


def test_what_python_would_change_is_refused(client):
    if numpy.finfo(numpy.longdouble).nmant > 52:
        with raises(coord.Invalid, "that no float equals"):
            client.store.put("refused", numpy.longdouble(1) / 3)
    client.run.load(
        "keys.lua",
        """return function()
          require("coord").store:put("keys", { [1] = "one", [true] = "true" })
        end""",
    )
    with raises(coord.Invalid, "two keys that a dict cannot tell apart"):
        client.store.get("keys")
    client.store.delete("keys")


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_keep_dtype_and_shape(back, dtype):
    for shape in (), (0,), (2, 0, 3), (5,), (2, 3, 4), (300, 300):
        sent = (numpy.arange(math.prod(shape)) % 101).astype(dtype).reshape(shape)
        received = back(sent)
        assert (type(received), received.dtype, received.shape) == (numpy.ndarray, dtype, shape)
        assert numpy.array_equal(received, sent)


def views(base):
    unaligned = numpy.frombuffer(bytearray(base.nbytes + 1), base.dtype, offset=1)
    unaligned[:] = base.ravel()
    return [base.T, base[::2], base[:, 1], base[::-1, ::-1], base[1:], unaligned]


def test_arrays_that_are_not_contiguous_are_read_and_written_right(back):
    for view in views(numpy.arange(12.0).reshape(4, 3)):
        assert numpy.array_equal(back(view), view)
        wanted = numpy.ascontiguousarray(-view - 1)
        assert back(wanted, into=view) is view
        assert numpy.array_equal(view, wanted)


def test_into_fills_a_dict_and_refuses_what_does_not_fit(back):
    own = {"w": numpy.zeros((2, 2)), "b": [numpy.zeros(1, "i8")]}
    assert back({"b": [numpy.ones(1, "i8")], "w": numpy.eye(2)}, into=own) is own
    assert own["w"][1, 1] == own["b"][0][0] == 1
    with raises(coord.Mismatch, r'f64\[2, 2\] against f64\[3\], at \["w"\]'):
        back({"b": [numpy.zeros(1, "i8")], "w": numpy.zeros(3)}, into=own)
    assert own["b"][0][0] == 1
    with raises(coord.Invalid, r"read-only numpy.ndarray.*\(at into\[0\]\)"):
        back([numpy.zeros(2)], into=[numpy.broadcast_to(0.0, 2)])


def test_what_is_sent_is_a_snapshot_and_what_is_received_is_the_readers_own(client, name):
    buffer, sent = client.buffer(name, slots=1), numpy.ones(100_000)
    put = buffer.put(0, sent, wait=False)
    sent[:] = 2
    put.wait()
    buffer.get(0)[0][:] = 3
    assert buffer.get(0)[0].sum() == 100_000


def test_an_abandoned_future_keeps_the_memory_that_it_will_write(client, name):
    import weakref

    buffer, target = client.buffer(name, slots=2), numpy.zeros(100_000)
    kept = weakref.ref(target)
    buffer.get(0, into=target, wait=False)
    del target
    gc.collect()
    assert kept() is not None
    buffer.put(0, numpy.ones(100_000))
    client.store.get("a round trip")
    assert kept().sum() == 100_000
    buffer.get(1, into=numpy.zeros(1), wait=False)
    assert kept() is None


def test_calls_leak_no_objects(client, name):
    buffer, value = client.buffer(name, slots=1), {"a": [numpy.ones((2, 2)).T, "x" * 20_000]}

    def work():
        for _ in range(200):
            buffer.put(0, value)
            buffer.get(0, wait=False).wait()
            buffer.put(0, value["a"][0])
            buffer.get(0, into=value["a"][0])
            with raises(coord.Invalid):
                buffer.put(0, [[set()]])
            with raises(coord.Timeout):
                client.store.wait("never", timeout=0)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(None), sys.getrefcount(value["a"][0])

    work()
    before, after = work(), work()
    assert all(abs(a - b) < 100 for a, b in zip(before, after, strict=True))


def test_other_buffers_and_dlpack_exporters_are_tensors(back):
    class Exporter:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    assert back(array.array("d", [1, 2])).tolist() == [1, 2]
    assert back(Exporter(numpy.arange(6).reshape(2, 3)[1:])).tolist() == [[3, 4, 5]]
    with raises(coord.Invalid, "Exporter that is not contiguous"):
        back(Exporter(numpy.eye(3)[:, :2]))


def test_coords_own_tensor_computes_and_shares_its_memory():
    x = coord.tensor("f32", [2, 3]).fill(1)
    y = coord.tensor("f32", (2, 3)).copy(x).scale(2).axpy(0.5, numpy.ones((2, 3), "f4"))
    y[-1] = 0
    assert y.clone().scale(2).sum() == 25
    assert (y.sum(), len(y), y.shape, y.dtype, y.device, y[0]) == (
        12.5,
        6,
        (2, 3),
        "f32",
        "cpu",
        2.5,
    )
    numpy.asarray(y)[0, 1] = 7
    assert y[1] == numpy.from_dlpack(y)[0, 1] == 7 and y.to("cpu") is y
    assert list(coord.tensor("u64", 2).fill(2**64 - 1)) == [2**64 - 1] * 2
    with raises(coord.Invalid, "did you mean 'f32'"):
        coord.tensor("fp32", [1])
    with raises(coord.Invalid, "a shape has integers from 0"):
        coord.tensor("f32", [-1])
    with raises(coord.Mismatch):
        x.copy(numpy.ones(6, "f4"))


def test_without_numpy_a_tensor_arrives_as_coords_own(py):
    def body():
        sys.modules["numpy"] = None
        coord.store.put("t", [coord.tensor(dtype, [3]).fill(1.5) for dtype in ("f32", "bf16")])
        return [[type(each).__name__, each.scale(2).sum()] for each in coord.store.get("t")]

    assert py.results(body) == [[["Tensor", 9], ["Tensor", 9]]]
