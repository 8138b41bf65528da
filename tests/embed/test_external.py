"""Processes that attach to `coord run` by themselves."""

import json
import signal
import subprocess

import pytest
from harness import Process, program


def script(restart="never"):
    return f"""
        return coord.experiment {{
          groups = {{ env = {{ external = true, restart = "{restart}" }} }},
          main = function() print("begun") end,
        }}
    """


def visit(coord, run, *worker):
    run.expect("begun")
    visitor = Process([program("visitor"), run.run_dir, *worker], stdin=subprocess.PIPE)
    coord.started.append(visitor)
    visitor.expect("attached as")
    return visitor


def leave(visitor):
    visitor.popen.stdin.close()
    visitor.wait(0)


def test_a_run_waits_for_its_external_worker_and_for_no_guest(coord, transport):
    run = coord.start(script(), "--transport", transport)
    guest = visit(coord, run)
    why = coord.command("why", "--run-dir", run.run_dir).stdout
    assert "env/0" in why and "a thread or process to attach" in why
    worker = visit(coord, run, "env/0")
    status = ["status", "--run-dir", run.run_dir, "--json"]
    assert json.loads(coord.command(*status).stdout)["workers"][0]["pid"] == worker.pid
    leave(worker)
    assert run.wait(0).workers["env/0"]["state"] == "completed"
    leave(guest)


def test_an_external_worker_that_is_killed_fails_the_run(coord, transport):
    run = coord.start(script(), "--transport", transport)
    visit(coord, run, "env/0").send(signal.SIGKILL)
    cause = run.wait(1).report["cause"]
    assert (cause["worker"], cause["message"]) == ("env/0", "went without closing its client")


def test_another_process_takes_the_place_of_one_that_was_killed(coord):
    run = coord.start(script("worker"))
    first = visit(coord, run, "env/0")
    first.send(signal.SIGKILL)
    run.expect("env/0.*went without closing")
    leave(visit(coord, run, "env/0"))
    assert run.wait(0).workers["env/0"]["attempt"] == 1


@pytest.mark.parametrize(
    "field, words",
    [
        ("run = print", "exactly one of"),
        ("gpus = 1", "env.gpus is for workers that coord starts"),
        ("env = { A = 'b' }", "env.env is for workers that coord starts"),
    ],
)
def test_an_external_group_takes_no_field_of_a_process(coord, field, words):
    source = f"\nreturn coord.experiment {{ groups = {{ env = {{ external = true, {field} }} }} }}"
    assert words in coord.run(source, status=2).stderr
