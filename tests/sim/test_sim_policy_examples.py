"""The examples of scheduling in examples/policies, undisturbed and under random faults."""

import json
from collections import defaultdict

from simulating import EXAMPLES, events, results, simulate

POLICIES = EXAMPLES / "policies"
RACKS = "--hosts 7 --host 1-2:rack=a --host 3-4:rack=b --host 5-6:rack=c".split()
SEEDS = 30


def under_faults(coord, name, *words):
    """The events and the workers of each seed. All must complete, and some must lose a host."""
    folder, runs = coord.folder / "seeds", []
    # A fault's rate is per second, so the steps are long beside the 30 s that a loss takes.
    faults = "--faults", "kill=0.004,crash=0.003,partition=0.003,reset=0.02,delay"
    coord.command("sim", POLICIES / name, *words, *faults, "--seeds", SEEDS, "--run-dir", folder)
    for path in sorted(folder.iterdir()):
        records = [json.loads(line) for line in (path / "events.jsonl").read_text().splitlines()]
        runs.append((records, json.loads((path / "result.json").read_text())))
    states = {record.get("state") for records, _ in runs for record in records}
    assert states >= {"error", "lost"}
    return runs


def racks_of_hosts(records):
    """Those of RACKS. Each later host is like the one that it replaces."""
    racks = [None, *"aabbcc"]
    for record in records:
        if record["event"] == "host" and record["state"] == "lost":
            racks.append(racks[int(record["host"].removeprefix("host"))])
    return {f"host{number}": rack for number, rack in enumerate(racks)}


def check_racks(records):
    """At every moment a gang has one rack, which is its alone, and a host for each worker."""
    racks, hosts = racks_of_hosts(records), defaultdict(dict)
    for record in (record for record in records if record["event"] == "worker"):
        own = hosts[record["worker"].split("/")[0]]
        own.pop(record["worker"], None)
        if record["state"] in ("starting", "running"):
            own[record["worker"]] = record["host"]
        left, right = ({racks[host] for host in hosts[g].values()} for g in ("left", "right"))
        assert len(left) <= 1 and len(right) <= 1 and not left & right and None not in left | right
        assert len(set(own.values())) == len(own)


def test_the_rack_policy_passes_its_unit_test(coord):
    assert coord.command("lua", POLICIES / "racks_test.lua").stdout.count("ok\t") == 7


def test_each_gang_takes_a_rack_of_its_own(coord):
    run = simulate(coord, POLICIES / "racks.lua", *RACKS)
    assert results(run) == ["host1", "host2", "host3", "host4"]


def test_a_gang_moves_whole_when_its_rack_loses_a_host(coord):
    faults = "--faults", "crash@1", "--replace-after", "never"
    for seed in range(1, 7):
        run = simulate(coord, POLICIES / "racks.lua", "work=2", *RACKS, *faults, "--seed", seed)
        (fault,) = events(run, "fault")
        racks = racks_of_hosts(run.records("events.jsonl"))
        assert {racks[host] for host in results(run)} == set("abc") - {racks[fault["host"]]}


def test_gangs_keep_to_their_racks_under_faults(coord):
    for records, _ in under_faults(coord, "racks.lua", "work=2", *RACKS):
        check_racks(records)


def test_preempted_workers_resume_and_repeat_no_step(coord):
    run = simulate(coord, POLICIES / "preempt.lua", "--hosts", 3, "--cpus", 2)
    batch = [w for name, w in run.workers.items() if name.startswith("batch")]
    assert sorted(w["attempt"] for w in batch) == [0, 0, 0, 0, 1, 1]
    points = run.records("metrics.jsonl")
    for w in batch:
        assert [p["value"] for p in points if p["worker"] == w["name"]] == list(range(1, 41))
    completed = [e["worker"] for e in events(run, "worker") if e["state"] == "completed"]
    assert sorted(completed[:2]) == ["urgent/0", "urgent/1"]


def test_batch_and_urgent_workers_all_complete_under_faults(coord):
    for records, report in under_faults(coord, "preempt.lua", "work=2", "--hosts", 3, "--cpus", 2):
        assert {w["state"] for w in report["workers"]} == {"completed"}
        assert [w["result"] for w in report["workers"] if "batch" in w["name"]] == [40] * 6
        stopped = {r["worker"] for r in records if r.get("state") == "interrupted"}
        assert any(name.startswith("batch") for name in stopped) or any(
            record.get("state") == "lost" for record in records
        )


def failures_on(host, records):
    return sum(
        r["event"] == "worker" and (r["state"], r.get("host")) == ("error", host) for r in records
    )


def test_a_host_that_keeps_failing_is_given_up(coord):
    run = simulate(coord, POLICIES / "avoid.lua", "--hosts", 3)
    assert failures_on("host1", run.records("events.jsonl")) == 3
    assert set(results(run)) == {"host0", "host2"}


def test_a_failing_host_is_given_up_under_faults(coord):
    for records, report in under_faults(coord, "avoid.lua", "work=60", "--hosts", 3):
        assert {w["state"] for w in report["workers"]} == {"completed"}
        assert failures_on("host1", records) <= 3


def test_a_straggler_moves_and_the_others_stay(coord):
    run = simulate(coord, POLICIES / "straggler.lua", "--hosts", 4)
    assert results(run) == ["host0", "host3", "host2"]
    assert [w["attempt"] for w in run.workers.values()] == [0, 1, 0]
    assert run.report["seconds"] < 4  # With the straggler it would take 15.


def test_a_straggler_moves_under_faults(coord):
    for _, report in under_faults(coord, "straggler.lua", "work=2", "--hosts", 4):
        assert {w["state"] for w in report["workers"]} == {"completed"}
        assert "host1" not in [w["result"] for w in report["workers"]]


def test_a_spare_takes_the_place_of_a_worker_that_is_killed(coord):
    run = simulate(coord, POLICIES / "spares.lua", "--hosts", 4)
    assert run.result.startswith("trainer/spare")
    assert [run.workers[f"trainer/{rank}"]["attempt"] for rank in range(3)] == [0, 1, 0]


def test_spares_take_the_places_of_workers_under_faults(coord):
    runs = under_faults(coord, "spares.lua", "work=2", "--hosts", 4)
    for _, report in runs:
        assert [w["state"] for w in report["workers"]] == ["completed"] * 3
    # Another fault may have used the spare up, or have struck the worker again.
    assert sum(report["result"] is not None for _, report in runs) > SEEDS / 2
