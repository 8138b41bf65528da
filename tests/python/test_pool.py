"""A pool's slots, its queue, and its guests' namespaces."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import time

import coord as api
import pytest
from checks import raises
from coord.testing import Pool
from harness import PATIENCE, Process, ended, program, until
from hosts import listening
from launching import ENV


def define():
    @api.remote
    class Worker:
        def __init__(self, act=None):
            self.pid = os.getpid()
            if act:
                act()

        def run(self, function, *args):
            return function(*args)

    return Worker


Worker = define()


@pytest.fixture(scope="module")
def shared():
    with Pool(cpus=2, gpus=1) as made:
        yield made


@pytest.fixture
def pool(shared):
    """Empty, with a new guest as the thread's client."""
    with shared.connect():
        yield shared
    shared.wait_for(is_empty)


def is_empty(status):
    return not status.actors and not status.queue


def running(pool, count, waiting):
    status = pool.wait_for(
        lambda now: (
            [each.state for each in now.actors + now.queue]
            == ["running"] * count + ["pending"] * waiting
        )
    )
    return [(each.client, each.cpus, each.gpus) for each in status.actors]


def test_a_released_actor_ends_even_if_it_is_busy(pool):
    def stubborn():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        api.store.put("busy", True)
        time.sleep(PATIENCE * 2)

    idle, busy = Worker(), Worker()
    pid = busy.pid
    calls = [busy.run(stubborn, wait=False), busy.run(int, wait=False)]
    api.store.wait("busy")
    release = api.spawn(api.release, busy)
    assert ended(pid, 15), "it must not have the run's grace of 20 s"
    release.wait()
    for call in calls:
        with raises(api.PeerLost, "was released"):
            call.wait()
    api.release(idle)
    pool.wait_for(lambda status: status.slots.free_cpus == 2)
    with raises(api.PeerLost, r"the actor Worker-\d+/0 was released"):
        idle.anything = 1


def test_a_dropped_actor_first_answers_the_calls_that_it_was_sent(pool):
    worker = Worker()
    worker.run(lambda: api.store.wait("go"), wait=False)
    for _ in range(20):
        worker.run(lambda: api.store.add("calls", 1), wait=False)
    del worker
    assert [each.state for each in pool.status().actors] == ["running"]
    api.store.put("go", True)
    pool.wait_for(is_empty)
    assert api.store.get("calls") == 20


def test_making_an_actor_runs_no_lazy_modules_code(pool, monkeypatch):
    woken = []

    class Lazy(type(sys)):
        __dict__ = property(lambda _: woken.append(True) or {})

    monkeypatch.setitem(sys.modules, "lazy", Lazy("lazy"))
    assert Worker().pid and not woken


def test_a_dropped_actor_first_sees_its_writes_through(pool, name):
    queue, worker = api.queue(name, capacity=1), Worker()
    worker.run(lambda: [api.queue(name).put(item, wait=False) for item in range(5)] and None)
    pid = worker.pid
    del worker
    assert not ended(pid, 1.5)
    assert [queue.get(timeout=PATIENCE) for _ in range(5)] == list(range(5))
    pool.wait_for(is_empty)


def test_the_failed_write_of_a_dropped_actor_fails_the_run(py):
    def body():
        class Filler:
            def fill(self, queue):
                queue.close()
                self.put = queue.put(1, wait=False)

        coord.remote(Filler, cpus=0)().fill(coord.queue("q", capacity=1))  # noqa: F821
        coord.run.wait("Filler-1")  # noqa: F821

    assert "put on queue 'q' has failed" in py.run(body, status=1).report["cause"]["message"]


def test_a_worker_that_ends_before_its_actor_has_answered_fails(py):
    def body():
        import threading

        coord.remote(threading.Semaphore, cpus=0)(0).acquire(wait=False)  # noqa: F821

    assert "'acquire' of Semaphore-1" in py.run(body, status=1).report["cause"]["message"]


