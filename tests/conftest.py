import os

import pytest
from harness import Coord
from hosts import Network
from pseudo_terminal import Terminal


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("COORD_FULL"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture
def coord(tmp_path):
    """Runs the built `coord` in an empty folder, and ends whatever it has left running."""
    made = Coord(tmp_path)
    yield made
    made.close()


@pytest.fixture
def network(coord, tmp_path_factory):
    """Separate hosts, for tests that are marked `needs_root`."""
    made = Network(coord, tmp_path_factory.mktemp("hosts"))
    yield made
    made.close()


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.master)
    os.close(made.slave)


@pytest.fixture(params=["auto", "tls"])
def transport(request):
    return request.param
