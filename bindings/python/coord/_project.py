"""A client's project: the files that its actors are given, and the Python that they run."""

from __future__ import annotations

import glob
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._errors import PACKAGE, Invalid, Io

if TYPE_CHECKING:
    Path = str | os.PathLike[str]

STANDARD_LIBRARY = os.path.dirname(os.__file__)
MAX_FILES_PER_CHUNK = 1024


def _is_installed(path: str) -> bool:
    parts = path.split(os.sep)
    if "site-packages" in parts or "dist-packages" in parts:
        return True
    return (path + os.sep).startswith((STANDARD_LIBRARY + os.sep, PACKAGE))


def _can_be_sent(path: str) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def _find_root() -> str:
    """The folder of the script that is running, or else the current one."""
    main = sys.modules.get("__main__")
    script = getattr(main, "__file__", None) or ""
    if script.endswith(".py") and not getattr(main, "__spec__", None):
        if os.path.isfile(script) and not _is_installed(os.path.abspath(script)):
            return os.path.dirname(os.path.realpath(script))
    return os.getcwd()


class Project:
    def __init__(self, globs: Path | Iterable[Path] = ()) -> None:
        self.root = _find_root()
        listed = globs if isinstance(globs, Iterable) and not isinstance(globs, str) else [globs]
        self.globs = list(listed)
        self.named = {path for each in self.globs for path in self.match(each)}
        self.literal = {self.inside(os.fsdecode(each)) for each in self.globs}
        """A run directory is sent only if it is listed by its own name."""
        self.lock = threading.Lock()
        self.sent: set[str] = set()
        self.modules_seen = 0
        self.number: int | None = None
        """The coordinator's number for the version of the files that was last sent."""

    def inside(self, path: str) -> str | None:
        """The path relative to the root, or None if it lies outside the root."""
        full = os.path.normpath(os.path.join(self.root, path))
        for each in full, os.path.realpath(full):
            if (each + os.sep).startswith(os.path.join(self.root, "")):
                return os.path.relpath(each, self.root)
        return None

    def match(self, given: Any) -> list[str]:
        if not isinstance(given, str | os.PathLike) or not given or "\0" in os.fsdecode(given):
            raise Invalid(f"`files` is a list of paths and globs, and has {given!r:.80}")
        pattern = self.inside(os.fsdecode(given))
        if pattern is None:
            raise Invalid(f"files: '{given}' lies outside the project, which is {self.root}")
        if os.path.lexists(os.path.join(self.root, pattern)):
            return [self.check_listed(pattern)]
        matches = glob.glob(pattern, root_dir=self.root, recursive=True)
        found = [path for path in matches if _can_be_sent(os.path.join(self.root, path))]
        if not found:
            raise Invalid(f"files: '{given}' matches nothing in {self.root}")
        return [os.path.normpath(path) for path in found]

    def check_listed(self, path: str) -> str:
        full = os.path.join(self.root, path)
        if not _can_be_sent(full):
            why = "is no plain file or folder" if os.path.exists(full) else "is not there"
            raise Invalid(f"files: '{path}' {why}, in {self.root}")
        return path

    def listed(self) -> set[str]:
        """The files that the globs match now. Those that they matched at first must still exist."""
        named = {self.check_listed(path) for path in sorted(self.named)}
        return named | {path for each in self.globs for path in self.match(each)}

    def search_path(self) -> tuple[list[str], list[str]]:
        """The folders of `sys.path` that are the user's: those in the project, and the rest."""
        folders = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
        own = [each for each in folders if not _is_installed(each) and os.path.isdir(each)]
        inner = [path for each in own if (path := self.inside(each))]
        return inner, [each for each in own if not self.inside(each)]

    def loaded(self) -> set[str]:
        """The files of the project's modules that have been imported."""
        # `vars` would have a lazy module run its code, which may keep the caller's frames.
        names_of = vars(ModuleType)["__dict__"].__get__
        modules = [
            each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)
        ]
        paths = [names_of(module).get("__file__") for module in modules]
        own = [each for each in paths if isinstance(each, str) and not _is_installed(each)]
        return {path for each in own if os.path.isfile(each) and (path := self.inside(each))}

    def walk(self, path: str, sources: bool, above: tuple[str, ...] = ()) -> Iterator[str]:
        """Yields a path and everything below it. With `sources`, yields only the Python files in
        the folder and in its packages."""
        full = os.path.join(self.root, path)
        if not os.path.isdir(full):
            if not sources or (path.endswith(".py") and os.access(full, os.R_OK)):
                yield path
            return
        real, names = os.path.realpath(full), os.listdir(full)
        is_run = "run.json" in names and "events.jsonl" in names
        generated = is_run or os.path.basename(path) == "__pycache__"
        if real in above or (generated and (sources or path not in self.literal)):
            return
        if sources and _is_installed(os.path.normpath(full)):
            return
        yield path
        for name in names:
            below = os.path.normpath(os.path.join(path, name))
            is_package = sources and os.path.exists(os.path.join(full, name, "__init__.py"))
            if not sources or is_package or name.endswith(".py"):
                yield from self.walk(below, sources, (*above, real))

    def manifest(self, loaded: set[str]) -> list[dict[str, Any]]:
        folders = {".", *self.search_path()[0], *(os.path.dirname(each) or "." for each in loaded)}
        paths = loaded | {path for each in folders for path in self.walk(each, True)}
        listed = self.listed()
        paths |= {path for each in listed for path in self.walk(each, False)}
        for path in list(paths):
            while path := os.path.dirname(path):
                paths.add(path)
        entries = []
        for path in sorted(paths - {"."}):
            full = os.path.join(self.root, path)
            if path in listed or _can_be_sent(full):  # a link may lead nowhere
                mode = os.stat(full).st_mode
                entry = {"mode": stat.S_IMODE(mode), "folder": stat.S_ISDIR(mode)}
                entries.append(entry | {"path": os.fsencode(path)})
        return entries

    def read(self, manifest: list[dict[str, Any]], want: dict[str, Any]) -> list[bytes]:
        """Reads the next chunk of the files, in the format of `shipping.read` in Lua."""
        first, offset = want["cursor"]["index"] - 1, want["cursor"]["offset"]
        pieces, size = [], 0
        for entry in manifest[first : first + MAX_FILES_PER_CHUNK]:
            piece = b""
            if not entry["folder"]:
                with open(os.path.join(os.fsencode(self.root), entry["path"]), "rb") as file:
                    file.seek(offset)
                    piece = file.read(want["stretch"])
            pieces.append(piece)
            offset, size = 0, size + len(piece)
            if size >= want["stretch"]:
                break
        return pieces

    def send(self, ask_pool: Callable[..., Any]) -> int:
        """Sends the files, and returns their number. They are sent again only if a module has been
        imported that was not among them."""
        with self.lock:
            count = len(sys.modules)
            loaded = self.loaded() if count != self.modules_seen else set()
            if self.number is None or not loaded <= self.sent:
                try:
                    manifest = self.manifest(loaded)
                    want = ask_pool("offer", manifest=manifest)
                    while "cursor" in want:
                        pieces = self.read(manifest, want)
                        want = ask_pool("feed", project=want["project"], pieces=pieces)
                except OSError as problem:
                    raise Io(f"the project's files could not be sent: {problem}") from None
                self.number = int(want["project"])
                self.sent = {os.fsdecode(entry["path"]) for entry in manifest}
            self.modules_seen = count
            return self.number

    def describe_python(self, ask_pool: Callable[..., Any]) -> dict[str, Any]:
        """Sends the files, and returns what the pool needs in order to start this Python."""
        inner, outer = self.search_path()
        return {
            "project": self.send(ask_pool),
            "executable": os.fsencode(sys.executable or "python3"),
            "version": list(sys.version_info[:2]),
            "library": os.fsencode(os.path.dirname(os.path.dirname(PACKAGE))),
            "inner": [os.fsencode(each) for each in inner],
            "outer": [os.fsencode(each) for each in outer],
        }
