"""The command line itself: help, wrong calls, `check`, exit statuses and the installed binary."""

import re
import subprocess

import pytest
from harness import BUILD, ROOT, Process

COMMANDS = """run agent pool check status why logs top web report stop ctl call load unload loads
    scale restart drain lua""".split()
TRIVIAL = """
    return coord.experiment { groups = { g = { run = function() return 7 end } } }
"""


def test_version(coord):
    assert re.fullmatch(r"coord \d+\.\d+\.\d+\n", coord.command("--version").stdout)


def test_help_lists_the_commands(coord):
    text = coord.command("--help").stdout
    assert all(re.search(rf"^ +{name} +[A-Z]", text, re.MULTILINE) for name in COMMANDS)
    assert coord.command(status=2).stderr == text


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_in_a_commands_help_is_in_the_manual(coord, name):
    text = coord.command(name, "--help").stdout
    manual = (ROOT / "docs" / "command-line.md").read_text()
    assert text.startswith(f"Usage: coord {name} ") and "--verbose" in text
    assert f"coord {name}" in manual
    assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


@pytest.mark.parametrize(
    "words, said",
    [
        (["rnu", "x.lua"], "did you mean 'run'?"),
        (["x.lua"], "did you mean `coord run x.lua`?"),
        (["x.lua"], "coord run x.lua"),
        (["run"], "missing argument 'file'"),
        (["run", "x.lua", "--run-dri", "d"], "did you mean '--run-dir'?"),
        (["run", "x.lua", "--run-dir"], "requires an argument"),
        (["run", "x.lua", "--run-dir", ""], "--run-dir"),
        (["run", "x.lua", "--run-dir", "x.lua"], "x.lua"),
        (["run", "x.lua", "--transport", "tcp"], "'auto', 'tls'"),
        (["run", "x.lua", "--cpus", "all"], "--cpus takes a number"),
        (["run", "x.lua", "--label", "fast"], "KEY=VALUE"),
        (["run", "x.lua", "--resume"], "--run-dir"),
        (["run", "x.lua", "--token-file", "x/y/token"], "x/y/token"),
        (["run", "x.lua", "--token-file", "."], "Is a directory"),
        (["status", "--run-dir", "."], "not a run directory"),
    ],
)
def test_a_wrong_call_is_one_line_and_status_2(coord, words, said):
    coord.write('local coord = require "coord"' + TRIVIAL, "x.lua")
    done = coord.command(*words, status=2)
    assert said in done.stderr and done.stderr.count("\n") == 1 and done.stdout == "", done
    assert [path.name for path in coord.folder.iterdir()] == ["x.lua"]


def test_check_prints_the_plan_and_starts_nothing(coord):
    coord.write("""
        local coord = require "coord"
        local args = coord.args { learners = 4 }
        return coord.experiment { name = "plan", groups = {
          learner = { count = args.learners, cpus = 0.5, after = "server", run = print },
          server = { cmd = { "touch", "started" }, daemon = true, ports = { "http" } },
        } }
    """)
    text = coord.command("check", "experiment.lua", "learners=6", "--cpus", "3").stdout
    for fact in ["experiment plan", "learners=6", "learner: 6 workers", "cpus: 0.5", "daemon"]:
        assert fact in text
    assert "cmd: touch started" in text and "after: server" in text and "7 workers in all" in text
    assert [path.name for path in coord.folder.iterdir()] == ["experiment.lua"]


def test_a_quiet_run_says_one_line_and_verbose_says_more(coord):
    quiet, verbose = coord.run(TRIVIAL), coord.run(TRIVIAL, "--verbose")
    assert quiet.stdout == verbose.stdout == ""
    assert quiet.stderr.count("\n") == 1 and str(quiet.run_dir) in quiet.stderr
    assert re.search(r"g/0.*running", verbose.stderr) and "g/0" not in quiet.stderr
    assert "g/0" in coord.command("--verbose", "run", "experiment.lua").stderr


@pytest.mark.parametrize(
    "fields, status, word",
    [
        ("", 0, "completed"),
        ("groups = { g = { count = 0, run = error } }", 0, "completed"),
        ("groups = { g = { cmd = { 'false' }, restart = 'ignore' } }", 0, "completed"),
        ("groups = { g = { cmd = { 'sh', '-c', 'exit 2' } } }", 1, "failed"),
        ("groups = { g = { cmd = { 'sh', '-c', 'kill -TERM $$' } } }", 1, "failed"),
        ("groups = { g = { run = function() os.exit(0) end } }", 0, "completed"),
        ("groups = { g = { run = function() os.exit(3) end } }", 1, "failed"),
        ("groups = { g = { run = function() return print end } }", 1, "failed"),
        ("main = function() error('no') end", 1, "failed"),
        ("main = function() coord.barrier(3) end", 1, "failed"),
        ("main = function() return print end", 1, "failed"),
        ("main = function() os.exit(0) end", 0, "completed"),
        ("main = function() os.exit(3) end", 1, "failed"),
    ],
)
def test_the_exit_status_agrees_with_the_result(coord, fields, status, word):
    run = coord.run(f"\nreturn coord.experiment {{ {fields} }}", status=status)
    assert run.report["status"] == word and (run.report["cause"] is None) == (status == 0)


def test_the_installed_binary_runs_from_anywhere(coord):
    install = ["cmake", "--install", BUILD, "--prefix", coord.folder / "first"]
    subprocess.run(install, check=True, capture_output=True)
    moved = (coord.folder / "first").rename(coord.folder / "moved é")
    (coord.folder / "link").symlink_to(moved / "bin" / "coord")
    script, run_dir = coord.write('local coord = require "coord"' + TRIVIAL), coord.folder / "run"
    words = [coord.folder / "link", "run", script, "--run-dir", run_dir]
    assert Process(words, run_dir, cwd="/", env={}).wait(0).workers["g/0"]["result"] == 7
    libraries = subprocess.run(["ldd", words[0]], check=True, capture_output=True, text=True)
    assert str(BUILD) not in libraries.stdout
