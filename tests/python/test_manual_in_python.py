"""The manual's Python runs, and its walkthroughs go as they say."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import ROOT, until
from launching import ENV
from manual import WALKTHROUGHS, assert_prints, blocks_of, each_block

# What the pieces take for granted. A piece runs in actor/0; its lines for a server run in those.
GRANTED = """
import asyncio, sys, types, coord, numpy
if coord.self().group == "server":
    coord.handle("load", lambda args, caller: 1)
    p = coord.params("weights", servers="server", width=2)
    {for_a_server}
    sys.exit(coord.serve())
if coord.self().rank > 0:
    sys.exit()
state = {{"w": numpy.ones(2, "float32")}}
model = types.SimpleNamespace(state_dict=lambda: state)
barrier, gossip, weights = coord.barrier("b"), coord.gossip("g"), coord.buffer("m", slots=1)
def train(model):
    coord.store.put("trained", True)
"""
SCAFFOLD = """
    local cmd = {{ "{python}", "piece.py" }}
    return coord.experiment {{
      groups = {{
        actor = {{ cmd = cmd, managed = {managed}, config = {{ capacity = 4 }} }},
        server = {{ count = 2, daemon = true, cmd = cmd }},
      }},
      main = function(run) {main} end,
    }}
"""
# How to see that a piece which lasts until it is stopped does its work.
ENDLESS = {
    "coord.serve()": 'assert(coord.call("actor/0", "square", { x = 3 }) == 9)',
    "coord.Managed": 'coord.queue("jobs"):get()',
    "coord.stopping()": 'coord.store:wait("trained")',
}


def run_piece(coord, code):
    lines = code.splitlines()
    for_a_server = "".join(line for line in lines if line.endswith("# on a server"))
    rest = "\n".join(line for line in lines if line != for_a_server)
    ending = "\nasyncio.run(main())" * ("async def main" in code)
    coord.write(GRANTED.format(for_a_server=for_a_server) + rest + ending, "piece.py")
    main = "".join(f'{act} run:stop("actor")' for sign, act in ENDLESS.items() if sign in code)
    managed = str("coord.Managed" in code).lower()
    script = SCAFFOLD.format(python=sys.executable, managed=managed, main=main)
    return coord.run(script, env=ENV, run_dir=coord.folder / "runs" / "demo")


def run_program(coord, code, workers):
    return coord.command(
        "exec", "-n", workers, "--", sys.executable, coord.write(code, "p.py"), env=ENV
    )


def run_on_a_pool(coord, block):
    """The first program gets a test's pool in place of its own, and lends the rest its class."""
    first = next(b.code for b in blocks_of(ROOT / "docs" / "pool.md") if b.language == "python")
    classes, use = first.split('coord.connect("head:7000", "token")\n')
    body = f"with coord.testing.Pool():\n{textwrap.indent(use, '    ')}"
    source = f"import coord.testing\n{classes}{body if block.code == first else block.code}"
    words = [sys.executable, coord.write(source, "p.py")]
    done = subprocess.run(words, env=os.environ | ENV, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert_prints(block, done)


def query_a_service(coord, block):
    script = ROOT / "examples" / "serving" / "serve.lua"
    service = coord.start(script, "queries=0", run_dir=coord.folder / "runs" / "demo")
    until(lambda: (service.run_dir / "run.json").exists() and "balancer/0" in started(service))
    words = [sys.executable, coord.write(block.code, "p.py")]
    printed = subprocess.check_output(words, cwd=coord.folder, env=os.environ | ENV, timeout=120)
    assert printed.split()[0] in (b"on_time", b"late", b"dropped")


def started(run):
    return (run.run_dir / "events.jsonl").read_text()


@each_block("python")
def test_python(coord, block):
    if re.search(r"^(import|from) torch", block.code, re.MULTILINE):
        compile(block.code, repr(block), "exec")
    elif block.page == "pool":
        run_on_a_pool(coord, block)
    elif block.page == "serving":
        query_a_service(coord, block)
    elif block.page == "moving":
        workers = 3 if "import coord" in block.code else 1
        assert run_program(coord, block.code, workers).stdout.split()[-1] == "4950"
    elif block.code.startswith("import "):
        assert_prints(block, run_program(coord, block.code, 4))
    else:
        assert "Traceback" not in run_piece(coord, block.code).stderr


def save_files(coord, page):
    """Saves each block of code under the name that its first line gives. Returns all the blocks."""
    blocks = list(blocks_of(ROOT / "docs" / f"{page}.md"))
    for block in blocks:
        if block.language in ("lua", "python"):
            coord.write(block.code, block.code.split()[1])
    return blocks


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_a_walkthroughs_commands_print_what_it_shows(coord, page):
    env = ENV | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    sessions = [block for block in save_files(coord, page) if block.language == "console"]
    assert sessions
    for block in sessions:
        command, *shown = block.code.splitlines()
        _, program, *words = shlex.split(command)
        if program == "coord":
            printed = coord.command(*words, env=env).stdout
        else:
            printed = subprocess.check_output(
                [program, *words], cwd=coord.folder, env=os.environ | env, text=True, timeout=120
            )
        assert sorted(printed.splitlines()) == shown, block


def test_the_tutorials_hang_is_explained_as_shown(coord):
    blocks = save_files(coord, "tutorial")
    (shown,) = [block.code.split("\n", 1)[1] for block in blocks if "$ coord why" in block.code]

    def plain(text):
        return re.sub(r"[\d.]+ s |\(host .*\)", "", text)

    run = coord.start(Path("stuck.lua"))
    until(lambda: plain(coord.spawn("why", "--run-dir", run.run_dir).wait().stdout) == plain(shown))
