"""Every case, as a command to start in an empty folder, with the most telling ones first."""

import ast
import itertools
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field

from .places import BUILD, COORD, EXAMPLES, HERE, PYTHON, TEST_DEVICE

RUN_DIR = "run"
PYTHON_MODULES = (
    "speeds calls teams published streams graphs actors deaths nccl_job foreign devices memory gala"
).split()


@dataclass
class Case:
    name: str
    words: list
    env: dict = field(default_factory=dict)
    kind: str = "test"  # or "bench"
    limit: float = 45  # seconds
    alone: bool = False  # nothing else may use the GPU meanwhile
    cards: int = 1
    needs: tuple = ()  # Python modules
    only: str = ""  # "gpu" or "strict", if it cannot run on both
    long: bool = False  # `make test` leaves it to `make test-full`
    python: bool = False


def coord_run(script, **arguments):
    words = [f"{name}={value}" for name, value in arguments.items()]
    return [COORD, "run", HERE / script, *words, "--run-dir", RUN_DIR]


def lua_cases():
    with tempfile.TemporaryDirectory() as folder:
        listing = subprocess.run(
            coord_run("suite.lua"), cwd=folder, capture_output=True, text=True, timeout=60
        )
    if listing.returncode or not listing.stdout.strip():
        raise RuntimeError(f"suite.lua did not list its cases: {listing.stderr}")
    for transport, unfit in ("auto", "tls"), ("tls", "ipc"):
        for name, cards, *marks in map(str.split, listing.stdout.splitlines()):
            if unfit not in marks:
                words = coord_run("suite.lua", case=name, transport=transport)
                yield Case(
                    f"lua/{name}/{transport}",
                    [*words, "--transport", transport],
                    alone="alone" in marks,
                    cards=int(cards),
                    only="strict" if "strict" in marks else "",
                    long="long" in marks,
                )


def declarations(module):
    """Each function with `@case(...)`, and those options. Importing it would need PyTorch."""
    for node in ast.parse((HERE / "python" / f"{module}.py").read_text()).body:
        for call in getattr(node, "decorator_list", []):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "case":
                yield node.name, {each.arg: ast.literal_eval(each.value) for each in call.keywords}


def python_case(module, name, strict, workers=2, killed=False, env=None, **options):
    options = {"needs": ("torch",), "limit": 60} | options
    if workers:
        words = coord_run(
            "python/workers.lua",
            python=PYTHON,
            module=module,
            case=name,
            count=workers,
            gpus=options.get("cards", 0.125),
            killed=str(killed).lower(),
        )
    else:
        words = [PYTHON, HERE / "python" / "worker.py", module, name]
    common = {
        "COORD_CASE_DEVICE": "cpu" if strict else "cuda:0",
        "COORD_CASE_EXAMPLES": str(EXAMPLES),
        "OMP_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False",
    }
    name = f"python/{module}/{name}"
    return Case(name, words, common | (env or {}), long=True, python=True, **options)


def python_cases(strict):
    others = sorted({path.stem for path in HERE.glob("python/*.py")} - set(PYTHON_MODULES))
    for module in PYTHON_MODULES + others:
        for name, options in declarations(module):
            yield python_case(module, name, strict, **options)


def sanitized(tool):
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or os.path.join(toolkit, "compute-sanitizer")
    words = [program, "--tool", tool, "--error-exitcode", "1"]
    # The tests fork, and make calls that are meant to fail.
    words += ["--target-processes", "application-only", "--report-api-errors", "no"]
    return Case(f"kernels/{tool}", [*words, TEST_DEVICE], limit=90, only="gpu", long=True)


def catalogue(strict):
    """Cases that run alone come together, since each change to them waits for all others to end."""
    program, sizes = BUILD / "bin" / "bench_gpu", (2, 10) if strict else (256, 1024)
    bench, large = (coord_run("bench.lua", program=program, mebibytes=size) for size in sizes)
    # In turns, so that a fault that makes one language's cases hang leaves time for the other's.
    turns = itertools.zip_longest(python_cases(strict), lua_cases())
    rest = [case for turn in turns for case in turn if case]
    tests = [case for case in rest if case.kind == "test"]
    return [
        Case("kernels/plain", [TEST_DEVICE]),
        Case("c/speeds", bench, kind="bench", alone=True),
        *(case for case in rest if case.kind == "bench"),
        Case("c/speeds_large", large, kind="bench", alone=True),
        sanitized("memcheck"),
        sanitized("racecheck"),
        *(case for case in tests if not case.alone and not case.name.endswith("/tls")),
        *(case for case in tests if case.alone),
        *(case for case in tests if not case.alone and case.name.endswith("/tls")),
    ]
