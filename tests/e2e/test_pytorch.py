"""An unchanged torch.distributed script, with real PyTorch."""

import json
import re

import pytest
from harness import DDP, TORCH_PYTHON, needs_torch

pytestmark = needs_torch


def train(coord, crashes, restarts, status=0):
    words = (
        "exec",
        "--nproc_per_node=2",
        f"--max-restarts={restarts}",
        "--run-dir=run",
        DDP,
        crashes,
    )
    run = coord.spawn(*words, env={"PYTHON_EXEC": TORCH_PYTHON}, run_dir=coord.folder / "run")
    return run.wait(status, timeout=60 * (1 + restarts))


@pytest.mark.parametrize("crashes", [1, pytest.param(20, marks=pytest.mark.full)])
def test_distributed_data_parallel_learns_and_has_a_fresh_store_after_each_crash(coord, crashes):
    run = train(coord, crashes, crashes)
    for rank in "rank/0", "rank/1":
        attempts = re.findall(r"attempt (\d+), seen (\d+) time", run.log(rank))
        assert attempts == [(str(attempt), "1") for attempt in range(crashes + 1)]
    first, second = re.findall(r"weight (\S+) bias (\S+)", run.stdout)
    assert first == second
    assert [float(number) for number in first] == pytest.approx([3, 0.5], abs=0.15)


def test_the_rank_that_raised_is_the_cause_and_its_error_file_is_kept(coord):
    run = train(coord, 1, 0, status=1)
    assert run.report["cause"]["worker"] == "rank/1"
    assert "ValueError: a bad batch" in run.report["cause"]["message"]
    recorded = json.loads((run.run_dir / "logs" / "rank.1.0.error.json").read_text())
    assert recorded["message"]["message"] == "ValueError: a bad batch"
