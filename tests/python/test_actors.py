"""Calling actors. The classes are local, so that no actor has to import pytest."""

import asyncio
import copy
import dataclasses
import errno
import functools
import multiprocessing
import os
import pickle
import threading
import tracemalloc
import typing

import coord as api
import coord.testing
import numpy
import pytest
from checks import raises
from harness import until


@pytest.fixture(scope="module")
def pool():
    with coord.testing.Pool(cpus=8, gpus=3) as made:
        yield made


@pytest.fixture(scope="module")
def box(pool):
    """One actor for the tests that only call it."""

    @api.remote
    class Box:
        limit = 3

        def __init__(self, content, *, label="none"):
            self.content, self.label, self.seen = content, label, []

        def run(self, function, *args):
            return function(*args)

        def echo(self, *args, **keywords):
            return args[0] if len(args) == 1 and not keywords else (args, keywords)

        def note(self, item):
            self.seen.append(item)
            return len(self.seen)

        def hold(self, key):
            api.store.wait(key)
            self.seen.append(key)

        def own(self, timeout, wait=None):
            return timeout, wait

        async def later(self, x):
            await asyncio.sleep(0)
            return x + 1

        @property
        def double(self):
            return 2 * self.content

        @staticmethod
        def pid():
            return os.getpid()

        def __call__(self, x):
            return x * self.limit

        def __len__(self):
            return 0

    made = Box(21, label="first")
    yield made
    api.release(made)


def test_an_instance_is_a_process_with_methods_and_attributes(box):
    assert box.pid() != os.getpid() and isinstance(box, api.Actor)
    assert (box.content, box.label, box.double, box.limit) == (21, "first", 42, 3)
    box.extra = {1, 2}
    assert box.extra == {1, 2}
    del box.extra
    assert not hasattr(box, "extra")
    assert (box(2), len(box), bool(box), box.later(1)) == (6, 0, True, 2)
    assert copy.deepcopy([box]) == [box] and repr(box).startswith("<coord.Actor Box-")


@pytest.mark.parametrize(
    "value",
    [None, True, 1 << 80, -0.5, "é", "\ud800", b"\xff", (1, [2]), {(1, 2): {3}}, bytes(1 << 20)],
    ids=lambda value: ascii(value)[:12],
)
def test_a_value_comes_back_as_it_went(box, value):
    assert (type(box.echo(value)), box.echo(value)) == (type(value), value)
    assert box.echo(value, key=value) == ((value,), {"key": value})


def test_objects_and_functions_travel_and_a_class_comes_back_as_itself(box):
    @dataclasses.dataclass
    class Point:
        x: int

        def scope(self):
            return globals()

    assert box.run(lambda point: Point(point.x + 1), Point(1)) == Point(2)
    assert Point(0).scope() is globals()
    with raises(api.Invalid, "cannot be sent to or from an actor: cannot pickle '_thread.lock'"):
        box.echo(threading.Lock())
    with raises(api.Remote, "cannot pickle 'generator'"):
        box.run(lambda: (x for x in []))


def test_calls_in_flight_run_in_order_and_one_at_a_time(box, name):
    box.seen = []
    futures = [box.hold(name, wait=False), *(box.note(i, wait=False) for i in range(500))]
    with raises(api.Timeout, r"Box-\d+/0 to answer 'note'"):
        box.note("withdrawn", timeout=0.05)
    assert not any(future.ready() for future in futures)
    box.pid(wait=False).cancel()
    api.store.put(name, True)
    assert [future.wait() for future in futures[1:]] == list(range(2, 502))
    assert box.seen[:501] == [name, *range(500)]


def test_a_future_can_be_awaited(box):
    async def both():
        return await asyncio.gather(box.echo([1], wait=False), box.later(1, wait=False))

    assert asyncio.run(both()) == [[1], 2]


def test_a_methods_own_parameter_wins_over_an_option(box):
    assert box.own(timeout=0, wait=False) == (0, False)
    assert box.own(timeout=0, wait_=False).wait() == (0, None)
    with raises(api.Invalid, "True or False"):
        box.echo(1, wait="no")


