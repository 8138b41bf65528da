"""For workers, to which importing pytest would add a fifth of a second."""

import re

__all__ = ["raises"]


class raises:
    def __init__(self, kind, match=""):
        self.kind, self.match = kind, match

    def __enter__(self):
        return self

    def __exit__(self, kind, problem, frames):
        assert problem is not None, f"{self.kind.__name__} was not raised"
        self.value = problem
        return isinstance(problem, self.kind) and bool(re.search(self.match, str(problem)))
