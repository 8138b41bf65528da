"""The peer of the row of 1,000 tensors: the same model through a torch.multiprocessing queue.

The receiver copies what it is given, since coord's receiver ends with tensors of its own too.
"""

import contextlib

import torch.multiprocessing
from tensors import synchronize


def receive(models, answers):
    while (model := models.get()) is not None:
        own = [tensor.clone() for tensor in model.values()]
        synchronize()
        del model
        answers.put(len(own))


@contextlib.contextmanager
def receiving_process():
    """Gives a function that sends a model there, and returns once it has been copied."""
    context = torch.multiprocessing.get_context("spawn")
    models, answers = context.Queue(), context.Queue()
    receiver = context.Process(target=receive, args=(models, answers), daemon=True)
    receiver.start()

    def send(model):
        models.put(model)
        assert answers.get(timeout=60) == len(model)

    yield send
    models.put(None)
    receiver.join()