def test_threads_share_a_handle(box):
    futures = [api.spawn(lambda i=i: [box.echo([i, j]) for j in range(50)]) for i in range(4)]
    assert [each.wait() for each in futures] == [[[i, j] for j in range(50)] for i in range(4)]


def test_an_exception_comes_with_its_class_and_traceback_and_the_actor_lives_on(box):
    def fail():
        raise KeyError("lost")

    pid = box.pid()
    with raises(KeyError, r"(?s)KeyError: 'lost'.*test_actors.py.*in fail") as caught:
        box.run(fail)
    assert isinstance(caught.value, api.Remote) and caught.value.args == ("lost",)
    assert pickle.loads(pickle.dumps(caught.value)).worker == caught.value.worker
    with raises(FileNotFoundError) as caught:
        box.run(open, "absent", wait=False).wait()
    assert (caught.value.errno, caught.value.code) == (errno.ENOENT, "remote")
    with raises(api.Remote, "KeyboardInterrupt"):
        box.run(exec, "raise KeyboardInterrupt")
    with raises(TypeError, "missing 1 required"):
        box.note()
    with raises(api.Remote, "timeout") as caught:
        box.run(lambda: api.store.wait("never", timeout=0))
    assert not isinstance(caught.value, api.Timeout)
    assert box.pid() == pid


def test_an_exception_that_cannot_travel_still_has_its_text(box):
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def fail():
        raise Odd(1, 2)

    with raises(api.Remote, "Odd: 1 and 2"):
        box.run(fail)


ARRAYS = [
    numpy.arange(12.0).reshape(3, 4),
    numpy.arange(12, dtype="int16").reshape(3, 4).T,
    numpy.arange(12)[::2],
    numpy.ones(3, ">f4"),
    numpy.array(7),
    numpy.zeros((0, 2)),
    numpy.array([1j]),
    numpy.array(["a", None]),
    numpy.zeros(2, "i4,f8"),
]


def test_arrays_of_every_kind_arrive_whole_and_writable(box):
    sent = {"arrays": ARRAYS, "twice": (ARRAYS[0], ARRAYS[0]), "scalar": numpy.float32(1)}
    got = box.echo(sent)
    for before, after in zip(ARRAYS, got["arrays"], strict=True):
        assert (after.dtype, after.shape) == (before.dtype, before.shape)
        assert (after == before).all() and after.flags.writeable
    assert got["twice"][0] is got["twice"][1] and type(got["scalar"]) is numpy.float32
    assert box.echo(api.tensor("f32", 3).fill(2)).sum() == 6


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_python_makes_no_copy_of_an_array(box, dtype):
    array = numpy.ones(1 << 21, dtype)
    tracemalloc.start()
    try:
        future = box.echo({"weights": array}, wait=False)
        sending = tracemalloc.get_traced_memory()[1]
        array[0] = 5
        got = future.wait()["weights"]
        receiving = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert got.sum() == 1 << 21
    assert sending < array.nbytes / 10 and receiving < array.nbytes * 1.1


def test_the_runs_objects_and_the_client_can_be_passed(pool, box, name):
    jobs = api.queue(name, capacity=2)
    box.run(lambda queue, client: queue.put(client.self().name), jobs, pool.client)
    assert jobs.get().startswith("Box-")


def test_a_handle_passed_on_keeps_its_actor_alive_until_the_last_is_dropped(pool, box):
    @api.remote
    class Counter:
        count = 0

        def add(self):
            self.count += 1
            return self.count

        def sibling(self):
            return Counter()

    box.partner = Counter().sibling()
    pool.wait_for(lambda status: len(status.actors) == 2)
    assert box.run(lambda counter: counter.add(), box.partner) == 1
    assert box.partner.add() == 2 and box.partner == box.partner
    del box.partner
    pool.wait_for(lambda status: len(status.actors) == 1)


