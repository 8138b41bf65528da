"""CuPy's and JAX's arrays, by DLPack. Without PyTorch, a tensor arrives on a GPU as coord's own."""

import contextlib
import gc

import coord
import numpy
from rig import BY_IPC, DEVICE, ON_GPU, SIZE, case, counting, expect, raises, rank, together

BOTH_WAYS = BY_IPC | {"sent_ipc": SIZE, "received_ipc": SIZE}
PAUSE = """extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


def pattern(seed):
    return (numpy.arange(SIZE // 4) % 8191 + seed).astype("float32")


def same(array, expected):
    on_host = array.get() if hasattr(array, "get") else numpy.asarray(array)
    numpy.testing.assert_array_equal(on_host, expected, strict=True)


def arrived(tensor):
    assert not ON_GPU or (type(tensor), tensor.device) == (coord.Tensor, DEVICE), repr(tensor)
    return tensor


def cupy_and_streams():
    """CuPy, and what makes a new stream. NumPy stands in for it in a rehearsal."""
    if not ON_GPU:
        return numpy, contextlib.nullcontext
    import cupy

    return cupy, lambda: cupy.cuda.Stream(non_blocking=True)


@case(needs=("cupy",))
def cupy_arrays_go_both_ways():
    cupy, new_stream = cupy_and_streams()
    coord.handle("double", lambda x, caller: cupy.from_dlpack(arrived(x)) * 2)
    coord.handle("echo", lambda x, caller: arrived(x))
    with counting(BOTH_WAYS):
        if rank() == 0:
            reply = coord.call("w/1", "double", cupy.asarray(pattern(1)))
            same(cupy.from_dlpack(arrived(reply)), 2 * pattern(1))
    for seed in (10, 20) if rank() == 0 else ():
        with new_stream() as stream:
            x = cupy.asarray(pattern(seed))
            x += 1  # compiles the kernel, which would outlast the pause
            if ON_GPU:
                cupy.RawKernel(PAUSE, "spin")((1,), (1,), (numpy.int64(400_000_000),))
            x += 1
            expect(not ON_GPU or not stream.done, "no work is pending")
            same(cupy.from_dlpack(coord.call("w/1", "echo", x)), pattern(seed + 2))
        empty = arrived(coord.call("w/1", "echo", cupy.empty((0, 3), "float32")))
        assert tuple(empty.shape) == (0, 3)

    x, buffer = cupy.asarray(pattern(2 * rank())), coord.buffer("weights", slots=2)
    coord.gossip("mixing", mode="sync").mix(x)
    same(x, pattern(1))
    buffer.put(rank(), cupy.asarray(pattern(5 + rank())))
    coord.team().allreduce(x)
    same(x, 2 * pattern(1))
    buffer.get(1 - rank(), into=x)
    same(x, pattern(6 - rank()))
    together()


@case(workers=1, needs=("cupy",))
def a_consumers_stream_may_be_destroyed():
    cupy, new_stream = cupy_and_streams()
    queue = coord.queue("items", capacity=1)
    for seed in range(3):
        tensor = coord.tensor("f32", SIZE // 4, device=DEVICE).copy(pattern(seed))
        stream = new_stream()
        with stream:
            view = cupy.from_dlpack(tensor)
            same(view, pattern(seed))
            if ON_GPU:  # NumPy may take the view for read-only
                view += 1
                stream.synchronize()
        del stream, view
        gc.collect()
        queue.put(tensor.scale(2))
        del tensor
        same(cupy.from_dlpack(arrived(queue.get())), 2 * pattern(seed + ON_GPU))


@case(needs=("jax",), env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
def jax_arrays_go_both_ways_and_are_never_written():
    import jax

    jax.config.update("jax_platforms", "cuda" if ON_GPU else "cpu")
    jnp = jax.numpy
    x = jnp.asarray(pattern(0)) + (1 + rank())
    coord.handle("double", lambda x, caller: jnp.from_dlpack(arrived(x)) * 2)
    with counting(BOTH_WAYS):
        if rank() == 0:
            reply = jnp.from_dlpack(arrived(coord.call("w/1", "double", x)))
            assert reply.devices() == x.devices()
            same(reply, 2 * pattern(1))

    buffer, gossip = coord.buffer("weights", slots=2), coord.gossip("mixing", mode="sync")
    buffer.put(rank(), x)
    together()
    same(jnp.from_dlpack(arrived(buffer.get(1 - rank())[0])), pattern(2 - rank()))
    with raises(coord.Invalid):
        buffer.get(1 - rank(), into=x)
    with raises(coord.Invalid):
        gossip.mix(x)
    same(x + 0, pattern(1 + rank()))  # a new array, since JAX keeps the host's copy of an old one
    together()
