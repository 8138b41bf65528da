"""Python workers are traced by the engine, like any other."""

import coord
from traces import slices


def test_a_python_workers_waits_and_transfers_are_in_the_timeline(py, transport):
    def body():
        queue = coord.queue("q", capacity=1)
        if coord.self().rank == 0:
            queue.put(bytes(100_000))
        else:
            queue.get()
        for _ in range(10):
            coord.barrier("b").wait()

    run = py.run(body, "--trace", "--transport", transport, count=2)
    moved = [
        (c["worker"], c["args"]["bytes"])
        for v in ("put", "get")
        for c in slices(run, f"queue.{v} q")
    ]
    assert moved == [("py/0", 100_000), ("py/1", 100_000)]
    assert len(slices(run, "barrier.wait b")) == 20