def test_a_first_call_through_a_passed_handle_leaves_while_its_caller_computes(box, tmp_path):
    @api.remote
    class Caller:
        def ask(self, other, path):
            other.run(path.touch, wait=False)
            while not path.exists():
                os.sched_yield()

    Caller().ask(box, tmp_path / "done", timeout=60)
    assert (tmp_path / "done").exists()


def test_an_actor_that_would_wait_for_itself_is_told(box):
    with raises(api.Remote, "would wait for its own answer"):
        box.run(lambda me: me.pid(), box)


def visit(handle, key):
    api.store.put(key, handle.echo(api.store.get(key) + 1))


def test_a_child_process_shares_its_parents_actors_and_keys(box, name):
    api.store.put(name, 0)
    for handle in box, pickle.dumps(box):
        child = multiprocessing.get_context("fork").Process(
            target=lambda h=handle: visit(h if h is box else pickle.loads(h), name)
        )
        child.start()
        child.join()
    assert api.store.get(name) == 2


def test_inheritance_works_in_both_styles_and_the_plain_class_is_untouched(pool):
    class Base:
        def __init__(self, memory):
            self.memory = memory

    @api.remote
    class Old(Base):
        def __init__(self, **keywords):
            super(Old, self).__init__(**keywords)  # noqa: UP008

    class Derived(Old):
        pass

    assert Old(memory=7, memory_="1G").memory == 7
    assert api.remote(Base)(8).memory == 8 and type(Base(1)) is Base
    assert isinstance(Derived.__new__(Derived), Old)


def test_delegated_cached_and_generic_members_work(pool):
    @api.remote
    class Wrapper(typing.Generic[typing.AnyStr]):
        def __init__(self):
            self.inner, self.where = [], lambda: os.getpid()

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __iter__(self):
            return iter(self.inner)

        @functools.cached_property
        def first(self):
            return self.inner[0]

        @staticmethod
        @functools.cache
        def square(x):
            return x * x

    wrapper = Wrapper[str]()
    wrapper.append(5, wait=False)
    assert (list(wrapper), wrapper.first, wrapper.square(3)) == ([5], 5, 9)
    assert wrapper.where() != os.getpid()


def test_an_actor_sees_only_its_own_gpus(pool):
    @api.remote(gpus=2)
    class User:
        def __init__(self):
            self.visible = os.environ["CUDA_VISIBLE_DEVICES"]

    starts = [User(wait=False), *(User(gpus=gpus, wait=False) for gpus in (0.5, 0.5, 0))]
    assert [start.wait().visible for start in starts] == ["0,1", "2", "2", ""]


def test_output_is_kept_for_each_actor(pool, box):
    box.run(print, "from the box")
    log = pool.run_dir / "logs" / f"{repr(box)[13:-3]}.0.log"
    until(lambda: "from the box\n" in log.read_text())


@pytest.mark.parametrize(
    "make, kind, complaint",
    [
        (lambda: api.remote(cpu=1), api.Invalid, "did you mean 'cpus'"),
        (lambda: api.remote(print), api.Invalid, "takes a class"),
        (lambda: api.remote(dict)(cpus=-1), api.Invalid, "^dict.cpus must be a number, 0 or more"),
        (lambda: api.remote(dict)(gpus=1.5), api.Invalid, "a fraction of one GPU"),
        (lambda: api.remote(dict)(gpus="1"), api.Invalid, "a fraction of one GPU"),
        (lambda: api.remote(dict)(memory="lots"), api.Invalid, 'such as "512M"'),
        (lambda: api.remote(dict)(timeout="1"), api.Invalid, "must be a number"),
        (lambda: api.remote(dict)(gpus=4), api.Limit, "needs 1 CPU and 4 GPUs, and no host has"),
        (lambda: api.remote(dict)(memory="900T"), api.Limit, "no host has that much"),
        (lambda: api.release(1), api.Invalid, "takes a handle"),
        (lambda: api.call("main", "coord.pool", {"verb": "jion"}), api.Invalid, "mean 'join'"),
    ],
)
def test_a_wrong_call_is_refused_and_leaves_nothing_waiting(pool, make, kind, complaint):
    with raises(kind, complaint):
        make()
    pool.wait_for(lambda status: not status.queue)
