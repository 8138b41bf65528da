"""Agents that join a run over loopback, and all that can be wrong with that."""

import json
import resource
import signal
import socket
from pathlib import Path

import pytest
from harness import COORD, PATIENCE, Process, ended, program, until
from hosts import TOKEN, listening

WHERE = """
    return coord.experiment {
      groups = { g = { count = 2, placement = "spread", run = function(w) return w.host end } },
      main = function(run) return { run:wait("g")[1].result, run:wait("g")[2].result } end,
    }
"""


@pytest.fixture
def token(coord):
    return coord.write(TOKEN, "token")


def listen(coord, script, *words, address="127.0.0.1:0", **options):
    words = "--listen", address, "--token-file", "token", "--name", "home", *words
    run = coord.start(script, *words, **options)
    return run, listening(run)


def join(coord, address, *words, name="away", token="token", **options):
    words = "--join", address, "--token-file", token, "--name", name, *words
    return coord.spawn("agent", *words, **options)


def start_pool(coord, *words):
    words = "--listen", "127.0.0.1:0", "--token-file", "token", "--run-dir", "pool", *words
    pool = coord.spawn("pool", *words, run_dir=coord.folder / "pool")
    return pool, listening(pool)


def hosts_of(coord):
    status = json.loads(coord.command("status", "--json", "--run-dir", "pool").stdout)
    return {host["name"]: host for host in status["hosts"]}