@pytest.mark.parametrize("end", [api.release, lambda handle: None], ids=["released", "dropped"])
def test_an_actor_has_time_to_tidy_up(pool, tmp_path, end):
    def save():
        time.sleep(1.5)  # past the moment at which a method would be interrupted
        (tmp_path / "saved").touch()

    end(Worker(lambda: atexit.register(save)))
    pool.wait_for(is_empty)
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("in_coord", [True, False])
def test_a_method_that_is_cut_short_has_time_to_tidy_up(pool, tmp_path, in_coord):
    def train():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            api.store.put("busy", True)
            (api.sleep if in_coord else time.sleep)(PATIENCE * 2)
        finally:
            time.sleep(1.5)
            (tmp_path / "saved").touch()

    worker = Worker()
    training = worker.run(train, wait=False)
    api.store.wait("busy")
    api.release(worker)
    assert (tmp_path / "saved").exists()
    with raises(api.PeerLost, "was released"):
        training.wait()


def test_the_error_of_a_dropped_future_is_shown_once_and_one_that_is_taken_is_not(pool, capfd):
    worker, shown = Worker(), []

    def has_shown(text):
        shown.append(capfd.readouterr().err)
        return text in "".join(shown)

    answered = worker.run(lambda: {}["answered"], wait=False)
    with raises(KeyError):
        worker.run(lambda: {}["taken"], wait=False).wait()
    del answered
    worker.run(lambda: api.store.wait("go") and {}["pending"], wait=False)
    Worker(lambda: {}["constructor"], wait=False)
    api.store.put("go", True)
    for word in "answered", "pending", "constructor":
        until(lambda word=word: has_shown(f"KeyError: '{word}'"))
    assert "".join(shown).count("and nothing waits for it") == 3
    assert "'run' of Worker-" in "".join(shown) and "in <lambda>" in "".join(shown)


def test_the_error_of_a_dropped_future_fails_a_launched_worker(py):
    def body():
        actor = coord.remote(dict, cpus=0)()  # noqa: F821
        failed = actor.pop("absent", wait=False)
        len(actor)
        del failed

    assert "KeyError: 'absent'" in py.run(body, status=1).stderr


def test_a_host_with_another_python_says_so(pool, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 99))
    with raises(api.PeerLost, r"its client has Python 3\.99, and .* set COORD_ACTOR_PYTHON"):
        Worker()


def test_a_future_keeps_its_actor_until_its_result_is_taken(pool):
    future = Worker().run(lambda: api.store.wait("go"), wait=False)
    assert len(pool.status().actors) == 1
    api.store.put("go", 5)
    assert future.wait() == 5
    pool.wait_for(is_empty)


def test_a_constructor_that_fails_frees_the_slot_though_nobody_has_looked(pool):
    with raises(ZeroDivisionError, "in __init__") as caught:
        Worker(lambda: 1 / 0)
    started = Worker(lambda: [][0], wait=False)
    pool.wait_for(is_empty)
    with raises(IndexError):
        started.wait()
    log = pool.run_dir / "logs" / f"{caught.value.worker.replace('/', '.')}.log"
    assert "ZeroDivisionError" in log.read_text()


