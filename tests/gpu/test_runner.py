"""The runner itself: choosing cases, its limits, and its report."""

import signal
import subprocess
import sys
import time

import pytest
from harness import PATIENCE, ended
from runner.catalogue import Case
from runner.machine import Machine
from runner.places import HERE
from runner.report import Report
from runner.schedule import run_all


def run(folder, *words):
    words = [sys.executable, HERE / "run", "strict", *words]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=2 * PATIENCE)


def shell(name, script, **options):
    return Case(name, ["sh", "-c", script], **options)


@pytest.fixture
def carry_out(tmp_path):
    def carry_out(*cases, jobs=1, budget=PATIENCE):
        machine = Machine(strict=True)
        report = Report(tmp_path / "report", machine, cases, time.monotonic())
        run_all(cases, machine, jobs, time.monotonic() + budget, report.record)
        return report

    return carry_out


def verdicts(report):
    return [each.verdict for each in report.outcomes.values()]


def test_cases_are_chosen_by_name_or_glob(tmp_path):
    listed = run(tmp_path, "--list", "kernels/pl", "python/gala/*").stdout.splitlines()
    assert [name.split("/")[1] for name in listed] == ["plain", "gala"]
    refused = run(tmp_path, "plain", "no_such_case")
    assert refused.returncode == 2 and "no case matches 'no_such_case'" in refused.stderr


def test_the_benchmarks_run_on_the_test_device(tmp_path):
    done = run(tmp_path, "c/speeds")
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "gpu-report.txt").read_text()
    rows = [row for row in report.splitlines() if "of its rate" in row]
    assert rows and all(row.endswith(("met", "MISSED")) for row in rows if "target" in row)


def test_a_run_without_time_is_no_pass(tmp_path):
    done = run(tmp_path, "plain", "--budget", "0")
    assert done.returncode == 1 and "1 NOT RUN" in done.stdout


def test_a_second_signal_does_not_cut_short_the_ending(tmp_path):
    words = [sys.executable, "-u", HERE / "run", "strict", "lua/*"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as runner:
        next(line for line in runner.stdout if line.startswith("passed"))
        deadline = time.monotonic() + PATIENCE
        while runner.poll() is None and time.monotonic() < deadline:
            runner.send_signal(signal.SIGINT)
        assert runner.wait(PATIENCE) == 1 and "The report is" in runner.stdout.read()


def test_it_goes_on_after_a_failure_and_the_report_is_kept_current(carry_out, tmp_path):
    report = carry_out(
        shell("bad", "echo the cause; touch mark; exit 3"),
        shell("large", "true", cards=3),
        shell("next", f"test ! -e mark && grep 'the cause' '{tmp_path}/report'"),
    )
    assert verdicts(report) == ["FAILED", "skipped", "passed"] and not report.succeeded()
    assert "large: it needs 3 GPUs" in report.path.read_text()


@pytest.mark.parametrize(
    ("limit", "budget", "expected"),
    [(1, PATIENCE, ["FAILED", "passed"]), (PATIENCE, 1, ["NOT RUN", "NOT RUN"])],
    ids=["its_limit", "the_budget"],
)
def test_a_case_that_hangs_is_ended_with_its_descendants(carry_out, limit, budget, expected):
    hanging = shell("hangs", "setsid sleep 600 & echo $!; wait", limit=limit)
    report = carry_out(hanging, shell("next", "true"), budget=budget)
    assert verdicts(report) == expected and not report.succeeded()
    assert ended(int(report.outcomes["hangs"].output))


def test_cases_run_side_by_side_unless_one_must_be_alone(carry_out, tmp_path):
    pipe, report = tmp_path / "pipe", tmp_path / "report"
    subprocess.run(["mkfifo", pipe], check=True)
    done = carry_out(
        shell("writer", f"echo >'{pipe}'"),
        shell("reader", f"cat '{pipe}'"),
        shell("alone", f"test $(grep -c ^passed '{report}') = 2", alone=True),
        shell("last", f"test $(grep -c ^passed '{report}') = 3"),
        jobs=4,
    )
    assert verdicts(done) == ["passed"] * 4
