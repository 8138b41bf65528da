"""Hangs and failures that are planted in unchanged PyTorch jobs of three ranks, and what coord
makes of them. The fault is always rank 2's."""

import json
import re

import pytest
from harness import ROOT, TORCH_PYTHON, need_in_torch_python, needs_torch
from hosts import needs_root
from stuck import ask, ask_json, why

pytestmark = needs_torch

PLANTED = (ROOT / "tests" / "programs" / "planted.py").read_text()
MODULES = {"lightning": ["lightning"], "trainer": ["transformers", "accelerate"]}
FRAMEWORKS = ["plain", "ddp", "fsdp", "lightning", "trainer"]

# What `coord why` says that the rank is doing.
HANGS = {
    "loader": "waiting for its DataLoader",
    "gil": "computing",
    "mismatch": r"waiting for broadcast #\d+ of float32\[3\] .*, where ranks 0, 1 called",
    "subgroup": "sleeping",
    "late": "sleeping",
    "sleep": "sleeping",
    "spin": "computing",
    "lock": "blocked",
    "child": "blocked",
    "backward": "sleeping",
    "barrier": r"waiting for barrier #\d+ .*, where ranks 0, 1 called",
    "stopped": "stopped by a signal",
}
# What the cause's message says.
FAILURES = {
    "slow_exit": "ValueError: the loss is NaN",
    "swallowed": "ValueError: the loss is NaN|exited with status 1",
    "leave": "(left its process group|exited with status 0) while others still needed it",
    "timeout": "kept the others waiting until they timed out: it was sleeping",
    "raise": "ValueError: the loss is NaN",
    "bad_sample": "ValueError: (a sample is corrupt|Caught ValueError)",
    "kill": "was killed by SIGKILL",
    "segfault": "was killed by SIGSEGV",
    "exit": "exited with status 0 while others still needed it",
    "mismatch_timeout": "made a call that does not match the others'",
    "late_timeout": "kept the others waiting until they timed out: it was sleeping",
}
QUICK = {
    "plain": {"slow_exit", "leave", "timeout", "gil", "late"},
    "ddp": {"straggler", "loader", "mismatch", "subgroup", "even"},
}
ACROSS_HOSTS = {
    "straggler",
    "loader",
    "gil",
    "mismatch",
    "stopped",
    "slow_exit",
    "kill",
    "timeout",
    "slow",
}


def cases(faults):
    for framework in FRAMEWORKS:
        for fault in faults:
            quick = fault in QUICK.get(framework, ())
            yield pytest.param(framework, fault, 1, marks=[] if quick else [pytest.mark.full])
            if fault in ACROSS_HOSTS and framework != "plain":
                marks = [needs_root] + ([] if quick and fault == "loader" else [pytest.mark.full])
                yield pytest.param(framework, fault, 3, marks=marks)


def line_of(fault):
    lines = enumerate(PLANTED.splitlines(), 1)
    found = [n for n, line in lines if fault in line.partition("  # ")[2].split()]
    return f"planted.py:{found[0]}" if found else None


@pytest.fixture
def job(coord, request):
    def start(framework, fault, hosts=1, fields="", group="", main="nil", steps=8):
        need_in_torch_python("torch", *MODULES.get(framework, []))
        coord.write(PLANTED, "planted.py")
        script = f"""
            return coord.experiment {{ files = {{ "planted.py" }}, grace = 2, {fields}
              main = {main},
              groups = {{ rank = {{ count = 3, torch = true, placement = "spread", {group}
                env = {{ STEPS = "{steps}" }},
                cmd = {{ "{TORCH_PYTHON}", "planted.py", "{framework}", "{fault}" }} }} }} }}"""
        if hosts == 1:
            return coord.start(script)
        network = request.getfixturevalue("network")
        run = network.form(script, count=hosts)[0]
        run.prefix = network.hosts[0].prefix
        return run

    return start


def on(run):
    return {"prefix": getattr(run, "prefix", ())}


