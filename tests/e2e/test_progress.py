"""What takes long shows its progress on a terminal, and nowhere else."""

import pytest
from stuck import ask, experiment, why

CLEAR = "\r\x1b[K"
RELEASE = """coord.handle("go", function() coord.store:put("go", true) end)"""
SLOW_START = experiment(
    f"""w = {{ count = 3, ready = "call", run = function(w)
      if w.rank == 2 then {RELEASE} coord.store:wait("go") end
      coord.ready()
    end }}"""
)
SLOW_CALLS = experiment(
    f"""w = {{ count = 3, daemon = true, run = function(w)
      {RELEASE}
      coord.handle("load", function() return w.rank == 0 or coord.store:wait("go") end)
      coord.serve()
    end }}""",
    "main = function() coord.call_all('w', 'load') end,",
)


def screen(terminal):
    """The lines that have not been drawn over."""
    return [line.split(CLEAR)[-1] for line in terminal.text.split("\r\n")]


@pytest.mark.parametrize(
    ("script", "progress"),
    [
        (SLOW_START, "coord: starting: 2 of 3 workers are ready"),
        (SLOW_CALLS, "coord: waiting for the answer to 'load' from w/1, w/2"),
    ],
    ids=["start", "call_all"],
)
def test_progress_is_shown_on_a_terminal_and_then_taken_away(coord, terminal, script, progress):
    run = coord.start(script, **terminal.as_stderr())
    terminal.expect(progress)
    coord.spawn("call", "w/2", "go", "--run-dir", run.run_dir)
    run.wait(0)
    terminal.expect(f"{run.run_dir}\r\n")
    last, rest = screen(terminal)
    assert last.startswith("coord: job completed") and rest == ""


def test_progress_stays_out_of_a_pipe(coord):
    run = coord.start(SLOW_START)
    why(coord, run, lambda report: any(wait["seconds"] > 1 for wait in report["waits"]))
    ask(coord, run, "stop")
    assert "starting" not in run.wait(143).stderr and "\x1b" not in run.stderr


def test_a_command_shows_that_it_is_still_waiting(coord, terminal):
    run = coord.start(SLOW_CALLS)
    ask(coord, run, "status")
    command = coord.spawn("ctl", "load", "w", "--run-dir", run.run_dir, **terminal.as_stderr())
    terminal.expect("coord: waiting for an answer (")
    assert command.stdout == ""
