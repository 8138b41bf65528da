"""Driving `coord web`, and the runs that its tests look at."""

import http.client
import json
import shutil
import subprocess
import urllib.parse

import pytest
from harness import PATIENCE

PROMTOOL = shutil.which("promtool")
needs_promtool = pytest.mark.skipif(not PROMTOOL, reason="promtool is needed: it is in prometheus")

# learner/2 keeps the others at a barrier until it is called: then it goes on, or fails.
HELD = """
    local args = coord.args { learners = 4, stall_after = math.huge }
    return coord.experiment {
      name = "train", stall_after = args.stall_after,
      groups = { learner = { count = args.learners, topology = "exponential", run = function(w)
        coord.queue("batches", { capacity = 2000 }):put(w.rank)
        for step = 1, 10 do coord.metric("loss", w.rank + 1 / step, step) end
        coord.barrier("reported"):wait()
        print("rank " .. w.rank .. " is here")
        if w.rank == 2 then
          local order
          coord.handle("say", function(text) print(text) coord.metric("loss", 7, 11) end)
          coord.handle("go", function(how) order = how end)
          print("holding")
          repeat coord.sleep(0.05) until order
          assert(order ~= "fail", "shard 5 is empty")
        end
        coord.barrier("step"):wait()
      end } },
      main = function(run) run:wait("learner") return { score = 42 } end,
    }
"""


def held(coord, *words):
    run = coord.start(HELD, *words)
    run.expect("holding")
    return run


def tell(coord, run, method, text):
    coord.command("call", "learner/2", method, json.dumps(text), "--run-dir", run.run_dir)


class Web:
    """One `coord web`, and a client of it."""

    def __init__(self, coord, *words):
        self.process = coord.spawn("web", *words)
        link = r"^(http://127\.0\.0\.1:(\d+)/\?token=(\w+))\n"
        self.url, port, self.token = self.process.expect(link)[0]
        self.port = int(port)

    def request(self, target, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, target, headers=headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()
        finally:
            connection.close()

    def get(self, path, status=200, **query):
        answer = self.request(f"{path}?{urllib.parse.urlencode(query | {'token': self.token})}")
        assert answer[0] == status, answer
        return answer[1]

    def api(self, route, **query):
        return json.loads(self.get(f"/api/{route}", **query))

    def checked_metrics(self):
        text = self.get("/metrics")
        words = [PROMTOOL, "check", "metrics"]
        checked = subprocess.run(words, input=text.encode(), capture_output=True)
        assert (checked.returncode, checked.stdout, checked.stderr) == (0, b"", b""), text
        return text
