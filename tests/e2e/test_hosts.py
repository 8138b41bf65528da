"""Runs across separate hosts, which share no disk."""

import os
import re
import signal
import stat

import pytest
from harness import DDP, ROOT, TORCH_PYTHON, ended, needs_torch, until
from hosts import PORT, needs_root, pids_in

pytestmark = needs_root

SUITE = ROOT / "tests" / "conformance" / "suite.lua"
CASES = sorted(path.stem for path in SUITE.parent.glob("cases/*.lua") if "long_" not in path.stem)

LONG = "gossip", "killing", "topologies"

MEET = """
    return coord.experiment { groups = { g = { count = 3, placement = "spread", run = function(w)
      coord.handle("size", function(tensor) return #tensor end)
      local big = coord.tensor("u8", { 1 << 20 })
      coord.buffer("b", { slots = 3 }):put(w.rank, big)
      for rank = 0, 2 do
        assert(coord.call("g/" .. rank, "size", big) == #big)
        assert(#coord.buffer("b"):get(rank) == #big)
      end
      coord.barrier("done"):wait()
      return w.host .. " " .. w.address
    end } } }
"""


def results(run):
    return [worker["result"] for worker in run.workers.values()]


@pytest.mark.parametrize(
    "listen, join, prefix, transport",
    [
        (":", "a", "10.77.0.", "auto"),
        (":", "a", "10.77.0.", "tls"),
        ("10.77.0.1:", "10.77.0.1", "10.77.0.", "auto"),
        ("[::]:", "[fd77::1]", "fd77::", "auto"),
        ("[fd77::1]:", "[fd77::1]", "fd77::", "tls"),
    ],
)
def test_every_worker_reaches_every_other(network, listen, join, prefix, transport):
    words = "--transport", transport
    agents = [network.agent(host, *words, join=f"{join}:{PORT}") for host in network.add(3)[1:]]
    run = network.start(MEET, "--hosts=3", *words, listen=f"{listen}{PORT}").wait(0)
    assert results(run) == [f"{name} {prefix}{i + 1}" for i, name in enumerate("abc")]
    assert [agent.wait().status for agent in agents] == [0, 0]
    assert [list(host.temporary.iterdir()) for host in network.hosts] == [[], [], []]


def test_a_host_is_called_by_what_it_advertises(network):
    _, b, c = network.add(3)
    network.agent(b, "--advertise", b.address6)
    network.agent(c, "--advertise", "c")
    run = network.start(MEET, "--hosts=3", "--advertise=a").wait(0)
    assert results(run) == ["a a", "b fd77::2", "c c"]


def test_an_agent_says_that_there_is_no_way_to_the_coordinator(network):
    _, b = network.add(2)
    b.cut_off()
    silent = network.agent(b, "--timeout=0.3")
    nameless = network.agent(b, "--timeout=0.1", join=f"nowhere:{PORT}")
    assert "a:7000 could not be reached: Connection timed out (tried" in silent.wait(1).stderr
    assert "nowhere:7000 could not be resolved" in nameless.wait(1).stderr


def test_a_name_that_means_loopback_here_is_no_place_to_listen_for_others(network):
    network.add(1)
    run = network.start("\nreturn coord.experiment {}", listen=f"a:{PORT}").wait(0)
    assert "a means 127.0.1.1 here, which other hosts cannot reach" in run.stderr


