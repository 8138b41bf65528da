"""Parameter tables from Python."""

import os
import signal

import coord
from checks import raises

LUA_SERVERS = """s = { count = 2, daemon = true, run = function()
  coord.params("p", { servers = "s", clients = "py", width = 2, staleness = 0 }):serve()
end }"""


def test_python_clients_add_up_exactly_on_lua_servers(py, transport):
    def body():
        import numpy

        p, rank = coord.params("p"), coord.self().rank
        keys = numpy.arange(10000, dtype="uint64") * numpy.uint64(2**64 // 10000)
        values = numpy.random.default_rng(0).integers(1000, size=(10000, 2)).astype("float32")
        for push in [p.push(keys[::-1], values[::-1], wait=False) for _ in range(25)]:
            push.wait()
        assert p.clock() == 1
        assert (p.pull(keys) == 50 * values.ravel()).all()
        into = numpy.zeros((10000, 2), "float32")
        assert p.pushpull(keys + numpy.uint64(1 + rank), values, into=into, priority=3) is into
        assert (into == values).all()
        p.clock()
        p.pull(keys[:1])
        return p.save(f"{rank}.params")

    assert py.results(body, "--transport", transport, count=2, groups=LUA_SERVERS) == [30000] * 2


def test_a_python_function_updates_a_batch_and_its_failure_goes_to_the_pusher(py):
    def body():
        import numpy

        p, calls = coord.params("p", servers="py/0", dtype="f64", ragged=True), []

        def update(keys, stored, pushed, lengths):
            calls.append(len(keys))
            numpy.maximum(stored, pushed, out=stored)
            return {13: lambda: 1 / 0, 14: lambda: stored * 2}.get(int(keys[0]), lambda: None)()

        def push(keys, values, lengths):
            keys, values = numpy.array(keys, "uint64"), numpy.array(values, "float64")
            return [
                each.tolist() for each in p.pushpull(keys, values, lengths=numpy.array(lengths))
            ]

        if coord.self().rank == 0:
            p.serve(update=update)
            return calls
        assert push([5, 2**64 - 1], [1, 2, 3], [2, 1]) == [[1, 2, 3], [2, 1]]
        assert push([5], [7], [1]) == [[7, 2], [2]]
        assert push([14], [4], [1]) == [[8], [1]]
        try:
            push([13], [1], [1])
        except coord.Remote as problem:
            assert "ZeroDivisionError" in problem.message and "in update" in problem.traceback
            p.destroy()
        return "done"

    calls, done = py.results(body, count=2)
    assert calls == [2, 1, 1, 1] and done == "done"


def test_a_worker_serves_in_the_background_and_bad_requests_change_nothing(py):
    def body():
        import numpy

        def code_of(call, *args, **options):
            try:
                call(*args, **options)
            except coord.Error as problem:
                return problem.code

        keys, ones = numpy.arange(3, dtype="uint64"), numpy.ones(3, "float32")
        p, q = (coord.params(name, servers="py") for name in "pq")
        codes = [code_of(p.serve, update="sgd", rate=1), code_of(p.serve, timeout=0, update=print)]
        p.serve(update="sgd", lr=0.5, wait=False)
        q.serve(update=lambda keys, stored, pushed: stored + 3 * pushed, wait=False)
        codes += [code_of(p.push, keys, ones[:2]), code_of(p.push, keys, numpy.ones(3))]
        codes += [code_of(p.push, [0, 1, 2], ones), code_of(p.load, "absent")]
        return [codes, p.pushpull(keys, ones).tolist(), q.pushpull(keys, ones).tolist()]

    codes = ["invalid", "timeout", "mismatch", "mismatch", "invalid", "not_found"]
    assert py.results(body) == [[codes, [-0.5] * 3, [3] * 3]]


def test_a_server_returns_from_serve_when_it_is_stopped(py):
    def body():
        p = coord.params("p", servers="py")
        coord.store.put(f"serving/{coord.self().rank}", True)
        p.serve(update=print if coord.self().rank else "add")
        print("returned", flush=True)

    main = 'main = function() coord.store:wait("serving/0") coord.store:wait("serving/1") end'
    run = py.run(body, count=2, fields="daemon = true", rest=main)
    assert run.stdout.count("returned") == 2


def test_a_replaced_python_server_starts_from_zeros_only_if_told_to(py):
    def body():
        import numpy

        p, keys = coord.params("p", servers="py"), numpy.ones(1, "uint64")
        serving = p.serve(wait=False)
        if coord.self().attempt == 0:
            p.push(keys, numpy.ones(1, "float32"))
            os.kill(os.getpid(), signal.SIGKILL)
        with raises(coord.PeerLost, "rows were lost"):
            p.pull(keys)
        serving.cancel()
        p.serve(fresh=True, wait=False)
        return p.pull(keys).tolist()

    assert py.results(body, fields="restart = 'worker'") == [[0]]
