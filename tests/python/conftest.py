import sys

import pytest
from harness import BUILD, Coord, until
from launching import Launcher

sys.path.insert(0, str(BUILD / "python"))

if not (BUILD / "python" / "coord" / "_core.abi3.so").exists():
    pytest.exit("the Python package is not built: it needs python3-dev and libdlpack-dev", 1)


@pytest.fixture
def py(coord):
    """Runs functions of the tests as Python workers."""
    return Launcher(coord)


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    """A run that only waits, and answers `echo`."""
    command = Coord(tmp_path_factory.mktemp("live"))
    run = command.start("""
        return coord.experiment { main = function()
          coord.handle("echo", function(args) return args end)
          coord.handle("binary", function() return "\\xff\\0" end)
          coord.serve()
        end }
    """)
    until((run.run_dir / "live.json").exists)
    yield run
    command.close()


@pytest.fixture
def client(live):
    """A guest of that run, in the tests' own process."""
    import coord

    made = coord.connect(run_dir=live.run_dir)
    yield made
    made.close()


@pytest.fixture
def name(request):
    """A name that no other test uses."""
    return request.node.name