@pytest.fixture
def closed_port():
    """A port of loopback that refuses callers, and that nobody else can take by chance."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_an_agent_joins_works_and_ends_with_the_run(coord, transport):
    run, address = listen(coord, WHERE, "--hosts", 2, "--transport", transport)
    agent = join(coord, address, "--transport", transport)
    assert run.wait(0).result == ["home", "away"]
    assert "the run has ended: completed" in agent.wait(0).stderr


def test_agents_may_start_before_the_coordinator_and_its_token_file(coord, closed_port):
    agents = [join(coord, closed_port, name=name) for name in ("n10", "n9")]
    script = WHERE.replace("count = 2", "count = 3").replace("[1]", "[3]")
    run, _ = listen(coord, script, "--hosts", 3, address=closed_port)
    assert run.wait(0).result == ["n10", "n9"]
    assert [agent.wait().status for agent in agents] == [0, 0]


def test_an_agent_that_finds_a_closed_port_says_where_why_and_for_how_long(
    coord, token, closed_port
):
    (line,) = join(coord, closed_port, "--timeout", 0.3).wait(1).stderr.splitlines()
    assert f"{closed_port} could not be reached: Connection refused (tried for 0.3 s)" in line
    assert "--listen" in line


def test_an_agent_that_is_still_trying_can_be_interrupted(coord, token, closed_port):
    agent = join(coord, closed_port, "--timeout", "inf")
    until(Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text)
    agent.send(signal.SIGINT)
    assert "stopped while trying to reach" in agent.wait(1).stderr


def test_workers_that_do_not_fit_wait_for_a_host_that_has_room(coord):
    run, address = listen(
        coord,
        """
        return coord.experiment {
          groups = { g = { gpus = 2, cpus = 3, run = function(w) return w.gpus end } },
          main = function(run)
            run:start("later", { like = "g", gpus = 0 })
            print("started")
            run:wait("*")
            return run:hosts()[2].labels
          end,
        }
        """,
        "--cpus=1",
    )
    run.expect("started")
    join(coord, address, "--cpus=3", "--gpus=5,7", "--label=rack=r1")
    assert run.wait(0).result == {"rack": "r1"}
    assert run.workers["g/0"]["result"] == ["5", "7"]
    assert run.workers["later/0"]["host"] == "away"


def test_a_plan_that_the_hosts_together_cannot_hold_is_refused(coord):
    script = "\nreturn coord.experiment { groups = { g = { count = 3, gpus = 1, run = print } } }"
    run, address = listen(coord, script, "--hosts=2", "--gpus=0")
    join(coord, address, "--gpus=0").wait(0)
    assert "needs 3 GPUs (g: 3 x 1) and 2 are available on 2 hosts" in run.wait(2).stderr
    assert coord.command("check", "experiment.lua", "--hosts=3", "--gpus=0")


def test_a_run_that_waits_for_hosts_says_so_and_can_be_stopped(coord):
    run, _ = listen(coord, "\nreturn coord.experiment { stall_after = 0.1 }", "--hosts=3")
    run.expect("1 of 3 hosts have joined")
    run.send(signal.SIGTERM)
    assert run.wait(143).report["status"] == "interrupted"


def test_each_wrong_agent_gets_one_line_and_the_run_still_forms(coord, token):
    run, address = listen(coord, WHERE, "--hosts", 2)
    missing = join(coord, address, token="absent")
    version = coord.command("--version").stdout.split()[1].encode()
    other = coord.write(
        COORD.read_bytes().replace(version + b"\0", b"9" + version[1:] + b"\0"), "c"
    )
    other.chmod(0o755)
    stale = Process([other, "agent", "--join", address, "--token-file", token, "--name", "old"])
    for agent, status, complaint in [
        (join(coord, address, token=coord.write("x" * 64, "wrong")), 1, "not hold the same token"),
        (join(coord, address, name="home"), 1, "'home' is part of the run already: give this"),
        (stale, 1, "use the same release on every host"),
        (missing, 2, "there is no token file absent: copy the coordinator's"),
    ]:
        (line,) = agent.wait(status).stderr.splitlines()
        assert complaint in line
    join(coord, address, token=coord.write(f"{TOKEN}\r\n".encode(), "saved")).wait(0)
    assert run.wait(0).result == ["home", "away"]


@pytest.mark.parametrize(
    "words, complaint",
    [
        ("agent --token-file token", "missing option '--join'"),
        ("agent --join 127.0.0.1 --token-file token", "write HOST:PORT"),
        ("agent --join 127.0.0.1:99999 --token-file token", "write HOST:PORT"),
        ("agent --join ::1:7000 --token-file token", "[::1]:7000"),
        ("agent --join 127.0.0.1:1 --token-file token --name a/b", "no space or slash"),
        ("agent --join 127.0.0.1:1 --token-file token --advertise a:1", "not a host's name"),
        ("agent --join 127.0.0.1:1 --token-file token --timeout 0", "seconds above 0"),
        ("run e.lua --listen 127.0.0.1:0", "--listen needs a --token-file"),
        ("run e.lua --listen 7000 --token-file token", "write HOST:PORT"),
        ("run e.lua --hosts 2", "--hosts 2 needs --listen"),
        ("run e.lua --hosts 0", "a whole number, 1 or more"),
        ("run e.lua --hosts 5000", "at most 4096 hosts"),
        ("pool --token-file token", "a pool needs --listen"),
    ],
)
def test_a_wrong_call_is_refused_at_once(coord, token, words, complaint):
    coord.write('return require("coord").experiment {}', "e.lua")
    assert complaint in coord.command(*words.split(), status=2).stderr
    assert not (coord.folder / "runs").exists()


def test_an_agent_refuses_a_coordinator_that_lacks_the_token_and_tells_it_nothing(coord, token):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        agent = join(coord, f"127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as link:
            assert Process([program("tls_peer"), "pretend"], stdin=link).wait().stdout == ""
    assert "do not hold the same token" in agent.wait(1).stderr


@pytest.mark.parametrize("path", ["../out", "a/../../out", "..", "/out", "a\\0b", ""])
def test_a_received_path_cannot_leave_its_folder(coord, path):
    path = f"{coord.folder}{path}" if path.startswith("/") else path
    script = """
        return coord.experiment { main = function()
          local manifest = { { path = "fine", mode = 420 }, { path = "PATH", mode = 420 } }
          local fetch = require("coord.runtime.shipping").fetch_into
          return select(2, pcall(fetch, manifest, function() return { "1", "2" } end, "in")).code
        end }
    """
    assert coord.run(script.replace("PATH", path)).result == "denied"
    assert not (coord.folder / "out").exists() and not list((coord.folder / "in").iterdir())


def test_a_port_that_is_in_use_is_named(coord):
    _, address = start_pool(coord)
    run = coord.run(WHERE, "--listen", address, "--token-file", "token", status=2)
    assert f"could not listen on {address}: it is in use" in run.stderr


@pytest.mark.parametrize("descriptors", [128, 4096])
def test_connections_that_never_finish_a_handshake_keep_no_agent_out(coord, descriptors):
    run, address = listen(coord, WHERE, "--hosts=2", prefix=["prlimit", f"--nofile={descriptors}"])
    until((run.run_dir / "live.json").exists)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    host, port = address.split(":")
    silent = [socket.create_connection((host, int(port))) for _ in range(1200)]
    silent[-1].sendall(b"\x16\x03\x01\x10\x00")
    join(coord, address).wait(0)
    assert run.wait(0).result == ["home", "away"]
    for each in silent:
        each.close()


STOPPABLE = """
    return coord.experiment {
      notice = 60,
      groups = { g = { count = 2, placement = "spread", restart = "worker", run = function(w)
        print("pid=" .. w.pid, "on " .. w.host)
        while not coord.stopping() do coord.sleep(0.01) end
        coord.barrier("saved"):wait()
        print("saw the stop")
      end } },
      main = function(run)
        run:on("signal", print)
        run:on("host", function(host) print(host.name, host.state) end)
      end,
    }
