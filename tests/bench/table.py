"""Rewrites the table of docs/performance.md from the benchmarks' JSON: `table.py FILE...`."""

import json
import re
import sys
from pathlib import Path

from bench import shown
from contenders import ROOT

PAGE = ROOT / "docs" / "performance.md"
HEAD = "| work | coord | compared with | ratio | target |\n|---|---|---|---|---|\n"


def target_of(figure, unit):
    if "met" not in figure:
        return ""
    target = f"{figure['target']:.2g}" if "target" in figure else shown(figure["bound"], unit)
    return target if figure["met"] else f"**{target}, missed**"


def lines_of(row):
    unit = row["unit"]
    (_, own), *peers = row["figures"].items()
    first = [row["title"], shown(own["value"], unit)]
    if "met" in own or not peers:
        yield [*first, "", "", target_of(own, unit)]
        first = ["", ""]
    for name, figure in peers:
        peer = f"{name}: {shown(figure['value'], unit)}"
        yield [*first, peer, f"{figure['ratio']:.3g}", target_of(figure, unit)]
        first = ["", ""]


def main(paths):
    rows = {}
    for path in paths:
        rows |= json.loads(Path(path).read_text())["rows"]
    lines = [line for row in rows.values() for line in lines_of(row)]
    table = HEAD + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    PAGE.write_text(re.sub(r"\| work \|.*\n(\|.*\n)*", lambda _: table, PAGE.read_text(), count=1))


if __name__ == "__main__":
    main(sys.argv[1:])
