"""For the tests of how a run explains itself."""

import json
import os
import signal

from harness import until


def experiment(groups, fields=""):
    return f"\nreturn coord.experiment {{ name = 'job', {fields} groups = {{\n{groups}\n}} }}\n"


def line_of(coord, run, text):
    """The file and line of the run's script at which the text is."""
    script = run.popen.args[run.popen.args.index("run") + 1]
    lines = (coord.folder / script).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return f"{script}:{number}"


def ask(coord, run, *words, **options):
    """Runs a command that attaches, once the run can be attached to."""
    until(lambda: (run.run_dir / "run.json").exists() or run.popen.poll() is not None, "the run")
    return coord.command(*words, "--run-dir", run.run_dir, **options)


def ask_json(coord, run, *words, **options):
    return json.loads(ask(coord, run, *words, "--json", **options).stdout)


def why(coord, run, holds, **options):
    """The first report of `coord why --json` of which `holds` is true."""

    def look():
        report = ask_json(coord, run, "why", **options)
        assert report["status"] == "running", run
        return holds(report) and report

    return until(look, "such a report")


def waiters(report):
    """Those who wait, but not to be launched: every worker does that for a moment."""
    launching = "a host (", "its group's ports"
    started = [wait for wait in report["waits"] if not wait["what"].startswith(launching)]
    return sorted(worker for wait in started for worker in wait["workers"])


def pids(coord, run):
    return {w["name"]: w.get("pid") for w in ask_json(coord, run, "status")["workers"]}


class Suspended:
    """Keeps a process stopped by SIGSTOP."""

    def __init__(self, pid):
        self.pid = pid

    def __enter__(self):
        os.kill(self.pid, signal.SIGSTOP)
        with open(f"/proc/{self.pid}/stat") as stat:
            until(lambda: stat.seek(0) == 0 and ") T " in stat.read(), "it to stop")

    def __exit__(self, *_):
        os.kill(self.pid, signal.SIGCONT)
