"""`coord sim --trace`, and on its exact clock who is said to have kept the others waiting."""

import pytest
from harness import ROOT
from simulating import group, simulate
from traces import accounts, slices, summary

# w/1 is two seconds late for each. Then: how many wait for it, and the call in which they do.
LATE = {
    "barrier": ('local b = coord.barrier("b") late() b:wait()', 3, "barrier.wait b"),
    "allreduce": ('local t = coord.team() late() t:allreduce(x, "sum")', 3, "team.allreduce w"),
    "broadcast": ("local t = coord.team() late() t:broadcast(x, 0)", 3, "team.broadcast w"),
    "recv": (
        """local t = coord.team() late()
        if w.rank == 1 then t:send(3, x) elseif w.rank == 3 then t:recv(1, x) end
        coord.sleep(5)""",
        1,
        "team.recv w",
    ),
    "key": (
        'late() if w.rank == 1 then coord.store:put("k", x) end coord.store:wait("k")',
        3,
        "store.wait k",
    ),
    "queue": (
        """local q = coord.queue("q", { capacity = 4 }) late()
        for _ = 1, w.rank == 1 and 3 or 0 do q:put(x) end
        if w.rank ~= 1 then q:get() end""",
        3,
        "queue.get q",
    ),
    "call": (
        """coord.handle("m", late)
        if w.rank == 0 then coord.call("w/1", "m") end coord.sleep(5)""",
        1,
        "rpc.call m",
    ),
    "call_all": (
        """coord.handle("m", late)
        if w.rank == 0 then coord.call_all("w", "m") end coord.sleep(5)""",
        1,
        "rpc.call_all m",
    ),
    "timeout": (
        """local b = coord.barrier("b")
        if w.rank ~= 1 then pcall(b.wait, b, { timeout = 2 }) end coord.sleep(5)""",
        3,
        "barrier.wait b",
    ),
    "gossip around a ring": (
        """local g = coord.gossip("g", { mode = "sync" }) late()
        for _ = 1, 4 do g:mix(x) end""",
        3,
        "gossip.mix g",
    ),
}
HEAD = """
    local x = coord.tensor("f32", { 1000 })
    local function late() if w.rank == 1 then coord.sleep(2) end end
"""


@pytest.mark.parametrize("case", LATE)
def test_the_straggler_is_charged_with_all_the_waiting(coord, case):
    body, waiting, title = LATE[case]
    script = group(HEAD + body, 4, 'placement = "spread"')
    run = simulate(coord, script, "--hosts", 2, "--trace")
    first, *others = summary(run)["workers"]
    assert (first["worker"], first["mostly"]) == ("w/1", title)
    assert first["kept_waiting"] == pytest.approx(2 * waiting, abs=0.02)
    assert all(other["kept_waiting"] < 0.02 for other in others)
    assert f"\n  w/1      {2 * waiting}.0 s  100%  mostly in {title}\n" in run.stderr
    assert {call["host"] for call in slices(run)} <= {"host0", "host1"}


def test_one_who_only_passes_a_delay_on_is_told_from_its_source(coord):
    body = """
        if w.rank > 0 then coord.store:wait("k" .. w.rank - 1) end
        coord.sleep(w.rank == 0 and 3 or 1)
        coord.store:put("k" .. w.rank, true)"""
    run = simulate(coord, group(body, 3), "--trace")
    found = {
        name: [round(each[field], 1) for field in ("kept_waiting", "directly", "waited")]
        for name, each in accounts(run).items()
    }
    assert found == {"w/0": [6, 3, 0], "w/1": [1, 4, 3], "w/2": [0, 0, 4]}
    assert slices(run, "store.wait k1")[0]["args"]["waited_for"] == "w/1"


def test_a_pull_waits_for_the_slowest_client_and_not_for_its_server(coord):
    script = """
        local function open()
          return coord.params("p", { servers = "s", clients = "w", width = 1, staleness = 0 })
        end
        return coord.experiment { groups = {
          s = { daemon = true, run = function() open():serve() end },
          w = { count = 2, run = function(w)
            local p = open()
            coord.sleep(2 * w.rank)
            p:clock()
            p:pull(coord.tensor("u64", { 1 }))
          end },
        } }"""
    first = summary(simulate(coord, script, "--trace"))["workers"][0]
    assert (first["worker"], round(first["kept_waiting"], 1)) == ("w/1", 2)


