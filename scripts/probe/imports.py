"""Records which libraries a command imports, so that warm.py can import them for its next attempt.

The record holds only imports that can be made before the script begins, with the same result. So it
ends where the script first changes what an import could depend on.
"""

from __future__ import annotations

import marshal
import os
import sys
from _thread import get_ident

from . import after_import, quietly, stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

STANDARD = os.path.dirname(sys.modules["encodings"].__path__[0]) + "/"
STANDARD_NAMES = getattr(sys, "stdlib_module_names", ())  # Python 3.9 has none
INSTALLED = ("/site-packages/", "/dist-packages/")
# Fewer modules than this, of packages that are there already, take too little time to speak of.
WORTH_SAYING = 50
MACHINERY = "<frozen importlib"

with open("/proc/self/cmdline", "rb") as _file:
    COMMAND = _file.read().split(b"\0")[:-1]
ENVIRONMENT = dict(os.environb)


def main_package() -> str:
    """The package that `python -m` runs. It is the user's own, wherever it is installed."""
    word = os.fsdecode(COMMAND[-len(sys.argv)]) if sys.argv[0] == "-m" else ""
    return (word.partition("m")[2] if word.startswith("-") else word).partition(".")[0]


OWN = ("__main__", main_package())


def record_of(launch: object) -> str:
    return os.path.join(os.path.dirname(__file__), f"imports.{launch}")


def attributes_of(name: str) -> dict[str, Any]:
    """A module's `__dict__`, read without setting off a lazy import."""
    try:
        found: dict[str, Any] = object.__getattribute__(sys.modules[name], "__dict__")
    except (KeyError, AttributeError):
        return {}
    return found


def place_of(name: str) -> str:
    """A module's file or folder, or "" if it has none."""
    own = attributes_of(name)
    place = own.get("__file__") or next(iter(own.get("__path__") or ()), "")
    return place if isinstance(place, str) and place.startswith("/") else ""


def is_installed(path: str) -> bool:
    return any([folder in path for folder in INSTALLED])


def is_library(name: str, path: str) -> bool:
    """coord's own package is one wherever it lies."""
    package, standard = name.partition(".")[0], not path or path.startswith(STANDARD)
    is_coord = package == "coord" and "/coord/" in path
    return (standard or is_installed(path) or is_coord) and package not in OWN


def runs_library(frame: FrameType) -> bool:
    own = frame.f_globals
    return is_library(str(own.get("__name__")), str(own.get("__file__") or ""))


def importer(frame: FrameType | None) -> FrameType | None:
    """The innermost frame that is not one of Python's import system."""
    while frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_imp")):
        frame = frame.f_back
    return frame


def in_library_import(frame: FrameType | None) -> bool:
    return any([at.f_code.co_name == "<module>" and runs_library(at) for at in stacks.walk(frame)])


def root_handlers() -> list[object]:
    return list(getattr(attributes_of("logging").get("root"), "handlers", ()))


def surroundings() -> dict[str, object]:
    return {"working directory": os.getcwd(), "CPU affinity": os.sched_getaffinity(0)}


class Import:
    """One that is not part of a library's own import."""

    def __init__(self, name: str, direct: bool, after: str | None = None) -> None:
        self.name, self.path = name, list(sys.path)
        self.direct = direct
        """The user's code made it, and not a function of a library."""
        self.after = after
        """What the script had changed by then."""
        self.nested: list[str] = []

    def own_module(self) -> str | None:
        """A module of the user's that this has imported in its turn."""
        for name in self.nested:
            place = "." not in name and place_of(name)
            if place and not is_library(name, place):
                if os.path.dirname(place.removesuffix("/__init__.py")) in map(
                    os.path.abspath, self.path
                ):
                    return name
        return None

    def is_repeatable(self) -> bool:
        """It has succeeded, and has not been followed by a lazy loader's `package.name = ...`."""
        package, _, last = self.name.rpartition(".")
        module = sys.modules.get(self.name)
        in_place = attributes_of(package).get(last, module) is module
        return module is not None and in_place and is_library(self.name, place_of(self.name))


def explain(left: list[Import], obstacle: str) -> str | None:
    """Why those imports are not made ahead, if that matters."""
    left = [each for each in left if is_installed(place_of(each.name))]
    modules = sum([1 + len(each.nested) for each in left])
    if modules >= WORTH_SAYING or any(["." not in each.name for each in left]):
        return f"from its import of {left[0].name} on, since {obstacle}"
    return None


