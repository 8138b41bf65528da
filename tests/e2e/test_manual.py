"""The manual's Lua and C run or compile."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, ROOT
from manual import assert_prints, each_block

HERE = Path(__file__).parent / "manual"
SERVING = ROOT / "examples" / "serving"
CALLS = {
    "host": 'assert(#fn({ name = "a" }, { "coord", "agent" }) > 2)',
    "requests": 'local one = { class = "Evaluator", fits = true } assert(fn { one } == one)',
}
STAND_IN_GPU = {"COORD_DEVICE_PLUGIN": str(BUILD / "lib" / "libstrict_device.so")}


def kind_of(code):
    if re.match(r"(restart|placement|gang|topology) = ", code):
        return "field"
    if re.match(r"\w+ = {", code):
        return "group"
    return "server" if re.search(r"[.:]serve\b", code) else "statements"


def run_script(coord, block):
    script = coord.write('local coord = require "coord" ' + block.code)
    if re.search(r'\.py"|"cuda"', block.code):  # the user's own programs and GPUs are not there
        for name in "train.py", "models/a/b.py", "configs/c":
            coord.write("", name)
        coord.command("check", script, "--gpus", ",".join(map(str, range(16))))
    else:
        assert_prints(block, coord.run(script, "--gpus", "0", env=STAND_IN_GPU))


def run_piece(coord, block):
    kind = kind_of(block.code)
    body = f"return {{ {block.code} }}" if kind in ("field", "group") else block.code
    coord.write(f'local coord = require "coord" return function(_ENV) {body}\nend', "piece.lua")
    script = shutil.copy(HERE / "scaffold.lua", coord.folder)
    command = "sim" if kind == "group" else "run"
    learners = 4 if re.search(r"rank|team|gossip|barrier", block.code) else 1
    assert_prints(block, coord.command(command, script, f"kind={kind}", f"learners={learners}"))


def run_loaded(coord, block):
    shutil.copy(SERVING / "policies" / "cautious.lua", coord.folder)
    run = coord.start("""
        local idle = function() print "up" coord.serve() end
        return coord.experiment { groups = { learner = { run = idle } } }
    """)
    run.expect("up")
    coord.command("load", coord.write(block.code, "function.lua"), "--run-dir", run.run_dir)


def run_function(coord, block, first_parameter):
    """A file that returns a function, which that parameter tells the kind of."""
    coord.write(block.code, "function.lua")
    if first_parameter == "queues":
        coord.command("sim", SERVING / "serve.lua", "policy=function.lua", "queries=20")
        assert "function.lua:" not in coord.started[-1].stdout + coord.started[-1].stderr
    elif first_parameter in CALLS:
        check = f'local fn = dofile "function.lua" {CALLS[first_parameter]}'
        coord.run(f"\nreturn coord.experiment {{ main = function() {check} end }}")
    else:
        run_loaded(coord, block)


@each_block("lua")
def test_lua(coord, block):
    if "return coord.experiment" in block.code:
        run_script(coord, block)
    elif found := re.match(r"-- coord lua (\S+)", block.code):
        coord.command("lua", coord.write(block.code, found[1]))
    elif found := re.search(r"^return function\((\w*)", block.code, re.MULTILINE):
        run_function(coord, block, found[1])
    else:
        run_piece(coord, block)


@each_block("c")
def test_c_compiles(block):
    code = block.code + "}" * (block.code.count("{") - block.code.count("}"))
    if "int main(" not in code:
        code = f"void piece(void) {{\n{code}}}"
    flags = ["-Wall", "-Werror", "-Wno-unused", "-fsyntax-only", "-I", ROOT / "engine/include"]
    lua = subprocess.check_output(["pkg-config", "--cflags", "lua5.4"], text=True).split()
    words = ["cc", *flags, *lua, "-include", HERE / "granted.h", "-x", "c", "-"]
    done = subprocess.run(words, input=code, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
