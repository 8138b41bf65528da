"""`coord scale`, `coord restart` and `coord drain`."""

import json
import re

import pytest
from hosts import TOKEN, listening

EXPERIMENT = """
    local function serve(w)
      print(("%s is up as %d on %s"):format(w.name, w.attempt, w.host))
      coord.serve()
    end
    return coord.experiment { groups = {
      g = { count = 2, placement = "spread", run = serve },
      gang = { count = 0, gang = true, run = serve },
      slow = { count = 0, cmd = { "sh", "-c", "trap '' TERM; echo busy; sleep 600" } },
    } }
"""


class Cluster:
    """A run on the hosts `a` and `b`, which commands reach with --join."""

    def __init__(self, coord):
        coord.write(TOKEN, "token")
        words = "--listen", "127.0.0.1:0", "--token-file", "token", "--name", "a", "--hosts", 2
        self.coord, self.run = coord, coord.start(EXPERIMENT, *words)
        self.join = "--join", listening(self.run), "--token-file", "token"
        coord.spawn("agent", *self.join, "--name", "b")
        self.run.expect("is up as 0", 2)

    def __call__(self, *words, status=0):
        done = self.coord.command(*words, *self.join, status=status)
        return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr


@pytest.fixture
def command(coord):
    return Cluster(coord)


def test_scale(command):
    assert command("scale", "g", 3) == "g: scaled from 2 to 3 workers\n"
    command.run.expect("g/2 is up")
    assert command("scale", "g", 3) == "g: 3 workers, as before\n"
    assert command("scale", "g", 1, "--json") == {
        "format": 1,
        "group": "g",
        "before": 3,
        "count": 1,
    }
    states = [worker["state"] for worker in command("status", "--json")["workers"]]
    assert states.count("running") == 1


def test_restart_names_all_that_it_restarted(command):
    assert command("restart", "g/1", "--reason", "too slow") == "g/1: restarted\n"
    command.run.expect("g/1 is up as 1")
    command.run.expect("g/1.*too slow")
    command("scale", "gang", 2)
    command.run.expect("gang/. is up", 2)
    assert command("restart", "gang/0", "--json")["workers"] == ["gang/0", "gang/1"]
    command.run.expect("gang/. is up as 1", 2)
    assert " g/0 is up as 1" not in command.run.stdout


def test_restart_says_if_there_was_nothing_to_restart_or_the_time_ran_out(command):
    assert "no worker that is running" in command("restart", "gang")
    command("scale", "slow", 1)
    command.run.expect("busy")
    assert "slow/0" in command("restart", "slow", "--timeout", 0.05, status=1)


def test_drain_and_undo(command):
    assert command("drain", "b") == "b: drained; restarted g/1\n"
    command.run.expect("g/1 is up as 1 on a")
    assert command("drain", "b") == "b: drained; no worker was restarted\n"
    command("scale", "g", 3)
    command.run.expect("g/2 is up as 0 on a")
    assert command("drain", "b", "--undo") == "b: takes workers again\n"
    command("scale", "g", 4)
    command.run.expect("g/3 is up as 0 on b")
    drained = {"format": 1, "host": "b", "drained": True, "workers": ["g/3"]}
    assert command("drain", "b", "--json") == drained


def test_a_wrong_call_names_the_cause_and_changes_nothing(command):
    for words, said in [
        (["scale", "gnag", 1], "did you mean 'gang'?"),
        (["scale", "g", "2.5"], "N takes a whole number"),
        (["restart", "gnag"], "did you mean 'gang'?"),
        (["restart", "g/7"], "g/7"),
        (["drain", "c\x1b[2J"], "there is no host 'c'"),
        (["drain", "c", "--undo"], "there is no host 'c'"),
    ]:
        assert said in command(*words, status=2)
    assert "at most" in command("scale", "g", 10**9, status=1)
    assert [worker["attempt"] for worker in command("status", "--json")["workers"]] == [0, 0]


def test_status_and_top_show_a_drained_host(command):
    command("drain", "b")
    assert command("status").endswith("drained: b\n")
    assert [host["drained"] for host in command("top", "--json")["hosts"]] == [False, True]
    assert re.search(r"^b +drained", command("top"), re.MULTILINE)
