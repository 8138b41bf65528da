"""`worker.py MODULE FUNCTION` runs one function of a case."""

import importlib
import sys
import traceback

import rig

if __name__ == "__main__":
    try:
        getattr(importlib.import_module(sys.argv[1]), sys.argv[2])()
    except Exception:
        traceback.print_exc()  # coord would put it only in the log, which the report does not have
        sys.exit(1)
    sys.exit(f"{len(rig.unmet)} expectations were not met" if rig.unmet else 0)
