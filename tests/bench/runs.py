"""For work that is long, and gives a figure for several rows: so those share their runs."""

import itertools


class Runs:
    """`measure` returns several figures. It is called once for each turn."""

    def __init__(self, measure):
        self.measure, self.taken = measure, []

    def figure(self, name, divisor=1):
        turns = itertools.count()

        def contender():
            turn = next(turns)
            if turn == len(self.taken):
                self.taken.append(self.measure())
            return {"value": self.taken[turn][name] / divisor}

        return contender
