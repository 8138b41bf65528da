"""The primitives through the binding. Their own behaviour is in tests/conformance."""

import inspect
import os
import pickle
import queue
import subprocess
import sys
import threading

import coord
import pytest
from checks import raises
from coord._objects import CLASSES
from coord._table import TABLE
from launching import ENV


def test_workers_meet_at_a_barrier_and_know_who_they_are(py, transport):
    def body():
        me, barrier = coord.self(), coord.barrier("start")
        assert (me.group, me.size, me.attempt, me.pid) == ("py", 3, 0, os.getpid())
        assert me.config == {"rate": 0.5} and me.ports.http == me.ports["http"] > 0
        assert me.peers(0) == ([(me.rank + 1) % 3], [(me.rank - 1) % 3])
        return [me.name, [barrier.wait(timeout=60) for _ in range(200)][-1]]

    fields = 'config = { rate = 0.5 }, ports = { "http" }'
    results = py.results(body, "--transport", transport, count=3, fields=fields)
    assert results == [[f"py/{rank}", 200] for rank in range(3)]


def test_flags_take_indices_lists_and_ranges(client, name):
    flags = client.flags(name, rows=2, cols=3)
    flags.set(1, range(1, 3))
    assert flags.get(1, (1, 2)) is True and flags.get(rows=0, cols=1) is False
    assert flags.wait(1, [1, 2]) is None and flags.wait(0, 0, value=False) is None
    assert flags.take([0, 1], 2, any=True) == (1, 2)
    flags.clear(1, 1)
    assert not flags.get(1, 1) and not flags.get(1, 2)


def test_counters_count(client, name):
    counters = client.counters(name, size=2)
    assert (counters.add(0), counters.add(0, 4), counters.set(1, -(2**63))) == (1, 5, None)
    assert (counters.get(1), counters.min(), counters.wait_min(-(2**63))) == (-(2**63),) * 3


def test_a_buffer_gives_value_and_version(client, name):
    buffer = client.buffer(name, slots=1)
    assert (buffer.put(0, "a"), buffer.put(0, "b", version=7)) == (1, 7)
    assert buffer.get(0, after=1) == ("b", 7)


def test_a_queue_leases_and_closes(client, name):
    jobs = client.queue(name, capacity=2)
    jobs.put(None)
    jobs.put(2)
    item, ticket = jobs.lease()
    jobs.release(ticket)
    assert (item, jobs.size(), jobs.get()) == (None, 2, None)
    jobs.ack(jobs.lease()[1])
    jobs.close()
    with raises(coord.Closed):
        jobs.get()
    jobs.destroy()
    assert client.counters(name, size=1).get(0) == 0


def test_the_store_keeps_keys(client, name):
    store = client.store
    store.put(f"{name}/a", {"x": 1}, ephemeral=True, ttl=600)
    assert store.add(f"{name}/n") == 1 and store.add(f"{name}/n", 0.5) == 1.5
    assert store.cas(f"{name}/c", None, "new") and not store.cas(f"{name}/c", "old", 1)
    assert store.delete(f"{name}/c") and store.get(f"{name}/c") is None
    assert store.list(name) == {f"{name}/a": store.wait(f"{name}/a"), f"{name}/n": 1.5}
    with raises(coord.Exists):
        store.put(f"{name}/a", 2, replace=False)


def test_a_watch_sees_changes_in_order_until_it_is_cancelled(client, name):
    seen, later = queue.SimpleQueue(), queue.SimpleQueue()
    watch = client.store.watch(name, lambda *change: seen.put(change))
    client.store.put(f"{name}/a", 1)
    client.store.delete(f"{name}/a")
    assert [seen.get(timeout=60), seen.get(timeout=60)] == [(f"{name}/a", 1), (f"{name}/a", None)]
    watch.cancel()
    client.store.watch(name, lambda *change: later.put(change))
    client.store.put(name, 2)
    assert later.get(timeout=60) == (name, 2) and seen.empty()


def test_a_watch_that_is_behind_ends_with_its_client(live, client, name):
    guest = coord.connect(run_dir=live.run_dir)
    seen, threads, written = [], queue.SimpleQueue(), threading.Event()

    def follow(key, value):
        threads.put(threading.current_thread())
        written.wait(60)
        seen.append(value)
        if value == 1:
            guest.close()

    guest.store.watch(name, follow)
    client.store.put(name, 0)
    thread = threads.get(timeout=60)
    for value in range(1, 5):
        client.store.put(name, value)
    written.set()
    thread.join(60)
    assert seen == [0, 1] and not thread.is_alive()


def test_a_team_works_on_arrays_in_place(py):
    def body():
        import numpy

        team = coord.team("py")
        x = numpy.full((2, 3), team.rank + 1.0)
        team.allreduce({"twice": [x[0], x[0]], "strided": x[1, ::2]}, "sum")
        first = numpy.array([team.rank])
        team.broadcast(first, root=1, wait=False).wait()
        gathered = team.allgather(numpy.array(team.rank * 10))
        team.send(1, x) if team.rank == 0 else team.recv(0, x)
        return [team.size, x.tolist(), first.tolist(), [int(each) for each in gathered]]

    assert py.results(body, count=2) == [[2, [[3, 3, 3], [3, 1, 3]], [1], [0, 10]]] * 2