class Recorder:
    """An entry of `sys.meta_path` that finds nothing itself."""

    def __init__(self, launch: int, made: list[Import], usual: list[bytes] | None) -> None:
        self.launch, self.made, self.main = launch, made, get_ident()
        self.usual = usual
        """The variables that the attempt before a warm start set, until the first record."""
        self.began = surroundings()
        self.variables: dict[bytes, bytes | None] = {}
        """Those that the script has changed, with the values that they had."""
        self.seen: set[str] = set()
        self.when_asked, self.when_saved = -1, -1
        self.streams, self.has_set_logging = (sys.stdout, sys.stderr), False
        os.putenv, os.unsetenv = self.watched(os.putenv), self.watched(os.unsetenv)
        after_import("logging", self.watch_logging)
        sys.meta_path.insert(0, self)

    def watch_logging(self, logging: Any) -> None:
        plain = logging.Logger.addHandler

        def addHandler(logger: Any, handler: Any) -> None:
            self.has_set_logging |= logger is logging.root and not in_library_import(
                sys._getframe()
            )
            plain(logger, handler)

        logging.Logger.addHandler = addHandler

    def watched(self, plain: Callable[..., None]) -> Callable[..., None]:
        def change(name: Any, *value: Any) -> None:
            quietly(self.note_variable, name, *value)
            plain(name, *value)

        return change

    def note_variable(self, name: Any, value: Any = None) -> None:
        if not in_library_import(sys._getframe()):
            name = os.fsencode(name)
            before = self.variables.setdefault(name, os.environb.get(name))
            if before == (None if value is None else os.fsencode(value)):
                del self.variables[name]

    def change(self, direct: bool = True) -> str | None:
        """What the script has done so far that an import could depend on. A library chooses where
        it logs when the script imports it, and not when it imports more of itself."""
        if direct and self.has_set_logging:
            return "sets up logging"
        if direct and self.streams != (sys.stdout, sys.stderr):
            return "replaces sys.stdout or sys.stderr"
        for name in list(self.variables):
            return f"sets {os.fsdecode(name)}"
        changed = [what for what, now in surroundings().items() if now != self.began[what]]
        return f"changes its {changed[0]}" if changed else None

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if get_ident() == self.main and name not in self.seen:
            quietly(self.note_import, name, sys._getframe(1))

    def note_import(self, name: str, frame: FrameType) -> None:
        if not frame.f_back or frame.f_back.f_code.co_name != "_find_and_load_unlocked":
            return  # it is only looked for
        self.seen.add(name)
        if not in_library_import(frame):
            by = importer(frame)
            direct = bool(by and not runs_library(by))
            is_package = direct and name.partition(".")[0] not in STANDARD_NAMES
            self.made.append(Import(name, direct, self.change(is_package)))
        elif self.made:
            self.made[-1].nested.append(name)

    def is_importing(self) -> bool:
        frame = stacks.by_thread("_current_frames")[self.main]
        return frame.f_code.co_filename.startswith(MACHINERY) or in_library_import(frame)

    def plan(self) -> tuple[list[tuple[str, str, bool]], str | None]:
        """The imports that can be made ahead, and why there are libraries that cannot."""
        usual, self.usual = self.usual, None
        for name in [] if usual is None else sorted(self.variables.keys() - usual):
            # The next attempt imports nothing ahead, and so sees which imports come after it.
            self.made = [Import("sys", False, f"sets {os.fsdecode(name)}")]
            return [], f"since the script now sets {os.fsdecode(name)}, perhaps before an import"
        made = [each for each in list(self.made) if each.is_repeatable()]
        ahead: list[tuple[str, str, bool]] = []
        for each in made:
            if own := each.own_module():
                return ahead, explain(made[len(ahead) :], f"{each.name} imports your module {own}")
            if each.after:
                return ahead, explain(made[len(ahead) :], f"the script {each.after} before that")
            ahead.append((each.name, place_of(each.name), each.direct))
        return ahead, None

    def save(self) -> dict[str, Any]:
        """Writes the record if nothing has been imported or set since the agent last asked."""
        before, self.when_asked = self.when_asked, len(self.seen) + len(self.variables)
        if before != self.when_asked or before == self.when_saved or self.is_importing():
            return {"saved": self.when_saved >= 0}
        self.when_saved, path = before, record_of(self.launch)
        ahead, cold = self.plan()
        with open(path + ".new", "wb") as file:
            marshal.dump((str(sys.argv[0]), ahead, list(self.variables)), file)
        os.replace(path + ".new", path)
        return {"saved": True, "cold": cold}
