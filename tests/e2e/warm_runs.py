"""What a run has recorded of its warm starts."""

import json

from harness import until


def warm_events(run, state):
    path = run.run_dir / "events.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [e for e in map(json.loads, lines) if e["event"] == "warm" and e["state"] == state]


def waiting(run, count):
    """The process ids of the interpreters that have become ready, once there are so many."""

    def enough():
        assert run.popen.poll() is None, run
        return len(warm_events(run, "ready")) >= count

    until(enough, "the waiting interpreters")
    return [event["pid"] for event in warm_events(run, "ready")]
