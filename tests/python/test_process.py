"""Failures, hangs, signals and forks, as a run shows them."""

import asyncio
import os
import signal
import sys
import threading
import time

import coord
import pytest
from checks import raises
from harness import TORCH_PYTHON, needs_torch, until


def test_an_uncaught_exception_is_the_runs_cause_and_is_shown_once(py):
    def body():
        barrier = coord.barrier("b")
        if coord.self().rank == 1:
            try:
                {}["rate"]
            except KeyError as problem:
                raise ValueError("bad settings \udcff") from problem
        barrier.wait()

    run = py.run(body, count=3, status=1)
    cause = run.report["cause"]
    assert cause["worker"] == "py/1" and cause["message"] == "ValueError: bad settings \\udcff"
    assert "KeyError: 'rate'" in cause["traceback"] and "in body" in cause["traceback"]
    assert run.stderr.count("raise ValueError") == 1 and "coord/_" not in run.stderr
    assert "raise ValueError" in run.log("py/1")


def test_an_exception_before_any_call_is_reported_too(py):
    def body():
        raise RuntimeError("early")

    assert py.run(body, status=1).report["cause"]["message"] == "RuntimeError: early"


def test_an_uncaught_timeout_points_to_the_worker_that_was_missing(py):
    def body():
        barrier = coord.barrier("b")
        barrier.wait()
        barrier.wait(timeout=0.05) if coord.self().rank == 0 else time.sleep(600)

    assert py.run(body, count=2, status=1).report["cause"]["worker"] == "py/1"


@pytest.mark.parametrize("kind", ["stage", "watch", "spawn"])
def test_a_failure_on_a_thread_that_nobody_waits_for_fails_the_worker(py, kind):
    def body():
        def broken(*args):
            raise RuntimeError("unseen")

        kind = coord.self().config
        if kind == "spawn":
            return coord.wait([coord.spawn(broken)]) and None
        jobs = coord.queue("jobs", capacity=1)
        coord.stage(jobs, broken) if kind == "stage" else coord.store.watch("k", broken)
        jobs.put(1)
        coord.store.put("k", 1)
        time.sleep(600)

    cause = py.run(body, fields=f'config = "{kind}"', status=1).report["cause"]
    assert cause["message"] == "RuntimeError: unseen" and "in broken" in cause["traceback"]


def test_why_shows_the_file_and_line_of_each_wait(py):
    def body():
        async def awaits():
            await coord.store.wait("awaited", wait=False)

        rank = coord.self().rank
        if rank == 0:
            threading.Thread(target=lambda: coord.store.wait("on a thread")).start()
            coord.barrier("start").wait()
        elif rank == 1:
            coord.store.wait("of a future", wait=False).wait()
        else:
            asyncio.run(awaits())

    run = py.start(body, count=3)
    wanted = {
        "start": py.line_of('"start"'),
        "on a thread": py.line_of("on a thread"),
        "of a future": py.line_of("of a future"),
        "awaited": py.line_of('"awaited"'),
    }

    def shown():
        text = py.command.spawn("why", "--run-dir", run.run_dir).wait().stdout
        return all(what in text and place in text for what, place in wanted.items())

    until(shown, "every wait with its line")


def test_ctrl_c_ends_a_wait_and_withdraws_it(py):
    def body():
        jobs = coord.queue("jobs", capacity=1)
        for wait in jobs.get, coord.future().wait, coord.serve:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with raises(KeyboardInterrupt):
                wait()
        jobs.put("kept")
        return jobs.get(timeout=0)

    assert py.results(body) == ["kept"]


def test_a_stop_lets_every_worker_save(py):
    def body():
        rank = coord.self().rank
        coord.stopping() if rank == 1 else None
        print("up")
        if rank == 0:
            with raises(coord.Stopped):
                coord.store.wait("never")
        elif rank == 1:
            while not coord.stopping():
                time.sleep(0.01)
        elif rank == 2:
            coord.store.wait("never")
        else:
            while not os.path.exists("told"):
                time.sleep(0.01)
        coord.store.put("saved", True, wait=False).wait()
        return "saved"

    run = py.start(body, count=4, rest="grace = 600")
    run.expect("up", 4)
    run.send(signal.SIGTERM)
    run.expect("waiting for .*py/3 to end")
    (py.command.folder / "told").touch()
    workers = list(run.wait(143).workers.values())
    assert [each["result"] for each in workers] == ["saved", "saved", None, "saved"]
    assert {each["state"] for each in workers} == {"interrupted"}
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("collective", ["coord's", "one that coord cannot see"])
def test_the_ranks_of_a_checkpoint_loop_stop_at_one_step(py, collective):
    def body():
        import socket

        me, step = coord.self(), 0
        if me.rank == 0:
            listener = socket.create_server(("127.0.0.1", 0))
            coord.store.put("port", listener.getsockname()[1])
            other = listener.accept()[0]
        else:
            other = socket.create_connection(("127.0.0.1", coord.store.wait("port")))
        while not coord.stopping():
            step += 1
            if step == 3 and me.rank == 1:
                print("ahead")
            if me.config:
                assert other.send(b"x") and other.recv(1)
            else:
                coord.team().allreduce(coord.tensor("f32", 4))
            while step == 2 and me.rank == 0 and not os.path.exists("asked"):
                time.sleep(0.01)
        return step

    run = py.start(body, count=2, fields=f"config = {str('see' in collective).lower()}")
    run.expect("ahead")
    run.send(signal.SIGTERM)
    run.expect("stopping on SIGTERM")
    py.command.command("status", "--run-dir", run.run_dir)
    (py.command.folder / "asked").touch()
    assert [each["result"] for each in run.wait(143).workers.values()] == [3, 3]