def test_an_elastic_team_heals_a_replacement_and_a_latecomer_completes(py):
    def body():
        import numpy

        me, whole = coord.self(), numpy.zeros((2, 3))
        state = {"strided": whole[:, ::2], "count": numpy.zeros(1, int)}
        team = coord.team(elastic=True, min_size=2, step_timeout=60)
        if me.attempt == 2:
            coord.store.wait("done")
        while (steps := team.begin(state)) < 3:
            assert whole.tolist() == [[steps, 0, steps]] * 2 and team.members == ["py/0", "py/1"]
            if (me.rank, me.attempt, steps) == (1, 0, 1):
                os.kill(os.getpid(), 9)
            reducing, gathered = team.allreduce(numpy.ones(2), wait=False), team.allgather(whole)
            intact = gathered is not None
            assert reducing.wait() is intact and team.commit() is intact
            state["strided"] += intact
        assert team.allreduce(numpy.ones(1)) is True
        if me.rank == 1:
            coord.store.wait("done")
            os.kill(os.getpid(), 9)
        coord.store.put("done", True)
        return steps

    workers = py.run(body, count=2, fields='restart = "worker"').workers.values()
    ends = [(worker["state"], worker["attempt"], worker["result"]) for worker in workers]
    assert ends == [("completed", 0, 3), ("completed", 2, None)]


def test_errors_have_their_code_and_details(py):
    def body():
        barrier = coord.barrier("b")
        if coord.self().rank == 1:
            return coord.store.wait("done")
        with raises(coord.Timeout) as caught:
            barrier.wait(timeout=0.01)
        assert isinstance(caught.value, coord.Error) and isinstance(caught.value, TimeoutError)
        assert (caught.value.code, caught.value.missing) == ("timeout", ["py/1"])
        coord.store.put("done", True)
        with raises(coord.PeerLost) as caught:
            coord.store.wait("never", from_="py/1")
        return [caught.value.code, caught.value.worker]

    assert py.results(body, count=2)[0] == ["peer_lost", "py/1"]


def test_an_error_survives_pickling():
    for kind in coord.Error.__subclasses__():
        error = pickle.loads(pickle.dumps(kind("why", worker="a/1")))
        assert (type(error), str(error), error.worker) == (kind, "why", "a/1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.queue("q", capacty=1), "no option 'capacty'; did you mean 'capacity'"),
        (lambda c: c.store.wait("k", frm="a"), "did you mean 'from_'"),
        (lambda c: c.store.get("k", async_=True), "did you mean 'wait'"),
        (lambda c: c.queue("q", 4), "too many arguments; options go by name"),
        (lambda c: c.queue("q", capacity=1.5), "`capacity` of queue must be an integer.*not 1.5"),
        (lambda c: c.queue("q", capacity=True), "must be an integer"),
        (lambda c: c.queue("q", capacity=2**64), "must be an integer of 64 bits"),
        (lambda c: c.store.get(3), "`key` of get must be a string, not 3"),
        (lambda c: c.store.get("k", key="k"), "given `key` twice"),
        (lambda c: c.store.put("k"), "put needs its argument `value`"),
        (lambda c: c.store.get("k", timeout="1"), "`timeout` of get must be a number"),
        (lambda c: c.store.get("k", timeout=-1), "0 or more"),
        (lambda c: c.store.get("k", wait=0), "True or False"),
        (lambda c: c.handle("m", None), "must be callable"),
        (lambda c: c.handle("coord.m", print), "without 'coord.'"),
        (lambda c: c.stage("q", print), "takes queues"),
        (lambda c: c.metric("m", "high"), "must be a number"),
        (lambda c: c.wait([1]), "takes futures"),
        (lambda c: c.wait([c.future()], count=2), "`count` is from 0"),
        (lambda c: c.future().wait(timeout=-1), "0 or more"),
    ],
)
def test_a_wrong_argument_is_named(client, call, message):
    with pytest.raises(coord.Invalid, match=message):
        call(client)


def test_declared_signatures_are_those_of_the_table():
    owners = [coord.Client, coord.Store, coord.Object, *CLASSES.values()]
    methods = [each for owner in owners for each in vars(owner).values() if hasattr(each, "entry")]
    roles = {(False, False): "required", (False, True): "optional"}
    for method in methods:
        _, *params = inspect.signature(method).parameters.values()
        declared = {
            each.name.rstrip("_"): roles.get(
                (each.kind == each.KEYWORD_ONLY, each.default is not each.empty), "option"
            )
            for each in params
        }
        assert list(declared.items()) == [*method.entry.params.items(), ("timeout", "option")]
        assert method.__doc__ and "return" in method.__annotations__
    assert len(methods) > 35


def test_every_operation_on_an_object_is_a_method():
    for entry in TABLE.values():
        if entry.kind not in ("object", "watch") and entry.method and "_batch" not in entry.verb:
            assert callable(getattr(coord, entry.kind))
            assert hasattr(CLASSES[entry.kind], entry.verb)


def in_new_process(source):
    words = [sys.executable, "-c", source]
    return subprocess.run(words, env=ENV, capture_output=True, text=True, timeout=60)


def test_importing_loads_nothing_heavy_and_starts_no_thread():
    done = in_new_process(
        "import sys, os; before = set(sys.modules); import coord\n"
        "print(len(os.listdir('/proc/self/task')), *(set(sys.modules) - before))"
    )
    threads, *loaded = done.stdout.split()
    assert threads == "1" and "coord._core" in loaded
    assert not {"numpy", "torch", "asyncio", "typing", "threading", "re"} & set(loaded)


def test_outside_a_run_the_error_says_what_to_do():
    done = in_new_process("import coord; coord.barrier('b')")
    assert "coord.NotFound: this process was not started by coord" in done.stderr
    assert "coord.connect(run_dir=" in done.stderr
