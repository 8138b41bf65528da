"""PyTorch's tensors as the arguments and results of an actor that shares the GPU."""

import coord
from rig import ON_GPU, SIZE, case, counters, expect
from tensors import model, pattern, same


@coord.remote(cpus=0, gpus=0.125)
class Keeper:
    def keep(self, value):
        self.value = value

    def check(self, seed):
        same(self.value, pattern(seed))

    def give(self):
        return self.value

    def counters(self):
        return counters()


@case(workers=1, needs=("torch", "cloudpickle"))
def an_actor_call_copies_once():
    keeper, x = Keeper(), pattern(1)
    keeper.keep(x)
    x.zero_()
    keeper.check(1)
    if ON_GPU:
        own, its = counters(), keeper.counters()
        expect((own["sent_ipc"], own.get("copied")) == (SIZE, 0), f"the caller has {own}")
        expect((its["received_ipc"], its.get("copied")) == (SIZE, SIZE), f"the actor has {its}")

    future = keeper.keep(x.copy_(pattern(2)), wait=False)
    future.wait()
    keeper.check(2)
    same(keeper.give(), pattern(2))
    keeper.keep(model(3))
    same(keeper.give(), model(3))
    expect(counters()["fallbacks"] == keeper.counters()["fallbacks"] == 0, "a value fell back")
    coord.release(keeper)
