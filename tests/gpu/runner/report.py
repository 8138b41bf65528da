"""The report. It is written anew after each case, so a run that is cut off still leaves one."""

import collections
import time

from .attempt import FAILED, NOT_RUN, Outcome

FIGURE = "of its rate"
MOST_OUTPUT = 40_000  # characters of one case


def line(name, outcome):
    reason = f": {outcome.reason}" if outcome.reason else ""
    return f"{outcome.verdict:9} {outcome.seconds:5.1f} s  {name}{reason}"


def abridged(text):
    half = MOST_OUTPUT // 2
    return text if len(text) <= MOST_OUTPUT else f"{text[:half]}\n[...]\n{text[-half:]}"


class Report:
    def __init__(self, path, machine, cases, began):
        self.path, self.began = path, began
        self.strict, self.machine = machine.strict, machine.describe()
        self.outcomes = {case.name: Outcome(NOT_RUN, "it did not get its turn") for case in cases}
        self.figures = []
        self.write()
        print(*self.machine, "", sep="\n", flush=True)

    def record(self, case, outcome):
        self.outcomes[case.name] = outcome
        if case.kind == "bench":
            rows = [row for row in outcome.output.splitlines() if FIGURE in row]
            self.figures += [line(case.name, outcome), *(f"  {row}" for row in rows)]
        self.write()
        print(line(case.name, outcome), flush=True)

    def having(self, *verdicts):
        return {name: each for name, each in self.outcomes.items() if each.verdict in verdicts}

    def succeeded(self):
        return not self.having(FAILED, NOT_RUN)

    def summary(self):
        counts = collections.Counter(each.verdict for each in self.outcomes.values())
        totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        missed = sum(row.endswith("MISSED") for row in self.figures)
        met = sum(row.endswith(" met") for row in self.figures)
        targets = f"; targets: {met} met, {missed} MISSED" if met or missed else ""
        if self.strict and self.figures:
            targets = "; the figures are not a GPU's, and mean nothing"
        failures = [line(name, each) for name, each in self.having(FAILED).items()]
        last = f"After {time.monotonic() - self.began:.0f} s: {totals}{targets}"
        return "\n".join([*self.figures, *failures, last])

    def write(self):
        parts = ["\n".join(self.machine), self.summary()]
        parts.append("\n".join(line(name, each) for name, each in self.outcomes.items()))
        for name, each in self.having(FAILED, NOT_RUN).items():
            if each.output:
                parts.append(f"=== {name}: {each.reason}\n{abridged(each.output)}")
        self.path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
