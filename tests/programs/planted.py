"""planted.py FRAMEWORK FAULT: an ordinary training job, in which one rank meets a fault at its
third step. It knows nothing of coord. The line of each fault ends with the fault's name."""

import atexit
import ctypes
import datetime
import os
import re
import signal
import subprocess
import sys
import threading
import time

import torch
import torch.distributed as dist

FRAMEWORK, FAULT = sys.argv[1:]
RANK = int(os.environ["RANK"])
CULPRIT, STEP, STEPS = 2, 3, int(os.environ.get("STEPS", 8))
# The ranks' imports end seconds apart, so the short timeout begins only once they are in step.
TIMEOUT = datetime.timedelta(seconds=20 if FAULT == "late_timeout" else 600)
STEP_TIMEOUT = datetime.timedelta(seconds=5)
GUILTY = RANK == CULPRIT and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
LINGER = 600 if FRAMEWORK == "plain" else 3
pair = None


class Early(BaseException):
    pass


def strike():
    print("striking")
    if FAULT in ("sleep", "timeout", "subgroup"):
        time.sleep(600)  # sleep timeout subgroup
    elif FAULT == "spin":
        while time.monotonic(): pass  # spin  # fmt: skip  # noqa: E701
    elif FAULT == "gil":
        re.match(r"(a+)+b", "a" * 60)  # gil
    elif FAULT == "lock":
        threading.Event().wait()  # lock
    elif FAULT == "child":
        subprocess.run(["sleep", "600"])  # child
    elif FAULT == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif FAULT in ("mismatch", "mismatch_timeout"):
        dist.broadcast(torch.ones(3), 0)  # mismatch mismatch_timeout
    elif FAULT == "barrier":
        dist.barrier()  # barrier
    elif FAULT in ("raise", "slow_exit", "swallowed"):
        atexit.register(time.sleep, 0 if FAULT == "raise" else LINGER)
        raise ValueError("the loss is NaN")
    elif FAULT == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif FAULT == "segfault":
        ctypes.string_at(0)
    elif FAULT == "exit":
        os._exit(0)
    elif FAULT == "leave":
        atexit.register(time.sleep, LINGER)
        raise Early


def hang_in_backward(gradient):
    print("striking")
    time.sleep(600)  # backward


class Samples(torch.utils.data.Dataset):
    served = 0

    def __len__(self):
        return 3 * STEPS

    def __getitem__(self, index):
        self.served += 1
        if GUILTY and self.served == STEP and FAULT == "loader":
            print("striking")
            time.sleep(600)  # loader
        elif GUILTY and self.served == STEP and FAULT == "bad_sample":
            raise ValueError("a sample is corrupt")
        return {"x": torch.full((4,), index / 100)}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.step = torch.nn.Linear(4, 8), torch.nn.Linear(8, 1), 0

    def forward(self, x):
        global pair
        self.step += 1
        print("step", self.step)
        hidden = self.first(x)
        if FAULT.endswith("timeout") and self.step == STEP:
            dist.distributed_c10d._set_pg_timeout(STEP_TIMEOUT)
        if FAULT == "subgroup" and self.step == 1:
            pair = dist.new_group([1, 2], group_desc="pair")
        time.sleep({"straggler": 0.1 * GUILTY + 0.01, "slow": 0.7, "even": 0.11}.get(FAULT, 0))
        if GUILTY and self.step == STEP and FAULT == "backward":
            hidden.register_hook(hang_in_backward)
        elif GUILTY and self.step == STEP and FAULT not in ("loader", "bad_sample"):
            strike()
        if FAULT == "subgroup" and RANK > 0:
            dist.all_reduce(torch.ones(5), group=pair)
        return {"loss": self.second(hidden).square().mean()}


def loader(**options):
    return torch.utils.data.DataLoader(Samples(), num_workers=1, **options)


def by_hand(wrap):
    dist.init_process_group("gloo", timeout=TIMEOUT)
    try:
        model = wrap(Model())
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for batch in loader(sampler=torch.utils.data.DistributedSampler(Samples())):
            model(**batch)["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
    finally:
        dist.destroy_process_group()


def plain():
    """Unlike DDP, it keeps no reference to the group, whose sockets close as it is destroyed."""
    __import__("torch._dynamo")  # it would keep one, if the optimizer imported it later

    def average(gradient):
        dist.all_reduce(gradient := gradient.clone())
        return gradient

    def hook(model):
        model.second.weight.register_hook(average)
        model.first.weight.register_hook(average)
        return model

    by_hand(hook)


def ddp():
    by_hand(torch.nn.parallel.DistributedDataParallel)


def fsdp():
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        for part in model.first, model.second, model:
            fully_shard(part)
        return model

    by_hand(shard)


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    per_host = int(os.environ["LOCAL_WORLD_SIZE"])
    pl.Trainer(
        accelerator="cpu",
        devices=per_host,
        num_nodes=int(os.environ["WORLD_SIZE"]) // per_host,
        strategy=pl.pytorch.strategies.DDPStrategy(timeout=TIMEOUT),
        max_epochs=1,
        barebones=True,
    ).fit(Module(), loader())


def trainer():
    from transformers import Trainer, TrainingArguments

    dist.init_process_group("gloo", timeout=TIMEOUT)
    arguments = TrainingArguments(
        "output",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=1,
        dataloader_num_workers=1,
        num_train_epochs=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    Trainer(Model(), arguments, train_dataset=Samples()).train()


if GUILTY and FAULT in ("late", "late_timeout"):
    print("striking")
    time.sleep(600)  # late late_timeout
try:
    globals()[FRAMEWORK]()
except Early:
    if dist.is_initialized():
        dist.destroy_process_group()
except Exception:
    if FAULT != "swallowed":
        raise
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(1)
