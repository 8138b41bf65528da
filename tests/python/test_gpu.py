"""Tensors on GPUs: on the strict test device through DLPack, and PyTorch's own on a real one."""

import subprocess

import coord
import pytest
from checks import raises
from harness import BUILD, TORCH_PYTHON, needs_torch, program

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


@needs_torch
def test_a_tensor_from_expandable_segments_arrives_right_and_its_path_shows(py):
    if subprocess.run([program("test_device"), "count"], capture_output=True).returncode:
        pytest.skip("it needs a GPU")
    if subprocess.run([TORCH_PYTHON, "-c", "import torch; torch.ones(1).cuda()"]).returncode:
        pytest.skip("it needs a PyTorch with CUDA")

    def body():
        import torch

        coord.handle("negate", lambda tensor, caller: -tensor)
        if coord.self().rank:
            return coord.serve()
        with torch.cuda.stream(torch.cuda.Stream()):
            base = torch.zeros(1 << 24, device="cuda")
            for _ in range(200):  # still under way when the call is made
                base += 1
            negated = coord.call("py/1", "negate", base[1 << 20 :])
            assert negated.is_cuda and torch.equal(negated, -base[1 << 20 :])
            assert negated[0] == -200
        assert any(each["is_expandable"] for each in torch.cuda.memory_snapshot())
        return coord.gpu.stats()

    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    run = py.run(body, count=2, fields="gpus = 0.5", rest=FINISH, python=TORCH_PYTHON, env=env)
    assert run.result["sent"]["ipc"] == 60 << 20 and run.result["fallbacks"] == 0
