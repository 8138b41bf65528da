"""What a trace costs when it is on, and when it is off."""

from contenders import ROOT, Row, coord_c, experiment, reported, timed

GALA = ROOT / "examples" / "gala" / "experiment.lua"


def when_off(work, title, rounds):
    return Row(
        f"trace-off-{work}",
        f"{title}, with no `--trace`",
        {
            "coord": reported(coord_c(work, 2, rounds)),
            "built without tracing": reported(coord_c(work, 2, rounds, name="untraceable")),
        },
        {"built without tracing": 1.02},
    )


ROWS = [
    Row(
        "trace-gala",
        "the GALA example with `--trace`, until the trace is written",
        {"coord": timed(experiment(GALA, "--trace")), "untraced": timed(experiment(GALA))},
        {"untraced": 1.05},
    ),
    when_off("barrier", "barrier, 2 workers", 2_000_000),
    when_off("call", "RPC", 200_000),
]
