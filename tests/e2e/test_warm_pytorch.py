"""Warm starts of real PyTorch jobs, and the manual's checkpoint in a buffer."""

import contextlib
import os
import re
import signal

import pytest
from harness import BUILD, ROOT, TORCH_PYTHON, need_in_torch_python, needs_torch
from hosts import needs_root
from manual import blocks_of
from warm_runs import waiting, warm_events

pytestmark = needs_torch

PATH = ":".join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
ENV = {"PYTHON_EXEC": TORCH_PYTHON, "PYTHONPATH": PATH, "HF_HUB_OFFLINE": "1"}

(CHECKPOINTING,) = [
    block.code for block in blocks_of(ROOT / "docs" / "restarts.md") if block.language == "python"
]
# The first attempt stands still at step 23, until one of its ranks is killed.
PAUSE = """\
    if step == 23 and os.environ["COORD_ATTEMPT"] == "0" and os.environ.get("PAUSE"):
        print(f"paused {dist.get_rank()} pid={os.getpid()}")
        time.sleep(600)
"""
PAUSING = "import os, time\n" + CHECKPOINTING.replace("    batch =", PAUSE + "    batch =")


def execute(coord, source, *flags, **env):
    run_dir = coord.folder / f"run{len(coord.started)}"
    words = "exec", "--run-dir", run_dir, *flags, coord.write(source, "train.py")
    return coord.spawn(*words, env=ENV | env, run_dir=run_dir)


def kill_paused(run, rank):
    os.kill(int(run.expect(rf"paused {rank} pid=(\d+)\n")[0]), signal.SIGKILL)


def weights(run):
    first, second = re.findall(r"weights (\S+)", run.wait(0).stdout)
    assert first == second
    return first


def test_a_warm_world_goes_on_from_the_checkpoint_in_a_buffer(coord):
    run = execute(coord, PAUSING, "-n", 2, "--warm", "--max-restarts", 1, PAUSE="1")
    waiting(run, 2)
    kill_paused(run, 0)
    weights(run)
    assert run.stdout.count("going on after step 20") == 2 and "grace" not in run.stderr
    assert len(warm_events(run, "used")) == 2 and "cold" not in run.stderr


def across_hosts(network):
    """The coordinator's host, and one for each rank."""
    network.add(3, shared=True)
    network.coord.write(PAUSING, "train.py")
    script = f"""
        return coord.experiment {{ groups = {{ rank = {{
          count = 2, cmd = {{ "{TORCH_PYTHON}", "train.py" }}, torch = true, warm = true,
          restart = "group", env = {{ PAUSE = "1", PYTHONPATH = "{PATH}" }},
          placement = function(w, hosts) return hosts[math.min(w.rank + 2, #hosts)] end,
        }} }} }}
    """
    run, *agents = network.form(script)
    waiting(run, 2)
    run.expect("paused", 2)
    hosts = {
        e["worker"]: e["host"] for e in run.records("events.jsonl") if e.get("state") == "running"
    }
    assert sorted(hosts.values()) == ["b", "c"]
    return run, [agents["bc".index(hosts[f"rank/{rank}"])] for rank in (0, 1)]


@needs_root
@pytest.mark.full
def test_across_hosts_it_learns_just_what_a_run_with_no_failure_does(coord, network):
    run, _ = across_hosts(network)
    kill_paused(run, 0)
    assert weights(run) == weights(execute(coord, CHECKPOINTING, "-n", 2, OMP_NUM_THREADS="1"))
    assert run.stdout.count("going on after step 20") == 2
    assert len(warm_events(run, "used")) == 2 and "cold" not in run.stderr


@needs_root
@pytest.mark.full
@pytest.mark.parametrize("lost", [0, 1])
def test_the_checkpoint_survives_any_host_but_its_writers(network, lost):
    run, agents = across_hosts(network)
    agents[lost].send(signal.SIGKILL)
    run.expect("going on after step 20" if lost else "PeerLost|peer_lost")
    run.expect("starts cold since it")


