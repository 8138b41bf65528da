"""Cancelling, interrupting and ending at any moment: every item is counted."""

import asyncio
import os
import signal
import threading
import time

import coord
import numpy
import pytest
from checks import raises

SEEDS = range(8 if os.environ.get("COORD_FULL") else 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_timeouts_and_cancels_of_awaits_lose_and_repeat_no_item(py, transport, seed):
    async def body():
        import random

        rank, rng, got = coord.self().rank, random.Random(coord.self().config), []
        queue = coord.queue("q", capacity=2)

        async def within(call):
            return await asyncio.wait_for(call, rng.random() * 0.001)

        async def take():
            got.append(await queue.get(wait=False))

        for item in range(300 if rank == 0 else 0):
            time.sleep(rng.random() * 0.001)
            while True:
                try:
                    await within(queue.put(item, wait=False))
                    break
                except TimeoutError:
                    pass
        if rank == 0:
            return queue.close()
        while True:
            try:
                if rng.random() < 0.5:
                    got.append(await within(queue.get(wait=False)))
                    continue
                task = asyncio.ensure_future(take())
                await asyncio.wait([task], timeout=rng.random() * 0.001)
                task.cancel()
                await task
            except (TimeoutError, asyncio.CancelledError):
                pass
            except coord.Closed:
                return got

    results = py.results(body, "--transport", transport, count=2, fields=f"config = {seed}")
    assert results[1] == list(range(300))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("blocking", ["true", "false"])
def test_a_signal_that_interrupts_a_get_at_any_moment_loses_no_item(py, seed, blocking):
    def body():
        import random

        seed, blocking = coord.self().config
        rng, got, interrupts = random.Random(seed), [], 0
        queue = coord.queue("q", capacity=4)
        if coord.self().rank == 0:
            for item in range(3000):
                queue.put(item)
            return queue.close()

        def interrupt(number, frame):
            if frame.f_code is not body.__code__:  # between two calls, it would be this loop's loss
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        while True:
            delay = 1e-6 + rng.random() * 5e-5
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                got.append(queue.get() if blocking else queue.get(wait=False).wait())
            except KeyboardInterrupt:
                interrupts += 1
            except coord.Closed:
                return got, interrupts
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

    got, interrupts = py.results(body, count=2, fields=f"config = {{ {seed}, {blocking} }}")[1]
    # What a dropped future gives back may be overtaken by the next get.
    assert (got if blocking == "true" else sorted(got)) == list(range(3000)) and interrupts > 0


def test_a_get_does_not_find_a_queue_closed_ahead_of_the_item_that_goes_back(client, name):
    for number in range(200):
        queue = client.queue(f"{name}-{number}", capacity=1)
        queue.put("last"), queue.close()
        queue.get(wait=False)
        assert queue.get() == "last"


def test_a_task_whose_call_succeeds_as_it_is_cancelled_is_cancelled_at_its_next_await(client, name):
    counters, seen = client.counters(name, size=1), []

    async def add():
        seen.append(await counters.add(0, wait=False))
        await asyncio.sleep(1000)

    async def main():
        task = asyncio.ensure_future(add())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=60)
        return task.cancelled()

    assert asyncio.run(main()) and seen == [1]


def test_a_task_that_loops_on_calls_that_always_succeed_can_be_timed_out(client, name):
    counters, seen = client.counters(name, size=1), []

    async def add():
        while len(seen) < 100_000:
            seen.append(await counters.add(0, wait=False))

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(add(), 0.01))
    assert counters.add(0, 0) == len(seen) < 100_000


def test_a_put_whose_task_is_cancelled_before_it_starts_is_withdrawn(client, name):
    queue = client.queue(name, capacity=1)
    queue.put("first")

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(queue.put("late", wait=False), 0)
        taken = queue.get(wait=False)
        return await asyncio.gather(asyncio.ensure_future(taken), asyncio.ensure_future(taken))

    assert asyncio.run(main()) == ["first"] * 2
    assert queue.size() == 0


