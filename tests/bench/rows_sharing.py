"""Many Lua workers in few processes."""

from contenders import Row, experiment, idling, memory_of, timed

WORKERS, PROCESSES = 10_000, 20
CROWD = {"workers": WORKERS, "per_process": WORKERS // PROCESSES}


def memory():
    """Of every process of the run, the coordinator too."""
    with idling(experiment("idle", seconds=5, **CROWD), WORKERS) as processes:
        return {"value": sum(map(memory_of, processes)) / WORKERS}


ROWS = [
    Row(
        "crowd",
        f"launch {WORKERS:,} Lua workers in {PROCESSES} processes, one barrier, exit",
        {"coord": timed(experiment("barrier", **CROWD))},
        bound=10,
    ),
    Row("crowd-memory", "memory for each of those", {"coord": memory}, bound=256 << 10, unit="B"),
]
