"""Measures coord and its peers in turn, and prints medians and ratios. Rows are in rows_*.py."""

import argparse
import fnmatch
import importlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from contenders import CORES, HERE, Missing

LOOPBACK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "us")],
    "B": [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")],
    "%": [(0.01, "%")],
}


def isolate():
    """Starts again where only loopback exists, since some peers listen on every interface."""
    if os.environ.get("COORD_BENCH_ISOLATED"):
        return
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else []), "sh", "-c"]
    if subprocess.run([*unshare, LOOPBACK], capture_output=True).returncode:
        print("No network namespace could be made: the peers see this host's network.")
        return
    os.environ["COORD_BENCH_ISOLATED"] = "1"
    os.execvp("unshare", [*unshare, f'{LOOPBACK} && exec "$@"', "sh", sys.executable, *sys.argv])


def all_rows():
    modules = [importlib.import_module(path.stem) for path in sorted(HERE.glob("rows_*.py"))]
    return [row for module in modules for row in module.ROWS]


def summary(samples):
    values = [sample["value"] for sample in samples]
    medians = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    return medians | {"least": min(values), "most": max(values)}


def measure(row, repeats):
    samples, missing = {name: [] for name in row.contenders}, {}
    for _ in range(repeats):
        for name, contender in row.contenders.items():
            try:
                samples[name].append(contender())
            except Missing as reason:
                missing[name] = str(reason)
    figures = {name: summary(taken) for name, taken in samples.items() if name not in missing}
    own, *peers = row.contenders
    if own in figures and row.bound:
        figures[own] |= {"bound": row.bound, "met": figures[own]["value"] <= row.bound}
    for name in (name for name in peers if {own, name} <= figures.keys()):
        ratio = figures[name]["ratio"] = figures[own]["value"] / figures[name]["value"]
        if name in row.targets:
            figures[name] |= {"target": row.targets[name], "met": ratio <= row.targets[name]}
    return {"title": row.title, "unit": row.unit, "figures": figures, "missing": missing}


def shown(value, unit):
    scale, name = next((each for each in SCALES[unit] if value >= each[0]), SCALES[unit][-1])
    return f"{float(f'{value / scale:.3g}'):g} {name}"


def lines_of(name, result):
    unit = result["unit"]
    yield f"{result['title']} [{name}]"
    for who, figure in result["figures"].items():
        notes = [f"{shown(figure['least'], unit)} to {shown(figure['most'], unit)}"]
        if "p99" in figure:
            notes.append(f"p99 {shown(figure['p99'], unit)}")
        if "ratio" in figure:
            notes.append(f"ratio {figure['ratio']:.3g}")
        if "met" in figure:
            target = (
                f"{figure['target']:.2g}" if "target" in figure else shown(figure["bound"], unit)
            )
            notes.append(f"target {target}: {'met' if figure['met'] else 'MISSED'}")
        yield f"  {who:<20}{shown(figure['value'], unit):>10}   {', '.join(notes)}"
    for who, reason in result["missing"].items():
        yield f"  {who:<20}not measured: {reason}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names of rows, or globs")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args()
    rows = all_rows()
    for pattern in options.rows:
        if not fnmatch.filter([row.name for row in rows], pattern):
            parser.error(f"no row is {pattern!r}; there are {', '.join(row.name for row in rows)}")
    isolate()
    results = {}
    for row in rows:
        if any(fnmatch.fnmatch(row.name, pattern) for pattern in options.rows):
            results[row.name] = measure(row, options.repeats)
            print(*lines_of(row.name, results[row.name]), sep="\n", flush=True)
    if options.json:
        document = {"format": 1, "cores": CORES, "repeats": options.repeats, "rows": results}
        options.json.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
