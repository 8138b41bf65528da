"""Resets and outages between live hosts. The coordinator is on a, and the ranks on b and c."""

import json
import os
import signal

import pytest
from harness import ended, until
from hosts import needs_root, pids_in

pytestmark = needs_root

SCRIPT = """
    local function await_signal(count) coord.store:wait("signal/" .. count) end
    local function work(w)
      %s
    end
    return coord.experiment {
      lost_after = %g, grace = 1,
      groups = { w = { count = 2, run = work,
        placement = function(w, hosts) return hosts[2 + w.rank] end } },
      main = function(run)
        local count = 0
        run:on("signal", function()
          count = count + 1
          coord.store:put("signal/" .. count, true)
        end)
        %s
      end,
    }
"""


def start(network, body, lost_after=30, main=""):
    return network.form(SCRIPT % (body, lost_after, main), count=3)[0]


def results(run):
    return [worker["result"] for worker in run.wait(0).workers.values()]


def why(network, run, *words):
    words = "why", "--run-dir", run.run_dir, *words
    return network.coord.command(*words, prefix=network.hosts[0].prefix).stdout


def await_outage(network, run, seconds):
    """Returns once the run has known of one for that long."""

    def known():
        outages = json.loads(why(network, run, "--json"))["outages"]
        return [outage for outage in outages if outage["seconds"] >= seconds]

    return until(known, "an outage")[0]


def test_top_shows_an_outage(network):
    _, b, c = network.add(3)
    b.shell(f"ip route add unreachable {c.address}")
    c.shell(f"ip route add unreachable {b.address}")
    body = 'print("going") coord.team():allreduce(coord.tensor("f32", { 4 }))'
    run = start(network, body, lost_after=600)
    run.expect("going", 2)
    await_outage(network, run, 0.5)
    top = network.coord.command("top", "--run-dir", run.run_dir, prefix=network.hosts[0].prefix)
    assert "network: hosts b and c have been out of each other's reach" in top.stdout
    assert "every worker waits" not in top.stdout + run.stderr


EVERYTHING = """
    local other, team = "w/" .. 1 - w.rank, coord.team()
    local gossip = coord.gossip("g", { mode = "sync" })
    local queue = coord.queue("q" .. w.rank, { capacity = 2 })
    local theirs = coord.queue("q" .. 1 - w.rank, { capacity = 2 })
    local calls, x = 0, coord.tensor("f32", { 20000 })
    coord.handle("count", function(number)
      calls = calls + 1
      assert(number == calls, "a call was repeated, or overtaken")
    end)
    local round, going = 0, coord.tensor("i64", { 1 })
    repeat
      round = round + 1
      coord.call(other, "count", round)
      assert(gossip:mix(x:fill(w.rank * 2)) and x[1] == 1)
      queue:put(x:fill(round))
      assert(theirs:get()[20000] == round)
      team:send(1 - w.rank, going:fill(round))
      team:recv(1 - w.rank, going)
      assert(going[1] == round)
      coord.store:add("rounds")
      team:allreduce(going:fill(coord.store:get("signal/1") and 1 or 0))
      if round == 3 then print("going") end
    until going[1] > 0
    coord.barrier("end"):wait()
    return coord.store:get("rounds") == 2 * round
"""


@pytest.mark.parametrize("pair", ["bc", "ab"])
@pytest.mark.parametrize("outage", ["cut_off", "refuse"])
def test_an_outage_of_most_of_lost_after_changes_nothing(network, pair, outage):
    """TCP would try again after 3 s and then after 6.2."""
    run = start(network, EVERYTHING, lost_after=5)
    host, other = (network.hosts["abc".index(name)] for name in pair)
    run.expect("going", 2)
    getattr(host, outage)(other)
    assert await_outage(network, run, 3.3)["hosts"] == (["b", "c"] if pair == "bc" else ["b"])
    host.reconnect()
    run.send(signal.SIGUSR1)
    assert results(run) == [True, True]


def test_resets_change_nothing(network):
    network.add(3)
    with network.resets(every=0.02) as counts:
        run = start(network, EVERYTHING)
        run.expect("going", 2)
        before = len(counts)
        until(lambda: sum(counts[before:]) > 200, "many resets")
        run.send(signal.SIGUSR1)
        assert results(run) == [True, True]


