"""Which GPU is meant, and what still works when coord cannot use any."""

import coord
import torch
from rig import case, rank, together
from tensors import blank, model, pattern, same


@case(env={"COORD_DEVICE_PLUGIN": "/nowhere"})
def without_the_plug_in_tensors_go_by_pytorchs_copies():
    assert coord.gpu.count() == 0
    queue, buffer = coord.queue("items", capacity=1), coord.buffer("weights", slots=1)
    own = pattern(1)
    coord.handle("check", lambda x, caller: same(x, own))
    coord.handle("echo", lambda value, caller: value)
    together()
    if rank() == 0:
        coord.call("w/1", "check", own)
        same(coord.call("w/1", "echo", model(2)), model(2))
        same(coord.call("w/1", "echo", pattern(3), wait=False).wait(), pattern(3))
        buffer.put(0, pattern(5))
        queue.put(pattern(4))
    else:
        same(queue.get(), pattern(4))
        buffer.get(0, into=(x := blank()))
        same(x, pattern(5))
    coord.gossip("mixing", mode="sync").mix(x := pattern(2 * rank()))
    same(x, pattern(1))
    coord.team().allreduce(weights := model(2 * rank()), "mean")
    same(weights, model(1))
    together()


@case(workers=1, cards=2, only="gpu")
def cuda_means_the_current_device():
    queue = coord.queue("items", capacity=1)
    for current in 1, 0:
        torch.cuda.set_device(current)
        assert coord.tensor("f32", 4, device="cuda").device == f"cuda:{current}"
        coord.gpu.receive_on("cuda")
        queue.put(pattern(1, device=f"cuda:{1 - current}"))
        same(queue.get(), pattern(1, device=f"cuda:{current}"))
        assert torch.cuda.current_device() == current