def listing(root):
    return {
        str(path.relative_to(root)): (
            stat.S_IMODE(path.stat().st_mode),
            path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


def test_files_keep_their_paths_modes_and_empty_folders(coord, network):
    sent = ["bin/tool", "src/a b/é.py", "src/deep/er/x.py", "data/big", "data/exact", "data/.empty"]
    for name in [*sent, "src/notes.txt", "src/.hidden/y.py", "other"]:
        coord.write(b"" if "empty" in name else name.encode(), name)
    coord.write(b'#!/bin/sh\necho "in $PWD"; exec sleep 1000', "bin/tool").chmod(0o750)
    coord.write(os.urandom(9 << 20), "data/big").chmod(0o400)
    coord.write(os.urandom(4 << 20), "data/exact")
    (coord.folder / "data" / "nothing").mkdir(mode=0o500)
    (coord.folder / "data" / "loop").symlink_to(".")
    (coord.folder / "linked").symlink_to("other")
    run, agent = network.form("""
        return coord.experiment {
          files = { "bin/t[a-o]o?", "src/**/*.py", "./data/", "linked" },
          groups = { g = { count = 2, placement = "spread", cmd = { "bin/tool" } } },
        }
    """)
    (there,) = run.expect(r"\[g/1\] in (.*)")
    folders = ["bin", "src", "src/a b", "src/deep", "src/deep/er", "data", "data/nothing"]
    here = listing(coord.folder)
    (copy,) = network.hosts[1].temporary.glob("*/files")
    assert there == str(copy) and stat.S_IMODE(copy.parent.stat().st_mode) == 0o700
    assert listing(copy) == {name: here[name] for name in [*sent, *folders, "linked"]}
    run.send(signal.SIGTERM)
    agent.wait(0)
    assert not copy.parent.exists()


def test_a_file_that_cannot_be_received_is_named_on_both_sides(coord, network):
    coord.write(bytes(1 << 20), "big")
    _, b = network.add(2)
    b.shell(f"mount -t tmpfs -o size=64k none {b.temporary}")
    run, agent = network.form('\nreturn coord.experiment { files = "big" }')
    assert "big could not be received: No space left" in agent.wait(1).stderr
    run.expect("b could not join: big could not be received")


def test_a_host_is_not_let_in_without_a_listed_file_that_has_gone(coord, network):
    gone = coord.write(b"", "gone")
    _, b = network.add(2)
    run = network.start('\nreturn coord.experiment { files = "gone" }', "--hosts=2")
    until((run.run_dir / "live.json").exists)
    gone.unlink()
    assert "files: 'gone' no longer matches anything" in network.agent(b).wait(1).stderr


WRITE = """
    local words = require "words"
    return coord.experiment { groups = { g = { count = 3, placement = "spread", run = function(w)
      for _, name in ipairs { "same", "of-" .. w.host } do
        assert(io.open(w.run_dir .. "/" .. name, "w")):write(w.host):close()
      end
      print(words.hello, require("later"), w.host)
      if os.getenv("STAY") then coord.sleep(math.huge) end
    end } } }
"""


@pytest.fixture
def modules(coord):
    coord.write('return { hello = "hello" }', "words.lua")
    coord.write('return "from"', "later.lua")


def test_modules_go_along_and_logs_and_written_files_come_back(network, modules):
    run = network.form(WRITE, count=3)[0].wait(0)
    assert run.log("g/2") == "hello\tfrom\tc\n"
    kept = ["of-a", "of-b", "of-c", "same", "hosts/b/same", "hosts/c/same"]
    assert "".join((run.run_dir / name).read_text() for name in kept) == "abcabc"


def test_a_script_and_its_files_cross_the_network_once_for_all_of_a_hosts_workers(coord, network):
    megabyte = "--" + "x" * (1 << 20) + "\n"
    coord.write(megabyte, "module.lua")
    coord.write(megabyte, "data")
    script = """
        return coord.experiment { files = "data", groups = { g = {
          count = 8,
          placement = function(_, hosts) return hosts[2] end,
          run = function() require "module" end,
        } } }
    """
    network.form(script + megabyte)[0].wait(0)
    received = re.search(r"ethb: *(\d+)", network.hosts[1].shell("cat /proc/net/dev"))
    assert 3 <= int(received[1]) / (1 << 20) < 4


def test_hosts_that_share_a_disk_use_it(coord, network, modules):
    network.add(3, shared=True)
    run = network.form(WRITE.replace("{ groups", '{ files = "*.lua", groups'))[0].wait(0)
    assert (run.run_dir / "of-c").exists() and not (run.run_dir / "hosts").exists()


def test_what_was_written_is_kept_on_its_host_if_the_coordinator_is_killed(network, modules):
    _, b = network.add(2)
    agent = network.agent(b, env={"STAY": "1"})
    run = network.start(WRITE, "--hosts=2")
    run.expect("from\tb")
    run.send(signal.SIGKILL)
    (written,) = b.temporary.glob("*/run/of-b")
    assert f"is kept in {written.parent}" in agent.wait(1).stderr and written.exists()


FORKING = """
    local fork = "setsid sh -c 'echo pid=$$; exec sleep 1000' & echo pid=$$; exec sleep 1000"
    return coord.experiment {
      lost_after = coord.args({ lost_after = 30.0 }).lost_after,
      groups = { g = { count = 2, placement = "spread", cmd = { "sh", "-c", fork } } },
    }
"""


@pytest.mark.parametrize("victim", ["coordinator", "guard", "agent"])
def test_no_descendant_outlives_a_kill(network, victim):
    run, guard = network.form(FORKING)
    pids = pids_in(run, 4)
    agent = next(e["pid"] for e in run.records("events.jsonl") if e.get("address") == "10.77.0.2")
    os.kill({"coordinator": run.pid, "guard": guard.pid, "agent": agent}[victim], signal.SIGKILL)
    assert all(ended(pid) for pid in [*pids, agent, guard.pid])
    assert victim == "coordinator" or run.wait(1).report["cause"]["host"] == "b"
    assert not list(network.hosts[1].temporary.iterdir())


def test_both_sides_of_a_partition_give_up_and_leave_nothing(network):
    run, agent = network.form(FORKING, "lost_after=2")
    pids = pids_in(run, 4)
    network.hosts[1].cut_off()
    assert "was lost with its host: it was silent for 2 s" in run.wait(1).stderr
    assert run.workers["g/1"]["state"] == "lost"
    assert "(the coordinator has fallen silent); its workers here" in agent.wait(1).stderr
    assert all(ended(pid, 0) for pid in pids)


def test_a_host_that_returns_after_it_was_given_up_changes_nothing(network):
    run, guard = network.form("""
        return coord.experiment {
          lost_after = 2,
          groups = { g = {
            restart = "worker",
            placement = function(_, hosts) return hosts[#hosts] end,
            run = function(w)
              print("pid=" .. w.pid)
              while w.attempt == 0 do
                coord.store:put("writer", w.host, { timeout = 0.05, async = true })
                coord.sleep(0.05)
              end
              coord.store:put("writer", w.host)
              print("replaced")
              coord.store:wait("end")
              return coord.store:get("writer")
            end,
          } },
          main = function(run) run:on("signal", function() coord.store:put("end", true) end) end,
        }
    """)
    (old,) = pids_in(run, 1)
    agent = next(e["pid"] for e in run.records("events.jsonl") if e.get("address") == "10.77.0.2")
    os.kill(agent, signal.SIGSTOP)
    run.expect("replaced")
    os.kill(agent, signal.SIGCONT)
    assert "lost the run" in guard.wait(1).stderr and ended(old, 0)
    network.agent(network.hosts[1]).expect("joined")
    run.send(signal.SIGUSR1)
    assert results(run.wait(0)) == ["a"]


def test_a_group_goes_on_with_new_hosts_under_one_budget(network):
    _, *others = network.add(4)
    run = network.start(
        """
        return coord.experiment { groups = { g = {
          count = 2, cpus = 1, restart = "group", max_restarts = 2,
          run = function(w)
            coord.barrier("all"):wait()
            print(("attempt %d on %s"):format(w.attempt, w.host))
            coord.sleep(math.huge)
          end,
        } } }
        """,
        "--cpus=1",
    )
    for attempt, host in enumerate(others):
        agent = network.agent(host, "--cpus=1")
        assert sorted(run.expect(f"attempt {attempt} on (.)", 2)) == ["a", host.name]
        agent.send(signal.SIGKILL)
    assert "has used up its max_restarts of 2" in run.wait(1).stderr


def test_a_long_transfer_loses_no_host_and_a_stopped_agent_is_still_found_out(network):
    for host in network.add(2):
        host.limit("32mbit")
    run, _ = network.form("""
        return coord.experiment {
          lost_after = 2,
          groups = { g = {
            placement = function(_, hosts) return hosts[2] end,
            run = function()
              coord.call("main", "take", coord.call("main", "give"))
              print("moved")
              coord.sleep(math.huge)
            end,
          } },
          main = function()
            coord.handle("give", function() return coord.tensor("u8", { 12 << 20 }) end)
            coord.handle("take", function() end)
          end,
        }
    """)
    run.expect("moved")
    agent = next(e["pid"] for e in run.records("events.jsonl") if e.get("address") == "10.77.0.2")
    os.kill(agent, signal.SIGSTOP)
    assert "host b is lost: it was silent for 2 s" in run.wait(1).stderr


LAST_WORDS = """
    local function on(number)
      return function(_, hosts) return hosts[number] end
    end
    return coord.experiment {
      lost_after = coord.args({ lost_after = 30.0 }).lost_after,
      groups = {
        server = { placement = on(2), run = function(w)
          local answered = coord.future()
          coord.handle("ask", function()
            print("asked, pid=" .. w.pid)
            coord.store:wait("go")
            coord.spawn(function() answered:resolve() end)
            return "the answer"
          end)
          answered:wait()
          print("answered")
        end },
        client = { placement = on(3), restart = "ignore", run = function()
          return coord.call("server", "ask")
        end },
      },
      main = function(run) run:on("signal", function() coord.store:put("go", true) end) end,
    }
"""


def test_a_worker_ends_during_an_outage_and_its_last_message_arrives(network):
    run = network.form(LAST_WORDS, count=3)[0]
    _, b, c = network.hosts
    (server,) = pids_in(run, 1)
    c.cut_off(b)
    run.send(signal.SIGUSR1)
    run.expect("answered")
    assert run.wait(0).workers["client/0"]["result"] == "the answer" and ended(server, 0)


def test_a_worker_does_not_wait_to_be_heard_by_a_lost_host(network):
    run = network.form(LAST_WORDS, "lost_after=2", count=3)[0]
    run.expect("asked")
    network.hosts[2].cut_off()
    run.send(signal.SIGUSR1)
    assert [worker["state"] for worker in run.wait(0).workers.values()] == ["lost", "completed"]


def test_a_service_on_its_hosts_address_is_found_ready_and_reached(network):
    run, _ = network.form("""
        local function python(code, w)
          return { "python3", "-c", "import socket, time;" .. code:format(w.address, w.ports.web) }
        end
        return coord.experiment {
          groups = { web = {
            daemon = true, ports = "web", ready = { port = "web" },
            placement = function(_, hosts) return hosts[2] end,
            cmd = function(w)
              return python("s = socket.create_server(('%s', %d)); time.sleep(1000)", w)
            end,
          } },
          main = function(run)
            local web = run:wait("web", { ready = true })[1]
            local code = "socket.create_connection(('%s', %d)); print('reached')"
            run:start("client", { cmd = python(code, web) })
          end,
        }
    """)
    assert run.wait(0).log("client/0") == "reached\n"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name in LONG)) for name in CASES]
)
def test_conformance_while_connections_are_reset(network, name):
    """With a CPU each, neighbouring ranks are on different hosts. A short file runs again."""

    def has_met_resets():
        run, *agents = network.form(SUITE, f"file={name}", "patience=60", each=["--cpus=1"])
        assert run.wait(0, timeout=300).result > 0
        assert [agent.wait().status for agent in agents] == [0, 0], agents
        return sum(counts) >= 20

    network.add(3)
    with network.resets(every=0.03) as counts:
        until(has_met_resets, "enough resets")


