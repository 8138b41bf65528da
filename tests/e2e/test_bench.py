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
    page.write_text("before\n\n| work | old |\n|---|---|\n| gone | |\n\nafter\n")
    load("table").write(list(measured[0].values()), page)
    text = page.read_text()
    assert text.startswith("before\n\n|") and text.endswith("|\n\nafter\n") and "gone" not in text
    assert "| 2 s (p99 9 s) | 100% | peer: 4 s (p99 9 s) | 0.5 | 0.8 |" in text
    assert "| 2 | **1, missed** |" in text
    assert "| elsewhere | not measured |  | peer |  | 0.5 |" in text
    labels = [each.text for each in ElementTree.parse(tmp_path / "page.svg").iter()]
    assert {"quick & <sure> / peer", "slow / peer"} <= set(labels)


def test_every_row_has_a_name_of_its_own_and_targets_only_for_its_peers(load):
    rows = load("bench").all_rows()
    assert len({row.name for row in rows}) == len(rows)
    assert all(row.targets.keys() < row.contenders.keys() for row in rows)
