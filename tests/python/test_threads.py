"""Threads of one process, each a worker."""

import os
import re
import sys
import threading

import coord
from checks import in_threads

THREE = {"count": 3, "fields": "per_process = 3"}


def run(py, body, *words, **options):
    return py.run(body, *words, **(THREE | {"result": False} | options))


def of(run, field):
    return [worker[field] for worker in run.workers.values()]


def test_each_thread_is_a_worker_with_its_handlers_result_and_lines(py, transport):
    def body():
        def work():
            me = coord.self()
            assert coord.connect().self().name == me.name
            coord.handle("who", lambda args, caller: coord.self().name)
            print("begun by", me.rank, end="")
            peer = coord.call(f"py/{(me.rank + 1) % me.size}", "who")
            coord.barrier("all").wait()
            print(" and ended")
            sys.stderr.write("unfinished")
            coord.result([peer, os.getpid()])

        in_threads(work)

    done = run(py, body, "--transport", transport, count=4)
    peers, pids = zip(*of(done, "result"), strict=True)
    assert peers == ("py/1", "py/2", "py/3", "py/0")
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3]
    for rank in range(4):
        assert f"[py/{rank}] begun by {rank} and ended\n" in done.stdout
        assert f"[py/{rank}] unfinished\n" in done.stderr


def test_a_worker_ends_with_its_thread_and_the_rest_go_on(py):
    def body():
        def work():
            rank = coord.self().rank
            if rank == 1:
                raise ValueError("mine alone")
            if rank == 2:
                coord.run.wait(["py/0", "py/1"])
                coord.result(coord.store.add("still linked", 1))

        in_threads(work)

    done = run(py, body, fields="per_process = 3, restart = 'ignore'")
    assert of(done, "state") == ["completed", "error", "completed"]
    assert of(done, "result") == [None, None, 1]
    assert re.search(r"py/1 .* raised an error:\n  ValueError: mine alone", done.stderr)


def test_a_thread_takes_another_worker_only_by_asking_and_while_there_is_one(py):
    def body():
        for rank in range(3):
            with coord.connect() as client:
                client.result(coord.self().rank == rank)
            try:
                coord.store.get("key")
                sys.exit("a closed client was used")
            except coord.Closed:
                pass
        try:
            coord.connect()
        except coord.Exists as refusal:
            print(refusal)

    done = run(py, body)
    assert of(done, "result") == [True] * 3
    assert "all 3 workers of this process have been taken" in done.stdout


def test_an_exit_fails_all_that_are_left_with_one_cause(py):
    def body():
        taken = threading.Barrier(4)

        def work():
            coord.self()
            taken.wait()
            coord.serve()

        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        taken.wait()
        sys.exit("that is enough")

    done = run(py, body, status=1)
    assert of(done, "state") == ["error"] * 3
    assert done.report["cause"]["message"] == "exited with status 1: that is enough"
    assert done.report["cause"]["alike"] == ["py/0", "py/1", "py/2"]


def test_a_worker_that_no_thread_has_taken_fails(py):
    def body():
        in_threads(coord.self, 2)

    done = run(py, body, status=1)
    assert of(done, "state") == ["completed", "completed", "error"]
    assert done.report["cause"]["message"].startswith("was taken by no thread")


def test_threads_restart_together(py):
    def body():
        def work():
            me = coord.self()
            coord.barrier(f"attempt {me.attempt}").wait()
            if me.attempt == 0:
                assert me.rank != 1
                coord.serve()

        in_threads(work)

    done = run(py, body, fields="per_process = 3, restart = 'worker', max_restarts = 1")
    assert of(done, "attempt") == [1, 1, 1]
