"""The benchmarks' own machinery, on contenders that measure nothing."""

import importlib
import json
from xml.etree import ElementTree

import pytest
from harness import ROOT


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "bench")
    return importlib.import_module


@pytest.fixture
def measured(load, tmp_path):
    """The rows of the JSON, and the order in which the contenders had their turns."""
    contenders, turns = load("contenders"), []

    def giving(name, *values):
        left = list(values)
        return lambda: turns.append(name) or {"value": left.pop(0), "p99": 9}

    def absent():
        raise contenders.Missing("it is not installed")

    peer, row = giving("peer", 4, 4, 8), contenders.Row
    rows = [
        row("a", "quick & <sure>", {"coord": giving("a", 1, 3, 2), "peer": peer}, {"peer": 0.8}),
        row("b", "broken", {"coord": giving("b", 1), "peer": giving("other", 1, 1, 1)}),
        row("c", "slow", {"coord": giving("c", 8, 8, 8), "peer": peer}, {"peer": 1}),
        row("d", "elsewhere", {"coord": absent, "peer": absent}, {"peer": 0.5}),
    ]
    load("bench").run(rows, 3, tmp_path / "bench.json")
    return json.loads((tmp_path / "bench.json").read_text())["rows"], turns


def test_rows_that_share_a_peer_take_turns_with_it(measured):
    rows, turns = measured
    assert turns[:9] == ["a", "peer", "c"] * 3 and list(rows) == ["a", "b", "c", "d"]
    assert rows["a"]["figures"]["coord"] == {"value": 2, "least": 1, "most": 3, "p99": 9}
    assert [rows[name]["figures"]["peer"]["met"] for name in "ac"] == [True, False]


def test_a_contender_that_fails_loses_nothing_else(measured):
    rows, _ = measured
    assert list(rows["b"]["failed"]) == ["coord"] and list(rows["b"]["figures"]) == ["peer"]
    assert rows["d"]["missing"]["coord"] == "it is not installed"


def test_the_table_and_the_chart_say_what_is_met_missed_and_unmeasured(load, measured, tmp_path):
    page = tmp_path / "page.md"
    old = "| work | old |\n|---|---|\n| gone | |\n"
    page.write_text(f"before\n\n{old}\nbetween\n\n{old}\nafter\n")
    rows = measured[0]
    rows["elastic-c"] = rows.pop("c")
    load("table").write(rows, page)
    text = page.read_text()
    assert text.startswith("before\n\n|") and text.endswith("|\n\nafter\n") and "gone" not in text
    assert text.index("| slow |") < text.index("between") < text.index("| quick & <sure> |")
    assert "| 2 s (p99 9 s) | 100% | peer: 4 s (p99 9 s) | 0.5 | 0.8 |" in text
    assert "| 2 | **1, missed** |" in text
    assert "| elsewhere | not measured |  | peer |  | 0.5 |" in text
    labels = [each.text for each in ElementTree.parse(tmp_path / "page.svg").iter()]
    assert {"quick & <sure> / peer", "slow / peer"} <= set(labels)


def test_a_higher_rate_has_a_lower_ratio_and_a_long_row_takes_fewer_turns(load):
    rates = iter([3000, 4000, 5000])
    contenders = {"coord": lambda: {"value": next(rates)}, "peer": lambda: {"value": 1000}}
    row = load("contenders").Row("a", "steps", contenders, unit="/min", turns=3)
    result = load("bench").run([row], 5, None)["a"]
    assert list(load("table").lines_of(result)) == [
        ["steps", "4,000 a minute", "50%", "peer: 1,000 a minute", "0.25", ""]
    ]


def job_with(load, folder, commits):
    """A training job whose ranks have recorded these times, ranks, steps and samples."""
    lines = (dict(zip(["time", "rank", "step", "samples"], each, strict=True)) for each in commits)
    (folder / "commits.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    job = load("training").Job(folder, [])
    job.until(lambda: True)
    return job


def test_steps_that_a_restart_undid_are_not_useful_twice(load, tmp_path):
    steps = [(1, 96), (2, 96), (3, 96), (4, 96), (2, 64), (3, 64), (4, 64), (5, 96), (6, 96)]
    job = job_with(load, tmp_path, [(time, 0, *step) for time, step in enumerate(steps, 1)])
    assert job.useful_work(2.5, 8.5) == (3, 64 + 64 + 96)
    assert job.useful_work(2.5, 6.5) == (1, 64)


def test_a_step_that_is_committed_just_after_a_fault_does_not_hide_the_gap(load, tmp_path):
    times = {0: [1, 2, 3, 10, 30], 1: [1, 2], 2: [1, 2, 3, 11, 30]}
    commits = [(time, rank, n, 96) for rank in times for n, time in enumerate(times[rank])]
    assert job_with(load, tmp_path, commits).gap_after(2.5, victim=1) == 8


def test_every_row_has_a_name_of_its_own_and_targets_only_for_its_peers(load):
    rows = load("bench").all_rows()
    assert len({row.name for row in rows}) == len(rows)
    assert all(row.targets.keys() < row.contenders.keys() for row in rows)
