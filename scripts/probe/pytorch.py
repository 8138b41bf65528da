"""What a rank of `torch.distributed` is doing. Its collectives are read from PyTorch's flight
recorder, so nothing is added to the path that they take.

Most of what this uses is private to PyTorch. Whatever is missing is left out of the answers.
Times are those of the monotonic clock, which the agent shares.
"""

from __future__ import annotations

import atexit
import os
import pickle
import sys
from time import monotonic, time

from . import Thread, new_lock, quietly, stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from . import Probe

    Record = dict[str, Any]

# Progress is looked for this often, in seconds.
TICK = 0.5
RECORDERS = ("_dump_fr_trace", "_dump_nccl_trace")
# The calls that wait for other ranks, and may leave nothing in the flight recorder.
UNRECORDED = {"init_process_group", "new_group", "monitored_barrier", "send", "recv"}
IN_A_PIPELINE = "_wait_batch_p2p"


def address_of(init_method: str | None) -> str:
    """Where the ranks of a world meet. It is the same text for all of them."""
    if init_method and not init_method.startswith("env:"):
        return init_method.partition("?")[0]
    return f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"


def sequence_number(group: Any) -> int | None:
    try:
        return int(group._get_sequence_number_for_group())
    except Exception:
        return None


def time_of(entry: Record) -> float:
    return float(entry["time_created_ns"] / 1e9 - time() + monotonic())


def describe_entry(entry: Record) -> Record:
    return {
        "number": entry["collective_seq_id"],
        "name": entry["profiling_name"],
        "sizes": entry["input_sizes"][:1],
        "dtypes": entry["input_dtypes"][:1],
        "tensors": len(entry["input_sizes"]),
        "at": time_of(entry),
    }


