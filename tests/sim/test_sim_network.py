"""Resets and cuts at chosen moments. The workloads have them at random ones."""

import os
from pathlib import Path

import pytest
from simulating import events, group, simulate

LAST_WORDS = Path(__file__).parent / "last_words.lua"
SPREAD = "placement = function(w, hosts) return hosts[2 + w.rank] end"
CALLS = """
    local count = 0
    coord.handle("next", function(number)
      count = count + 1
      assert(number == count)
    end)
    coord.barrier("up"):wait()
    local number = 0
    while coord.now() < 80 do
      number = number + 1
      coord.call("w/" .. 1 - w.rank, "next", number)
      coord.store:add(w.name)
      coord.sleep(0.2)
    end
    coord.barrier("end"):wait()
    return coord.store:get(w.name) == number"""


def cut(pair, seconds, one_way="false", at="1 + 4 * math.random()"):
    fields = f'host = "host{pair[0]}", other = "host{pair[1]}", one_way = {one_way}'
    fault = f'sim.fault {{ kind = "cut", {fields}, seconds = {seconds}, at = {at} }}'
    return f"main = function() {fault} end"


@pytest.mark.parametrize("one_way", ["false", "true"])
@pytest.mark.parametrize("pair", ["01", "10", "12"])
def test_an_outage_is_survived_right_up_to_lost_after(coord, pair, one_way):
    """The seeds begin it at any moment between two heartbeats."""
    script = group(CALLS, 2, SPREAD, cut(pair, 29.99, one_way))
    run = simulate(coord, script, "--hosts", 3, "--seeds", 20)
    assert "20 completed" in run.stdout


def test_a_longer_one_is_given_up_soon_after_lost_after(coord):
    script = group(CALLS, 2, SPREAD, cut("12", 1000, at=1))
    run = simulate(coord, script, "--hosts", 3, status=1)
    (outage,) = events(run, "outage")
    assert outage["hosts"] == ["host1", "host2"] and 31 <= outage["time"] < 32.5
    assert "could not reach each other for 30 s" in run.report["cause"]["message"]
    assert not [event for event in events(run, "host") if event["state"] == "lost"]


def test_a_host_that_nobody_reaches_is_lost_and_is_no_outage_between_workers(coord):
    fault = 'kind = "partition", host = "host2", at = 1, seconds = 99'
    main = f"main = function() sim.fault {{ {fault} }} end"
    run = simulate(coord, group(CALLS, 2, SPREAD, main), "--hosts", 3, status=1)
    assert run.report["cause"]["worker"] == "w/1" and not events(run, "outage")


def test_calls_and_teams_work_again_once_an_outage_that_was_given_up_is_over(coord):
    body = """
        local team, x, other = coord.team(), coord.tensor("i64", { 1 }), "w/" .. 1 - w.rank
        team:allreduce(x)
        coord.sleep(2)
        local call = coord.call(other, "coord.ping", nil, { async = true })
        local codes = { select(2, pcall(team.allreduce, team, x)).code }
        codes[2] = select(2, pcall(call.wait, call)).code
        coord.sleep(20)
        coord.team():allreduce(x:fill(1))
        local answer = coord.call(other, "coord.ping", nil, { timeout = 0.5 })
        coord.barrier("end"):wait()
        return { codes[1], codes[2], x[1], answer }"""
    run = simulate(coord, group(body, 2, SPREAD, cut("12", 40, at=1)), "--hosts", 3)
    assert [w["result"] for w in run.workers.values()] == [
        ["peer_lost", "peer_lost", 2, "pong"]
    ] * 2


def test_a_pull_from_a_server_that_stays_out_of_reach_says_so(coord):
    body = """
        local table = coord.params("p", { servers = "w/0", clients = "w/1", width = 1 })
        if w.rank == 0 then
          coord.spawn(table.serve, table)
          return coord.store:wait("end") and nil
        end
        coord.sleep(2)
        local _, problem = pcall(table.pull, table, coord.tensor("u64", { 1 }))
        coord.store:put("end", true)
        return tostring(problem)"""
    run = simulate(coord, group(body, 2, SPREAD, cut("12", 1000, at=1)), "--hosts", 3)
    assert "hosts host1 and host2 could not reach each other" in run.workers["w/1"]["result"]


