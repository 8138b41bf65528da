"""Includes in engine/ point one way. A module is x.c together with x.h."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

ENGINE = Path(__file__).parents[2] / "engine"

# Each layer, and the layers right below it. It may include those, and whatever they may.
BELOW: dict[str, list[str]] = {
    "include": [],
    "base": ["include"],
    "tensor": ["base"],
    "core/wire": ["tensor"],
    "core/node": ["core/wire"],
    "core/hub": ["core/node"],
    "core/client": ["core/node"],
    "core/bulk": ["core/hub", "core/client"],
    "core/gpu": ["core/hub", "core/client"],
    "core/primitives": ["core/bulk", "core/gpu"],
    "core": ["core/primitives"],
    "os": ["core"],
    "sim": ["core"],
    "api": ["os", "sim"],
}


class Include(NamedTuple):
    """One #include line. Both paths are relative to engine/."""

    source: Path
    line: int
    target: Path

    def __str__(self) -> str:
        return f"engine/{self.source}:{self.line} includes {self.target}"


def includes_in(root: Path) -> Iterator[Include]:
    for path in sorted(root.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if found := re.match(r'#include (?:"(.+)"|<(coord/.+)>)', line):
                target = Path(found[1]) if found[1] else Path("include", found[2])
                yield Include(path.relative_to(root), number, target)


def layer_of(path: Path) -> str:
    folder = path.parent.parts[: 2 if path.parts[0] == "core" else 1]
    assert "/".join(folder) in BELOW, f"{path} is in no layer: add its folder to BELOW"
    return "/".join(folder)


def may_include(layer: str, other: str) -> bool:
    return layer == other or any(may_include(lower, other) for lower in BELOW[layer])


def wrong_way(root: Path) -> list[str]:
    return [
        f"{each}, but {layer_of(each.target)} is not below {layer_of(each.source)}"
        for each in includes_in(root)
        if not may_include(layer_of(each.source), layer_of(each.target))
    ]


def cycle(root: Path) -> list[str]:
    """The includes that make up one cycle of modules, if there is any."""
    graph: dict[Path, dict[Path, Include]] = {}
    for each in includes_in(root):
        source, target = each.source.with_suffix(""), each.target.with_suffix("")
        if source != target:
            graph.setdefault(source, {})[target] = each
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [str(graph[source][target]) for source, target in pairwise(error.args[1][::-1])]
    return []


def test_every_include_names_a_header_by_its_path_in_engine() -> None:
    includes = list(includes_in(ENGINE))
    assert includes
    unknown = [str(each) for each in includes if not (ENGINE / each.target).is_file()]
    assert not unknown, "\n".join(unknown)


def test_a_layer_includes_only_those_below_it() -> None:
    wrong = wrong_way(ENGINE)
    assert not wrong, "\n".join(wrong)


def test_no_modules_include_each_other() -> None:
    includes = cycle(ENGINE)
    assert not includes, "these includes form a cycle:\n" + "\n".join(includes)


def test_an_offending_include_is_named(tmp_path: Path) -> None:
    for source, target in [("node/a.c", "hub/b.h"), ("hub/b.h", "node/a.h")]:
        path = tmp_path / "core" / source
        path.parent.mkdir(parents=True)
        path.write_text(f'#include "core/{target}"\n')
    upward = "engine/core/node/a.c:1 includes core/hub/b.h"
    assert wrong_way(tmp_path) == [f"{upward}, but core/hub is not below core/node"]
    assert sorted(cycle(tmp_path)) == ["engine/core/hub/b.h:1 includes core/node/a.h", upward]
