"""A guest on the last host, whose network fails."""

import json
import signal
import sys
import textwrap
import time

import pytest
from harness import Process, until
from hosts import PORT, needs_root
from launching import ENV

pytestmark = needs_root

HEAD = f"""
import coord, sys, time
client = coord.connect("a:{PORT}", token_file=sys.argv[1])
"""


def guest(network, source):
    words = [sys.executable, "-uc", HEAD + textwrap.dedent(source), network.token]
    network.hosts[-1].servers.append(
        Process([*network.hosts[-1].prefix, *words], env=ENV, stdin=-1)
    )
    return network.hosts[-1].servers[-1]


def go_on(process):
    process.popen.stdin.close()


def await_outage(network, run, seconds):
    def known():
        words = "why", "--json", "--run-dir", run.run_dir
        why = json.loads(network.coord.command(*words, prefix=network.hosts[0].prefix).stdout)
        return [each for each in why["outages"] if each["seconds"] >= seconds]

    return until(known, "an outage")[0]


def start(network, main, lost_after):
    network.add(2)
    run = network.start(f"""
        return coord.experiment {{ lost_after = {lost_after}, main = function(run)
          local told = coord.future()
          run:on("signal", function() told:resolve() end)
          print("up")
          {main}
        end }}""")
    run.expect("up")
    return run


@pytest.mark.parametrize("deaf", [0, 1])
def test_a_guest_that_is_given_up_while_it_lives_takes_no_item_along(network, deaf):
    """Either the item does not reach it, or its word that it has."""
    main = """
        local queue = coord.queue("q", { capacity = 1 })
        told:wait()
        queue:put("the item")
        return queue:get()"""
    run = start(network, main, lost_after=1)
    reader = guest(
        network,
        """
        getting = coord.queue("q").get(wait=False)
        coord.store.get("the get has arrived")
        print("waiting")
        try:
            print(getting.wait())
        except coord.PeerLost:
            print("lost")
        """,
    )
    reader.expect("waiting")
    network.hosts[deaf].cut_off(network.hosts[1 - deaf])
    run.send(signal.SIGUSR1)
    assert run.wait(0).result == "the item"
    assert reader.expect("^(lost|the item)$") == ["lost"]


@pytest.mark.parametrize("reset", [None, min, max])
def test_a_guest_that_only_waits_notices_an_outage_of_lost_after(network, reset):
    run = start(network, "told:wait()", lost_after=2)
    waiter = guest(network, 'print("waiting"); coord.store.wait("never")')
    waiter.expect("waiting")
    if reset:
        until(lambda: len(network.hosts[1].ports()) == 2, "its connection, and the idle one")
        run.send(signal.SIGSTOP)
        assert network.hosts[1].reset(port=reset(network.hosts[1].ports())) == 1
        until(lambda: len(network.hosts[1].ports()) == 2, "another connection")
        time.sleep(0.2)  # the fault: an answer that takes longer than the guest's first pauses
        run.send(signal.SIGCONT)
        time.sleep(0.5)  # and a quiet time, after which only its probes can meet the outage
    network.hosts[1].cut_off()
    assert await_outage(network, run, 0.1)["hosts"] == [""]
    assert (
        "PeerLost: the run is out of reach: it could not be reached for 2 s"
        in waiter.wait(1).stderr
    )


def test_a_run_that_ends_during_an_outage_answers_its_guest(network):
    main = """
        coord.handle("last", function() print("asked") return told:wait() or "the answer" end)
        told:wait()
        coord.sleep(0.01)"""
    run = start(network, main, lost_after=30)
    asker = guest(network, 'print(coord.call("main", "last"))')
    run.expect("asked")
    network.hosts[1].refuse(network.hosts[0])
    run.send(signal.SIGUSR1)
    until((run.run_dir / "result.json").exists)
    network.hosts[1].reconnect()
    assert asker.wait(0).stdout == "the answer\n"
    run.wait(0)


def pool(network, lost_after):
    """Its actors are on b, and its client on c."""
    a, b, _ = network.add(3)
    words = "pool", "--listen", f":{PORT}", "--token-file", network.token, "--cpus=0"
    run_dir = network.folder / "pool"
    words += f"--lost-after={lost_after}", "--run-dir", run_dir
    run = network.coord.spawn(*words, prefix=a.prefix, run_dir=run_dir)
    words = "agent", "--join", f"a:{PORT}", "--token-file", network.token
    network.coord.spawn(*words, prefix=b.prefix, env=ENV).expect("joined")
    return run


ACTOR = """
    @coord.remote(cpus=1)
    class Echo:
        def echo(self, value):
            return value
    actor = Echo()
    print(actor.echo("made"))
    sys.stdin.read()
"""


def test_a_client_that_ends_during_an_outage_waits_for_its_actors_answer(network):
    """It gives up a call after 5 s in which it could have been answered."""
    run = pool(network, lost_after=30)
    client = guest(network, ACTOR + "    answer = actor.echo(1, wait=False)\n    client.close()")
    client.expect("made")
    _, b, c = network.hosts
    c.cut_off(b)
    go_on(client)
    await_outage(network, run, 5.5)
    c.reconnect()
    client.wait(0)


def test_an_actor_that_stays_out_of_reach_is_not_said_to_have_ended(network):
    pool(network, lost_after=1)
    client = guest(network, ACTOR + "    actor.echo(1)")
    client.expect("made")
    network.hosts[2].cut_off(network.hosts[1])
    go_on(client)
    said = "has not answered 'echo': a guest and host b could not reach each other for 1 s"
    assert said in client.wait(1).stderr