class Rank:
    def __init__(self, probe: Probe, c10d: Any) -> None:
        self.probe, self.c10d = probe, c10d
        native = sys.modules["torch._C._distributed_c10d"]
        self.recorders = [getattr(native, name) for name in RECORDERS if hasattr(native, name)]
        self.state: Record = {}
        """What the agent is told whenever it changes."""
        self.began = 0
        """When the present world began, as the flight recorder counts time."""
        self.counters: list[Any] = []
        self.marks: list[int | None] = []
        self.call: Record | None = None
        """The unrecorded call that the main thread is in."""
        self.cached: tuple[list[Any], list[Record]] | None = None
        self.looking, self.going_on = new_lock(), new_lock()
        self.going_on.acquire()
        probe.describe_torch = self.describe
        self.thread = Thread(self.keep_watch)

    def tell(self, **changes: Any) -> None:
        self.state = {**self.state, **changes}
        if "rank" in self.state:  # a forked child may destroy the world of its parent
            self.probe.send({"torch": self.state})

    def on_default_group(self, group: Any, init_method: str | None) -> None:
        """The program has made its world, or is destroying it."""
        if group is None:
            self.on_exception(sys.exc_info()[1], uncaught=False)
            self.tell(left=monotonic())
            return
        self.began, self.cached = int(time() * 1e9), None
        address = address_of(init_method)
        self.tell(address=address, rank=group.rank(), size=group.size(), left=None, raised=None)

    def on_exception(self, error: object, uncaught: bool = True) -> None:
        """The first exception counts, and later ones only say that the rank is failing."""
        first = self.state.get("raised") or {}
        raised = not first.get("uncaught") and stacks.of_exception(error)
        if raised:
            self.tell(raised={**raised, "at": monotonic(), **first, "uncaught": uncaught})

    def on_exit(self) -> None:
        self.going_on.release()
        self.thread.join()
        if self.state:
            self.on_exception(stacks.uncaught())
            self.tell(left=self.state.get("left") or monotonic())

    def keep_watch(self) -> None:
        while not self.going_on.acquire(timeout=TICK):
            quietly(self.look)

    def read(self, entries: bool) -> list[Record]:
        """Asked for the entries' frames, PyTorch would import its compiler on this thread."""
        return [pickle.loads(dump(entries, False, False)) for dump in self.recorders]

    def look(self) -> None:
        """Notes progress, and the beginning of an unrecorded call."""
        with self.looking:
            if "rank" in self.state:
                self.on_exception(stacks.uncaught())
                quietly(self.count)
            self.call = self.unrecorded_call()
            if self.call and "rank" not in self.state:
                self.tell(**self.call["world"])

    def count(self) -> None:
        self.counters = [
            (int(group["last_enqueued_collective"]), int(group["last_completed_collective"]))
            for dump in self.read(entries=False)
            for group in dump.get("pg_status", {}).values()
        ]
        completed = sum([max(count, 0) for _, count in self.counters])
        # Of gloo's `send` and `recv`, only the numbers of the groups show anything. So it is
        # with no flight recorder, where a second call shows that the first has completed.
        numbers = [sequence_number(group) for group in list(self.c10d._world.pg_names)]
        begun = completed if self.counters else any([number and number > 1 for number in numbers])
        marks = [completed, *numbers]
        if begun and marks != self.marks:
            self.marks, self.call = marks, None
            self.tell(progressed=monotonic())

    def unrecorded_call(self) -> Record | None:
        for frame in stacks.walk(stacks.by_thread("_current_frames").get(self.probe.main)):
            name = frame.f_code.co_name
            if name in UNRECORDED and frame.f_globals is vars(self.c10d) or name == IN_A_PIPELINE:
                call = self.describe_call(frame)
                same = self.call and {**self.call, "at": None} == call
                return self.call if same else {**call, "at": monotonic()}
        return None

    def describe_call(self, frame: FrameType) -> Record:
        name, given = frame.f_code.co_name, dict(frame.f_locals)
        call: Record = {"name": name, "at": None}
        if name == "init_process_group":
            rank, size = given["rank"], given["world_size"]
            call["world"] = {
                "address": address_of(given["init_method"]),
                "rank": rank if rank >= 0 else int(os.environ["RANK"]),
                "size": size if size >= 0 else int(os.environ["WORLD_SIZE"]),
            }
            return call
        world = self.c10d._world
        group = given.get("group") or world.default_pg
        ranks = [int(rank) for rank in given.get("ranks") or world.pg_group_ranks[group]]
        if name in ("send", "recv"):
            side = "dst" if name == "send" else "src"
            peer, in_group = given[side], given.get("group_" + side)
            peer = peer if in_group is None else ranks[in_group]
            call["peer"] = None if peer is None else int(peer)
            ranks = ranks if peer is None else [int(peer)]
        if name in ("send", "recv", IN_A_PIPELINE):
            call["count"] = sequence_number(group)
        return {**call, "ranks": ranks}

    def entries_by_group(self) -> list[tuple[Record, list[Record]]]:
        world = self.c10d._world
        entries: dict[tuple[str, str], list[Record]] = {}
        for dump in self.read(entries=True):
            for entry in dump.get("entries", ()):
                if entry["time_created_ns"] >= self.began:
                    backend = entry["profiling_name"].partition(":")[0]
                    entries.setdefault((entry["process_group"][0], backend), []).append(entry)
        groups = {name: group for group, name in list(world.pg_names.items())}
        return [
            (self.describe_group(groups[name], name, backend), own)
            for (name, backend), own in entries.items()
            if name in groups
        ]

    def describe_group(self, group: Any, name: str, backend: str) -> Record:
        world = self.c10d._world
        ranks = [int(rank) for rank in world.pg_group_ranks[group]]
        return {
            "key": f"{name} {backend}",
            "title": None if group is world.default_pg else getattr(group, "group_desc", ""),
            "ranks": None if ranks == list(range(self.state["size"])) else ranks,
        }

    def collectives(self) -> list[Record]:
        """For each process group, its last collective and the oldest that has not completed."""
        counters = self.counters
        if self.cached and counters and self.cached[0] == counters:
            return self.cached[1]
        groups = []
        for group, entries in self.entries_by_group():
            group["last"] = max([each["collective_seq_id"] for each in entries])
            for field, is_p2p in (("pending", False), ("transfer", True)):
                open_ = [at for at in entries if not at["retired"] and at["is_p2p"] == is_p2p]
                group[field] = describe_entry(open_[0]) if open_ else None
            groups.append(group)
        self.cached = counters, groups
        return groups

    def arrivals(self, most: int) -> list[Record]:
        """When this rank came to each of its last collectives, in microseconds after `at`."""
        groups = []
        for group, entries in self.entries_by_group():
            own = [each for each in entries if not each["is_p2p"]][-most:]
            if own:
                first = own[0]["time_created_ns"]
                group["numbers"] = [each["collective_seq_id"] for each in own]
                group["times"] = [(each["time_created_ns"] - first) // 1000 for each in own]
                groups.append({**group, "at": time_of(own[0])})
        return groups

    def describe(self, question: list[str]) -> Record | None:
        """`collectives` asks for those; `idle` too, unless some have just completed; and
        `arrivals N` for the times of the last N."""
        quietly(self.look)
        answer = {**self.state, "call": self.call}
        if "rank" not in answer:
            return None
        is_idle = monotonic() - answer.get("progressed", 0) > 2 * TICK
        try:
            if question[0] == "collectives" or question[0] == "idle" and is_idle:
                answer["groups"] = self.collectives() if self.recorders else None
            elif question[0] == "arrivals":
                answer["arrivals"] = self.arrivals(int(question[1]))
        except Exception:
            pass
        return answer


def watch(c10d: Any) -> None:
    """Follows each world that this process makes. A forked child has none of its parent's."""
    package: Any = sys.modules[__name__.partition(".")[0]]
    update_default_pg = c10d._update_default_pg
    ranks: dict[Probe, Rank] = {}

    def own() -> Rank:
        if package.probe not in ranks:
            ranks[package.probe] = Rank(package.probe, c10d)
        return ranks[package.probe]

    def on_exit() -> None:
        if package.probe in ranks:
            own().on_exit()

    def watch_exceptions() -> None:
        previous = sys.excepthook

        def excepthook(kind: Any, error: Any, frames: Any) -> None:
            if package.probe in ranks and error is stacks.uncaught():
                quietly(own().on_exception, error)
            previous(kind, error, frames)

        sys.excepthook = excepthook

    def _update_default_pg(group: Any) -> None:
        update_default_pg(group)
        init_method = sys._getframe(1).f_locals.get("init_method")
        quietly(lambda: own().on_default_group(group, init_method))
        if group is not None:
            watch_exceptions()

    c10d._update_default_pg = _update_default_pg
    atexit.register(quietly, on_exit)
    own()