def test_a_value_arrives_that_takes_longer_than_any_connection_lasts(network):
    for host in network.add(3):
        host.limit("200mbit")
    body = """
        local x = coord.tensor("i32", { 10 << 20 }):fill(7)
        coord.handle("sum", function(given) return given:sum() end)
        local sum = w.rank == 0 and coord.call("w/1", "sum", x)
        coord.barrier("end"):wait()
        return sum"""
    with network.resets(every=0.1):
        assert results(start(network, body)) == [7 * (10 << 20), False]


NEEDS = {
    "call": 'coord.call("w/" .. 1 - w.rank, "coord.ping")',
    "allreduce": "team:allreduce(x)",
    "recv": "team[w.rank == 0 and 'send' or 'recv'](team, 1 - w.rank, x)",
    "mix": "gossip:mix(x)",
    "get": "buffer:get(1 - w.rank)",
}


@pytest.mark.parametrize("call", NEEDS)
def test_workers_that_stay_out_of_reach_are_told_so_and_nobody_is_said_to_have_ended(network, call):
    body = f"""
        local team, gossip = coord.team(), coord.gossip("g", {{ mode = "sync" }})
        local buffer, x = coord.buffer("b", {{ slots = 2 }}), coord.tensor("f32", {{ 20000 }})
        buffer:put(w.rank, x)
        print("going")
        local _, problem = pcall(function() {NEEDS[call]} end)
        coord.barrier("end"):wait()
        return tostring(problem)"""
    _, b, c = network.add(3)
    b.shell(f"ip route add unreachable {c.address}")
    c.shell(f"ip route add unreachable {b.address}")
    run = start(network, body, lost_after=3)
    run.expect("going", 2)
    await_outage(network, run, 0.5)
    text = why(network, run)
    assert "network: hosts b and c have been out of each other's reach" in text
    assert "No route to host" in text and " waited " in text
    for message in results(run):
        assert message.startswith("peer_lost: ") and "ended" not in message
        assert "hosts b and c could not reach each other for 3 s" in message
        assert message.endswith("No route to host")


def test_a_run_that_an_outage_fails_blames_the_network(network):
    _, b, c = network.add(3)
    b.cut_off(c)
    body = 'return w.rank == 0 and coord.call("w/1", "coord.ping") or coord.serve()'
    run = start(network, body, lost_after=1).wait(1)
    assert run.report["cause"]["worker"] == "w/0"
    assert "hosts b and c could not reach each other" in run.report["cause"]["message"]
    assert [e["hosts"] for e in run.records("events.jsonl") if e["event"] == "outage"] == [
        ["b", "c"]
    ]


@pytest.mark.parametrize(("options", "code"), [("timeout = 0.1", "timeout"), ("", "peer_lost")])
def test_an_item_that_cannot_be_fetched_stays_in_its_queue(network, options, code):
    body = f"""
        local queue, got = coord.queue("q", {{ capacity = 3 }}), {{}}
        for i = 1, w.rank == 0 and 3 or 0 do
          queue:put(coord.tensor("i64", {{ 5000 }}):fill(i))
        end
        coord.barrier("full"):wait()
        if w.rank == 1 then
          print("raised " .. select(2, pcall(queue.get, queue, {{ {options} }})).code)
          await_signal(1)
          for i = 1, queue:size() do got[i] = queue:get()[1] end
        end
        return table.concat(got)"""
    _, b, c = network.add(3)
    b.cut_off(c)
    run = start(network, body, lost_after=30 if options else 1)
    assert run.expect(r"raised (\w+)") == [code]
    b.reconnect()
    run.send(signal.SIGUSR1)
    assert results(run) == ["", "123"]


