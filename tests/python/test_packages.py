"""The forms in which pip installs coord. They fetch the build's requirements from the index."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT, TORCH_PYTHON, needs_torch

ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
if shutil.which("ccache"):
    ENV |= {"CMAKE_C_COMPILER_LAUNCHER": "ccache", "CCACHE_NOHASHDIR": "1"}

WORKER = """
import coord, sqlite3, ssl, sys
assert coord.__file__.startswith(sys.prefix)
coord.barrier("b").wait()
coord.result(coord.self().rank)
"""

ACTOR = """
import coord
with coord.testing.Pool():
    print(coord.remote(list)([1, 2, 3]).pop())
"""


def run(*words, cwd):
    words = [str(word) for word in words]
    done = subprocess.run(words, cwd=cwd, env=ENV, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def pip(environment, *words):
    """The system's pip, since giving each environment its own takes seconds."""
    python = environment / "bin" / "python"
    return run(sys.executable, "-m", "pip", "--python", python, *words, cwd=environment)


def fresh_environment(folder, python=sys.executable, *flags):
    run(python, "-m", "venv", "--without-pip", *flags, folder / "venv", cwd=folder)
    return folder / "venv"


def check_installed(environment):
    """Runs the GALA example, and Python workers, from outside the checkout."""
    folder, command = environment.parent, environment / "bin" / "coord"
    shutil.copytree(ROOT / "examples" / "gala", folder / "gala")
    output = run(command, "run", "gala/experiment.lua", cwd=folder)
    assert float(re.search(r"mean return (\S+)", output)[1]) >= 475
    python = environment / "bin" / "python"
    (folder / "worker.py").write_text(WORKER)
    (folder / "ranks.lua").write_text(f"""
        return require("coord").experiment {{
          groups = {{ py = {{ count = 2, cmd = {{ "{python}", "worker.py" }} }} }},
          main = function(run) print("last rank", run:wait("py")[2].result) end,
        }}
    """)
    assert run(command, "run", "ranks.lua", "--transport", "tls", cwd=folder) == "last rank\t1\n"
    assert run(python, "-c", ACTOR, cwd=folder) == "3\n"
    version = run(python, "-c", "import coord; print(coord.version)", cwd=folder).strip()
    recorded = "import importlib.metadata as m; print(m.version('coord'))"
    assert run(python, "-c", recorded, cwd=folder).strip() == version


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(fresh_environment(folder), "wheel", "--wheel-dir", folder, ROOT)
    return next(folder.glob("coord-*-abi3-*.whl"))


def test_a_wheel_carries_its_libraries_and_runs(wheel, tmp_path):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"coord/py.typed", "coord/_core.pyi"} <= names
    assert {"coord/licences/libssl3.txt", "coord/licences/lua-argparse.txt"} <= names
    environment = fresh_environment(tmp_path)
    pip(environment, "install", "--no-index", "--find-links", wheel.parent, wheel)
    package = next(environment.glob("lib/*/site-packages/coord"))
    for binary in package / "bin" / "coord", package / "_core.abi3.so":
        loaded = re.findall(r"(\S+) => (\S+)", run("ldd", binary, cwd=tmp_path))
        outside = {name for name, path in loaded if not path.startswith(str(package))}
        assert outside <= {"libc.so.6", "libm.so.6"} and len(loaded) > 4
    check_installed(environment)


@pytest.mark.full
def test_pip_installs_the_checkout(tmp_path):
    environment = fresh_environment(tmp_path)
    pip(environment, "install", ROOT)
    check_installed(environment)


@pytest.mark.full
def test_pip_installs_the_last_commit_through_git(tmp_path):
    environment = fresh_environment(tmp_path)
    pip(environment, "install", f"git+{ROOT.as_uri()}")
    check_installed(environment)


@needs_torch
@pytest.mark.full
def test_the_same_wheel_runs_the_pytorch_example_under_another_python(wheel, tmp_path):
    environment = fresh_environment(tmp_path, TORCH_PYTHON, "--system-site-packages")
    install = "-m", "pip", "install", "--no-index", "--find-links", wheel.parent, wheel
    run(environment / "bin" / "python", *install, cwd=tmp_path)
    check_installed(environment)
    shutil.copytree(ROOT / "examples" / "gala_torch", tmp_path / "gala_torch")
    words = "run", "gala_torch/experiment.lua", f"python={environment / 'bin' / 'python'}"
    output = run(environment / "bin" / "coord", *words, cwd=tmp_path)
    assert float(re.search(r"mean return (\S+)", output)[1]) >= 475
