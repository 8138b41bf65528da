"""A wrong script is refused before anything starts: status 2, and one message that says where."""

import pytest

SCRIPT = """local coord = require "coord"
local args = coord.args {{ learners = 2, rate = 0.5, fast = false }}
{top}
return coord.experiment {{
  {field}
  groups = {{
    fine = {{ cmd = {{ "touch", "started" }} }},
    learner = {{
      {group}
    }},
  }},
}}
"""
RUN = "run = function() end,"


def script(top="", field="", group=RUN):
    return SCRIPT.format(top=top, field=field, group=group)


def refusal(coord, *words, command="run"):
    done = coord.command(command, *words, status=2)
    assert done.stdout == ""
    assert done.stderr.startswith("coord: ") and done.stderr.count("\n") == 1, done.stderr
    assert not (coord.folder / "runs").exists() and not (coord.folder / "started").exists()
    return done.stderr


WRONG = {
    "syntax": (script(top="local x = = 1"), 3, "unexpected symbol"),
    "no-break space": (script(top="local x =\u00a01"), 3, "no-break space (U+00A0)"),
    "curly quotes": (script(field="name = \u201ctrain\u201d,"), 5, "a curly quote"),
    "raises": (script(top="error('no data')"), 3, "no data"),
    "raises with no place": (script(top="error('no data', 0)"), 3, "no data"),
    "raises a table": (script(top="error { message = 'no data' }"), 3, "no data"),
    "raises nil": (script(top="error()"), 3, "nil"),
    "recurses": (script(top="local function f() return 1 + f() end f()"), 3, "stack overflow"),
    "function": (script(top="coord.barier('x')"), 3, "did you mean 'barrier'?"),
    "read of an argument": (script(top="local n = args.lerners"), 3, "did you mean 'learners'?"),
    "call at the top level": (script(top="coord.barrier('x')"), 3, "top level"),
    "store at the top level": (script(top="coord.store:put('x', 1)"), 3, "top level"),
    "module": (script(top="require 'absent'"), 3, "module 'absent' not found"),
    "experiment field": (script(field="stal_after = 3,"), 5, "did you mean 'stall_after'?"),
    "negative time": (script(field="grace = -1,"), 5, "grace must be a number of seconds"),
    "NaN time": (script(field="grace = 0/0,"), 5, "grace must be a number of seconds"),
    "main": (script(field="main = 3,"), 5, "main must be a function, not 3"),
    "group field": (script(group=RUN + "cuont = 2,"), 9, "did you mean 'count'?"),
    "count as text": (script(group=RUN + "count = '2',"), 9, 'not "2"'),
    "count as a fraction": (script(group=RUN + "count = 1.5,"), 9, "a whole number"),
    "too many": (script(group=RUN + "count = 65537,"), 8, "at most 65536"),
    "daemon": (script(group=RUN + "daemon = 'yes',"), 9, "true or false"),
    "restart": (script(group=RUN + "restart = 'wroker',"), 9, "did you mean 'worker'?"),
    "topology": (script(group=RUN + "topology = 'rnig',"), 9, "did you mean 'ring'?"),
    "memory": (script(group=RUN + "memory = 'lots',"), 9, '"512M"'),
    "env": (script(group=RUN + "env = { 'A=1' },"), 9, "name of a variable"),
    "config": (script(group=RUN + "config = { f = print },"), 9, "function"),
    "cwd": (script(group=RUN + "cwd = 'nowhere',"), 9, "there is no folder"),
    "nothing to run": (script(group="count = 1,"), 8, "exactly one of"),
    "two things to run": (script(group=RUN + "cmd = { 'true' },"), 8, "exactly one of"),
    "cmd as text": (script(group="cmd = 'echo hi',"), 9, "a list of words"),
    "cmd as one word": (script(group="cmd = { 'echo hi' },"), 9, "give each word apart"),
    "cmd with a gap": (script(group="cmd = { 'echo', nil, 'x' },"), 9, "no gaps"),
    "empty cmd": (script(group="cmd = {},"), 9, "must begin with a program"),
    "missing command": (script(group="cmd = { 'sleeep' },"), 9, "did you mean 'sleep'?"),
    "not executable": (script(group="cmd = { './wrong.lua' },"), 9, "not an executable file"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_the_message_has_the_file_the_line_and_the_cure(coord, fault):
    source, line, words = WRONG[fault]
    coord.write(source, "wrong.lua")
    message = refusal(coord, "wrong.lua")
    assert message.startswith(f"coord: wrong.lua:{line}: ") and words in message, message


def test_check_refuses_as_run_does(coord):
    coord.write(WRONG["group field"][0], "wrong.lua")
    assert refusal(coord, "wrong.lua", command="check") == refusal(coord, "wrong.lua")


@pytest.mark.parametrize("source", ["", "return 3", "return { groups = {} }", "local x = 1"])
def test_a_script_must_return_an_experiment(coord, source):
    coord.write(source, "wrong.lua")
    message = refusal(coord, "wrong.lua")
    assert message.startswith("coord: wrong.lua: ") and "return coord.experiment" in message


@pytest.mark.parametrize(
    "word, words",
    [
        ("lerners=3", "did you mean 'learners'?"),
        ("zzzzzz=3", "fast, learners, rate"),
        ("learners=many", "'learners' must be an integer"),
        ("learners=2.5", "'learners' must be an integer"),
        ("learners=", "'learners' must be an integer"),
        ("learners=99999999999999999999", "'learners' must be an integer"),
        ("learners=0x10000000000000002", "'learners' must be an integer"),
        ("rate=0,5", "'rate' must be a number"),
        ("fast=perhaps", "true or false"),
        ("learners", "key=value"),
        ("--learners=3", "write learners=3"),
        ("--learners", "write learners=VALUE"),
    ],
)
def test_a_wrong_argument_is_named(coord, word, words):
    coord.write(script(), "right.lua")
    assert words in refusal(coord, "right.lua", word)


def test_a_missing_script_is_named_with_the_nearest_file(coord):
    coord.write(script(), "train.lua")
    assert "did you mean 'train.lua'?" in refusal(coord, "trian.lua")


def test_a_folder_is_no_script(coord):
    (coord.folder / "gala").mkdir()
    assert "gala: Is a directory" in refusal(coord, "gala")


@pytest.mark.parametrize("content", [b"\x7fELF\x02\x01\x00\x00\xff", b"\x1bLuaT\x00\x19\x93"])
def test_a_binary_file_is_no_script(coord, content):
    coord.write(content, "wrong.lua")
    assert "wrong.lua" in refusal(coord, "wrong.lua")


@pytest.mark.parametrize("source", ["\nlocal x = = 1", "\nerror('no data')"])
def test_a_fault_in_a_module_has_that_file_and_line(coord, source):
    coord.write(source, "lib/helper.lua")
    coord.write(script(top="require 'lib.helper'"), "right.lua")
    assert refusal(coord, "right.lua").startswith("coord: lib/helper.lua:2: ")


@pytest.mark.parametrize("fault", ["syntax", "group field", "function", "raises a table"])
def test_a_long_path_is_given_whole(coord, fault):
    path = "/".join(["a rather long folder's name é"] * 40) + "/wrong.lua"
    coord.write(WRONG[fault][0], path)
    assert refusal(coord, path).startswith(f"coord: {path}:{WRONG[fault][1]}: ")


@pytest.mark.parametrize("fault", ["syntax", "group field"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_lines_are_counted_as_an_editor_does(coord, fault, ending):
    source = "\ufeff#!/usr/bin/env coord\n" + WRONG[fault][0]
    coord.write(source.replace("\n", ending).encode(), "wrong.lua")
    assert f"wrong.lua:{WRONG[fault][1] + 1}: " in refusal(coord, "wrong.lua")
