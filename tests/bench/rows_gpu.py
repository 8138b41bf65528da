"""The targets for a GPU. Their programs are in tests/gpu, and run where there is one."""

from contenders import Missing, Row


def elsewhere():
    raise Missing("`make gpu-bench` measures it, on a GPU")


def row(name, title, peer, target):
    return Row(f"gpu-{name}", title, {"coord": elsewhere, peer: elsewhere}, {peer: target})


ROWS = [
    row("direct", "256 MiB between two processes on one GPU", "cudaMemcpy", 1 / 0.9),
    row("staged", "256 MiB from a GPU through host memory", "a pinned copy", 1 / 0.85),
    row("model", "a state_dict of 1,000 GPU tensors", "torch.multiprocessing", 1 / 3),
    row("kernels", "mixing and reduction kernels on a GPU", "the card's copy", 1 / 0.85),
]
