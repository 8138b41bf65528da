"""A waiting interpreter. It is started with the very command and environment of a worker's next
attempt. It makes the imports that imports.py has recorded of the present attempt, and waits.

All that happens inside `sitecustomize`. When that returns, Python runs the command as always.
scripts/coord/agent/warm.lua is the other end.
"""

from __future__ import annotations

import marshal
import os
import site
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder
from _socket import SOCK_STREAM, getaddrinfo, socket
from time import monotonic, sleep

from . import LAUNCH, imports, new_lock, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import Probe

# COORD_WARM has this value in a worker. A waiting interpreter begins with the launch to follow.
IN_A_WORKER = "on"
# The record is read again this often, in seconds, since the present attempt may import more.
READ_EVERY = 1.0
STORE_EVERY, STORE_WITHIN = 0.005, 1.0


class Cold(Exception):
    """This interpreter would not give what a new one does."""


def version_of(path: str) -> object:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def first_on_path() -> list[str]:
    """What Python is going to put in front of `sys.path`."""
    if getattr(sys.flags, "safe_path", False):
        return []
    script = os.path.realpath(sys.argv[0])
    folder = script if os.path.isdir(script) else os.path.dirname(script)
    return [{"-m": os.getcwd(), "-c": ""}.get(sys.argv[0], folder)]


def found_elsewhere(name: str, path: list[str]) -> str | None:
    """The file that an import of a top-level module would now find, if that is another."""
    spec, place = PathFinder.find_spec(name, path), imports.place_of(name)
    return spec.origin if spec and spec.origin and place and spec.origin != place else None


def check_torch(name: str) -> None:
    for package, what in ("torch.cuda", "CUDA"), ("torch.distributed", "a process group"):
        if imports.attributes_of(package).get("is_initialized", bool)():
            raise Cold(f"importing {name} initializes {what}")


def await_store(rendezvous: Any) -> None:
    """A rank that comes before rank 0 listens would back off for longer than a warm start takes."""
    plain = rendezvous._torchelastic_use_agent_store

    def knock(given: dict[str, Any]) -> None:
        addresses = getaddrinfo(given["hostname"], given["port"], 0, SOCK_STREAM)
        deadline = monotonic() + STORE_WITHIN
        while given["rank"] > 0 and monotonic() < deadline:
            door = socket(addresses[0][0])
            door.settimeout(STORE_WITHIN)
            refused = door.connect_ex(addresses[0][4])
            door.close()
            if not refused:
                return
            sleep(STORE_EVERY)

    def _torchelastic_use_agent_store() -> Any:
        quietly(knock, sys._getframe(1).f_locals)
        return plain()

    rendezvous._torchelastic_use_agent_store = _torchelastic_use_agent_store


class Interpreter:
    def __init__(self, probe: Probe, record: str) -> None:
        self.probe, self.record = probe, record
        self.made: list[imports.Import] = []
        self.variables: list[bytes] = []
        """Those that the present attempt has set."""
        self.known = set(sys.modules)
        self.versions: dict[str, object] = {}
        """Of the libraries' files, and of the folders that they are installed in."""
        self.first, self.called = first_on_path(), new_lock()
        self.path = self.first + sys.path
        self.own = [folder for folder in self.path if not imports.is_library("", folder + "/")]
        self.cold: str | None = None
        self.called.acquire()

    def answer(self, question: str) -> dict[str, Any]:
        if question == "go":
            self.called.release()
            return {}
        if self.cold:
            return {"cold": self.cold}
        for path, version in list(self.versions.items()):
            if version_of(path) != version:
                return {"cold": f"since {path} has changed"}
        folders = filter(os.path.isdir, map(os.path.abspath, self.own))
        own = {entry.partition(".")[0] for folder in folders for entry in os.listdir(folder)}
        for name in own & self.known:
            if other := found_elsewhere(name, self.path):
                return {"cold": f"since {name} is now {other}"}
        return {}

    def make_import(self, name: str, place: str, direct: bool) -> None:
        top = name.partition(".")[0]
        spec = None if top in sys.modules else PathFinder.find_spec(top)
        if spec and spec.origin and not imports.is_library(top, spec.origin):
            raise Cold(f"the script changes sys.path before it imports {name}")
        handlers = imports.root_handlers()
        try:
            __import__(name)
        except BaseException as error:
            raise Cold(f"{name} cannot be imported ahead of the script: {error!r}") from None
        if imports.place_of(name) != place:
            raise Cold(f"the script changes sys.path before it imports {name}")
        if not direct and imports.root_handlers() != handlers:
            raise Cold(f"importing {name} sets up logging, which the script may do first")
        check_torch(name)
        self.made.append(imports.Import(name, direct))
        for new in sys.modules.keys() - self.known:
            self.known.add(new)
            if path := imports.place_of(new):
                self.versions[path] = version_of(path)

    def catch_up(self) -> None:
        """Makes the imports that the record has gained, but stops as soon as it is called."""
        with open(self.record, "rb") as file:
            script, ahead, self.variables = marshal.load(file)
        made, given = {each.name for each in self.made}, sys.argv[0]
        sys.argv[0] = script if given == "-m" else given
        for name, place, direct in ahead:
            if name not in made and self.called.locked():
                self.make_import(name, place, direct)
        sys.argv[0] = given

    def wait(self) -> None:
        sys.path[:0] = self.first
        read = version_of(self.record)
        self.catch_up()
        for folder in self.path:
            if imports.is_installed(folder + "/"):
                self.versions[folder] = version_of(folder)
        self.probe.send({"news": {"ready": True}})
        while not self.called.acquire(timeout=READ_EVERY):
            if read != (read := version_of(self.record)):
                self.catch_up()
        for entry in self.first:
            quietly(sys.path.remove, entry)
        for folder in self.own:
            sys.path_importer_cache.pop(folder, None)


