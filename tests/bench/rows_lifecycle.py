"""Starting, idling, dying and being replaced."""

import re
import time

from contenders import (
    ROOT,
    Row,
    children_of,
    coord_c,
    cpu_seconds_of,
    experiment,
    idling,
    memory_of,
    mpi,
    output_of,
    reported,
    timed,
    worst_report,
)


def launch(workers):
    return Row(
        f"launch-{workers}",
        f"launch {workers} Lua workers, one barrier, exit",
        {
            "coord": timed(experiment("barrier", workers=workers)),
            "mpirun": timed(mpi("launch", workers)),
        },
        {"mpirun": 0.25},
    )


def idle_memory(words):
    """Of every process but the four workers."""

    def measure():
        with idling(words, 4) as processes:
            return {"value": sum(memory_of(pid) for pid in processes if children_of(pid))}

    return measure


def idle_cpu():
    with idling(experiment("idle", seconds=2.4), 4) as processes:
        time.sleep(0.2)
        start, before = time.monotonic(), sum(map(cpu_seconds_of, processes))
        time.sleep(2)
        return {
            "value": (sum(map(cpu_seconds_of, processes)) - before) / (time.monotonic() - start)
        }


def mpi_death():
    killed_at = worst_report(output_of(mpi("death", 4)(), status=128 + 9))["value"]
    return {"value": time.monotonic() - killed_at}


def gala():
    start = time.monotonic()
    output = output_of(experiment(ROOT / "examples" / "gala" / "experiment.lua")())
    assert float(re.search(r"mean return (\S+)", output)[1]) >= 475
    return {"value": time.monotonic() - start}


ROWS = [
    launch(4),
    launch(16),
    Row(
        "idle-memory",
        "idle memory, coordinator and agent",
        {
            "coord": idle_memory(experiment("idle", seconds=0.5)),
            "mpirun": idle_memory(mpi("idle", 4)),
        },
        {"mpirun": 0.6},
        unit="B",
    ),
    Row("idle-cpu", "idle run, share of a core", {"coord": idle_cpu}, bound=0.005, unit="%"),
    Row("gala", "the GALA example", {"coord": gala}, bound=3),
    Row(
        "death",
        "SIGKILL until the waiters have an error",
        {"coord": reported(coord_c("death", 4, 1)), "mpirun ends the job": mpi_death},
        bound=0.005,
    ),
    Row(
        "replace",
        "death until a Lua replacement runs",
        {"coord": reported(experiment("replace"))},
        bound=0.020,
    ),
    Row(
        "replace-spare",
        "death until a Lua spare runs",
        {
            "coord": reported(experiment("replace", spares=1)),
            "no spare": reported(experiment("replace")),
        },
        {"no spare": 0.5},
    ),
    Row(
        "ping",
        "ping of 1,000 workers, for each",
        {
            "coord": reported(experiment("ping", workers=1000, rounds=10)),
            "100 workers": reported(experiment("ping", workers=100, rounds=100)),
        },
        {"100 workers": 1.3},
    ),
]