LOADING = """\
    import os, time, torch, torch.distributed as dist
    from torch.utils.data import DataLoader
    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return torch.tensor(float(index))
    if __name__ == "__main__":
        dist.init_process_group("gloo")
        for method in "fork", "spawn":
            loader = DataLoader(Samples(), num_workers=1, multiprocessing_context=method)
            print("sum", sum(loader).item())
        print("drawn", torch.rand(1, dtype=torch.float64).item())
        dist.barrier()
        if os.environ["COORD_ATTEMPT"] == "0":
            print(f"paused {dist.get_rank()} pid={os.getpid()}")
            time.sleep(600)
        if dist.get_rank() == 1:
            raise ValueError("a bad batch")
        dist.barrier()
"""


@pytest.mark.full
def test_warm_ranks_have_seeds_of_their_own_load_data_and_are_blamed_rightly(coord):
    run = execute(coord, LOADING, "-n", 2, "--warm", "--max-restarts", 1)
    waiting(run, 2)
    kill_paused(run, 0)
    run.wait(1)
    assert len(warm_events(run, "used")) == 2 and run.stdout.count("sum 6.0") == 8
    assert len(set(re.findall(r"drawn (\S+)", run.stdout))) == 4
    assert run.report["cause"]["worker"] == "rank/1"
    assert "ValueError: a bad batch" in run.report["cause"]["message"]


COMMON = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.steps = torch.nn.Linear(4, 1), 0
    def forward(self, x):
        self.steps += 1
        if self.steps == 3 and os.environ.get("PAUSE") and os.environ["COORD_ATTEMPT"] == "0":
            print(f"\\npaused {os.environ['RANK']} pid={os.getpid()}")
            time.sleep(600)
        return {"loss": (self.layer(x) - 1).square().mean()}
"""
LIGHTNING = f"""
import os, time, torch
import lightning
from lightning.pytorch.utilities import rank_zero_only
print("rank at import", rank_zero_only.rank)
{COMMON}
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()
    def training_step(self, batch):
        return self.model(batch)
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
lightning.seed_everything(1)
module, loader = Module(), torch.utils.data.DataLoader(torch.randn(16, 4))
options = dict(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
lightning.Trainer(**options).fit(module, loader)
print("weights", module.model.layer.weight.sum().item())
"""
TRAINER = f"""
import os, time, torch
from transformers import Trainer, TrainingArguments, set_seed
{COMMON}
set_seed(1)
model, samples = Model(), [dict(x=torch.randn(4)) for _ in range(16)]
arguments = TrainingArguments(
    "output", use_cpu=True, ddp_backend="gloo", per_device_train_batch_size=1, num_train_epochs=1,
    save_strategy="no", report_to=[], disable_tqdm=True,
)
Trainer(model, arguments, train_dataset=samples).train()
print("weights", model.layer.weight.sum().item())
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "source, modules",
    [(LIGHTNING, ["lightning"]), (TRAINER, ["transformers", "accelerate"])],
    ids=["lightning", "trainer"],
)
def test_a_framework_learns_after_a_warm_start_what_it_does_after_a_cold_one(
    coord, source, modules
):
    need_in_torch_python(*modules)
    ahead = f"import sys; print('ahead', {set(modules)} <= sys.modules.keys())"
    run = execute(coord, ahead + source, "-n", 2, "--warm", "--max-restarts", 1, PAUSE="1")
    waiting(run, 2)
    # Lightning would put off a sleeping rank's SIGTERM for the whole grace.
    for pid in run.expect(r"paused . pid=(\d+)\n", 2):
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    assert weights(run) == weights(execute(coord, source, "-n", 2))
    assert run.stdout.count("ahead True") == 2 and "starts cold" not in run.stderr, run
    if "lightning" in modules:
        assert run.log("rank/1").count("rank at import 1") == 2