def test_the_gala_example_learns(network):
    example = ROOT / "examples" / "gala" / "experiment.lua"
    run = network.form(example, count=3, each=["--cpus=1"])[0].wait(0, timeout=300)
    assert {worker["host"] for worker in run.workers.values()} == set("abc")
    assert float(re.search(r"mean return (\S+)", run.stdout)[1]) >= 475


def test_the_gossip_example_keeps_the_mean_through_its_changes(network):
    run = network.form(ROOT / "examples" / "policies" / "gossip.lua", count=3)[0].wait(0)
    assert {worker["host"] for worker in run.workers.values()} == set("abc")
    assert run.result == pytest.approx([2.5, 3.5, 3.5], abs=1e-4)


def torchrun(network, host, *words, **options):
    words = "exec", "--token-file", network.token, "--run-dir", "run", *words
    return network.coord.spawn(*words, prefix=host.prefix, **options)


@needs_torch
def test_gloo_joins_hosts_whose_names_mean_loopback_and_whose_interfaces_differ(network):
    nodes = [
        torchrun(
            network,
            host,
            *f"--nnodes=3 --node_rank={rank} --master_addr=a --master_port={PORT}".split(),
            DDP,
            0,
            env={"PYTHON_EXEC": TORCH_PYTHON},
        )
        for rank, host in enumerate(network.add(3))
    ]
    assert [node.wait(timeout=180).status for node in nodes] == [0, 0, 0], nodes[0]
    learnt = re.findall(r"weight (\S+) bias (\S+)", nodes[0].stdout)
    assert learnt == [learnt[0]] * 3
    assert [float(number) for number in learnt[0]] == pytest.approx([3, 1], abs=0.15)


