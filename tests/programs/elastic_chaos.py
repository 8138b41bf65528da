"""An elastic job that writes down its batches and commits, and with `replay` checks them.

elastic_chaos.py BACKEND    trains until the file `epochs` says how far to go
elastic_chaos.py replay     trains alone on the batches that were committed
"""

import json
import os
import sys
import time
import zlib
from collections import defaultdict
from pathlib import Path

import torch

COUNT, BATCH_SIZE, EPOCHS_PER_LOOP = 125, 5, 4

generator = torch.Generator().manual_seed(0)
inputs = torch.randn(COUNT, 8, generator=generator, dtype=torch.float64)
targets = torch.randn(COUNT, 1, generator=generator, dtype=torch.float64)
model = torch.nn.Sequential(torch.nn.Linear(8, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
adam = torch.optim.Adam(model.double().parameters(), lr=1e-4)
scheduler = torch.optim.lr_scheduler.ExponentialLR(adam, 0.9999)
adam.register_step_post_hook(lambda *_: scheduler.step())


def backward(indices):
    (model(inputs[indices]) - targets[indices]).square().mean().backward()


def weights():
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def train(backend):
    import coord

    name = coord.self().name
    optimizer = coord.elastic.Optimizer(
        adam, model, min_size=2, step_timeout=0.3, extra=scheduler, backend=backend
    )
    journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(**fields):
        attempt = {"step": optimizer.steps, "attempt": optimizer.team.epoch, "name": name}
        os.write(journal, json.dumps(attempt | fields).encode() + b"\n")

    def note_commit(*_):
        moments = [each["exp_avg_sq"].flatten() for each in adam.state.values()]
        bits = zlib.crc32(torch.cat([weights(), *moments]).numpy())
        note(bits=bits, pid=os.getpid(), epoch=optimizer.epoch)

    optimizer.register_step_post_hook(note_commit)
    while optimizer.epoch < int(Path("epochs").read_text()):
        for indices in optimizer.batches(COUNT, BATCH_SIZE, EPOCHS_PER_LOOP):
            if optimizer.steps == 0 and optimizer.team.rank == 0:
                torch.save(model.state_dict(), "first.pt")
            backward(indices)
            time.sleep(0.003)  # leaves the replacements some of the processors
            note(indices=indices)
            optimizer.step()
        held = {kind: len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")}
        note(**held)
    torch.save(weights(), f"last.{os.getpid()}.pt")


def replay():
    records = [json.loads(line) for line in Path("journal").read_text().splitlines()]
    commits, batches = defaultdict(set), defaultdict(list)
    for each in records:
        if "bits" in each:
            commits[each["step"]].add((each["attempt"], each["bits"]))
        batches[each["step"], each["attempt"]] += each.get("indices", [])
    model.load_state_dict(torch.load("first.pt"))
    epoch, epochs = [], 0
    for step in range(len(commits)):
        assert len(commits[step]) == 1, f"the members disagree on step {step}: {commits[step]}"
        ((attempt, _),) = commits[step]
        adam.zero_grad()
        backward(batches[step, attempt])
        adam.step()
        epoch += batches[step, attempt]
        if len(epoch) >= COUNT:
            assert sorted(epoch) == list(range(COUNT)), f"epoch {epochs} used {sorted(epoch)}"
            epoch, epochs = [], epochs + 1
    finals = [torch.load(path) for path in Path().glob("last.*.pt")]
    assert len(finals) >= 2 and all(torch.equal(each, finals[0]) for each in finals)
    torch.testing.assert_close(finals[0], weights(), rtol=0, atol=1e-9)
    summary = {"steps": len(commits), "epochs": epochs, "left": epoch}
    summary |= {"failed": sum(map(bool, batches.values())) - len(commits)}
    summary |= {kind: max(each.get(kind, 0) for each in records) for kind in ("fd", "task")}
    print(json.dumps(summary))


if __name__ == "__main__":
    replay() if sys.argv[1] == "replay" else train(sys.argv[1])
