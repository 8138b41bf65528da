"""`coord lua`: plain Lua with coord's modules, and no run."""

import pytest


def lua(coord, source, *words, status=0):
    coord.write(source, "tests/t.lua")
    return coord.command("lua", "tests/t.lua", *words, status=status)


def test_everything_after_the_file_is_the_scripts(coord):
    words = ["--help", "-x", "--", "", "a b", "--verbose"]
    done = lua(coord, "print(arg[0], #arg, ...) print(table.unpack(arg))", *words)
    assert done.stdout.splitlines() == ["\t".join(["tests/t.lua", "6", *words]), "\t".join(words)]


def test_it_has_the_public_modules_and_those_beside_the_file(coord):
    coord.write('return require("coord").experiment { name = "beside" }', "tests/own.lua")
    source = """
        local coord = require "coord"
        for name in ("placement restart topology queueing nn sim"):gmatch "%S+" do
          assert(next((require("coord." .. name))))
        end
        require("coord.sim").fault { kind = "kill" }
        assert(require("serving").policies and coord.now() >= 0)
        local tensor = coord.tensor("f32", { 2 }):fill(3)
        print(require("own").name, coord.args { n = 1 }.n, tensor:totable()[2])
    """
    assert lua(coord, source, "n=4").stdout == "beside\t4\t3.0\n"
    assert [path.name for path in coord.folder.iterdir()] == ["tests"]


@pytest.mark.parametrize(
    "call",
    [
        "coord.sleep(1)",
        "coord.store:get('k')",
        "coord.store:watch('k', print)",
        "coord.barrier('b')",
        "coord.spawn(print)",
        "coord.handle('m', print)",
        "coord.call_all('*', 'm')",
        "coord.metric('m', 1)",
        "coord.self()",
    ],
)
def test_a_call_that_needs_a_run_says_so(coord, call):
    said = lua(coord, f'local coord = require "coord"\n{call}', status=1).stderr
    assert "needs a run, and `coord lua` has none" in said and "tests/t.lua:2:" in said


def test_an_error_has_its_traceback_and_status_1(coord):
    done = lua(coord, "local function f()\n  error('bad \\27[2J')\nend\nprint 'a'\nf()", status=1)
    assert done.stdout == "a\n" and "\x1b" not in done.stderr
    assert "tests/t.lua:2: bad" in done.stderr and "tests/t.lua:5: in main chunk" in done.stderr
    assert "tests/t.lua:1:" in lua(coord, "return (", status=1).stderr
    assert "code = 7" in lua(coord, "error { code = 7 }", status=1).stderr
    assert "did you mean 't.lua'" in coord.command("lua", "tests/tt.lua", status=2).stderr


@pytest.mark.parametrize("code, status", [("", 0), ("false", 1), ("3", 3), ("4, true", 4)])
def test_os_exit(coord, code, status):
    assert lua(coord, f"io.write 'a' os.exit({code}) print 'b'", status=status).stdout == "a"


def test_a_file_as_an_editor_saves_it(coord):
    source = b"\xef\xbb\xbf#!/usr/bin/env -S coord lua\r\nprint(#[[a\r\nb]])\r\nerror 'x'\r\n"
    done = lua(coord, source, status=1)
    assert done.stdout == "3\n" and "t.lua:4: x" in done.stderr