def test_a_first_call_runs_once_whose_caller_computes_through_an_outage(network):
    """The caller has never heard from the server, which has long given their channel up."""
    flag = network.base / "over"
    body = f"""
        local runs = 0
        coord.handle("once", function() runs = runs + 1 print("called") end)
        coord.barrier("up"):wait()
        if w.rank == 0 then
          local call = coord.call("w/1", "once", nil, {{ async = true }})
          coord.store:get("the server has been found")
          os.execute("until [ -e {flag} ]; do sleep 0.01; done")
          pcall(call.wait, call)
        else
          await_signal(1)
          assert(not pcall(coord.call, "w/0", "coord.ping"))
          coord.sleep(1.5) -- over twice lost_after
          print("given up")
          await_signal(2)
          coord.sleep(0.5) -- the caller's thread takes a step of the handshake each 0.1 s
          io.open("{flag}", "w"):close()
        end
        coord.barrier("end"):wait()
        return runs"""
    run = start(network, body, lost_after=0.5)
    _, b, c = network.hosts
    run.expect("called")
    c.cut_off(b)
    b.reset(c)
    run.send(signal.SIGUSR1)
    run.expect("given up")
    before = c.accepted()
    c.reconnect()
    until(lambda: c.accepted() > before, "the caller to dial again")
    run.send(signal.SIGUSR1)
    assert results(run) == [0, 1]


def test_what_a_worker_has_sent_arrives_while_it_computes(network):
    """Its send is complete, is lost in a reset, and it calls coord no more until that has come."""
    flag = network.base / "received"
    body = f"""
        local team, x = coord.team(), coord.tensor("i64", {{ 1 }})
        team[w.rank == 0 and "send" or "recv"](team, 1 - w.rank, x)
        print("linked")
        await_signal(1)
        if w.rank == 0 then
          team:send(1, x:fill(5))
          print("sent")
          os.execute("until [ -e {flag} ]; do sleep 0.01; done")
        else
          team:recv(0, x)
          io.open("{flag}", "w"):close()
        end
        return x[1]"""
    run = start(network, body)
    _, b, c = network.hosts
    run.expect("linked", 2)
    c.cut_off(b)
    run.send(signal.SIGUSR1)
    run.expect("sent")
    assert b.reset(c) > 0
    c.reconnect()
    assert results(run) == [5, 5]


def test_a_stopped_worker_is_not_out_of_reach_however_long_its_link_is_down(network):
    body = """
        coord.call("w/" .. 1 - w.rank, "coord.ping")
        coord.barrier("linked"):wait()
        print(w.rank == 1 and "pid=" .. w.pid or "linked")
        await_signal(1)
        local answer = w.rank == 0 and coord.call("w/1", "coord.ping", nil, { async = true })
        if answer then
          print("waited " .. select(2, pcall(answer.wait, answer, { timeout = 2.5 })).code)
          answer = answer:wait()
        end
        coord.barrier("end"):wait()
        return answer"""
    run = start(network, body, lost_after=1)
    _, b, c = network.hosts
    (pid,) = pids_in(run, 1)
    run.expect("linked")
    os.kill(pid, signal.SIGSTOP)
    assert b.reset(c) > 0
    run.send(signal.SIGUSR1)
    assert run.expect(r"waited (\w+)") == ["timeout"]
    os.kill(pid, signal.SIGCONT)
    assert results(run) == ["pong", False]


@pytest.mark.parametrize("victim", ["agent", "coordinator"])
def test_a_death_with_bytes_unread_is_not_taken_for_an_outage(network, victim):
    """The system then resets the connection. No outage would be given up within the hour."""
    body = """
        print("pid=" .. w.pid)
        while true do
          coord.store:add("count", 1, { async = true })
          coord.sleep(0.001)
        end"""
    main = 'while true do coord.call_all("w", "coord.ping", nil, { timeout = 0.01 }) end'
    run = start(network, body, lost_after=3600, main=main)
    pids, host = pids_in(run, 2), network.hosts[victim == "agent"]
    agent = next(e["pid"] for e in run.records("events.jsonl") if e.get("address") == "10.77.0.2")
    pid = agent if victim == "agent" else run.pid
    os.kill(pid, signal.SIGSTOP)
    until(
        lambda: any(
            int(line.split()[0]) for line in host.shell("ss -Htn state established").splitlines()
        )
    )
    os.kill(pid, signal.SIGKILL)
    assert all(ended(pid) for pid in pids)
    assert victim == "coordinator" or "its agent has ended" in run.wait(1).stderr


