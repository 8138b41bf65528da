"""The peer of the row of 1,000 tensors: the same model through a torch.multiprocessing queue.

The receiver copies what it is given, since coord's receiver ends with tensors of its own too.
"""

import statistics
import sys
import time

import torch
import torch.multiprocessing

TENSORS, WARM_UPS, ROUNDS = 1000, 2, 11


def receive(models, answers):
    while (model := models.get()) is not None:
        own = [tensor.clone() for tensor in model.values()]
        torch.cuda.synchronize()
        del model
        answers.put(len(own))


def main():
    count = (int(sys.argv[1]) << 20) // 4 // TENSORS
    model = {f"layer{i}": torch.zeros(count, device="cuda") for i in range(TENSORS)}
    context = torch.multiprocessing.get_context("spawn")
    models, answers, times = context.Queue(), context.Queue(), []
    receiver = context.Process(target=receive, args=(models, answers), daemon=True)
    receiver.start()
    for _ in range(WARM_UPS + ROUNDS):
        start = time.monotonic()
        models.put(model)
        assert answers.get(timeout=120) == TENSORS
        times.append(time.monotonic() - start)
    models.put(None)
    receiver.join()
    median = statistics.median(times[WARM_UPS:]) * 1e3
    print(f"1,000 tensors by torch.multiprocessing: {median:.3f} ms; coord's target is a third")


if __name__ == "__main__":
    main()
