"""Where the programs and packages are, in a bundle or in a checkout."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent.parent
BUNDLED = (HERE / "packages").is_dir()

if BUNDLED:
    PACKAGES = HERE / "packages"
    BUILD = PACKAGES / "coord"
    EXAMPLES = HERE / "examples"
else:
    BUILD = Path(os.environ.get("COORD_BUILD", HERE.parent.parent / "build")).resolve()
    PACKAGES = BUILD / "python"
    EXAMPLES = HERE.parent.parent / "examples"

COORD = BUILD / "bin" / "coord"
TEST_DEVICE = BUILD / "bin" / "test_device"
PYTHON = os.environ.get("COORD_TORCH_PYTHON") or sys.executable
PYTHON = os.path.abspath(PYTHON) if os.sep in PYTHON else PYTHON
