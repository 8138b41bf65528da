"""PyTorch's tensors in queues and buffers, which pass through host memory."""

import coord
import torch
from rig import DEVICE, ON_GPU, SIZE, case, counting, rank, together
from tensors import NO_GROWTH, blank, model, pattern, same, segment_of

WRITER = {"sent_staged": SIZE, "buffered": 0}
READER = {"received_staged": SIZE, "buffered": 0, "held": NO_GROWTH}


@case()
def queues_keep_values_in_order():
    queue = coord.queue("items", capacity=8)
    with counting(WRITER, READER):
        if rank() == 0:
            x = pattern(1)
            queue.put(x)
            x.zero_()
        else:
            x = queue.get()
            same(x, pattern(1))
            assert not ON_GPU or segment_of(x)
    for value in model(2), pattern(3, 400), torch.empty(2, 0, device=DEVICE), pattern(4, SIZE + 4):
        if rank() == 0:
            queue.put(value)
        else:
            same(queue.get(), value)
    if rank() == 0:
        queue.put(pattern(5))
    else:
        coord.gpu.receive_on("cpu")
        same(queue.get(), pattern(5, device="cpu"))
    together()


@case()
def buffers_fill_the_readers_own_tensors():
    buffer, x = coord.buffer("weights", slots=2), blank()
    for seed in range(3):  # later versions may lie in memory that an earlier one had
        with counting(WRITER, READER | {"copied": 0}):
            if rank() == 0:
                buffer.put(0, x.copy_(pattern(seed)))
                x.zero_()
            together()
            if rank() == 1:
                buffer.get(0, into=x)
                same(x, pattern(seed))
    if rank() == 0:
        buffer.put(1, model(7))
    together()
    weights = model(0)
    own = dict(weights)
    buffer.get(1, into=weights)
    same(own, model(7))
    same(buffer.get(1)[0], model(7))
    together()