def test_one_who_dies_waiting_is_not_blamed_for_a_hang(coord):
    body = """
        local b = coord.barrier("b")
        if w.rank == 0 then sim.fault { kind = "kill", worker = "w/0", at = 2 } end
        if w.rank == 1 then coord.sleep(600) end
        b:wait()"""
    run = simulate(coord, group(body, 3), "--trace", status=1)
    first = summary(run)["workers"][0]
    assert (first["worker"], round(first["kept_waiting"], 1)) == ("w/1", 4)
    outcomes = {call["worker"]: call["args"]["outcome"] for call in slices(run, "barrier.wait b")}
    assert outcomes["w/0"] == "unfinished"


def test_a_managed_workers_hooks_and_a_handler_are_traced_too(coord):
    script = """
        return coord.experiment {
          groups = {
            m = { daemon = true, worker = {
              configure = function() coord.store:put("configure", 1) end,
              poll = function() coord.store:put("poll", 1) coord.sleep(1) return 1 end,
            } },
            s = { daemon = true, run = function()
              coord.handle("h", function() coord.store:wait("poll") end)
              coord.serve()
            end },
          },
          main = function() coord.call("s", "h") end,
        }"""
    calls = {(call["worker"], call["name"]) for call in slices(simulate(coord, script, "--trace"))}
    assert calls == {
        ("m/0", "store.put configure"),
        ("m/0", "store.put poll"),
        ("s/0", "store.wait poll"),
        ("s/0", "rpc.reply"),
        ("main", "rpc.call h"),
    }


def test_a_transfer_has_its_size_and_takes_its_time(coord):
    body = """
        local t, x = coord.team(), coord.tensor("u8", { 1000000 })
        t[w.rank == 0 and "send" or "recv"](t, 1 - w.rank, x)
        coord.barrier("end"):wait()"""
    script = group(body, 2, 'placement = "spread"')
    run = simulate(coord, script, "--hosts", 2, "--bandwidth", "1M", "--trace")
    (recv,) = slices(run, "team.recv w")
    assert recv["args"] == {"bytes": 1000000, "waited_for": "w/0"} and recv["host"] == "host1"
    assert recv["dur"] == pytest.approx(1e6, rel=0.1)


@pytest.mark.full
def test_a_long_run_is_judged_in_windows_and_loses_nothing_at_their_edges(coord):
    body = """
        local b = coord.barrier("b")
        for round = 1, 9000 do coord.sleep(w.rank == 2 and 0.01 or 0) b:wait() end"""
    run = simulate(coord, group(body, 7), "--trace")
    assert summary(run)["calls"] == 7 * 9001
    assert accounts(run)["w/2"]["kept_waiting"] == pytest.approx(6 * 90, rel=0.005)


@pytest.mark.parametrize("workload", ["queue", "team", "calls", "gossip", "params"])
def test_a_seed_has_the_same_history_with_a_trace(coord, workload):
    script = ROOT / "tests" / "sim" / "workloads" / "experiment.lua"
    words = f"workload={workload} --hosts 3 --faults delay --delay-time 2ms --replace-after 5ms"
    plain, traced, again = (
        simulate(coord, script, *words.split(), "--seed", 7, *more)
        for more in ([], ["--trace"], ["--trace"])
    )
    assert plain.records("events.jsonl") == traced.records("events.jsonl")
    assert plain.stdout == traced.stdout and slices(traced) == slices(again) != []


def test_each_of_many_seeds_keeps_a_trace(coord):
    script = group('coord.barrier("b"):wait()', 2)
    run = simulate(coord, script, "--seeds", 2, "--trace")
    assert len(list(run.run_dir.glob("seed-*/trace.json"))) == 2
    refused = coord.command("sim", "experiment.lua", "--seeds", 2, "--trace", status=2)
    assert "needs a --run-dir" in refused.stderr
