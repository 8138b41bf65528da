import json
import subprocess

import pytest
from harness import ROOT, TORCH_PYTHON, Process, need_in_torch_python, until
from hosts import needs_root
from launching import ENV

EXAMPLE = ROOT / "examples" / "forward_metrics.py"

SCRIPT = """
    local args = coord.args { hold = false }
    return coord.experiment { groups = { learner = { count = 2, run = function(w)
      coord.metric("loss", 1 + w.rank, 10)
      coord.metric("early", 0/0)
      if args.hold then
        coord.handle("go on", function() coord.store:put("go on", true) end)
        coord.store:wait("go on")
      end
      coord.metric("loss", 0.5, 20)
      coord.metric("early", 3)
    end } } }
"""

READ_BOARD = """
import json, sys
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
board = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({
    tag: [[each.step, str(make_ndarray(each.tensor_proto))] for each in board.Tensors(tag)]
    for tag in board.Tags()["tensors"]
}))
"""


def forward(coord, *words, prefix=(), env=None):
    words = [*prefix, TORCH_PYTHON, EXAMPLE, *words]
    coord.started.append(Process(words, cwd=coord.folder, env=ENV | (env or {})))
    return coord.started[-1]


def test_a_live_runs_metrics_reach_tensorboard_as_they_come(coord):
    need_in_torch_python("tensorboard")
    run, board = coord.start(SCRIPT, "hold=true"), coord.folder / "board"
    until((run.run_dir / "live.json").exists)
    guest = forward(coord, run.run_dir, "--tensorboard", board)
    until(lambda: any(b"loss/learner.0" in each.read_bytes() for each in board.glob("*")))
    assert guest.popen.poll() is None
    coord.command("call", "learner/0", "go on", "--run-dir", run.run_dir, status=None)
    run.wait(0)
    assert guest.wait(0).stdout == "forwarded 8 points\n"
    assert json.loads(subprocess.check_output([TORCH_PYTHON, "-c", READ_BOARD, board])) == {
        "loss/learner.0": [[10, "1.0"], [20, "0.5"]],
        "loss/learner.1": [[10, "2.0"], [20, "0.5"]],
        "early/learner.0": [[0, "nan"], [1, "3.0"]],
        "early/learner.1": [[0, "nan"], [1, "3.0"]],
    }


def test_a_finished_run_is_forwarded_but_for_lines_cut_short(coord):
    need_in_torch_python("tensorboard")
    run = coord.run(SCRIPT)
    with open(run.run_dir / "metrics.jsonl", "a") as lines:
        lines.write('{"format":1,"na\n{"format":1,"name":"lo')
    assert forward(coord, run.run_dir, "--tensorboard", "b").wait(0).stdout.split()[1] == "8"
    assert "not a run directory" in forward(coord, "b", "--tensorboard", "b").wait(2).stderr


@pytest.mark.full
@needs_root
def test_metrics_reach_weights_and_biases_offline(coord):
    need_in_torch_python("wandb")
    run = coord.run(SCRIPT)
    no_network = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    env = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "HOME": str(coord.folder),
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    }
    guest = forward(coord, run.run_dir, "--wandb", "demo", prefix=no_network, env=env).wait(0)
    assert "forwarded 8 points" in guest.stdout
    (log,) = coord.folder.glob("wandb/offline-run-*/*.wandb")
    for rank in 0, 1:
        assert f"steps/loss/learner.{rank}".encode() in log.read_bytes()
