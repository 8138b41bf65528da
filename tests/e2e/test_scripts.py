"""Scripts as users save them, their arguments, and the modules that travel with them."""

import json

import pytest

PLAIN = """local coord = require "coord"
local text = [[é
😀]] -- a comment
local helper = require "helper"
return coord.experiment {
  groups = { g = { run = function() return text .. helper end } },
  main = function(run) return run:wait("g")[1].result end,
}
"""
SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "#!": lambda text: b"#!/usr/bin/env -S coord run\n" + text.encode(),
    "all": lambda text: ("#!coord\n\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "no last newline": lambda text: text.rstrip().encode(),
    "end-of-file mark": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_script_and_its_modules_run_however_they_were_saved(coord, form):
    coord.write(SAVED[form]("return '!'\n"), "helper.lua")
    assert coord.run(coord.write(SAVED[form](PLAIN))).result == "é\n😀!"


@pytest.mark.parametrize(
    "folder",
    ["my experiments/été 実験", "100%s ?;$HOME 'a' \"b\"", "/".join(["long " * 40 + "é"] * 17)],
    ids=["spaces and accents", "punctuation", "very long"],
)
def test_any_path_serves_for_the_script_and_the_run_directory(coord, folder, transport):
    coord.write("return 7", f"{folder}/helper.lua")
    script = coord.write(
        """
        local coord = require "coord"
        return coord.experiment {
          groups = { ["été"] = { run = function()
            print("hello")
            return coord.store:add("n", (require "helper"))
          end } },
          main = function(run)
            coord.store:put("kept", run:wait("été")[1].result + (coord.store:get("kept") or 0),
              { durable = true })
            return coord.store:get("kept")
          end,
        }
        """,
        f"{folder}/mon expérience.lua",
    )
    words = ["--transport", transport, "--token-file", script.parent / "jeton é"]
    run = coord.run(script, *words, run_dir=script.parent / "où")
    assert (run.report["name"], run.result, run.log("été/0")) == ("mon expérience", 7, "hello\n")
    assert coord.run(script, *words, "--resume", run_dir=run.run_dir).result == 14
    assert "completed" in coord.command("status", "--run-dir", run.run_dir).stdout


def test_arguments_take_the_types_of_their_defaults_everywhere(coord):
    run = coord.run(
        """
        local args = coord.args { n = 1, big = 1, rate = 0.5, limit = 1.0, fast = true, name = "a",
          digits = "x", empty = "x", sizes = { 1 }, kept = 3 }
        return coord.experiment {
          groups = { g = { run = function() return args end } },
          main = function(run) return { args, run:wait("g")[1].result } end,
        }
        """,
        *["n=-8", "big=1e6", "rate=2", "--cpus", "1", "limit=inf", "fast=False", "name=a=b é"],
        *["digits=007", "empty=", "sizes=64, 32"],
    )
    expected = {"n": -8, "big": 10**6, "rate": 2.0, "limit": "Infinity", "fast": False}
    expected |= {"name": "a=b é", "digits": "007", "empty": "", "sizes": [64, 32], "kept": 3}
    assert json.dumps(run.result) == json.dumps([expected] * 2, sort_keys=True)


def test_functions_keep_their_upvalues_and_each_worker_has_its_own(coord):
    run = coord.run("""
        local count = 10
        local function bump() count = count + 1 return count end
        return coord.experiment { groups = { g = { count = 2, run = bump } } }
    """)
    assert [worker["result"] for worker in run.report["workers"]] == [11, 11]


def test_workers_get_source_over_their_link_and_not_from_disk(coord, transport):
    coord.write("return require('lib.deep') + 1", "lib/init.lua")
    coord.write("return 1", "lib/deep.lua")
    run = coord.run(
        """
        local lib = require "lib"
        local function work() return { lib, (require "lib.deep") } end
        return coord.experiment {
          groups = { g = { count = 0, run = work } },
          main = function(run)
            assert(os.remove("experiment.lua") and os.remove("lib/init.lua"))
            io.open("lib/deep.lua", "w"):write("error('read from disk')"):close()
            run:scale("g", 1)
            return run:wait("g")[1].result
          end,
        }
        """,
        *["--transport", transport],
    )
    assert run.result == [2, 1]


def test_a_module_first_required_in_a_worker_comes_from_the_scripts_folder(coord):
    coord.write("return 'sent'", "late.lua")
    coord.write("return 'read'", "elsewhere/late.lua")
    coord.write("return 'read'", "elsewhere/stray.lua")
    run = coord.run("""
        return coord.experiment { groups = { g = { cwd = "elsewhere", run = function()
          return { (require "late"), (pcall(require, "stray")) }
        end } } }
    """)
    assert run.workers["g/0"]["result"] == ["sent", False]


@pytest.mark.parametrize("path", [None, "../lib/?.lua;;"])
def test_a_module_found_from_the_current_folder_goes_along_too(coord, path):
    coord.write("return '!'", "lib/helper.lua" if path else "here/helper.lua")
    script = coord.write(PLAIN, "far/away/experiment.lua")
    (coord.folder / "here").mkdir(exist_ok=True)
    run = coord.run(script, cwd=coord.folder / "here", env={"LUA_PATH": path or ";;"})
    assert run.result == "é\n😀!"


def test_a_script_can_come_down_a_pipe(coord):
    coord.write("return '!'", "helper.lua")
    script = coord.write(PLAIN)
    prefix = ["sh", "-c", f'cat {script.name} | "$@"', "sh"]
    run_dir = coord.folder / "run"
    run = coord.command("run", "/dev/stdin", "--run-dir", run_dir, prefix=prefix, run_dir=run_dir)
    assert run.result == "é\n😀!"


def test_a_worker_that_raises_before_its_function_fails_the_run_with_that_traceback(coord):
    run = coord.run(
        """
        local function load_data() assert(not os.getenv("BREAK"), "no data on this host") end
        load_data()
        local function wait() coord.barrier("all", { members = "*" }):wait() end
        return coord.experiment { groups = {
          early = { env = { BREAK = 1 }, run = wait },
          other = { count = 2, run = wait },
        } }
        """,
        status=1,
    )
    cause = run.report["cause"]
    assert cause["worker"] == "early/0" and "no data on this host" in cause["message"]
    assert "experiment.lua:3" in cause["traceback"] and "load_data" in run.stderr


def test_a_large_first_launch_arrives_while_the_host_is_busy(coord):
    """It needs the host's shared memory, which the coordinator has only just been given."""
    script = """
        local env = { LARGE = ("x"):rep(20000) }
        return coord.experiment { grace = 0, groups = { g = { cmd = { "true" }, env = env } } }
    """
    for _ in range(8):
        for run in [coord.start(script) for _ in range(8)]:
            run.wait(0)


@pytest.mark.parametrize(
    "word", ["n=10.000", "n=9007199254740993.0", "x=1e999", "list=1,,2", "list=1,000,000"]
)
def test_an_argument_that_would_be_read_as_another_value_is_refused(coord, word):
    script = "\ncoord.args { n = 1, x = 1.0, list = { 1 } } return coord.experiment {}"
    assert f"not '{word.split('=')[1]}'" in coord.run(script, word, status=2).stderr


def test_a_module_whose_name_begins_as_coords_do_is_the_users(coord):
    coord.write("return { locate = function() return 42 end }", "coordinates.lua")
    run = coord.run("""
        local module = require "coordinates"
        return coord.experiment { main = function(run)
          run:start("g", { run = module.locate })
          return run:wait("g")[1].result
        end }
    """)
    assert run.result == 42


@pytest.mark.parametrize("name", ["[old] a.lua", "(copy) a.lua"])
def test_a_script_whose_name_begins_with_a_bracket_is_in_its_traceback(coord, name):
    coord.write("return require('coord').experiment { main = function() error('no') end }", name)
    run = coord.command("run", name, "--run-dir", "run", run_dir=coord.folder / "run", status=1)
    assert f"{name}:1:" in run.report["cause"]["traceback"]
