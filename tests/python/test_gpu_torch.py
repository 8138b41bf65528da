"""PyTorch's CUDA tensors, with a stand-in for PyTorch on the strict test device. The cases in
tests/gpu/python do the same with the real one, on a GPU."""

import os
import signal
import threading
import time

import coord
import pytest
from checks import raises
from harness import BUILD

DEVICE = str(BUILD.resolve() / "lib" / "libstrict_device.so")
STRICT = {"COORD_DEVICE_PLUGIN": DEVICE, "STRICT_DEVICE": DEVICE, "CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.fixture
def run(py):
    def run(body, *words, count=2, gpus=0.25, **env):
        py.run(body, *words, count=count, fields=f"gpus = {gpus}", env=STRICT | env)

    return run


def test_a_blocking_call_is_copied_once_into_pytorchs_own_tensor(run):
    def body():
        torch, size, together = __import__("stand_in_torch").install(), 3 << 20, coord.barrier("b")
        taken = []
        coord.handle("take", lambda x, caller: taken.append(x.summary()))
        together.wait()
        for round in range(1, 5) if coord.self().rank == 0 else ():
            with torch.side_stream():
                torch.delay(0.02)
                coord.call("py/1", "take", torch.full(size, round))
            torch.empty_cache()  # the next may have the same address
        together.wait()
        stats = coord.gpu.stats()
        assert (stats["held"], stats["fallbacks"]) == (0, 0)
        if coord.self().rank:
            assert taken == [("cuda:0", round) for round in range(1, 5)]
            assert (stats["copied"], torch.peak, torch.allocated) == (4 * size, size, 0)
        else:
            assert (stats["copied"], stats["sent"]["ipc"]) == (0, 4 * size)

    run(body)


def test_what_arrives_during_inference_can_be_used_for_training(run):
    def body():
        torch, together = __import__("stand_in_torch").install(), coord.barrier("b")
        coord.handle("take", lambda x, caller: [x.summary()[0], x.inference])
        with torch.inference_mode():
            together.wait()
            if coord.self().rank == 0:
                assert coord.call("py/1", "take", torch.full(3 << 20, 1)) == ["cuda:0", False]
            together.wait()

    run(body)


def test_memory_with_no_handle_and_calls_that_do_not_wait_go_by_a_snapshot(run):
    def body():
        torch, size, together = __import__("stand_in_torch").install(), 3 << 20, coord.barrier("b")
        coord.handle("echo", lambda x, caller: x)
        together.wait()
        if coord.self().rank == 0:
            x = torch.full(size, 1)
            reply = coord.call("py/1", "echo", x, wait=False)
            x.fill_(2)
            assert reply.wait().summary() == ("cuda:0", 1)
            torch.exportable = False
            assert coord.call("py/1", "echo", torch.full(size, 3)).summary() == ("cuda:0", 3)
            everyones = coord.call_all(["py/1"], "echo", x)
            assert everyones[0].value.summary() == ("cuda:0", 2)
            stats = coord.gpu.stats()
            assert (stats["copied"], stats["sent"]["ipc"]) == (6 * size, 3 * size), stats
        together.wait()

    run(body)


def test_a_handler_may_write_the_tensor_of_a_blocking_call(run):
    def body():
        torch, together = __import__("stand_in_torch").install(), coord.barrier("b")
        x = torch.full(3 << 20, 1)
        coord.handle("write", lambda args, caller: x.fill_(2).summary()[1])
        coord.handle("read", lambda given, caller: given.summary()[1])
        together.wait()
        if coord.self().rank == 0:
            coord.store.wait("slow")
            assert coord.call("py/1", "read", x) == 1 and x.summary()[1] == 2
        else:
            torch.delay(0.5)
            coord.store.put("slow", True)
            while not coord.gpu.stats()["copied"]:
                coord.sleep(0.001)
            assert coord.call("py/0", "write") == 2
        together.wait()

    run(body)


def test_a_handler_that_was_due_before_a_blocking_call_may_write_its_tensor(run):
    def body():
        torch, together = __import__("stand_in_torch").install(), coord.barrier("b")
        x = torch.full(3 << 20, 1)
        coord.handle("relay", lambda args, caller: coord.call("py/1", "read", x))
        coord.handle("write", lambda args, caller: x.fill_(2).summary()[1])
        coord.handle("read", lambda given, caller: given.summary()[1])
        together.wait()
        coord.call(f"py/{1 - coord.self().rank}", "read", x)
        together.wait()
        if coord.self().rank == 0:
            open("away", "w").close()
        else:
            while not os.path.exists("away"):
                time.sleep(0.001)
            torch.delay(0.2)
            calls = [coord.call("py/0", method, wait=False) for method in ("relay", "write")]
            open("sent", "w").close()
            assert [call.wait() for call in calls] == [1, 2]
        while not os.path.exists("sent"):  # outside coord, so that both calls come at once
            time.sleep(0.001)
        together.wait()

    run(body)


def test_a_tensor_that_arrives_is_ready_on_any_stream_and_made_for_its_handlers(run, transport):
    def body():
        torch, together = __import__("stand_in_torch").install(), coord.barrier("b")

        def take(x, caller):
            assert x.key[3] == torch.here.stream or x.recorded == [torch.here.stream]
            with torch.side_stream():
                return x.summary()[1]

        coord.handle("take", take)
        together.wait()
        for byte, size in enumerate([100, 2 << 20] * 10) if coord.self().rank == 0 else ():
            assert coord.call("py/1", "take", torch.full(size, byte)) == byte
        with torch.side_stream():
            together.wait()

    run(body, "--transport", transport)


def test_new_tensors_are_written_only_after_the_work_on_their_memory(run):
    def body():
        torch, size, together = __import__("stand_in_torch").install(), 3 << 20, coord.barrier("b")
        coord.handle("make", lambda byte, caller: torch.full(size, byte))
        together.wait()
        if coord.self().rank == 0:
            coord.call("py/1", "make", 1)
            for byte, backlog in (2, 0.05), (3, 0.6):  # longer than a sender is kept waiting
                torch.delay(backlog)
                torch.full(size, 9)
                torch.delay(0)
                assert coord.call("py/1", "make", byte).summary() == ("cuda:0", byte)
            future = coord.call("py/1", "make", 4, wait=False)
            coord.wait([future])
            with torch.side_stream() as stream:
                assert future.wait().recorded == [stream]
        together.wait()

    run(body)


@pytest.mark.parametrize("room", ["once", "cached", "none"])
def test_a_full_gpu_loses_nothing(run, room, transport):
    def body():
        torch, size, together = __import__("stand_in_torch").install(), 12 << 20, coord.barrier("b")
        queue, room = coord.queue("q", capacity=1), os.environ["ROOM"]
        coord.handle("make", lambda byte, caller: torch.full(size, byte))
        together.wait()
        if coord.self().rank:
            queue.put(torch.full(size, 1))
        else:
            if room == "cached":  # each alone is too little
                torch.empty([size * 3 // 4]), coord.tensor("u8", size * 3 // 4, device="cuda")
            torch.leave_free(size * 3 // 2 if room == "once" else 0)
            device = "cpu" if room == "none" else "cuda:0"
            assert queue.get().summary() == (device, 1)
            assert coord.call("py/1", "make", 2).summary() == (device, 2)
            assert coord.call("py/1", "make", 3, wait=False).wait().summary() == (device, 3)
        together.wait()

    run(body, "--transport", transport, ROOM=room)


def test_the_result_of_an_allgather_needs_room_only_once(run):
    def body():
        torch, size = __import__("stand_in_torch").install(), 12 << 20
        x = torch.full(size, 1 + coord.self().rank)
        torch.leave_free(2 * size + size // 2)
        gathered = coord.team().allgather(x)
        assert [each.summary() for each in gathered] == [("cuda:0", 1), ("cuda:0", 2)]

    run(body)


def test_coord_uses_the_memory_that_pytorch_has_cached(run):
    def body():
        torch, size = __import__("stand_in_torch").install(), 12 << 20
        team, x = coord.team(), torch.full(size, 1 + coord.self().rank)
        team.broadcast(torch.full(size, 0))
        torch.empty([2 * size])
        torch.leave_free(0)
        team.allreduce(x)
        assert x.summary() == ("cuda:0", 3) and coord.gpu.stats()["fallbacks"] == 0
        assert coord.tensor("u8", 2 * size, device="cuda").device == "cuda:0"

    run(body)


def test_values_arrive_while_another_thread_captures_a_graph(run):
    def body():
        torch, size, together = __import__("stand_in_torch").install(), 3 << 20, coord.barrier("b")
        queue, x, arrived = coord.queue("q", capacity=2), torch.full(size, 1), []
        coord.handle("make", lambda byte, caller: torch.full(size, byte))
        together.wait()
        if coord.self().rank == 0:
            queue.put(x)
            other = threading.Thread(
                target=lambda: arrived.extend([queue.get(), coord.call("py/1", "make", 2)])
            )
            with torch.capturing():
                other.start()
                other.join()
                for call in queue.put, lambda x: coord.call("py/1", "make", x):
                    with raises(coord.Invalid, "being captured"):
                        call(x)
                arrived.append(coord.call("py/1", "make", 3))
            assert [each.summary() for each in arrived] == [
                ("cuda:0", 1),
                ("cuda:0", 2),
                ("cpu", 3),
            ]
            assert queue.size() == 0
        together.wait()

    run(body)


def test_an_empty_tensor_arrives_on_the_gpu_and_cuda_is_the_current_one(run):
    def body():
        torch, queue = __import__("stand_in_torch").install(), coord.queue("q", capacity=1)
        torch.leave_free(0)
        queue.put(torch.empty([0, 3]))
        assert [(each.device, each.shape) for each in [queue.get()]] == [("cuda:0", (0, 3))]
        torch.leave_free(1 << 20)
        torch.here.device = 1
        assert coord.tensor("u8", 1, device="cuda").device == "cuda:1"
        assert coord.tensor("u8", 1).to("cuda").device == "cuda:1"
        coord.gpu.receive_on("cuda")
        queue.put(torch.full(5, 7))
        assert queue.get().summary() == ("cuda:1", 7)
        torch.cuda.is_initialized = lambda: False  # so the driver says which is current
        assert coord.tensor("u8", 1, device="cuda").device == "cuda:0"
        torch.set_driver_device(1)
        assert coord.tensor("u8", 1, device="cuda").device == "cuda:1"

    run(body, count=1, gpus=2)


@pytest.mark.parametrize("lack", [{"COORD_DEVICE_PLUGIN": "/nowhere"}, {"STRICT_OLD_DRIVER": "1"}])
def test_without_the_plug_in_or_its_driver_pytorch_makes_the_copies(run, lack):
    def body():
        torch, size, rank = __import__("stand_in_torch").install(), 1 << 18, coord.self().rank
        queue, buffer = coord.queue(f"q{rank}", capacity=1), coord.buffer("b", slots=2)
        assert coord.gpu.count() == 0
        coord.handle("echo", lambda x, caller: x)
        buffer.put(rank, x := torch.full(size, 1 + rank))
        assert coord.call(f"py/{1 - rank}", "echo", x).summary() == ("cuda:0", 1 + rank)
        buffer.get(1 - rank, into=x)
        assert x.summary() == ("cuda:0", 2 - rank)
        assert coord.team().allgather(x)[0].summary() == ("cuda:0", 2)
        coord.team().allreduce(x)
        for device in "cpu", "cuda:0":
            coord.gpu.receive_on(device)
            queue.put(x)
            assert queue.get().summary() == (device, 3)
        with raises(coord.NotFound, "cuda:1"):
            coord.gpu.receive_on("cuda:1")

    run(body, **lack)


def test_a_signal_that_comes_while_pytorch_allocates_is_raised(run):
    def body():
        torch, together = __import__("stand_in_torch").install(), coord.barrier("b")
        coord.handle("make", lambda byte, caller: torch.full(3 << 20, byte))
        together.wait()
        if coord.self().rank == 0:
            empty, torch.empty = torch.empty, lambda *_, **__: signal.raise_signal(signal.SIGINT)
            with raises(KeyboardInterrupt):
                coord.call("py/1", "make", 1)
                coord.sleep(30)
            torch.empty = empty
            assert coord.call("py/1", "make", 2).summary() == ("cuda:0", 2)
        together.wait()

    run(body)


def test_a_consumers_stream_may_be_destroyed_with_its_work_pending(run):
    def body():
        torch, size = __import__("stand_in_torch"), 3 << 20
        own, kept = coord.tensor("u8", size, device="cuda").fill(1), torch.empty([size])
        stream = torch.new_stream(0)
        capsule = own.__dlpack__(stream=stream)
        address = torch.described_by(capsule).data
        torch.delay(0.2)
        torch.copy_bytes(0, stream, kept.address, address, size)
        torch.delay(0)
        torch.destroy_stream(stream)
        assert own[0] == 1
        del own, capsule
        assert coord.tensor("u8", size, device="cuda").fill(2)[0] == 2
        assert kept.summary() == ("cuda:0", 1)

    run(body, count=1)


def test_another_librarys_array_has_been_read_when_a_call_returns(run):
    def body():
        torch, size, together = __import__("stand_in_torch"), 3 << 20, coord.barrier("b")

        class Array:
            def __init__(self):
                self.own = torch.full(size, 1)
                self.own.reach()
                torch.delay(0.2)

            def __dlpack__(self, stream):
                return torch.to_dlpack(self.own)

            def __dlpack_device__(self):
                return 2, 0

        coord.handle("make", lambda args, caller: Array())
        coord.handle("sum", lambda x, caller: x.sum())
        together.wait()
        if coord.self().rank == 0:
            assert coord.call("py/1", "make").sum() == size
            summed = coord.call("py/1", "sum", array := Array(), wait=False)
            torch.delay(0)
            torch.set_bytes(0, torch.new_stream(0), array.own.address, size, 2)
            assert summed.wait() == size
        else:
            while not torch.cache:
                coord.sleep(0.001)
                torch.collect()
            torch.delay(0)
            address = next(iter(torch.cache.values()))[0] + torch.LEAD
            torch.set_bytes(0, torch.new_stream(0), address, size, 2)
        together.wait()

    run(body)
