"""Makes the manual's pictures of `coord web` from real runs: `make pictures`. It needs
COORD_TORCH_PYTHON."""

import os
import tempfile
from pathlib import Path

from browser import Browser
from harness import ROOT, TORCH_PYTHON, Coord
from web import Web

IMAGES = ROOT / "docs" / "images"

# The curves are made up.
TRAIN = """local coord = require "coord"
local function act(w)
  local batches = coord.queue("batches", { capacity = 16 })
  for step = 1, math.maxinteger do
    batches:put(step)
    coord.metric("return", 200 - 180 * math.exp(-step / 40) + 25 * math.random(), step)
  end
end
local function learn(w)
  local batches = coord.queue("batches", { capacity = 16 })
  for step = 1, 400 do
    batches:get()
    local done = os.clock() + 0.006
    repeat until os.clock() > done
    coord.sleep(0.015)
    if step % 5 == 0 then
      coord.metric("loss", (1.6 + w.rank / 5) * math.exp(-step / 90) + math.random() / 9, step)
      coord.metric("entropy", 0.5 + 0.2 * math.cos(step / 140) + math.random() / 40, step)
    end
    if step == 300 then
      print("nearly there")
    end
    coord.barrier("step"):wait()
  end
end
local function evaluate()
  coord.store:wait("checkpoint/400", { from = "learner/0" })
end
return coord.experiment {
  name = "train",
  stall_after = math.huge,
  groups = {
    actor = { count = 12, run = act },
    learner = { count = 4, run = learn },
    evaluator = { run = evaluate },
  },
}
"""

# Rank 5 reads a file that never gives anything.
DDP = """import torch, torch.distributed as dist


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if index == 640 and dist.get_rank() == 5:
            print("stuck")
            open("shard-17").read()
        return torch.randn(256)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(Shards(), 32, num_workers=1):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
"""


def main():
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Browser() as browser:
        coord = Coord(Path(folder))
        try:
            run = coord.start(Path(coord.write(TRAIN, "train.lua").name), "--name", "node1")
            run.expect("nearly there")
            web = Web(coord, "--run-dir", run.run_dir)
            tab = browser.tab(size=(1280, 745)).open(web.url)
            (IMAGES / "dashboard.png").write_bytes(tab.screenshot())
            os.mkfifo(coord.folder / "shard-17")
            coord.write(DDP, "train.py")
            words = "exec -n 8 --name node1 --run-dir ddp train.py".split()
            coord.spawn(*words, env={"PYTHON_EXEC": TORCH_PYTHON}).expect("stuck")
            tab = browser.tab(size=(1160, 760)).open(Web(coord, "--run-dir", "ddp").url)
            tab.expect("#waits .node.warn", "DataLoader")
            tab.await_("page.run.graph.nodes.every((node) => !(parseFloat(node.detail) < 10))")
            tab.each("#waits", "(e.style.cssText = 'padding: 16px; margin: -16px')")
            (IMAGES / "hang.png").write_bytes(tab.screenshot("#waits"))
        finally:
            coord.close()


if __name__ == "__main__":
    main()
