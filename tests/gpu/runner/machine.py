"""What this machine has, and so which cases it must skip."""

import functools
import os
import platform
import shutil
import subprocess

from .places import BUILD, COORD, PACKAGES, PYTHON, TEST_DEVICE

STRICT = {
    "COORD_DEVICE_PLUGIN": str(BUILD / "lib" / "libstrict_device.so"),
    "CUDA_VISIBLE_DEVICES": "0,1",
}
FIND_MODULES = """
import importlib.metadata as metadata, importlib.util as util, platform
print("python", platform.python_version())
owners = metadata.packages_distributions()
for name in "torch", "numpy", "cupy", "jax", "gymnasium", "cloudpickle":
    if util.find_spec(name):
        print(name, metadata.version(owners[name][0]) if name in owners else "unknown")
"""
FIND_CUDA = """
import torch
torch.ones(1, device="cuda").item()
print("CUDA", torch.version.cuda)
"""


class Machine:
    def __init__(self, strict):
        self.strict = strict
        paths = [str(PACKAGES), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | (STRICT if strict else {})
        found, said = self.ask(TEST_DEVICE, "count")
        self.cards, self.absence = (int(said), "") if found else (0, said)
        if strict and not found:
            raise RuntimeError(f"the test device did not load: {said}")
        self.env.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(self.cards))))

    def ask(self, *words):
        """Whether the command succeeded; and what it printed, or else the last line of that."""
        try:
            done = subprocess.run(words, env=self.env, capture_output=True, text=True, timeout=120)
        except (OSError, subprocess.TimeoutExpired) as problem:
            return False, str(problem)
        if done.returncode == 0:
            return True, done.stdout.strip()
        lines = (done.stdout + done.stderr).strip().splitlines()
        return False, lines[-1] if lines else f"status {done.returncode}"

    @functools.cached_property
    def modules(self):
        """The version of each module that the cases' Python has."""
        found, said = self.ask(PYTHON, "-c", FIND_MODULES)
        if not found:
            raise RuntimeError(f"{PYTHON} did not list its modules: {said}")
        return dict(map(str.split, said.splitlines()))

    @functools.cached_property
    def torch_cuda(self):
        return self.ask(PYTHON, "-c", FIND_CUDA)

    def obstacle(self, case):
        """Why the case cannot run here, or None."""
        if not self.cards:
            return self.absence
        if case.only == ("gpu" if self.strict else "strict"):
            return "it needs a real GPU" if self.strict else "it steers the test device"
        if case.cards > self.cards:
            return f"it needs {case.cards} GPUs"
        if not shutil.which(case.words[0]):
            return f"it needs {os.path.basename(case.words[0])}"
        for module in case.needs:
            stood_in_for = self.strict and module == "cupy"  # by NumPy
            if ("numpy" if stood_in_for else module) not in self.modules:
                return f"it needs {module}, which {PYTHON} does not have"
        if "torch" in case.needs and not self.strict and not self.torch_cuda[0]:
            return f"PyTorch cannot use the GPU: {self.torch_cuda[1]}"
        return None

    def describe(self):
        versions = ", ".join(map(" ".join, self.modules.items()))
        if self.strict:
            gpus = "none is used. This is the test device, and Python's cases rehearse on the CPU."
        elif self.cards:
            query = "--query-gpu=name,memory.total,memory.used,driver_version"
            gpus = self.ask("nvidia-smi", query, "--format=csv")[1].replace("\n", "\n          ")
            versions += f"; PyTorch has {self.torch_cuda[1]}" if "torch" in self.modules else ""
        else:
            gpus = f"none: {self.absence}"
        return [
            f"GPU:      {gpus}",
            f"system:   {platform.platform()}, {len(os.sched_getaffinity(0))} cores",
            f"program:  {self.ask(COORD, '--version')[1]}",
            f"plug-in:  {self.env.get('COORD_DEVICE_PLUGIN', 'the one beside the program')}",
            f"packages: {versions}",
        ]
