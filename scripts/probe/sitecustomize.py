"""Starts coord's probe, and then gives way to the `sitecustomize` that Python would have imported.

A Python of any age may import this file.
"""

import os
import sys

if sys.hexversion >= 0x03090000:
    try:
        __import__("_coord_probe").start()
    except Exception:
        pass  # the program runs without the probe

_folder = os.path.dirname(__file__)
_entries = os.environ.get("PYTHONPATH", "").split(":")
# The slash says that there was no PYTHONPATH. So a shell's `$PYTHONPATH:src` would have had an
# empty entry here, which stands for the working directory.
if _folder + "/" in _entries and len(_entries) > 1 and _folder in sys.path:
    sys.path[sys.path.index(_folder)] = os.getcwd()
sys.path[:] = [entry for entry in sys.path if entry != _folder]
sys.path_importer_cache.pop(_folder, None)
_this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")  # `site` ignores the error if there is no other
finally:
    _warm = os.environ.get("COORD_WARM")
    try:
        if _warm:
            sys.modules["_coord_probe"].start_warm()
    except Exception:
        if _warm != "on":
            os._exit(1)  # an interpreter that cannot wait must not run the next attempt now
