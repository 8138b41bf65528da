"""For work that is long, and gives a figure for several rows: so those share their runs."""


class Runs:
    """`measure` returns several figures. It is called at most `most` times; later turns get the
    figures of the earlier ones again."""

    def __init__(self, measure, most=None):
        self.measure, self.most, self.taken = measure, most, []

    def figure(self, name, divisor=1):
        turns = 0

        def contender():
            nonlocal turns
            turn, turns = turns % (self.most or turns + 1), turns + 1
            if turn == len(self.taken):
                self.taken.append(self.measure())
            return {"value": self.taken[turn][name] / divisor}

        return contender
