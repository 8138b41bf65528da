"""examples/elastic_training.py, run as its first lines say."""

import os
import signal

import pytest
from harness import ROOT, TORCH_PYTHON, needs_torch
from launching import ENV

pytestmark = needs_torch


def start(coord, epochs):
    """Gives the run, and the process id of rank 0 once it is training."""
    words = "exec", "--elastic", "-n", 3, "--max-restarts", 9
    script = ROOT / "examples" / "elastic_training.py"
    run = coord.spawn(*words, script, "--epochs", epochs, env=ENV | {"PYTHON_EXEC": TORCH_PYTHON})
    run.expect(r"step 50: .* 3 ranks")
    return run, int(run.expect(r"rank/0.*process (\d+)")[0])


def test_the_survivors_train_on_and_the_replacement_joins_them(coord):
    run, pid = start(coord, epochs=1000)
    os.kill(pid, signal.SIGKILL)
    run.expect(r"2 ranks\n(?:.*\n)*.* 3 ranks")
    losses = {int(step): float(loss) for step, loss in run.expect(r"step (\d+): loss ([\d.]+)")}
    run.send(signal.SIGTERM)
    run.wait()
    assert run.stdout.count("step 50:") == 1 and losses[max(losses)] < losses[50]


@pytest.mark.full
def test_it_learns_through_a_kill_and_ends_with_one_network(coord):
    run, pid = start(coord, epochs=2)
    os.kill(pid, signal.SIGKILL)
    losses = run.wait(0, 600).expect(r"final loss ([\d.]+)", 2)
    assert len(set(losses)) == 1 and float(losses[0]) < 0.02
