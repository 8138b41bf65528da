"""Measures coord and its peers in turn, and prints medians and ratios. Rows are in rows_*.py."""

import argparse
import fnmatch
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
from pathlib import Path

from contenders import CORES, HERE, Missing

LOOPBACK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
FIRST = [f"rows_{name}" for name in "elastic restart host teams python tls hosts lifecycle".split()]
SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "us")],
    "B": [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")],
    "%": [(0.01, "%")],
    "/min": [(1, "a minute")],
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
    found = sorted(path.stem for path in HERE.glob("rows_*.py"))
    modules = [importlib.import_module(name) for name in dict.fromkeys(FIRST + found)]
    return [row for module in modules for row in module.ROWS]


def summary(samples):
    values = [sample["value"] for sample in samples]
    medians = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    return medians | {"least": min(values), "most": max(values)}


def batches_of(rows):
    """Rows that share a contender are measured together."""
    batches = []
    for row in rows:
        own = set(row.contenders.values())
        kin = [rows for rows in batches if own & set(contenders_of(rows))]
        if not kin:
            batches.append([row])
            continue
        kin[0] += [*(each for rows in kin[1:] for each in rows), row]
        batches = [rows for rows in batches if not any(rows is merged for merged in kin[1:])]
    return batches


def contenders_of(rows):
    return list(dict.fromkeys(each for row in rows for each in row.contenders.values()))


def take_turns(rows, repeats):
    """For each contender its samples, or the exception after which it had no more turns."""
    outcomes = {contender: [] for contender in contenders_of(rows)}
    for _ in range(repeats):
        for contender, samples in outcomes.items():
            try:
                if isinstance(samples, list):
                    samples.append(contender())
            except Exception as problem:
                outcomes[contender] = problem
                if not isinstance(problem, Missing):
                    traceback.print_exc()
    return outcomes


def result_of(row, outcomes):
    figures, missing, failed = {}, {}, {}
    for name, contender in row.contenders.items():
        outcome = outcomes[contender]
        if isinstance(outcome, list):
            figures[name] = summary(outcome)
        elif isinstance(outcome, Missing):
            missing[name] = str(outcome)
        else:
            failed[name] = f"{type(outcome).__name__}: {outcome}".strip().splitlines()[-1]
    own, *peers = row.contenders
    if own in figures and row.bound:
        figures[own] |= {"bound": row.bound, "met": figures[own]["value"] <= row.bound}
    for name in (name for name in peers if {own, name} <= figures.keys()):
        # Rates are divided the other way, so that every ratio is one of costs, and lower is better.
        above, below = (name, own) if row.unit == "/min" else (own, name)
        if figures[below]["value"] <= 0:
            continue
        ratio = figures[name]["ratio"] = figures[above]["value"] / figures[below]["value"]
        if name in row.targets:
            figures[name] |= {"target": row.targets[name], "met": ratio <= row.targets[name]}
    about = {"title": row.title, "unit": row.unit, "contenders": [own, *peers]}
    return about | {
        "targets": row.targets,
        "figures": figures,
        "missing": missing,
        "failed": failed,
    }


def shown(value, unit):
    scale, name = next((each for each in SCALES[unit] if value >= each[0]), SCALES[unit][-1])
    return f"{float(f'{value / scale:.3g}'):,g} {name}"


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
                f"{figure['target']:.3g}" if "target" in figure else shown(figure["bound"], unit)
            )
            notes.append(f"target {target}: {'met' if figure['met'] else 'MISSED'}")
        yield f"  {who:<40}{shown(figure['value'], unit):>10}   {', '.join(notes)}"
    for who, reason in result["missing"].items():
        yield f"  {who:<40}not measured: {reason}"
    for who, reason in result["failed"].items():
        yield f"  {who:<40}FAILED: {reason}"


def run(rows, repeats, path):
    """The file is written after each batch, so a run that is cut short leaves what it has."""
    results = {}
    for batch in batches_of(rows):
        start = time.monotonic()
        outcomes = take_turns(batch, min(repeats, *(row.turns for row in batch)))
        seconds = round((time.monotonic() - start) / len(batch), 1)
        for row in batch:
            results[row.name] = result_of(row, outcomes) | {"seconds": seconds}
            print(*lines_of(row.name, results[row.name]), sep="\n", flush=True)
        if path:
            in_order = {row.name: results[row.name] for row in rows if row.name in results}
            document = {"format": 1, "cores": CORES, "repeats": repeats, "rows": in_order}
            path.write_text(json.dumps(document, indent=1) + "\n")
    return results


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
    if options.repeats < 1:
        parser.error("--repeats is 1 or more")
    isolate()
    chosen = [row for row in rows if any(fnmatch.fnmatch(row.name, glob) for glob in options.rows)]
    results = run(chosen, options.repeats, options.json)
    failed = [name for name, result in results.items() if result["failed"]]
    return f"These rows failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