def test_calls_that_an_outage_holds_back_are_no_deadlock(coord):
    body = """
        coord.sleep(2)
        local answer = coord.call("w/" .. 1 - w.rank, "coord.ping")
        coord.barrier("end"):wait()
        return answer"""
    run = simulate(coord, group(body, 2, SPREAD, cut("12", 20, at=1)), "--hosts", 3)
    assert [worker["result"] for worker in run.workers.values()] == ["pong", "pong"]


@pytest.mark.parametrize("after", ["team:leave() coord.store:wait('end')", ""])
def test_a_send_arrives_whose_sender_leaves_during_an_outage(coord, after):
    body = f"""
        local team, x = coord.team(), coord.tensor("i64", {{ 1 }})
        for round = 1, 2 do
          if w.rank == 0 then team:send(1, x:fill(round)) else team:recv(0, x) end
          coord.sleep(round == 1 and 2 or 0)
        end
        if w.rank == 0 then {after} else coord.store:put("end", true) end
        return x[1]"""
    run = simulate(coord, group(body, 2, SPREAD, cut("12", 20, at=1)), "--hosts", 3)
    assert run.workers["w/1"]["result"] == 2


@pytest.mark.parametrize("transport", ["auto", "tls"])
@pytest.mark.parametrize(
    "act", "gossip send allreduce broadcast allgather call buffer queue".split()
)
def test_what_workers_send_just_before_they_end_arrives(coord, act, transport):
    seeds = 400 if os.environ.get("COORD_FULL") else 100 if act == "gossip" else 6
    for size, faults in (1, "delay"), (3000, "delay,reset,cut"):
        words = f"act={act} size={size} --hosts 4 --faults {faults} --fault-time 3s --seeds {seeds}"
        run = simulate(coord, LAST_WORDS, *words.split(), "--transport", transport)
        assert f"{seeds} completed" in run.stdout


def test_sends_succeed_whose_receivers_end_as_soon_as_they_have_them(coord):
    """The hub's word that a receiver has left can be seconds ahead of the receiver's own."""
    body = """
        local team, sizes = coord.team(), {}
        local size = ({ 1, 1, 3000, 2000000 })[math.random(4)]
        coord.store:put("n" .. w.rank, size)
        for rank = 0, 5 do sizes[rank] = coord.store:wait("n" .. rank) end
        local x, sends = coord.tensor("i32", { size }):fill(w.rank), {}
        for d = 1, 5 do sends[d] = team:send((w.rank + d) % 6, x, { async = true }) end
        for d = 1, 5 do
          local from = (w.rank - d) % 6
          local y = coord.tensor("i32", { sizes[from] })
          team:recv(from, y)
          assert(y[#y] == from)
        end"""
    words = "--hosts 3 --cpus 1 --faults delay,reset,cut --fault-time 5s --seed 121 --seeds 40"
    run = simulate(coord, group(body, 6, 'placement = "spread"'), *words.split())
    assert "40 completed" in run.stdout


@pytest.mark.parametrize("seed", range(1, 4))
def test_large_values_arrive_whole_through_resets(coord, seed):
    """Each takes a second on its link, and the last is on its way as its sender ends."""
    body = """
        local function make(number)
          local x = coord.tensor("i32", { 1300000 }):fill(number)
          x[1], x[#x] = -1, -2
          return x
        end
        if w.rank == 0 then
          local asked, done = 0, coord.future()
          coord.handle("next", function(x)
            asked = asked + 1
            coord.spawn(function() return asked == 3 and done:resolve() end)
            return make(x[2] + 1)
          end)
          return done:wait()
        end
        local x = make(0)
        for _ = 1, 3 do x = coord.call("w/0", "next", x) end
        return x:sum() == make(3):sum()"""
    main = """main = function(run)
        coord.spawn(function()
          for _ = 1, 100 do
            coord.sleep(0.3 + 0.3 * math.random())
            sim.fault { kind = "reset", host = "host1", other = "host" .. math.random(0, 1) * 2 }
          end
        end)
        run:wait("w")
      end"""
    words = "--hosts", 3, "--bandwidth", "5M", "--seed", seed
    assert simulate(coord, group(body, 2, SPREAD, main), *words).workers["w/1"]["result"] is True


def test_hosts_and_workers_join_through_resets(coord, transport):
    script = group(
        "coord.barrier('all'):wait()",
        6,
        'placement = "spread"',
        """main = function()
        for _ = 1, 60 do
          coord.sleep(0.0002 * math.random())
          local host, other = "host" .. math.random(0, 2), "host" .. math.random(0, 2)
          sim.fault { kind = "reset", host = host, other = other }
        end
      end""",
    )
    run = simulate(coord, script, "--hosts", 3, "--transport", transport, "--seeds", 40)
    assert "40 completed" in run.stdout


