"""`coord top` on a real terminal, which tmux provides."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import COORD, until
from hosts import TOKEN, listening
from stuck import Suspended, experiment

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is needed")

JOB = experiment("""w = { count = 12, run = function(w)
  local ballast = ("x"):rep(w.rank == 10 and 32 << 20 or 0)
  coord.handle("say", function(text) print(text) end)
  for line = 1, 50 do print(w.name .. " line " .. line) end
  coord.metric("loss", w.rank, 1)
  if w.rank ~= 3 then coord.barrier("step"):wait() end
  coord.sleep(600 + #ballast)
end }""")


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.home = tempfile.TemporaryDirectory()  # a socket's path has to be short
        shell = "env -u NO_COLOR PS1='$ ' HISTFILE= bash --norc --noprofile --noediting"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", 100, "-y", 30, "-c", folder, shell)

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", f"{self.home.name}/socket", *map(str, words)]
        return subprocess.check_output(command, text=True, errors="replace")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def top(self, *words, env=""):
        """Starts it, with the terminal's modes noted before and after."""
        command = shlex.join(map(str, [COORD, "top", *words]))
        script = f"trap : INT; stty -g >before; {env} sh -c 'echo $$ >pid; exec \"$@\"' - {command}"
        (self.folder / "top.sh").write_text(f'{script}; s=$?; stty -g >after; echo "status $s"\n')
        self.press("sh top.sh", "Enter")
        return self.shows("q quit")

    def text(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def shows(self, pattern, holds=lambda text: True):
        def look():
            self.last = self.text()
            return re.search(pattern, self.last, re.MULTILINE) and holds(self.last) and self.last

        try:
            return until(look)
        except AssertionError:
            pytest.fail(f"no {pattern!r} in:\n{self.last}")

    def assert_restored(self, status):
        assert "q quit" not in self.shows(f"status {status}$")
        assert self.modes() == "0 1 1"
        assert (self.folder / "before").read_text() == (self.folder / "after").read_text()

    def modes(self):
        return self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}").strip()

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())


@pytest.fixture
def terminal(coord):
    made = Terminal(coord.folder)
    yield made
    made.tmux("kill-server")
    made.home.cleanup()


def start(coord, *words):
    run = coord.start(JOB, *words)
    run.expect("line 50$", 12)
    return run


def listed(text):
    return re.findall(r"^[ >]w/(\d+) +(?:running|interrupted)", text, re.MULTILINE)


def test_keys_sort_filter_and_open_a_log(coord, terminal):
    run = start(coord)
    terminal.top("--run-dir", run.run_dir)
    terminal.shows(r"^ w/3 +w/0-2, w/4-11 +[\d.]+ s +barrier 'step'")
    terminal.shows("^>w/0 ", lambda text: listed(text) == [str(rank) for rank in range(12)])
    terminal.press("r")
    terminal.shows(r"\[by worker, reversed\]", lambda text: listed(text)[:2] == ["11", "10"])
    terminal.press(*"sssss")
    terminal.shows(r"\[by memory\]", lambda text: listed(text)[:1] == ["10"])
    terminal.press(*"SSSSS/", "w/1x", "BSpace", "Enter")
    terminal.shows(r"\[filter: w/1\]", lambda text: listed(text) == ["1", "10", "11"])
    terminal.shows(r"^ loss .* 7\.3333 +1 +11$")

    terminal.press("Down", "Enter")
    terminal.shows(r"(?s)\Alog of w/10 \(following\).*^w/10 line 50$")
    hostile = '"\\u001b]0;title\\u0007\\u001b[31mnew \\u65e5\\u672c"'
    coord.command("call", "w/10", "say", hostile, "--run-dir", run.run_dir)
    terminal.shows(r"^\?\]0;title\?new 日本$")
    terminal.press("Home")
    terminal.shows(r"\A.*\(23 lines back\)\nw/10 line 1$")
    terminal.press("q", "Escape")
    terminal.shows("q quit", lambda text: len(listed(text)) == 12)

    terminal.press("Tab", "Tab", "Tab")
    terminal.shows(r"^>w/3 +w/0-2")
    terminal.press("Enter")
    terminal.shows("^log of w/3 ")
    terminal.press("q", "q")
    terminal.assert_restored(0)


def test_it_follows_a_resize_and_outlives_the_run(coord, terminal):
    run = start(coord)
    terminal.top("--run-dir", run.run_dir)
    for width, height in (40, 12), (3, 2), (150, 50), (60, 10):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        terminal.shows(rf"\Ajob.*\n(.*\n){{{height - 2}}}q q.*\n\Z")
    terminal.press("End")
    terminal.shows("^>w/11 ", lambda text: "0" not in listed(text))
    run.send(signal.SIGTERM)
    terminal.shows("^job: interrupted")
    terminal.shows("^>w/11 +interrupted")
    terminal.press("C-c")
    terminal.assert_restored(130)


@pytest.mark.parametrize("env, number", [("", signal.SIGTERM), ("NO_COLOR=1", signal.SIGQUIT)])
def test_it_honours_no_color_and_a_signal_restores_the_terminal(coord, terminal, env, number):
    run = coord.run(experiment("w = { run = function() error('no') end }"), status=1)
    terminal.top("--run-dir", run.run_dir, env=env)
    assert ("\x1b[" in terminal.text("-e")) == (not env)
    assert terminal.modes() == "1 0 0"
    os.kill(terminal.pid, number)
    terminal.assert_restored(128 + number)


def test_ctrl_z_gives_the_terminal_back_until_it_is_continued(coord, terminal):
    run = coord.run(experiment("w = { run = function() end }"))
    terminal.press(f"{COORD} top --run-dir {run.run_dir}", "Enter")
    terminal.shows("q quit")
    terminal.press("C-z")
    terminal.shows("Stopped")
    assert terminal.modes() == "0 1 1"
    terminal.press("fg", "Enter")
    terminal.shows("q quit")
    terminal.press("q")
    until(lambda: terminal.modes() == "0 1 1", "it to end")


@pytest.mark.parametrize(("sent", "ending"), [("SIGKILL", "ended"), ("SIGTERM", "interrupted")])
def test_by_address_it_outlasts_its_run(coord, terminal, sent, ending):
    coord.write(TOKEN, "token")
    run = start(coord, "--listen", "127.0.0.1:0", "--token-file", "token")
    terminal.top("--join", listening(run), "--token-file", "token")
    run.send(signal.Signals[sent])
    terminal.shows(f"^job: {ending}")
    terminal.press("q")
    terminal.assert_restored(0)


@pytest.mark.full
def test_by_address_it_says_when_the_run_is_silent_and_when_it_has_gone(coord, terminal):
    coord.write(TOKEN, "token")
    run = start(coord, "--listen", "127.0.0.1:0", "--token-file", "token")
    terminal.top("--join", listening(run), "--token-file", "token")
    terminal.press("Enter")
    terminal.shows("^w/0 line 50$")
    terminal.press("q")
    with Suspended(run.pid):
        terminal.shows(r"no answer for \d+ s")
        terminal.press("Down")
        terminal.shows("^>w/1 ")
    terminal.shows(r"^job: running, [\d.]+ s$")
    run.send(signal.SIGKILL)
    terminal.shows("^job: ended")
    terminal.press("q")
    terminal.assert_restored(0)
    assert not Path(f"/proc/{terminal.pid}").exists()
