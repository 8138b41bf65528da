"""The GPU tests, on the strict test device and, where there is a GPU, on the real plug-in."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, COORD, program

HERE = Path(__file__).resolve().parent
STRICT = {
    "COORD_DEVICE_PLUGIN": str(BUILD.resolve() / "lib" / "libstrict_device.so"),
    "CUDA_VISIBLE_DEVICES": "0,1",
}
ASK_FOR_A_GPU = """
    return coord.experiment { groups = { w = { run = function()
      local _, problem = pcall(coord.tensor, "f32", { 2 }, { device = "cuda:0" })
      print(problem, coord.gpu.count(), coord.tensor("f32", { 2 }):fill(2):sum())
    end } } }
"""


def output_of(*words, env=None):
    env = os.environ | (env or {})
    return subprocess.run(words, env=env, capture_output=True, text=True, timeout=600)


@functools.cache
def real_cards():
    """How many GPUs there are, and if none, why."""
    found = output_of(program("test_device"), "count")
    return (0, found.stdout.strip()) if found.returncode else (int(found.stdout), "")


def environment(device, cards=1):
    if device == "test_device":
        return STRICT
    found, absence = real_cards()
    if found < cards:
        pytest.skip(absence or f"it needs {cards} GPUs")
    every = ",".join(map(str, range(found)))
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", every)}


def cases():
    with tempfile.TemporaryDirectory() as folder:
        listing = output_of(COORD, "run", HERE / "suite.lua", "--run-dir", folder)
    assert listing.returncode == 0 and listing.stdout, listing.stderr
    for name, cards, *needs in map(str.split, listing.stdout.splitlines()):
        for device in ["test_device"] + ["real_gpu"] * ("strict" not in needs):
            for transport in ["auto"] * ("tls" not in needs) + ["tls"] * ("ipc" not in needs):
                marks = [pytest.mark.full] * ("long" in needs)
                label = f"{name}-{device}-{transport}"
                yield pytest.param(name, int(cards), device, transport, id=label, marks=marks)


@pytest.mark.parametrize(("name", "cards", "device", "link"), list(cases()))
def test_case(coord, name, cards, device, link):
    words = [f"case={name}", f"transport={link}", "--transport", link]
    coord.run(HERE / "suite.lua", *words, env=environment(device, cards))


@pytest.mark.parametrize("device", ["test_device", "real_gpu"])
def test_kernels_streams_and_staging(device):
    done = output_of(program("test_device"), env=environment(device))
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_benchmarks_run_on_the_test_device():
    done = output_of(HERE / "run", "bench", "strict", env={"COORD_BUILD": str(BUILD.resolve())})
    assert done.returncode == 0 and done.stdout.count("of its rate") == 5, done.stdout + done.stderr


def test_without_a_driver_the_error_says_what_is_missing_and_all_else_works(coord):
    if Path("/proc/driver/nvidia").exists() or real_cards()[0]:
        pytest.skip("this machine has a driver")
    built = (BUILD / "lib" / "libcoord_cuda.so").exists()
    missing = "no NVIDIA driver was found" if built else "libcoord_cuda.so is not installed"
    output = coord.run(ASK_FOR_A_GPU).stdout
    assert f'not_found: there is no device "cuda:0": {missing}' in output
    assert output.endswith("\t0\t4.0\n")


@pytest.mark.parametrize(
    ("plugin", "text"),
    [
        (STRICT["COORD_DEVICE_PLUGIN"], "give its group `gpus`"),
        ("/nowhere/plugin.so", "could not be loaded: /nowhere/plugin.so"),
        ("libm.so.6", "is no device plug-in"),
    ],
    ids=["no_gpus_reserved", "no_file", "another_library"],
)
def test_a_gpu_that_cannot_be_had_is_explained(coord, plugin, text):
    assert text in coord.run(ASK_FOR_A_GPU, env={"COORD_DEVICE_PLUGIN": plugin}).stdout