@needs_torch
def test_ranks_that_are_steps_apart_between_pytorchs_collectives_stop_at_one_step(py):
    def body():
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        rank, step = dist.get_rank(), 0
        while not coord.stopping():
            step += 1
            if step == 8:
                print("ahead")
                dist.all_reduce(torch.ones(1))
            while step == 2 and rank == 1 and not os.path.exists("asked"):
                time.sleep(0.01)
        return step

    run = py.start(body, count=2, fields="torch = true", python=TORCH_PYTHON)
    run.expect("ahead")
    run.send(signal.SIGTERM)
    run.expect("stopping on SIGTERM")
    py.command.command("status", "--run-dir", run.run_dir)
    (py.command.folder / "asked").touch()
    first, second = (each["result"] for each in run.wait(143).workers.values())
    assert first == second >= 8


def test_sigterm_from_outside_kills_at_once_and_an_own_handler_is_kept(py):
    def body():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)) if os.getenv("OWN") else None
        coord.stopping()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(600)

    assert py.run(body, status=1).report["cause"]["signal"] == signal.SIGTERM
    assert py.run(body, status=1, env={"OWN": "1"}).report["cause"]["exit_code"] == 7


def test_a_child_that_is_terminated_as_it_is_forked_ends(py):
    def body():
        coord.self()
        statuses = set()
        for _ in range(50):
            if not (child := os.fork()):
                time.sleep(30)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            assert 0 not in statuses
        return list(statuses)

    assert py.results(body) == [[-signal.SIGTERM]]


@pytest.mark.parametrize("transport", ["auto", pytest.param("tls", marks=pytest.mark.full)])
def test_a_worker_uses_a_forking_pool_a_hundred_times(py, transport):
    def body():
        import faulthandler
        import multiprocessing

        global count

        def count(index):
            faulthandler.dump_traceback_later(30)  # a child that hangs says where
            assert coord.self().name.startswith("guest/")
            return counters.add(0) and coord.store.add("sum", index)

        counters, jobs = coord.counters("n", size=1), coord.queue("jobs", capacity=1)
        waiting = coord.spawn(jobs.get)  # a thread is inside the engine at every fork
        for _ in range(100):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(count, [1, 2], chunksize=1)
            coord.barrier("alone").wait()
        jobs.put("last")
        return [counters.get(0), coord.store.get("sum"), waiting.wait()]

    results = py.results(body, "--transport", transport, rest="stall_after = 30,")
    assert results == [[200, 300, "last"]]


def test_children_are_guests_even_before_the_worker_has_attached(py):
    def body():
        import multiprocessing
        import subprocess

        source = "import coord; coord.store.put('child', coord.self().name); raise KeyError(1)"
        assert b"KeyError" in subprocess.run([sys.executable, "-c", source], stderr=-1).stderr
        jobs = coord.queue("jobs", capacity=1)
        child = multiprocessing.get_context("spawn").Process(target=print, args=(jobs,))
        child.start()
        child.join()
        pending = jobs.get(wait=False)
        if not (pid := os.fork()):
            with raises(coord.Closed, "before the fork"):
                pending.wait()
            jobs.put("from the fork")
            sys.exit()  # and not os._exit: all that is run at exit must leave the parent alone
        os.waitpid(pid, 0)
        return [coord.self().name, coord.store.get("child")[:5], child.exitcode, pending.wait()]

    assert py.results(body) == [["py/0", "guest", 0, "from the fork"]]


def test_a_process_ends_cleanly_while_its_threads_wait(py):
    def body():
        coord.store.watch("k", print)
        coord.stage(coord.queue("jobs", capacity=1), print)
        threading.Thread(target=coord.store.wait, args=("never",), daemon=True).start()
        for step in range(500):
            coord.metric("loss", 0.5, step)

    run = py.run(body, "--transport", "tls")
    assert len(run.records("metrics.jsonl")) == 500 and "[py/0]" not in run.stderr


def test_a_killed_peer_is_an_error_for_those_who_wait(py):
    def body():
        barrier = coord.barrier("b")
        barrier.wait()
        if coord.self().rank:
            os.kill(os.getpid(), signal.SIGKILL)
        with raises(coord.PeerLost) as caught:
            barrier.wait()
        return caught.value.worker

    assert py.results(body, count=2, fields='restart = "ignore"')[0] == "py/1"
