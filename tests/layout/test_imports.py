"""The Python package's modules import each other without a cycle.

Every import counts, including those inside functions and under TYPE_CHECKING.
"""

import ast
import graphlib

import pytest
from harness import ROOT

PACKAGE = ROOT / "bindings" / "python" / "coord"


def imported_by(source, modules):
    """The modules of the package that the source imports. `__init__` is the package itself."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            paths = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ".".join(filter(None, ["coord" if node.level else None, node.module]))
            paths = [f"{base}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, *rest in (path.split(".") for path in paths):
            if package == "coord":
                yield rest[0] if rest and rest[0] in modules else "__init__"


def check(sources):
    graph = {name: set(imported_by(source, sources)) for name, source in sources.items()}
    graphlib.TopologicalSorter(graph).prepare()


def test_the_python_package_has_no_import_cycle():
    sources = {path.stem: path.read_text() for path in PACKAGE.glob("*.py*")}
    assert {"__init__", "_core", "_session"} <= set(sources)
    check(sources)


@pytest.mark.parametrize(
    "source",
    [
        "from . import a",
        "def f():\n    from .a import x",
        "if TYPE_CHECKING:\n    from coord.a import X",
        "import coord",
    ],
)
def test_each_form_of_import_counts(source):
    with pytest.raises(graphlib.CycleError):
        check({"__init__": "from . import a", "a": "from .b import y", "b": source})
