"""Values move while a CUDA graph is being captured, in PyTorch's default mode, the global one.

During a capture these cases make no CUDA call of their own on other threads, so whatever breaks
it was done by coord.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import coord
import torch
from rig import ON_GPU, case, raises, rank, together
from tensors import blank, pattern, same


@contextlib.contextmanager
def capturing():
    """The block runs in the middle of a capture, whose graph must then replay right."""
    x, y = pattern(0), blank()
    torch.mul(x, 2, out=y).add_(1)  # loads the kernels
    graph = torch.cuda.CUDAGraph() if ON_GPU else None
    with torch.cuda.graph(graph) if graph else contextlib.nullcontext():
        torch.mul(x, 2, out=y)
        yield
        y.add_(1)
    for seed in (1, 2) if graph else (0,):
        x.copy_(pattern(seed))
        if graph:
            graph.replay()
        same(y, 2 * pattern(seed) + 1)


def during_a_capture(traffic):
    with ThreadPoolExecutor(1) as other, capturing():
        return other.submit(traffic).result()


@case()
def other_threads_send_and_fill_tensors():
    team, buffer = coord.team(), coord.buffer("weights", slots=2)
    own, received, fetched, summed = pattern(rank()), blank(), blank(), pattern(rank())

    def traffic():
        team.send(1 - rank(), own)
        team.recv(1 - rank(), received)
        buffer.put(rank(), own)
        team.allreduce(summed)
        buffer.get(1 - rank(), into=fetched)

    during_a_capture(traffic) if rank() == 0 else traffic()
    same(received, pattern(1 - rank()))
    same(fetched, pattern(1 - rank()))
    same(summed, pattern(0) + pattern(1))
    together()


@case()
def other_threads_receive_new_tensors():
    """A capture begins by emptying PyTorch's cache, so each arrival needs the driver's memory."""
    queue, own, kept = coord.queue("items", capacity=1), pattern(rank()), []
    coord.handle("keep", lambda x, caller: kept.append(x))
    coord.handle("echo", lambda x, caller: x)

    def traffic():
        together()
        arrived = coord.call("w/1", "echo", own), queue.get()
        together()
        return arrived

    if rank() == 0:
        reply, item = during_a_capture(traffic)
        same(reply, pattern(0))
        same(item, pattern(1))
        same(*kept, pattern(1))
    else:
        together()
        coord.call("w/0", "keep", own)
        queue.put(own)
        together()
    together()


@case(workers=1, only="gpu")
def a_tensor_of_a_capturing_stream_is_refused():
    queue, buffer, x = coord.queue("items", capacity=1), coord.buffer("b", slots=1), pattern(1)
    buffer.put(0, pattern(2))
    coord.handle("echo", lambda x, caller: x)
    with capturing():
        with raises(coord.Invalid):
            queue.put(x)
        with raises(coord.Invalid):
            buffer.get(0, into=x)
        with raises(coord.Invalid):
            coord.call("w/0", "echo", x)
    assert queue.size() == 0
    queue.put(x)
    same(queue.get(), pattern(1))