"""


def test_sigterm_to_one_agent_is_a_stop_that_every_worker_sees(coord):
    run, address = listen(coord, STOPPABLE, "--hosts=2")
    agent = join(coord, address)
    run.expect("pid=", 2)
    agent.send(signal.SIGUSR1)
    run.expect("^SIGUSR1")
    agent.send(signal.SIGTERM)
    assert run.wait(143).stdout.count("saw the stop") == 2
    agent.wait(0)


def test_an_interrupted_agent_leaves_and_its_worker_moves(coord):
    run, address = listen(coord, STOPPABLE, "--hosts=2")
    agent = join(coord, address)
    (pid,) = run.expect(r"pid=(\d+)\ton away")
    agent.send(signal.SIGINT)
    assert "has left the run" in agent.wait(0).stderr and ended(int(pid), 0)
    run.expect("away\tleft")
    run.expect("on home", 2)


def test_a_pool_stays_up_while_hosts_and_guests_come_and_go(coord):
    pool, address = start_pool(coord, "--cpus=0", "--name=head")
    agents = [join(coord, address, "--cpus=4", name=name) for name in "xy"]
    pool.expect("has joined", 2)
    assert {name: host["cpus"] for name, host in hosts_of(coord).items()} == dict(head=0, x=4, y=4)
    assert Process([program("attach"), address, coord.folder / "token"]).wait(0)
    wrong = Process([program("attach"), address, coord.write("x" * 64, "wrong")]).wait(1)
    assert wrong.stdout.startswith("denied")
    agents[0].send(signal.SIGTERM)
    agents[0].wait(0)
    pool.expect("x has left")
    job = (
        'return function(run) run:start("g", { cmd = { "true" } }) return run:wait("g")[1].host end'
    )
    assert "y" in coord.command("load", coord.write(job, "job.lua"), "--run-dir", "pool").stdout
    join(coord, address, name="x").expect("joined 'pool'")
    coord.command("stop", "--run-dir", "pool")
    agents[1].wait(0)
    assert json.loads((pool.wait(143).run_dir / "result.json").read_text())["name"] == "pool"


@pytest.mark.parametrize("glob", ["*.py", "../token", "/etc/hosts", "a/../../b"])
def test_files_that_match_nothing_or_lie_outside_are_refused(coord, glob):
    run = coord.run(f'\nreturn coord.experiment {{ files = {{ "{glob}" }} }}', status=2)
    assert f"experiment.lua:2: files: '{glob}'" in run.stderr