SHOW = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE"


def test_node_ranks_order_the_ranks_and_each_host_runs_where_it_was_started(coord, network):
    a, b, c = network.add(3)
    flags = "--nnodes=3", "--nproc-per-node=2", "--master-addr=10.77.0.1"
    show = "sh", "-c", f"{SHOW} $MASTER_ADDR $GLOO_SOCKET_IFNAME $(cat mine)"
    for host in network.hosts:
        (host.disk / "mine").write_text(host.name)
    nodes = [
        torchrun(network, host, *flags, f"--node-rank={rank}", *show)
        for rank, host in enumerate([a, c, b])
    ]
    assert sorted(nodes[0].wait(0).stdout.splitlines()) == [
        f"[rank/{rank}] {rank}/6 {rank % 2}/2 {rank // 2}/3 10.77.0.1 eth{name} {name}"
        for rank, name in enumerate("aaccbb")
    ]


def test_the_host_that_the_endpoint_names_coordinates_and_all_exit_as_the_run_does(network):
    a, b = network.add(2)
    words = "--nnodes=3", "--rdzv-backend=c10d", "--rdzv-endpoint=a", "sh", "-c"
    fail = "[ $RANK = 2 ] && exit 9; exec sleep 1000"
    nodes = [torchrun(network, host, *words, fail) for host in (b, a, a)]
    assert sorted(node.wait().status for node in nodes) == [1, 1, 9]


def test_two_hosts_cannot_have_one_node_rank(network):
    a, b, c = network.add(3)
    flags = "--nnodes=3", "--master-addr=a"
    torchrun(network, a, *flags, "--node-rank=0", "true")
    torchrun(network, b, *flags, "--node-rank=1", "true").expect("joined")
    again = torchrun(network, c, *flags, "--node-rank=1", "true")
    assert "b has --node-rank 1 already" in again.wait(1).stderr


def test_commands_attach_to_a_run_that_has_several_hosts(coord, network):
    run, _ = network.form("""
        return coord.experiment { groups = { g = {
          count = 2, placement = "spread",
          run = function(w)
            coord.handle("where", function() return w.host end)
            print("serving")
            coord.barrier("never", { parties = 3 }):wait()
          end,
        } } }
    """)
    run.expect("serving", 2)
    attach = {"prefix": network.hosts[0].prefix, "env": {"COORD_RUN_DIR": str(run.run_dir)}}
    assert "b" in coord.command("call", "g/1", "where", **attach).stdout
    until(lambda: "g/1" in coord.command("why", **attach).stdout)
    coord.command("stop", **attach)
    run.wait(143)
