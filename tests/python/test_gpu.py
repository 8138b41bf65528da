"""Tensors on the strict test device, through DLPack."""

import coord
from checks import raises
from harness import BUILD

STRICT = {
    "COORD_DEVICE_PLUGIN": str(BUILD.resolve() / "lib" / "libstrict_device.so"),
    "CUDA_VISIBLE_DEVICES": "0",
}
FINISH = 'main = function(run) run:finish(run:wait("py/0")[1].result) end'


def test_another_librarys_gpu_memory_is_sent_and_written_in_place(py):
    def body():
        class Foreign:
            """It shows its memory by DLPack alone."""

            def __init__(self, value):
                self.own = coord.tensor("f32", [1 << 16], device="cuda:0").fill(value)
                self.streams = []

            def __dlpack__(self, stream=None):
                self.streams.append(stream)
                return self.own.__dlpack__(stream=stream)

            def __dlpack_device__(self):
                return self.own.__dlpack_device__()

            def mean(self):
                return self.own.sum() / len(self.own)

        rank = coord.self().rank
        x = Foreign(4 * rank)
        coord.gossip("g", mode="sync").mix({"x": x})
        assert x.mean() == 2 and x.streams == [1]
        coord.team("py").allreduce(x)
        assert x.mean() == 4
        coord.handle("double", lambda tensor, caller: tensor.scale(2))
        if rank:
            return coord.serve()
        before = coord.gpu.stats()["sent"]["ipc"]
        doubled = coord.call("py/1", "double", x)
        assert (doubled.device, doubled[0]) == ("cuda:0", 8)
        by_ipc = coord.gpu.stats()["sent"]["ipc"] - before
        with raises(BufferError, "use DLPack"):
            memoryview(doubled)
        buffer = coord.buffer("b", slots=1)
        buffer.put(0, Foreign(7))
        assert buffer.get(0, into=x)[0].mean() == 7
        assert coord.gpu.free_memory("cuda:0") > 0 and x.own.clone().device == "cuda:0"
        coord.gpu.receive_on("cpu")
        return [coord.gpu.count(), by_ipc, float(buffer.get(0)[0].mean())]

    run = py.run(body, count=2, fields="gpus = 0.5", rest=FINISH, env=STRICT)
    assert run.result == [1, 4 << 16, 7]


def test_dlpack_1_is_spoken_both_ways(py):
    def body():
        import ctypes

        def flags_of(capsule):
            get = ctypes.pythonapi.PyCapsule_GetPointer
            get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
            words = (ctypes.c_uint64 * 4).from_address(get(capsule, b"dltensor_versioned"))
            assert words[0] == 1  # version 1.0
            return words

        class Exporter:
            def __init__(self, tensor, flags=0, **options):
                self.tensor, self.flags, self.options = tensor, flags, options

            def __dlpack__(self, stream=None, max_version=None):
                capsule = self.tensor.__dlpack__(max_version=max_version, **self.options)
                flags_of(capsule)[3] |= self.flags
                return capsule

            def __dlpack_device__(self):
                return self.options.get("dl_device") or self.tensor.__dlpack_device__()

        x, buffer = coord.tensor("i32", 4, device="cuda").fill(3), coord.buffer("b", slots=1)
        assert '"dltensor"' in repr(x.__dlpack__(max_version=(0, 8)))
        assert flags_of(shared := x.__dlpack__(max_version=(1, 1), copy=False))[3] == 0
        assert flags_of(shared := x.__dlpack__(max_version=(2, 0), copy=True))[3] == 2
        del shared
        for wanted in {"dl_device": (1, 0), "copy": False}, {"dl_device": (8, 0)}:
            with raises(BufferError):
                x.__dlpack__(**wanted)
        with raises(TypeError, "tuple of two"):
            x.__dlpack__(max_version=1)
        buffer.put(0, Exporter(x, dl_device=(1, 0)))
        assert buffer.get(0)[0].tolist() == [3] * 4
        buffer.put(0, Exporter(x.clone().fill(4), flags=1))
        immutable = type("Array", (Exporter,), {"__module__": "jaxlib._jax"})
        for refused in Exporter(x, flags=1), Exporter(x, copy=True), immutable(x):
            with raises(coord.Invalid, "read-only"):
                buffer.get(0, into=refused)
        assert x.sum() == 12 and buffer.get(0, into=Exporter(x)) and x.sum() == 16
        buffer.put(0, Exporter(coord.tensor("f32", [0, 2], device="cuda")))
        assert repr(buffer.get(0)[0]) == "<coord.Tensor f32(0, 2) on cuda:0>"

    py.run(body, fields="gpus = 1", env=STRICT)


def test_a_received_tensor_is_handed_to_another_library_with_no_copy(py):
    def body():
        size, together = 3 << 20, coord.barrier("b")
        coord.handle("make", lambda args, caller: coord.tensor("u8", size, device="cuda"))
        together.wait()
        if coord.self().rank == 0:
            capsule = coord.call("py/1", "make").__dlpack__()
            assert capsule and coord.gpu.stats()["copied"] == coord.gpu.stats()["held"] == size
        together.wait()

    py.run(body, count=2, fields="gpus = 0.5", env=STRICT)
