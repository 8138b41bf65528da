import json
import os
import shutil
import signal

from harness import ROOT, TORCH_PYTHON, needs_torch
from launching import ENV

ASYNC_RL = ROOT / "examples" / "async_rl"
SLOW = 600


@needs_torch
def test_gala_learners_in_pytorch_balance_the_pole_and_agree(coord):
    script = ROOT / "examples" / "gala_torch" / "experiment.lua"
    run = coord.run(script, f"python={TORCH_PYTHON}", env=ENV, timeout=SLOW)
    assert run.result["mean_return"] >= 475
    biases = [each["result"]["weights"]["0.bias"] for each in run.workers.values()]
    for column in zip(*(each["values"] for each in biases), strict=True):
        assert max(column) - min(column) < 0.01


def test_the_staleness_rule_gives_its_figures(coord):
    shutil.copy(ASYNC_RL / "staleness.lua", coord.folder)
    run = coord.run("""
        local Rule = require "staleness"
        return coord.experiment { main = function()
          local rule, figures = Rule.new { batch = 32, allowed = 2, concurrent = 1000 }, {}
          figures.idle = rule:capacity()
          rule.accepted, rule.running = 64, 20
          figures.busy = rule:capacity()
          rule.version = 1
          figures.advanced = rule:capacity()
          rule.concurrent = 25
          figures.crowded = rule:capacity()
          rule.concurrent, rule.running = 1000, 0
          rule:resume(100)
          figures.resumed = rule:capacity()
          return figures
        end }
    """)
    assert run.result == {"idle": 96, "busy": 12, "advanced": 44, "crowded": 5, "resumed": 96}


@needs_torch
def test_asynchronous_rl_learns_through_a_killed_worker_and_a_killed_run(coord):
    words = (
        ASYNC_RL / "experiment.lua",
        f"python={TORCH_PYTHON}",
        "rollouts=1",
        "checkpoint_every=5",
    )
    first = coord.start(*words, "steps=1000000", env=ENV)
    first.expect("saved version 5:")
    status = json.loads(coord.command("status", "--json", "--run-dir", first.run_dir).stdout)
    victim = next(each for each in status["workers"] if each["name"] == "rollout/0")
    os.kill(victim["pid"], signal.SIGKILL)
    # More versions than the dead worker can have left rollouts for.
    saved = len(first.expect("saved version")) + 2
    first.expect("saved version", saved)
    first.send(signal.SIGKILL)
    first.wait(-signal.SIGKILL)

    steps = f"steps={5 * saved + 60}"
    second = coord.start(*words, "rollouts=2", steps, "--resume", run_dir=first.run_dir, env=ENV)
    result = second.wait(0, SLOW).result
    assert result["first_version"] >= 5 * saved
    points = second.records("metrics.jsonl")
    returns = [each["value"] for each in points if each["name"] == "return"]
    assert returns[0] < 50 and sum(returns[-20:]) / 20 > 150 and result["best_return"] > 190
    assert max(each["value"] for each in points if each["name"] == "staleness") <= 2
