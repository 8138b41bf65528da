"""The parts of `run`. They need only Python's standard library."""