def start_cold(probe: Probe, reason: str) -> None:
    probe.send({"news": {"cold": f"since {reason}"}})
    os.chdir(imports.ENVIRONMENT[b"PWD"])
    environment = imports.ENVIRONMENT | {b"COORD_WARM": IN_A_WORKER.encode()}
    os.execve(sys.executable, imports.COMMAND, environment)


def guard(probe: Probe, recorder: imports.Recorder, package: str) -> None:
    """The script may have been edited, or act otherwise in this attempt. So when it comes to its
    own import of the package, nothing must have changed. Python asks the spec of a module that is
    there whether it is `_initializing`, and gives no other sign of such an import."""
    specs = [
        spec
        for name in list(sys.modules)
        if name.partition(".")[0] == package
        and type(spec := imports.attributes_of(name).get("__spec__")) is ModuleSpec
    ]

    def on_import(_: object) -> bool:
        by = imports.importer(sys._getframe().f_back)
        if by and not imports.runs_library(by):
            for spec in specs:
                spec.__class__ = ModuleSpec
            change = recorder.change() or found_elsewhere(package, sys.path) and "changes sys.path"
            if change and os.getpid() == pid:
                start_cold(probe, f"the script now {change} before it imports {package}")
        return False

    pid = os.getpid()
    members = {"_initializing": property(on_import, lambda *_: None)}
    guarded = type("ModuleSpec", (ModuleSpec,), members)
    for spec in specs:
        spec.__class__ = guarded


def wait(probe: Probe, launch: str) -> Interpreter:
    interpreter = Interpreter(probe, imports.record_of(launch))
    probe.answer_warm = interpreter.answer
    try:
        if site.ENABLE_USER_SITE:
            site.execusercustomize()
        interpreter.wait()
    except BaseException as error:
        reason = str(error) if isinstance(error, Cold) else f"it could not wait: {error!r}"
        interpreter.cold = f"since {reason}"
        probe.send({"news": {"cold": interpreter.cold}})
        interpreter.called.acquire()  # the coordinator kills it, unless it has just called it
        start_cold(probe, reason)
    return interpreter


def start(probe: Probe | None) -> None:
    """Returns when the command is to run."""
    launch, os.environ["COORD_WARM"] = os.environ["COORD_WARM"], IN_A_WORKER
    if os.getpgrp() != os.getpid() or probe and probe.answer_warm:
        return  # it is not a worker's first process, or an outer run's probe is on the path too
    if not probe:
        raise Cold("it has no connection to its agent")
    waited = None if launch == IN_A_WORKER else wait(probe, launch)
    made = waited.made if waited else []
    recorder = imports.Recorder(LAUNCH, list(made), waited.variables if waited and made else None)
    probe.answer_warm = lambda _: recorder.save()
    for each in made:
        if (
            each.direct
            and "." not in each.name
            and imports.is_installed(imports.place_of(each.name))
        ):
            quietly(guard, probe, recorder, each.name)
    if made:
        quietly(await_store, sys.modules.get("torch.distributed.rendezvous"))
