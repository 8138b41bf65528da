"""For workers, to which importing pytest would add a fifth of a second."""

import os
import re
import threading

__all__ = ["in_threads", "raises"]


class raises:
    def __init__(self, kind, match=""):
        self.kind, self.match = kind, match

    def __enter__(self):
        return self

    def __exit__(self, kind, problem, frames):
        assert problem is not None, f"{self.kind.__name__} was not raised"
        self.value = problem
        return isinstance(problem, self.kind) and bool(re.search(self.match, str(problem)))


def in_threads(work, count=None):
    """Runs `work` on a thread for each worker of the process, or on `count` threads."""
    count = count or int(os.environ["COORD_WORKERS"])
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
