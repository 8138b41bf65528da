import textwrap

from harness import ROOT

EXAMPLES = ROOT / "examples"


def simulate(coord, script, *words, status=0):
    """Runs `coord sim` on a path, or on source that has `coord` and `sim` as locals already."""
    if isinstance(script, str):
        head = 'local coord, sim = require "coord", require "coord.sim"'
        script = coord.write(head + textwrap.dedent(script)).name
    run_dir = coord.folder / f"run{len(coord.started)}"
    run = coord.spawn("sim", script, *words, "--run-dir", run_dir, run_dir=run_dir)
    return run.wait(status, timeout=600)  # a full run sweeps a thousand seeds


def results(run):
    return [worker["result"] for worker in run.report["workers"]]


def events(run, kind):
    return [event for event in run.records("events.jsonl") if event["event"] == kind]


def group(body, count=1, fields="", rest=""):
    """An experiment whose one group, `w`, runs `body`."""
    return f"""
        return coord.experiment {{
          groups = {{ w = {{ count = {count}, run = function(w) {body} end, {fields} }} }},
          {rest}
        }}"""
