"""What the package exports stays for good, so a new name is added to names.txt on purpose."""

import re
from pathlib import Path

import coord
import coord.testing
from harness import ROOT

LISTED = (Path(__file__).parent / "names.txt").read_text().split()


def public(names):
    return [name for name in names if not name.startswith("_")]


def members(kind):
    """Those that the class itself declares, and an error does not merely override."""
    declared = {*vars(kind), *vars(kind).get("__annotations__", ())}
    return public(declared - {name for base in kind.__bases__ for name in dir(base)})


def exported():
    for module in coord, coord.gpu, coord.testing:
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            thing = getattr(module, name)
            for member in members(thing) if isinstance(thing, type) else ():
                yield f"{module.__name__}.{name}.{member}"


def test_the_package_exports_the_committed_list_and_no_more():
    assert sorted(exported()) == LISTED
    assert set(public(dir(coord))) == {*coord.__all__, "testing"}
    modules = public(path.stem for path in Path(coord.__file__).parent.glob("*.py"))
    assert sorted(modules) == ["elastic", "gpu", "serving", "testing"]


def test_the_modules_functions_are_a_clients_methods():
    assert set(members(coord.Client)) - set(coord.__all__) == {"close"}


def test_the_manual_names_each():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`\n]*`", manual, re.DOTALL))
    words = set(re.findall(r"\w+", code))
    assert [name for name in LISTED if name.rpartition(".")[2] not in words] == []
