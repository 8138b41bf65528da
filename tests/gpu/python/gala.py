"""The example of GALA, with learners that share the GPU."""

import json
import os
import sys
from pathlib import Path

from rig import ON_GPU, case, command

WIDTH = 2560  # its weights take 80 KiB; under 64 KiB they would go through host memory
UPDATES = 1000


@case(workers=0, alone=True, limit=100, needs=("torch", "gymnasium"))
def learners_gossip_and_balance_the_pole():
    script = Path(os.environ["COORD_CASE_EXAMPLES"], "gala_torch", "experiment.lua")
    words = [f"device={'cuda' if ON_GPU else 'cpu'}", f"python={sys.executable}"]
    command("run", script, "learners=2", f"width={WIDTH}", f"updates={UPDATES}", *words)
    report = json.loads(Path("run/result.json").read_text())
    assert report["result"]["mean_return"] >= 475, report["result"]
    first, second = (worker["result"] for worker in report["workers"])
    for a, b in zip(
        *(each["weights"]["2.bias"]["values"] for each in (first, second)), strict=True
    ):
        assert abs(a - b) < 0.01, "the learners do not agree"
    weights = 4 * (8 * WIDTH + 3)
    for stats in first["gpu"], second["gpu"]:
        least = weights * UPDATES // 2 if ON_GPU else 0
        assert min(stats["sent"]["ipc"], stats["received"]["ipc"]) >= least, stats
        assert stats["fallbacks"] == 0, stats