@pytest.mark.parametrize(
    ("write", "pair"),
    [
        ('coord.call("w/1", "take", large, { async = true })', "bc"),
        ('coord.store:put("large", large, { async = true })', "ab"),
    ],
)
def test_a_writer_waits_once_its_channel_is_full(network, write, pair):
    body = f"""
        coord.handle("take", function() end)
        coord.call("w/" .. 1 - w.rank, "coord.ping")
        coord.barrier("linked"):wait()
        local large, count = ("x"):rep(1 << 20), io.open("{network.base}/count", "a")
        print("linked")
        os.execute("until [ -e {network.base}/cut ]; do sleep 0.01; done")
        local last
        for _ = 1, w.rank == 0 and 300 or 0 do
          last = {write}
          count:write("."):flush()
          coord.sleep(0.005)
        end
        last = last and last:wait()
        coord.barrier("end"):wait()"""
    run = start(network, body)
    host, other = (network.hosts["abc".index(name)] for name in pair)
    run.expect("linked", 2)
    host.cut_off(other)
    (network.base / "cut").touch()
    await_outage(network, run, 3)
    assert 60 <= len((network.base / "count").read_text()) < 100
    host.reconnect()
    run.wait(0)
    assert len((network.base / "count").read_text()) == 300


def test_a_second_ctrl_c_does_not_wait_for_a_host_that_is_out_of_reach(network):
    run = start(network, 'print("going") coord.serve()', lost_after=3600)
    run.expect("going", 2)
    network.hosts[1].cut_off()
    run.send(signal.SIGINT)
    run.expect("stopping on SIGINT")
    run.send(signal.SIGINT)
    assert "host b is lost: it is out of reach" in run.wait(130).stderr


def test_an_agent_is_told_of_an_end_that_comes_during_an_outage(network):
    script = """
        return coord.experiment { main = function(run)
          local told = coord.future()
          run:on("signal", function() told:resolve() end)
          print("going")
          told:wait()
        end }"""
    a, b = network.add(2, shared=True)
    run, agent = network.form(script)
    run.expect("going")
    b.refuse(a)
    run.send(signal.SIGUSR1)
    await_outage(network, run, 2.5)
    b.reconnect()
    assert "the run has ended: completed" in agent.wait(0).stderr
    run.wait(0)


def test_a_main_that_blocks_loses_no_host(network):
    flag = network.base / "done"
    body = f"""
        coord.store:wait("blocking")
        local deadline = coord.now() + 2.5
        while coord.now() < deadline do
          coord.store:add("count")
          coord.sleep(0.05)
        end
        coord.barrier("end"):wait()
        io.open("{flag}", "w"):close()"""
    main = f"""coord.call_all("w", "coord.ping")
        coord.sleep(0.3)
        coord.store:put("blocking", true)
        os.execute("until [ -e {flag} ]; do sleep 0.01; done")"""
    start(network, body, lost_after=1, main=main).wait(0)


def test_a_fetch_of_the_script_that_failed_is_tried_again(network):
    """The first worker's fails three times, and its replacement's once."""
    network.coord.write("return 7", "late.lua")
    script = """
        return coord.experiment {
          groups = { w = { count = 0, restart = "worker",
            placement = function(_, hosts) return hosts[2] end,
            run = function(w) return { w.attempt, (require "late") } end } },
          main = function(run)
            local open, tries = io.open, 0
            function io.open(path, ...)
              tries = tries + (path:find("late%.lua$") and 1 or 0)
              assert(tries > 4 or not path:find("late%.lua$"), "the disk is away")
              return open(path, ...)
            end
            run:scale("w", 1)
          end,
        }"""
    assert results(network.form(script)[0]) == [[1, 7]]


def test_a_large_value_that_is_handed_over_arrives_with_each_part_in_its_place(network):
    """It passes through shared memory to the sender's agent, in parts of 1 MiB."""
    _, b, c = network.add(3)
    c.cut_off(b)
    body = """
        local gossip = coord.gossip("g", { mode = "push_sum", staleness = 1 })
        local x = coord.tensor("f32", { 700000 })
        coord.barrier("opened"):wait()
        if w.rank == 0 then
          for i = 1, #x do x[i] = 2 * i end
          gossip:mix(x)
          return 0
        end
        coord.store:wait("ended")
        assert(gossip:mix(x))
        local wrong = 0
        for i = 1, #x do wrong = wrong + (math.abs(x[i] / x[1] - i) < 0.5 and 0 or 1) end
        return wrong"""
    run = start(network, body, main='run:wait("w/0") coord.store:put("ended", true)')
    assert results(run) == [0, 0]