@pytest.mark.parametrize("framework, fault, hosts", cases(HANGS))
def test_why_names_the_rank_the_collective_and_the_line(coord, job, framework, fault, hosts):
    run = job(framework, fault, hosts)
    run.expect("striking")

    def all_wait(report):
        settled = [wait for wait in report["waits"] if wait["seconds"] > 0.5]
        return {"rank/0", "rank/1"} <= {name for wait in settled for name in wait["workers"]}

    report = why(coord, run, all_wait, **on(run))
    missing = {each["name"]: each for wait in report["waits"] for each in wait["missing"]}
    assert sorted(missing) == (["rank/1", "rank/2"] if fault == "subgroup" else ["rank/2"])
    assert re.match(HANGS[fault], missing["rank/2"]["doing"]), report
    assert not report["cycles"]
    if fault == "loader":
        assert f"sleeping, at {line_of(fault)} in __getitem__" in missing["rank/2"]["children"][0]
    elif fault != "stopped":
        assert missing["rank/2"]["place"] == line_of(fault)
    what = {name: wait["what"] for wait in report["waits"] for name in wait["workers"]}
    collective = r"\w+ #\d+ of \w+\[[\d, ]*\] in the default process group"
    assert re.fullmatch("init_process_group" if fault == "late" else collective, what["rank/0"])
    if fault == "subgroup":
        assert what["rank/1"] == "all_reduce #3 of float32[5] in process group 'pair' (ranks 1, 2)"


@pytest.mark.parametrize("framework, fault, hosts", cases(FAILURES))
def test_the_cause_is_the_rank_that_raised_hung_or_left(job, framework, fault, hosts):
    run = job(framework, fault, hosts).wait(1, timeout=120)
    cause = run.report["cause"]
    assert cause["worker"] == "rank/2", run
    assert re.search(FAILURES[fault], cause["message"] + "\n".join(cause["last_lines"])), run
    assert set(run.report["victims"]) <= {"rank/0", "rank/1"}
    assert "failed too" not in run.stderr
    assert run.workers["rank/2"]["state"] != "interrupted" or fault == "mismatch_timeout"
    if fault.endswith("timeout"):
        assert line_of(fault) in cause["traceback"]
        assert run.report["victims"]
    if framework == "plain" and fault in ("slow_exit", "leave"):
        assert "exited" not in cause["message"]  # it had not yet
    if fault == "timeout":
        assert line_of(fault) in (run.run_dir / "stacks.txt").read_text()


@pytest.mark.parametrize("framework, fault, hosts", cases(["slow", "even"]))
def test_a_job_that_is_slow_on_all_ranks_alike_blames_nobody(job, framework, fault, hosts):
    listen = "function(run) run:on('straggler', function(s) error(s.text) end) end"
    steps = 10 if fault == "slow" else 50
    run = job(framework, fault, hosts, "stall_after = 5,", "hung_after = 5,", listen, steps)
    run.wait(0, timeout=120)
    started = run.stderr.partition("may be stuck")[2]
    assert not started or "init_process_group" in started.splitlines()[1]


@pytest.mark.parametrize(
    "fault", ["loader", *(pytest.param(f, marks=pytest.mark.full) for f in ["mismatch", "stopped"])]
)
def test_a_hang_is_reported_unasked_and_then_ended_and_the_policy_restarts_it(job, fault):
    policy = (
        "restart = function(f) print('policy', f.worker, f.reason, f.stack) return 'group' end,"
    )
    run = job("ddp", fault, 1, "stall_after = 2,", f"hung_after = 5, {policy}").wait(0, timeout=120)
    assert re.search(
        r"may be stuck:\n  rank/0, rank/1 have waited .*\n +missing: rank/2", run.stderr
    )
    assert re.findall(r"policy\t(\S+)\t(\w+)", run.stdout) == [("rank/2", "hung")]
    assert {worker["attempt"] for worker in run.workers.values()} == {1}
    kept = (run.run_dir / "stacks.txt").read_text()
    assert "when rank/2 hung" in kept and "rank/0, rank/1, main thread" in kept
    assert fault == "stopped" or line_of(fault) in run.stdout and line_of(fault) in kept


def test_the_restart_policy_is_asked_about_the_cause_and_not_its_victim(job):
    policy = "restart = function(f) print('policy', f.worker, f.message) return 'group' end,"
    run = job("plain", "slow_exit", group=policy).wait(0, timeout=120)
    assert set(re.findall(r"policy\t(.*)", run.stdout)) == {"rank/2\tValueError: the loss is NaN"}
    (restart,) = [event for event in run.records("events.jsonl") if event["event"] == "restart"]
    assert restart["worker"] == "rank/2"


@pytest.mark.parametrize("framework, fault, hosts", cases(["straggler"]))
def test_a_straggler_is_named_to_a_policy_and_by_status(coord, job, framework, fault, hosts):
    listen = "function(run) run:on('straggler', function(s) print('slow', s.worker) end) end"
    run = job(framework, fault, hosts, main=listen, steps=5000)
    assert run.expect(r"slow\t(\S+)") == ["rank/2"]
    (straggler,) = ask_json(coord, run, "status", **on(run))["stragglers"]
    assert straggler["worker"] == "rank/2" and straggler["share"] > 0.6, json.dumps(straggler)
    assert "straggler: rank/2 (host" in ask(coord, run, "status", **on(run)).stdout
