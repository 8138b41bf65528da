"""Reading `trace.json`, and checking on the way that it is what a viewer expects."""

import json
from itertools import groupby, pairwise


def slices(run, name=None):
    """The calls in the order of their starts, each with its `worker`, `host` and `end`."""
    events = json.loads((run.run_dir / "trace.json").read_text())["traceEvents"]
    assert events[0]["args"] == {"format": 1}
    hosts = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    calls = [event for event in events if event["ph"] == "X"]
    for call in calls:
        assert call["ts"] >= 0 and call["dur"] >= 0
        call["worker"], call["host"] = lanes[call["tid"]].split()[0], hosts[call["pid"]]
        call["end"] = call["ts"] + call["dur"]
    calls.sort(key=lambda call: (call["tid"], call["ts"], call["end"]))
    for _, lane in groupby(calls, lambda call: call["tid"]):
        assert all(a["end"] <= b["ts"] + 1e-3 for a, b in pairwise(lane)), "a lane overlaps"
    assert len(calls) == summary(run)["calls"]
    return sorted((c for c in calls if name in (None, c["name"])), key=lambda call: call["ts"])


def summary(run):
    return json.loads((run.run_dir / "trace-summary.json").read_text())


def accounts(run):
    return {account["worker"]: account for account in summary(run)["workers"]}
