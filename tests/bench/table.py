"""Rewrites the tables and the chart of docs/performance.md from the benchmarks' JSON.

table.py FILE...      a row of a later file takes the place of the same row of an earlier one
"""

import json
import re
import sys
from pathlib import Path

from bench import shown
from chart import chart_of
from contenders import ROOT

PAGE = ROOT / "docs" / "performance.md"
FAILURES = ("elastic-", "restart-")
HEAD = "| work | coord | spread | compared with | ratio | target |\n|---|---|---|---|---|---|\n"


def target_of(figure, unit):
    if "met" not in figure:
        return ""
    target = f"{figure['target']:.3g}" if "target" in figure else shown(figure["bound"], unit)
    return target if figure["met"] else f"**{target}, missed**"


def figure_of(figure, unit):
    if not figure:
        return "not measured"
    tail = f" (p99 {shown(figure['p99'], unit)})" if "p99" in figure else ""
    return shown(figure["value"], unit) + tail


def spread_of(figure):
    if not figure.get("value"):
        return ""
    return f"{(figure['most'] - figure['least']) / abs(figure['value']):.0%}"


def lines_of(row):
    unit = row["unit"]
    (_, own), *peers = ((name, row["figures"].get(name, {})) for name in row["contenders"])
    first = [row["title"], figure_of(own, unit), spread_of(own)]
    if "met" in own or not peers:
        yield [*first, "", "", target_of(own, unit)]
        first = ["", "", ""]
    for name, figure in peers:
        peer = f"{name}: {figure_of(figure, unit)}" if own else name
        ratio = f"{figure['ratio']:.3g}" if "ratio" in figure else ""
        aim = f"{row['targets'][name]:.3g}" if name in row["targets"] else ""
        yield [*first, peer, ratio, target_of(figure, unit) or aim]
        first = ["", "", ""]


def table_of(rows):
    return HEAD + "".join(f"| {' | '.join(line)} |\n" for row in rows for line in lines_of(row))


def write(rows, page):
    """The page has two tables: the rows on failures, and then the rest."""
    first = [rows[name] for prefix in FAILURES for name in rows if name.startswith(prefix)]
    rest = [rows[name] for name in rows if not name.startswith(FAILURES)]
    tables = map(table_of, [first, rest])
    page.write_text(re.sub(r"\| work \|.*\n(\|.*\n)*", lambda _: next(tables), page.read_text()))
    page.with_suffix(".svg").write_text(chart_of(first + rest))


def main(paths):
    rows = {}
    for path in paths:
        rows |= json.loads(Path(path).read_text())["rows"]
    write(rows, PAGE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
