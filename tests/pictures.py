"""Makes the manual's pictures of `coord web` from a real run: `make pictures`."""

import tempfile
from pathlib import Path

from browser import Browser
from harness import ROOT, Coord
from web import Web

IMAGES = ROOT / "docs" / "images"

# The curves are made up. learner/2 hangs after the last step, and the rest come to wait behind it.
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
    elseif step == 400 and w.rank == 2 then
      io.popen("sleep 600"):read()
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
            tab = browser.tab(size=(1160, 760)).open(web.url)
            tab.expect("#waits .node.warn", "is blocked")
            tab.await_("page.run.graph.nodes.every((node) => !(parseFloat(node.detail) < 10))")
            tab.each("#waits", "(e.style.cssText = 'padding: 16px; margin: -16px')")
            (IMAGES / "hang.png").write_bytes(tab.screenshot("#waits"))
        finally:
            coord.close()


if __name__ == "__main__":
    main()
