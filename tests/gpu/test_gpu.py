"""The runner's cases, on the strict test device and, where there is a GPU, on the real plug-in."""

import functools
from pathlib import Path

import pytest
from harness import BUILD
from runner.attempt import FAILED, Attempt
from runner.catalogue import catalogue
from runner.machine import STRICT, Machine

ASK_FOR_A_GPU = """
    return coord.experiment { groups = { w = { run = function()
      local _, problem = pcall(coord.tensor, "f32", { 2 }, { device = "cuda:0" })
      print(problem, coord.gpu.count(), coord.tensor("f32", { 2 }):fill(2):sum())
    end } } }
"""


machine = functools.cache(Machine)


def cases():
    for strict, device, elsewhere in (True, "test_device", "gpu"), (False, "real_gpu", "strict"):
        for case in catalogue(strict):
            if case.kind == "test" and case.only != elsewhere:
                marks = [pytest.mark.full] * case.long
                yield pytest.param(case, strict, id=f"{case.name}-{device}", marks=marks)


@pytest.mark.parametrize(("case", "strict"), list(cases()))
def test_case(tmp_path, case, strict):
    if reason := machine(strict=strict).obstacle(case):
        pytest.skip(reason)
    attempt = Attempt(case, machine(strict=strict), tmp_path)
    try:
        outcome = attempt.wait()
    finally:
        attempt.kill()
    assert outcome.verdict != FAILED, f"{outcome.reason}\n{outcome.output}"


def test_without_a_driver_the_error_says_what_is_missing_and_all_else_works(coord):
    if Path("/proc/driver/nvidia").exists() or machine(strict=False).cards:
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
