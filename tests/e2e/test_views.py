"""What `coord why`, `top`, `web` and `report` show of guests, topologies, stragglers and more."""

import json
import os
import re
import subprocess
import sys

import pytest
from browser import CHROMIUM, Browser
from harness import BUILD, until
from stuck import ask, ask_json, experiment, why
from web import Web, needs_promtool

COLLECTIVE = "all_reduce #2504 of float32[20] in process group 'default'"
CHILD = "its process 123 is sleeping, at train.py:12 in __getitem__ <b>"
SLOW = "w/1 (host b) kept the others waiting for 9.0 s of the last 12 s"
OUTAGE = "network: hosts a and b have been out of each other's reach for 4.0 s: No route to host"

# A run whose coordinator adds these findings to what it tells those who watch.
FED = experiment(
    "w = { count = 4, run = function() coord.serve() end },",
    f"""main = function()
      local watching = require "coord.diagnose.watching"
      local new = watching.new
      local function at(name, line, children)
        local place = "train.py:" .. line
        local doing = "sleeping, at " .. place
        return {{ name = name, place = place, doing = doing, children = children }}
      end
      function watching.new(run)
        local watch = new(run)
        run:record("straggler", {{ worker = "w/1", seconds = 9, of = 12 }})
        return function(...)
          local answer = watch(...)
          answer.waits = {{ {{ workers = {{ "w/0" }}, what = "{COLLECTIVE}", place = "train.py:30",
            seconds = 5, variants = 1, missing = {{ at("w/1", 28, {{ "{CHILD}" }}) }} }} }}
          answer.others = {{ at("w/2", 40, {{ "its process 7 is computing" }}), at("w/3", 50) }}
          answer.stragglers = {{ {{ worker = "w/1", host = "b", share = 0.875, seconds = 9,
            of = 12, text = "{SLOW}" }} }}
          answer.outages = {{
            {{ hosts = {{ "a", "b" }}, seconds = 4, error = "No route to host" }} }}
          return answer
        end
      end
      print("feeding")
    end,""",
)


@pytest.fixture
def fed(coord):
    run = coord.start(FED)
    run.expect("feeding")
    return run


def test_top_shows_child_processes_stragglers_and_outages(coord, fed):
    text = ask(coord, fed, "top").stdout
    for line in [
        re.escape(OUTAGE),
        rf"w/1 +w/0 +5.0 s +{re.escape(COLLECTIVE)}, at train.py:30",
        rf"w/1 +{CHILD}\nw/2 +its process 7 is computing",
        r"STRAGGLER .*\nw/1 +b +88% +9.0 s +12.* s",
    ]:
        assert re.search(f"^{line}$", text, re.MULTILINE), text
    taken = ask_json(coord, fed, "top")
    assert taken["stragglers"][0]["text"] == SLOW and taken["outages"][0]["hosts"] == ["a", "b"]


@needs_promtool
def test_prometheus_is_given_stragglers_and_outages(coord, fed):
    text = Web(coord, "--run-dir", fed.run_dir).checked_metrics()
    assert 'coord_straggler_share{worker="w/1",host="b"} 0.875\n' in text
    assert 'coord_outage_seconds{host="a",peer="b"} 4\n' in text


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is needed: chromium-headless-shell")
def test_so_do_the_page_and_the_report(coord, fed):
    ask(coord, fed, "report")
    urls = Web(coord, "--run-dir", fed.run_dir).url, (fed.run_dir / "report.html").as_uri()
    with Browser() as browser:
        for url in urls:
            tab = browser.tab().open(url)
            tab.expect("#waits .node.neutral", f"waits for {COLLECTIVE}")
            tab.expect("#waits .node.warn .child", CHILD)
            tab.expect("#stragglers", SLOW)
            tab.expect("#events", "w/1 had kept the others waiting for 9.0 s of 12")
            tab.expect("#outages", OUTAGE)
            assert tab.each("#waits .aside p") == [
                "w/2 is sleeping, at train.py:40; its process 7 is computing.",
                "w/3 is sleeping, at train.py:50.",
            ]
            assert not tab.each("#topology:not([hidden])") and not tab.complaints


def test_a_group_has_a_topology_only_if_it_gossips_or_is_given_one(coord):
    wait = "coord.store:wait('go', { timeout = 600 })"
    run = coord.start(
        experiment(f"""
          plain = {{ count = 2, run = function() {wait} end }},
          given = {{ count = 2, topology = "ring", run = function() {wait} end }},
          gossips = {{ count = 2, run = function()
            coord.gossip("g"):mix(coord.tensor("f32", {{ 1 }})) print("mixed") {wait}
          end }},""")
    )

    def with_topology():
        groups = ask_json(coord, run, "top")["groups"]
        return {group["name"]: group["topology"] for group in groups if "topology" in group}

    expected = dict.fromkeys(["given", "gossips"], {"name": "ring", "peers": 1})
    run.expect("mixed", 2)
    assert with_topology() == expected
    ask(coord, run, "stop")
    run.wait()
    assert with_topology() == expected
    ask(coord, run, "report")
    saved = re.search(r'id="saved"[^>]*>(.*?)</script>', (run.run_dir / "report.html").read_text())
    assert [name for name, _ in json.loads(saved[1])["topology"]] == ["given", "gossips"]


def test_a_guests_waits_are_shown_with_their_lines_and_its_call_is_no_stall(coord):
    server = """s = { run = function()
      coord.handle("slow", function() coord.sleep(600) end) coord.serve()
    end },"""
    run = coord.start(experiment(server, "stall_after = 0.5,"))
    until((run.run_dir / "live.json").exists)
    coord.write(
        f"import coord\ncoord.connect(run_dir='{run.run_dir}').call('s/0', 'slow')\n", "guest.py"
    )
    env = {**os.environ, "PYTHONPATH": str(BUILD / "python"), "PWD": str(coord.folder)}
    with subprocess.Popen([sys.executable, "guest.py"], cwd=coord.folder, env=env) as guest:
        try:
            report = why(coord, run, lambda now: any(w["seconds"] > 1.5 for w in now["waits"]))
            text = ask(coord, run, "top").stdout
        finally:
            guest.kill()
    (wait,) = report["waits"]
    assert wait["workers"][0].startswith("guest/") and wait["missing"][0]["name"] == "s/0"
    assert (wait["what"], wait["place"]) == ("the answer to 'slow'", "guest.py:2")
    assert re.search(r"^s/0 +guest/\d+ .* the answer to 'slow', at guest.py:2$", text, re.MULTILINE)
    assert "may be stuck" not in run.stderr
