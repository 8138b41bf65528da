"""Attaching by hand: as an external worker, or as a guest that controls the run."""

import json
import subprocess
import sys
import threading

import coord as api
from checks import raises
from harness import PATIENCE
from launching import ENV

SCRIPT = """
    return coord.experiment {
      groups = {
        outside = { count = 2, external = true },
        template = { count = 0, run = function(w) return w.rank * w.config end },
      },
      main = function() print("up") end,
    }
"""


def test_threads_attach_as_external_workers(coord):
    run = coord.start(SCRIPT)
    run.expect("up")

    def work(rank):
        with api.connect(run_dir=run.run_dir, worker=f"outside/{rank}") as client:
            assert api.self() is client.self() and api.self().rank == rank
            api.result(api.barrier("meet").wait() + rank)

    threads = [threading.Thread(target=work, args=(rank,)) for rank in range(2)]
    for thread in threads:
        thread.start()
    workers = run.wait(0).workers
    assert [workers[f"outside/{rank}"]["result"] for rank in range(2)] == [1, 2]


def test_an_exception_that_leaves_an_external_workers_block_fails_the_run(coord):
    run = coord.start(SCRIPT)
    run.expect("up")
    with raises(KeyError), api.connect(run_dir=run.run_dir, worker="outside/1"):
        raise KeyError("lost")
    assert run.wait(1).report["cause"]["message"] == "KeyError: 'lost'"


def test_an_external_worker_ends_though_its_forked_child_lives_on(coord):
    source = """
        import coord, os, sys
        coord.connect(run_dir=sys.argv[1], worker=sys.argv[2])
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        coord.result("done")
    """
    run = coord.start(SCRIPT)
    run.expect("up")
    words = [sys.executable, coord.write(source, "outside.py"), run.run_dir]
    parents = [subprocess.Popen([*words, f"outside/{i}"], stdin=-1, env=ENV) for i in range(2)]
    try:
        assert [each["result"] for each in run.wait(0).workers.values()] == ["done"] * 2
        assert [parent.wait(PATIENCE) for parent in parents] == [0, 0]
    finally:
        for parent in parents:
            parent.stdin.close()


def test_a_killed_worker_over_tcp_is_missed_though_its_forked_child_lives_on(coord):
    """The child must keep neither its connections open, nor its port."""
    source = """
        import coord, os, signal, sys
        coord.connect(run_dir=sys.argv[1], worker="outside/0")
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    script = SCRIPT.replace("coord.experiment {", "coord.experiment { lost_after = 3600,")
    run = coord.start(script, "--transport", "tls")
    run.expect("up")
    words = [sys.executable, coord.write(source, "outside.py"), run.run_dir]
    with subprocess.Popen(words, stdin=subprocess.PIPE, env=ENV):
        assert run.wait(1).report["cause"]["worker"] == "outside/0"


def test_a_guest_controls_the_run(coord):
    run = coord.start(SCRIPT)
    run.expect("up")
    with api.connect(run_dir=run.run_dir) as client:
        assert client.self().name.startswith("guest/") and client.self().rank is None
        client.run.start("made", like="template", count=2, config=10)
        assert [each.result for each in client.run.wait("made")] == [0, 10]
        client.run.start("idle", cmd=["sleep", "600"])
        client.run.scale("idle", 2)
        client.run.wait("idle", ready=True)
        client.run.signal("idle/0", "CONT")
        with raises(api.Timeout) as caught:
            client.run.wait("idle", timeout=0.01)
        assert caught.value.missing == ["idle/0", "idle/1"]
        assert client.run.control("idle/0", "pause")[0].error.code == "invalid"
        client.run.stop("idle")
        assert [each.state for each in api.run.workers("idle")] == ["interrupted"] * 2
        client.run.finish({"by": "guest"})
    assert run.wait(0).result == {"by": "guest"}


def test_a_guest_hears_events_sets_policies_and_loads_scripts(coord):
    run = coord.start(SCRIPT)
    run.expect("up")
    with api.connect(run_dir=run.run_dir) as client:
        [host] = client.run.hosts()
        assert host.free_cpus > 0 and host.labels == {}
        unheard, failed = [], client.future()
        client.run.on("worker", unheard.append).cancel()
        client.run.on("worker", lambda w: w.state == "error" and failed.resolve(w))
        with raises(api.Invalid, "did you mean 'metric'"):
            client.run.on("metrics", print)
        client.run.start("failing", cmd=["false"], count=0)
        client.run.policy("failing", restart="ignore")
        client.run.scale("failing", 1)
        worker = failed.wait(PATIENCE)
        assert (worker.name, worker.exit_code, worker.signal) == ("failing/0", 1, None)
        assert client.run.load("a.lua", "return function(run) return #run:workers() end") == 3
        with raises(api.Invalid, "b.lua:1"):
            client.run.load("b.lua", "return (")
        assert not unheard
        client.run.interrupt()
    assert run.wait(143)


def test_the_runs_control_gives_futures(coord):
    run = coord.start(SCRIPT)
    run.expect("up")
    with api.connect(run_dir=run.run_dir) as client:
        assert client.run.start("idle", cmd=["sleep", "600"], wait=False).wait() is None
        ended = client.run.wait("idle", wait=False)
        with raises(api.Timeout):
            client.wait([ended], timeout=0.01, wait=False).wait()
        both = client.wait([ended, client.run.stop("idle", wait=False)], count=2, wait=False)
        done, pending = both.wait(PATIENCE)
        assert done[0].wait()[0].state == "interrupted" and not pending
        with raises(api.Invalid, "True or False"):
            client.run.workers(wait=0)
        client.run.load("a.lua", "return function(run) run:interrupt() end", wait=False)
        assert run.wait(143)


def test_connecting_by_address_and_to_what_is_not_there(live, tmp_path):
    contact = json.loads((live.run_dir / "live.json").read_text())
    with api.connect(address=contact["address"], token_file=contact["token_file"]) as client:
        assert client.call("main", "echo", 1) == 1
    with raises(api.NotFound, "no worker 'nobody/0'"):
        api.connect(run_dir=live.run_dir, worker="nobody/0")
    with raises(api.Error, str(tmp_path)):
        api.connect(run_dir=tmp_path, timeout=0.05)
    with raises(api.Invalid, "needs an `address` or a `run_dir`"):
        api.connect(worker="a/0")


def test_when_the_run_is_killed_a_guests_waits_raise(coord):
    run = coord.start(SCRIPT)
    run.expect("up")
    with api.connect(run_dir=run.run_dir) as client:
        client.handle("m", print)
        waits = [client.store.wait("never", wait=False), client.spawn(client.store.wait, "never")]
        client.store.get("a round trip")
        run.popen.kill()
        for wait in waits:
            with raises(api.PeerLost):
                wait.wait()