def test_a_spawned_get_that_is_cancelled_takes_no_later_item(client, name):
    queue = client.queue(name, capacity=1)
    for item in range(20):
        future = client.spawn(queue.get)
        with raises(coord.Timeout):
            future.wait(item / 1000)
        future.cancel()
        queue.put(item)
        with raises(coord.Cancelled):
            future.wait()
        assert queue.get(timeout=0) == item


def test_a_child_of_multiprocessing_waits_at_its_end_for_its_writes(py):
    def body():
        import multiprocessing

        def write():
            for item in range(10):
                coord.queue("q").put(item, wait=False)
            coord.store.put("made", True)

        queue, child = coord.queue("q", capacity=1), multiprocessing.Process(target=write)
        child.start()
        coord.store.wait("made")
        child.join(0.5)
        return [queue.get(timeout=30) for _ in range(10)]

    assert py.results(body) == [list(range(10))]


@pytest.mark.parametrize("end", [coord.Future.cancel, id])
def test_the_item_of_a_future_that_is_cancelled_or_dropped_goes_back(client, name, end):
    queue = client.queue(name, capacity=2)
    queue.put("a"), queue.put("b")
    future = queue.get(wait=False)
    client.wait([future])
    end(future)
    future = future if end is not id else None
    assert [queue.get(), queue.get()] == ["a", "b"]


@pytest.mark.parametrize("learn", ["ready", "wait", "a later call"])
def test_a_strided_tensor_has_been_written_once_its_call_is_known_to_be_done(client, name, learn):
    slots, target = client.buffer(name, slots=1), numpy.zeros((3, 2)).T
    slots.put(0, numpy.ones((2, 3)))
    future = slots.get(0, into=target, wait=False)
    while learn == "ready" and not future.ready():
        pass
    if learn != "ready":
        client.wait([future]) if learn == "wait" else slots.get(0)
    assert target.sum() == 6
    target[:] = 2
    assert future.wait()[1] == 1 and target.sum() == 12


def test_closing_a_client_raises_the_failure_of_a_write_that_nothing_has_waited_for(live, name):
    guest = coord.connect(run_dir=live.run_dir)
    queue = guest.queue(name, capacity=1)
    queue.close()
    queue.put(1, wait=False)
    with raises(coord.Closed, "asynchronous put on queue"):
        guest.close()
    with raises(coord.Closed, "the client is closed"):
        queue.size()


@pytest.mark.parametrize("fields", ["", "per_process = 2"])
def test_a_worker_waits_at_its_end_for_its_writes(py, fields):
    def body():
        from checks import in_threads

        def write():
            coord.connect()
            queue = coord.queue("q", capacity=1)
            for item in range(5):
                queue.put(item, wait=False)
            coord.counters("made", size=1).add(0)

        write() if os.environ["COORD_WORKERS"] == "1" else in_threads(write)

    main = """main = function()
      local sum = 0
      coord.counters("made"):wait_min(2)
      for _ = 1, 10 do sum = sum + coord.queue("q"):get() end
      return sum
    end"""
    assert py.run(body, count=2, fields=fields, rest=main, result=False).result == 20


@pytest.mark.parametrize("closed", ["true", "false"])
def test_a_write_that_fails_unseen_or_can_never_end_fails_the_worker(py, closed):
    def body():
        queue = coord.queue("results", capacity=1)
        queue.close() if coord.self().config else queue.put(0)
        queue.put(1, wait=False)

    cause = py.run(body, fields=f"config = {closed}", status=1).report["cause"]
    assert cause["worker"] == "py/0" and "queue 'results'" in cause["message"]


def test_an_exception_is_shown_and_fails_the_run_while_another_thread_lives_on(py):
    def body():
        coord.self()
        threading.Thread(target=threading.Event().wait).start()
        raise ValueError("bad shard")

    run = py.start(body, rest="grace = 1000")
    run.expect(r"^\[py/0\] ValueError: bad shard")
    run.expect("py/0 has failed, and is stopped")
    run = py.run(body, rest="grace = 0.1", status=1)
    assert run.report["cause"]["message"] == "ValueError: bad shard"
    assert run.report["cause"]["exit_code"] == 1
