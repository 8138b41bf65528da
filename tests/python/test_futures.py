"""Futures, threads, stages and asyncio."""

import asyncio
import threading
import time

import coord
import pytest
from checks import raises
from harness import until


def test_a_future_gives_the_calls_result_or_error(client, name):
    jobs = client.queue(name, capacity=1, wait=False).wait()
    got = jobs.get(wait=False)
    assert not got.ready()
    with raises(coord.Timeout):
        got.wait(timeout=0.01)
    jobs.put("job")
    assert got.wait() == got.wait() == "job" and got.ready()
    with raises(coord.Timeout):
        jobs.get(wait=False, timeout=0).wait()


def test_a_cancelled_call_has_no_effect(client, name):
    jobs = client.queue(name, capacity=1)
    got = jobs.get(wait=False)
    got.cancel()
    jobs.put(1)
    with raises(coord.Cancelled):
        got.wait()
    assert jobs.get() == 1


def test_wait_counts_futures_of_every_kind(client, live, name):
    with coord.connect(run_dir=live.run_dir) as other:
        by_hand, foreign = client.future(), other.store.wait(f"{name}/b", wait=False)
        own = client.store.wait(f"{name}/a", wait=False)
        thread = client.spawn(lambda x: by_hand.wait() + x, 1)
        futures = [own, by_hand, thread, foreign]
        with raises(coord.Timeout, "1 of 4"):
            client.wait(futures, timeout=0)
        client.store.put(f"{name}/b", 1)
        assert client.wait(futures) == ([foreign], futures[:3])
        threading.Thread(target=by_hand.resolve, args=(41,)).start()
        assert client.wait(futures, count=3) == (futures[1:], [own])
        assert thread.wait() == 42 and client.wait([]) == ([], [])


@pytest.mark.parametrize("more", [False, True])
def test_many_calls_are_in_flight_at_once(client, more):
    calls = [client.call("main", "echo", i, more=more, wait=False) for i in range(5000)]
    done, pending = client.wait(calls, count=len(calls))
    assert [each.wait() for each in done] == list(range(5000)) and not pending


def test_a_future_is_settled_by_hand_once(client):
    future = client.future()
    future.fail(KeyError("k"))
    with raises(KeyError):
        future.wait()
    with raises(coord.Exists):
        future.resolve(1)
    with raises(coord.Invalid, "only a future from coord.future"):
        client.sleep(0, wait=False).resolve(1)


def test_cancelling_a_spawned_function_ends_its_wait(client):
    for wait in lambda: coord.store.wait("never"), client.future().wait:
        begun = client.future()
        task = client.spawn(lambda begun=begun, wait=wait: [begun.resolve(), wait()])
        begun.wait()
        task.cancel()
        with raises(coord.Cancelled):
            task.wait()


def test_threads_share_a_client_and_a_wait_lets_the_others_run(client, name):
    barrier, counters = client.barrier(name, parties=8), client.counters(name + "n", size=1)

    def work():
        for round_ in range(1, 101):
            counters.add(0)
            assert barrier.wait() == round_
            assert counters.get(0) >= 8 * round_

    for task in [client.spawn(work) for _ in range(8)]:
        task.wait()
    assert counters.get(0) == 800


def test_closing_a_client_ends_the_waits_of_other_threads(live, name):
    other = coord.connect(run_dir=live.run_dir)
    jobs = other.queue(name, capacity=1)
    waits = [other.spawn(jobs.get), other.spawn(other.future().wait), jobs.get(wait=False)]
    other.store.get("a round trip")
    other.close()
    for future in waits:
        until(future.ready)
        with raises(coord.Closed):
            future.wait()
    with raises(coord.Closed, "the client is closed"):
        jobs.size()


def test_stages_make_a_pipeline_on_threads_of_their_own(client, name):
    first, second, third = (client.queue(f"{name}{i}", capacity=4) for i in range(3))
    threads = set()
    stages = [
        client.stage(first, lambda x: threads.add(threading.get_ident()) or x * 2, second),
        client.stage(second, str, to=third),
    ]
    feeding = client.spawn(lambda: [*map(first.put, range(50)), first.close()])
    assert [third.get() for _ in range(50)] == [str(2 * x) for x in range(50)]
    feeding.wait()
    assert stages[0].wait() is None and not stages[1].ready()
    stages[1].cancel()
    with raises(coord.Cancelled):
        stages[1].wait()
    assert len(threads) == 1 and threading.get_ident() not in threads


def test_a_failing_stage_gives_its_item_back(client, name):
    jobs = client.queue(name, capacity=1)
    jobs.put(0)
    with raises(ZeroDivisionError):
        client.stage(jobs, lambda x: 1 / x).wait()
    assert jobs.get() == 0


def test_futures_are_awaited_while_the_loop_goes_on(client, name):
    async def main():
        jobs = await client.queue(name, capacity=100, wait=False)
        gets = asyncio.gather(*(jobs.get(wait=False) for _ in range(100)))
        await asyncio.sleep(0)
        for i in range(100):
            await jobs.put(i, wait=False)
        assert await gets == list(range(100))
        assert await client.spawn(time.sleep, 0) is None
        with raises(coord.Timeout):
            await jobs.get(timeout=0.01, wait=False)
        with raises(asyncio.TimeoutError):
            await asyncio.wait_for(jobs.get(wait=False), 0.01)
        jobs.put("kept")
        return await jobs.get(wait=False)

    assert asyncio.run(main()) == "kept"
