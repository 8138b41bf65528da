"""The Lua modules in scripts/ require each other in one direction, and without a cycle.

Every `require` of a literal name counts, including those inside functions.
"""

import graphlib
import re

import pytest
from harness import ROOT

SCRIPTS = ROOT / "scripts"

# A module may require those of its own layer and of the layers before it. It is in the layer with
# the longest name that its own name begins with.
LAYERS = [
    "coord.runtime",
    "coord.nn coord.placement coord.preempt coord.queueing coord.restart coord.topology",
    "coord.script",
    "coord",
    "coord.worker coord.agent",
    "coord.rundir",
    "coord.supervisor",
    "coord.diagnose",
    "coord.policy",
    "coord.cluster",
    "coord.pool",
    "coord.control",
    "coord.coordinator",
    "coord.sim",
    "serving",
    "coord.ui coord.main",
]

# All that the supervisor may use beside itself. None of these waits.
SUPERVISOR_USES = {
    f"coord.runtime.{name}" for name in ("errors", "fifo", "heap", "linked", "names", "tables")
}
# The supervisor's modules that others may require. The rest write the model.
SUPERVISOR_OFFERS = {"coord.supervisor"} | {
    f"coord.supervisor.{name}" for name in ("model", "resources", "fit")
}


def name_of(path):
    return ".".join(path.relative_to(SCRIPTS).with_suffix("").parts).removesuffix(".init")


def required_by(source):
    code = re.sub(r"--.*", "", source)
    return set(re.findall(r'\brequire\s*\(?\s*"([\w.]+)"', code))


def layer_of(name):
    """`coord` itself is a layer of one module, so a new folder has to be given its place."""
    return max(
        (len(prefix), number)
        for number, layer in enumerate(LAYERS)
        for prefix in layer.split()
        if name == prefix or (name.startswith(prefix + ".") and prefix != "coord")
    )[1]


def upward(graph):
    return sorted(
        f"{name} requires {other}"
        for name, others in graph.items()
        for other in others
        if layer_of(other) > layer_of(name)
    )


@pytest.fixture(scope="module")
def graph():
    sources = {name_of(path): path.read_text() for path in SCRIPTS.rglob("*.lua")}
    assert len(sources) > 100
    return {name: required_by(source) & sources.keys() for name, source in sources.items()}


def test_requires_point_one_way(graph):
    assert upward(graph) == []


def test_there_is_no_cycle(graph):
    graphlib.TopologicalSorter(graph).prepare()


def test_the_supervisor_uses_nothing_that_waits_and_is_written_only_through_its_step(graph):
    inside = {name for name in graph if name.startswith("coord.supervisor")}
    assert set().union(*(graph[name] for name in inside)) - inside <= SUPERVISOR_USES
    assert (
        set().union(*(graph[name] for name in graph.keys() - inside)) & inside <= SUPERVISOR_OFFERS
    )


def test_a_require_inside_a_function_that_points_upward_is_found():
    source = 'local function f() return require("coord.ui.cli").x end -- require "coord.sim"'
    assert upward({"coord.pool": required_by(source)}) == ["coord.pool requires coord.ui.cli"]
