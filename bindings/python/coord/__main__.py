"""The `coord` command of a wheel, and `python -m coord`. It execs the bundled binary."""

import os
import signal
import sys


def main() -> None:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", "coord")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