@pytest.mark.parametrize(
    "deed, fate",
    [
        (lambda: sys.exit(0), "exited with status 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: [b"x" * (200 << 20), time.sleep(60)], "passed its memory limit of 100.0 MiB"),
    ],
    ids=["exit", "kill", "memory"],
)
def test_an_actor_that_dies_says_how_and_frees_its_slot(pool, deed, fate):
    worker = Worker(memory="100M")
    futures = [worker.run(deed, wait=False), worker.run(int, wait=False)]
    for call in [*(future.wait for future in futures), lambda: worker.pid]:
        with raises(api.PeerLost, f"the actor Worker-.* {fate}"):
            call()
    assert is_empty(pool.status())


def test_a_killed_client_loses_its_actors_requests_keys_and_files(pool, coord):
    source = """
        import coord, os, sys, time
        @coord.remote
        class Parent:
            def child(self):
                self.made = Parent()
        coord.connect(sys.argv[1], sys.argv[2])
        coord.store.put("left", 1)
        coord.queue("left", capacity=1)
        parent = Parent()
        parent.child()
        if not os.fork():
            sys.stdin.read()  # it outlives its parent
            os._exit(0)
        print(coord.self().name, parent.made, flush=True)
        Parent()
    """
    words = sys.executable, coord.write(source, "client.py"), pool.address, pool.token_file
    client = Process(words, env=ENV, stdin=subprocess.PIPE)
    coord.started.append(client)
    name = client.expect(r"^(guest/\d+)")[0]
    assert running(pool, 2, 1) == [(name, 1, 0)] * 2
    everything = pool.connect(namespace="")
    assert everything.store.get(f"{name}/left") == 1
    left = everything.queue(f"{name}/left")
    projects = len(os.listdir(pool.run_dir / ".projects"))
    client.send(signal.SIGKILL)
    pool.wait_for(lambda now: is_empty(now) and name not in [each.name for each in now.clients])
    with raises(api.Closed):
        left.get()
    until(lambda: not everything.store.list(name))
    until(lambda: len(os.listdir(pool.run_dir / ".projects")) < projects)
    client.popen.stdin.close()


def test_a_full_pool_queues_visibly_and_in_order(pool, coord):
    me, first = api.self().name, Worker()
    large, small = Worker(cpus=2, wait=False), Worker(wait=False)
    gpu = Worker(cpus=0, gpus=1, wait=False)
    assert running(pool, 2, 2) == [(me, 1, 0), (me, 0, 1)]
    status = coord.command("status", "--run-dir", pool.run_dir).stdout
    assert "1 of 2 CPUs and 0 of 1 GPUs free; 2 actors, 2 waiting" in status
    assert "no host has 2 CPUs free" in status and "the queue policy holds it back" in status
    top = coord.command("top", "--run-dir", pool.run_dir).stdout
    assert "\nCLIENT " in top and "no host has 2 CPUs free" in top.partition("\nWAITING ")[2]
    why = coord.command("why", "--run-dir", pool.run_dir).stdout
    assert f"for a slot in the pool's queue, for {me} (no host has 2 CPUs free)" in why
    report = json.loads(coord.command("status", "--json", "--run-dir", pool.run_dir).stdout)["pool"]
    own = next(each for each in report["clients"] if each["name"] == me)
    assert (own["pid"], own["actors"], own["waiting"]) == (os.getpid(), 2, 2)
    with raises(api.Timeout, "to get a slot: no host has 1 CPU and 1 GPU free"):
        Worker(gpus=1, timeout=0.05)
    api.release(first)
    api.release(large.wait())
    assert small.wait().pid != gpu.wait().pid


def test_a_cancelled_request_leaves_the_queue(pool):
    waiting = Worker(cpus=3, timeout=PATIENCE, wait=False)
    assert pool.status().queue[0].why == "no host that has joined has 3 CPUs"
    waiting.cancel()
    pool.wait_for(is_empty)
    with raises(api.Cancelled):
        waiting.wait()


def test_requests_wait_for_a_host_and_outlive_one_that_is_lost():
    with Pool(agents=0) as pool:
        started = Worker(wait=False)
        first = pool.add_agent(1)
        worker, second = started.wait(), Worker(wait=False)
        pool.remove_agent(first, kill=True)
        with raises(api.PeerLost, "was lost with its host"):
            worker.run(int)
        pool.add_agent(1, name="late")
        assert second.wait().run(lambda: api.self().host) == "late"


def test_fair_share_serves_the_client_that_holds_least():
    with Pool(agents=0, policy="fair_share") as pool:
        greedy = [Worker(wait=False) for _ in range(3)]
        modest = pool.connect().self().name
        waiting = Worker(wait=False)
        pool.add_agent(2)
        assert running(pool, 2, 2) == [(pool.client.self().name, 1, 0), (modest, 1, 0)]
        assert waiting.wait().pid and not greedy[1].ready()


def test_a_users_policy_comes_from_a_file_or_coord_load_and_a_wrong_one_gives_way(coord):
    newest = "\ufeffreturn function(requests)\r\n  return requests[#requests]\r\nend\r\n"
    wrong = 'return function(run) run:policy("pool", { queue = function() return 1 end }) end'
    with Pool(agents=0, policy=coord.write(newest.encode(), "newest.lua")) as pool:
        starts = [Worker(wait=False) for _ in range(2)]
        coord.command("load", coord.write(wrong, "wrong.lua"), "--run-dir", pool.run_dir)
        assert pool.status().policy.endswith("wrong.lua:1")
        pool.add_agent(1)
        assert starts[1].wait().pid and not starts[0].ready()
        assert pool.status().policy.endswith("newest.lua:1")
        assert "policy_failed" in (pool.run_dir / "events.jsonl").read_text()
        named = 'return function(run) run:policy("pool", { queue = "fair_share" }) end'
        coord.command("load", coord.write(named, "named.lua"), "--run-dir", pool.run_dir)
        assert pool.status().policy == "fair_share"


@pytest.mark.parametrize(
    "policy, source, complaint",
    [
        ("fairshare", None, "did you mean 'fair_share'"),
        ("absent.lua", None, "absent.lua: No such file"),
        ("p.lua", "return 1", "must return a function(requests)"),
        ("p.lua", "return (", "p.lua:1:"),
    ],
)
def test_a_wrong_policy_is_refused_before_the_pool_starts(coord, policy, source, complaint):
    coord.write(source or "", "p.lua")
    words = "pool", "--listen", "127.0.0.1:0", "--token-file", "token", "--policy", policy
    assert complaint in coord.command(*words, status=2).stderr
    assert not (coord.folder / "runs").exists()


def test_guests_do_not_see_each_others_objects_and_keys(pool):
    one, other = pool.connect(), pool.connect()
    seen = other.queue("seen", capacity=4)
    watch = other.store.watch("", lambda key, value: seen.put([key, value]))
    one.store.put("a/b", 1)
    one.queue("jobs", capacity=1).put("for one")
    assert other.store.get("a/b") is None and other.store.list() == {}
    assert other.counters("jobs", size=1).add(0) == 1
    other.store.put("a/b", 2)
    assert (one.store.list("a"), other.store.list()) == ({"a/b": 1}, {"a/b": 2})
    assert seen.get() == ["a/b", 2]
    watch.cancel()
    with raises(api.Invalid, "cannot be empty"):
        one.store.put("", 1)
    with raises(api.Limit, "with the namespace"):
        one.store.put("k" * 4096, 1)


def test_a_named_namespace_is_shared_and_outlasts_its_guests(pool):
    with pool.connect(namespace="team") as first:
        first.store.put("best", 3)
    assert pool.connect(namespace="team").store.list() == {"best": 3}
    assert pool.connect(namespace="").store.get("team/best") == 3
    with raises(api.Invalid, "a namespace is a name"):
        pool.connect(namespace=7)


@pytest.mark.full
def test_a_resumed_pool_has_the_durable_keys_of_named_namespaces_alone(coord):
    words = "pool", "--listen", "127.0.0.1:0", "--token-file", "token", "--run-dir", "pool"
    for flags in (), ("--resume",):
        head = coord.spawn(*words, *flags)
        address = listening(head)
        guests = [api.connect(address, coord.folder / "token", namespace=n) for n in (None, "team")]
        found = [guest.store.get("kept") for guest in guests]
        for guest in guests:
            guest.store.put("kept", 1, durable=True)
        head.send(signal.SIGKILL)
        head.wait()
        for guest in guests:
            guest.close()
    assert found == [None, 1]


def test_a_guests_workers_and_their_children_are_in_its_namespace_and_out_of_others_globs(pool):
    child = "import coord; coord.store.put('sum', coord.store.get('x') + 1)"
    api.store.put("x", 1)
    worker = Worker()
    assert worker.run(subprocess.call, [sys.executable, "-c", child]) == 0
    assert api.store.get("sum") == 2
    api.store.put("x", 5)
    api.run.start("mine", cmd=[sys.executable, "-c", child], env=ENV)
    assert api.run.wait("mine")[0].state == "completed" and api.store.get("sum") == 6
    assert len(api.run.workers()) == 2 and pool.client.run.workers() == []
    pool.client.run.stop("*")
    assert worker.run(int) == 0 and len(pool.client.run.workers("mine")) == 1


def test_a_guest_with_a_wrong_token_or_none_is_refused(pool, coord):
    with raises(api.Denied, "token"):
        api.connect(pool.address, coord.write("x" * 64, "wrong"))
    with raises(api.Error, "token"):
        api.connect(pool.address)
    with raises(api.Error, "absent"):
        api.connect(pool.address, coord.folder / "absent")
    token = pool.token_file.read_text().strip()
    api.connect(pool.address, coord.write(f"{token}\r\n".encode(), "saved")).close()
    worker = Worker()
    texts = [open(f"/proc/{worker.pid}/{name}").read() for name in ("cmdline", "environ")]
    texts += [path.read_text() for path in pool.run_dir.glob("**/*.[jl][so][og]*")]
    assert len(texts) > 5 and not any(token in text for text in texts)


def test_a_guest_refuses_a_server_that_lacks_the_token_and_tells_it_nothing(pool):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        address = f"127.0.0.1:{server.getsockname()[1]}"
        attempt = api.spawn(api.connect, address, pool.token_file)
        with server.accept()[0] as link:
            assert Process([program("tls_peer"), "pretend"], stdin=link).wait().stdout == ""
    with raises(api.Denied, "do not hold the same token"):
        attempt.wait()


def test_actors_work_in_an_ordinary_run(py):
    def body():
        @coord.remote(cpus=0)  # noqa: F821
        class Echo:
            def say(self, key):
                return coord.store.get(key)  # noqa: F821

        coord.store.put("word", "hello")  # noqa: F821
        globals()["kept"] = Echo()
        return globals()["kept"].say("word")

    run = py.run(body)
    assert run.workers["py/0"]["result"] == "hello" and "Echo-1/0" in run.workers
    assert not (run.run_dir / ".projects").exists()


@pytest.mark.full
def test_a_pool_keeps_little_of_actors_that_have_ended(pool):
    first = Worker()
    api.release(first)
    for _ in range(60):
        assert Worker().run(int) == 0
    pool.wait_for(is_empty)
    assert len(pool.connect(namespace="").run.workers()) == 50
    with raises(api.PeerLost, "has ended"):
        first.run(int)


def test_an_actor_starts_before_the_last_host_has_joined(coord):
    coord.write("a secret that is long enough", "token").chmod(0o600)
    words = "--listen", "127.0.0.1:0", "--token-file", "token", "--hosts", "2", "--cpus", "1"
    waiting = coord.spawn("pool", *words, env=ENV)
    with api.connect(listening(waiting), coord.folder / "token"):
        assert Worker(timeout=PATIENCE).run(os.getpid) != os.getpid()


def test_stopping_the_pool_interrupts_a_busy_actor(coord):
    def nap():
        api.store.put("busy", True)
        time.sleep(PATIENCE * 2)

    with Pool(cpus=1) as pool:
        busy = Worker()
        pid, call = busy.pid, busy.run(nap, wait=False)
        api.store.wait("busy")
        coord.spawn("stop", "--run-dir", pool.run_dir)
        assert ended(pid, 15), "it must not have the run's grace of 20 s"
        with pytest.raises(api.Error):
            call.wait()
