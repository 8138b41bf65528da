"""Calls between Python workers, and with Lua."""

import asyncio
import threading

import coord
from checks import raises

FINISH = 'main = function(run) run:finish(run:wait("py/0")[1].result) end'


def first_result(py, body, *words, count=2, **options):
    return py.run(body, *words, count=count, rest=FINISH, **options).result


def test_a_server_answers_on_its_own_thread_until_it_is_stopped(py, transport):
    def body():
        if coord.self().rank == 0:
            assert coord.call("py/1", "where", {"x": 3}) == [9, "py/0", True]
            with raises(coord.NotFound, "no method 'other'"):
                coord.call("py/1", "other")
            return "called"
        main = threading.get_ident()
        coord.handle(
            "where", lambda a, caller: [a["x"] ** 2, caller, threading.get_ident() == main]
        )
        with raises(coord.Exists):
            coord.handle("where", print)
        coord.serve()
        return "served"

    run = py.run(body, "--transport", transport, count=2, rest=FINISH)
    assert (run.result, run.workers["py/1"]["result"]) == ("called", "served")


def test_a_remote_exception_shows_the_remote_traceback(py):
    def body():
        def divide(args, caller):
            return 1 / args

        coord.handle("divide", divide)
        coord.handle("unsendable", lambda args, caller: {"f": print})
        if coord.self().rank == 1:
            return coord.serve()
        with raises(coord.Remote, r"builtin_function_or_method cannot be sent.*\['f'\]"):
            coord.call("py/1", "unsendable")
        with raises(coord.Remote) as caught:
            coord.call("py/1", "divide", 0)
        assert coord.call("py/1", "divide", 2) == 0.5
        return {"text": str(caught.value), "worker": caught.value.worker}

    result = first_result(py, body)
    assert result["worker"] == "py/1"
    assert result["text"].startswith("py/1: ZeroDivisionError: division by zero\nTraceback")
    assert "in divide\n    return 1 / args" in result["text"] and "_handlers" not in result["text"]


def test_each_reply_of_call_all_stands_alone(py):
    def body():
        coord.handle("invert", lambda args, caller: 1 / args)
        if coord.self().rank:
            return coord.serve()
        good, bad, own = coord.call_all(["py/1", "py/2", "py/0"], "invert", 4, each={"py/2": 0})
        assert (good.worker, good.ok, good.value, good.error) == ("py/1", True, 0.25, None)
        assert isinstance(bad.error, coord.Remote) and bad["value"] is None and own.ok
        return bad

    assert first_result(py, body, count=3)["error"]["code"] == "remote"


def test_a_handler_that_waits_holds_up_neither_other_calls_nor_the_worker(py):
    def body():
        rank = coord.self().rank
        coord.handle("wait", lambda key, caller: coord.store.wait(key))
        coord.handle("back", lambda n, caller: n and 1 + coord.call(caller, "back", n - 1))
        if rank == 1:
            coord.store.wait("first")
            coord.store.put("second", 2)  # for which a handler has been waiting
            return coord.serve()
        early = coord.call("py/1", "wait", "second", wait=False)
        assert coord.call("py/1", "back", 6) == 6
        coord.store.put("first", 1)
        assert early.wait() == 2
        calls = [coord.call("py/1", "wait", key, wait=False) for key in "abc"]
        for key, call in zip("abc", calls, strict=True):  # oldest first, against any nesting
            coord.store.put(key, key)
            assert call.wait() == key
        return "done"

    assert first_result(py, body) == "done"


def test_handlers_run_one_at_a_time_and_begin_in_order(py):
    def body():
        import time

        running, begun = [], []

        def step(number, caller):
            begun.append(number)
            for _ in range(2):
                running.append(number)
                time.sleep(0.001)
                assert running == [number]
                running.clear()
                coord.sleep(0.001)
            return begun

        coord.handle("step", step)
        if coord.self().rank:
            return coord.serve()
        calls = [coord.call("py/1", "step", number, wait=False) for number in range(30)]
        return [call.wait() for call in calls][-1]

    assert first_result(py, body) == list(range(30))


def test_a_handler_answers_later_through_a_future_or_a_coroutine(py):
    def body():
        async def slowly(args, caller):
            await asyncio.sleep(0)
            return 1 / args

        later = coord.future()
        coord.handle("later", lambda args, caller: later)
        coord.handle("relay", lambda args, caller: coord.store.wait(args, wait=False))
        coord.handle("now", lambda args, caller: later.resolve(args))
        coord.handle("slowly", slowly)
        if coord.self().rank:
            return coord.serve()
        calls = [coord.call("py/1", method, "k", wait=False) for method in ("later", "relay")]
        coord.call("py/1", "now", 1)
        coord.store.put("k", 2)
        with raises(coord.Remote, "ZeroDivisionError"):
            coord.call("py/1", "slowly", 0)
        return [*(call.wait() for call in calls), coord.call("py/1", "slowly", 4)]

    assert first_result(py, body) == [1, 2, 0.25]


def test_under_asyncio_handlers_run_on_the_loop(py):
    async def body():
        loop, event = asyncio.get_running_loop(), asyncio.Event()

        async def wait(args, caller):
            await event.wait()
            return asyncio.get_running_loop() is loop

        coord.handle("wait", wait)
        coord.handle("set", lambda args, caller: event.set())
        if coord.self().rank:
            return await coord.serve(wait=False)
        calls = [coord.call("py/1", method, wait=False) for method in ["wait"] * 20 + ["set"]]
        return (await asyncio.gather(*calls))[:20]

    assert first_result(py, body) == [True] * 20


def test_a_worker_in_a_tight_loop_of_barriers_still_answers(py):
    def body():
        told = []
        barrier = coord.barrier("alone")
        coord.store.wait("asked")
        coord.handle("enough", lambda args, caller: told.append(args))
        while len(told) < 3:
            barrier.wait()
        return told

    rest = """main = function()
      local early = { coord.call("py/0", "enough", 1, { async = true }) }
      early[2] = coord.call("py/0", "enough", 2, { async = true })
      coord.store:put("asked", true)
      coord.wait(early, { count = 2 })
      coord.call("py/0", "enough", 3)
    end"""
    assert py.results(body, rest=rest) == [[1, 2, 3]]