def test_workers_are_not_parted_by_an_outage_that_their_host_has_just_survived(coord):
    """A host is lost up to an eighth later than `lost_after`. The seeds have both outcomes."""
    fault = 'kind = "partition", host = "host2", at = 1 + 4 * math.random(), seconds = 32'
    script = group(CALLS, 2, SPREAD, f"main = function() sim.fault {{ {fault} }} end")
    run = simulate(coord, script, "--hosts", 3, "--seeds", 20, status=1)
    assert "was lost with its host" in run.stdout and " 0 completed" not in run.stdout
    assert "each other" not in run.stdout


def test_floods_of_every_size_keep_their_order_through_resets(coord):
    """Each way, so acknowledgements are lost behind data, and more is kept than is sent at once."""
    body = """
        local sizes, taken, calls = { 1, 1, 1, 1, 20000, 1 << 20, 9 << 20 }, 0, {}
        coord.handle("take", function(given)
          taken = taken + 1
          assert(given[1] == taken and given[2][#given[2]] == taken)
        end)
        coord.barrier("up"):wait()
        for number = 1, 30 do
          local x = coord.tensor("u8", { sizes[math.random(#sizes)] })
          x[#x] = number
          calls[number] = coord.call("w/" .. 1 - w.rank, "take", { number, x }, { async = true })
          coord.sleep(math.random(4) == 1 and 0.01 * math.random() or 0)
        end
        for _, call in ipairs(calls) do call:wait() end
        coord.barrier("end"):wait()"""
    main = """main = function()
        for _ = 1, 12 do
          coord.sleep(0.02 * math.random())
          if math.random(2) == 1 then
            sim.fault { kind = "cut", host = "host2", other = "host1", one_way = true,
              seconds = 0.01 }
            coord.sleep(0.01)
          end
          sim.fault { kind = "reset", host = "host1", other = "host2" }
        end
      end"""
    run = simulate(coord, group(body, 2, SPREAD, main), "--hosts", 3, "--seeds", 24)
    assert "24 completed" in run.stdout


def test_small_calls_that_arrived_behind_a_full_window_are_not_counted_twice(coord):
    """Their acknowledgement is lost, and on the next connection they are not sent again."""
    body = """
        local taken, calls, large = 0, {}, coord.tensor("u8", { (1 << 20) - 4096 })
        coord.handle("take", function(given)
          taken = taken + 1
          assert(given[1] == taken)
        end)
        coord.call("w/" .. 1 - w.rank, "coord.ping")
        coord.sleep(2 - coord.now())
        for number = 1, w.rank == 0 and 24 or 0 do
          local given = { number, number <= 17 and large or nil }
          calls[number] = coord.call("w/1", "take", given, { async = true })
          coord.sleep(number == 20 and 5 or 0)
        end
        for _, call in ipairs(calls) do call:wait() end
        coord.barrier("end"):wait()
        return taken"""
    main = """main = function()
        coord.sleep(1.9 - coord.now())
        sim.fault { kind = "cut", host = "host2", other = "host1", one_way = true, seconds = 1 }
        sim.fault { kind = "reset", host = "host2", other = "host1", at = 2.5 }
      end"""
    run = simulate(coord, group(body, 2, SPREAD, main), "--hosts", 3)
    assert run.workers["w/1"]["result"] == 24


def test_a_receiver_outlives_being_parted_from_a_worker_that_is_handing_over(coord):
    """The value is half through the hub when the outage has lasted for `lost_after`."""
    body = """
        if w.rank == 0 then
          local asked = coord.future()
          coord.handle("give", function()
            coord.sleep(27)
            coord.spawn(asked.resolve, asked)
            return coord.tensor("u8", { 8 << 20 })
          end)
          return asked:wait()
        end
        local giving = coord.call("w/0", "give", nil, { async = true })
        coord.sleep(1.5)
        local _, problem = pcall(coord.call, "w/0", "coord.ping")
        assert(not pcall(giving.wait, giving))
        coord.sleep(30)
        coord.store:put("still here", true)
        return problem.code"""
    script = group(body, 2, SPREAD, cut("12", 1000, at=1))
    run = simulate(coord, script, "--hosts", 3, "--bandwidth", "1M")
    assert run.workers["w/1"]["result"] == "peer_lost"
