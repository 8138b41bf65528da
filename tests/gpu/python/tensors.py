"""PyTorch tensors whose every element can be checked, and the calls that only CUDA has."""

import contextlib

import torch
from rig import BY_IPC, DEVICE, ON_GPU, SIZE, expect

PERIOD = 8191  # a prime, so that elements from the wrong offset differ
CYCLES_A_SECOND = 2e9
NO_GROWTH = range(-1 << 62, 1)


def pattern(seed, size=SIZE, device=DEVICE):
    """That many bytes of float32, all small whole numbers, so that their sums are exact."""
    steps = torch.arange(size // 4, dtype=torch.int32, device=device)
    return steps.remainder_(PERIOD).float().add_(seed)


def blank(size=SIZE):
    return torch.full((size // 4,), -1.0, device=DEVICE)


def model(seed):
    """Like a `state_dict`: odd sizes, several dtypes, a scalar, a transpose and a host tensor."""
    made = {
        "weight": pattern(seed, 4 * 1031 * 517).view(1031, 517),
        "transposed": pattern(seed, 4 * 300 * 70).view(300, 70).t(),
        "scalar": torch.tensor(float(seed), device=DEVICE),
        "host": pattern(seed, 4 * 9, "cpu"),
    }
    for dtype in torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8:
        made[str(dtype)] = (pattern(0, 4 * 10007) % 31 + seed).to(dtype)
    return made


def same(actual, expected):
    """The tensors, or dicts of them, agree in device, dtype, shape and every element."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), f"the keys are {list(actual)}"
        for key in expected:
            try:
                same(actual[key], expected[key])
            except AssertionError as problem:
                raise AssertionError(f"at {key!r}: {problem}") from None
        return
    assert isinstance(actual, torch.Tensor), f"it is a {type(actual)}"
    found, wanted = ((each.device, each.dtype, each.shape) for each in (actual, expected))
    assert found == wanted, f"it is {found}, not {wanted}"
    if not torch.equal(actual, expected):
        actual, expected = actual.cpu().flatten(), expected.cpu().flatten()
        wrong = (actual != expected).nonzero()[:, 0]
        raise AssertionError(
            f"{len(wrong)} of {len(actual)} elements are wrong, from {wrong[0]} to {wrong[-1]}: "
            f"the first is {actual[wrong[0]]}, not {expected[wrong[0]]}"
        )


def sender(copied, size=SIZE):
    """For `counting`: what the sender of one tensor by CUDA IPC counts."""
    return BY_IPC | {"sent_ipc": size, "copied": copied}


def receiver(size=SIZE):
    return BY_IPC | {"received_ipc": size, "copied": size, "held": NO_GROWTH}


def segment_of(tensor):
    """The segment of PyTorch's allocator in which the tensor lies."""
    for segment in torch.cuda.memory_snapshot():
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]:
            return segment
    raise AssertionError("the tensor is not from PyTorch's allocator")


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def side_stream():
    """Makes a new stream the current one. It is not ordered with the default stream."""
    synchronize()
    return torch.cuda.stream(torch.cuda.Stream()) if ON_GPU else contextlib.nullcontext()


def copy_late(target, source, seconds=0.2):
    """Queues the copy behind a pause on the current stream, so that it is pending on return."""
    if ON_GPU:
        torch.cuda._sleep(int(seconds * CYCLES_A_SECOND))
    target.copy_(source)
    expect(not ON_GPU or not torch.cuda.current_stream().query(), "no work is pending")
    return target
