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
sys.path[:] = [entry for entry in sys.path if entry != _folder]
sys.path_importer_cache.pop(_folder, None)
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")  # `site` ignores the error if there is no other
