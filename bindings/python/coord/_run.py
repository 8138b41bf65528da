"""`Run`, which controls the run by calls to the coordinator."""

from __future__ import annotations

from ._errors import Closed, Invalid, Stopped, check_callable
from ._objects import Watch
from ._process import SessionRef, process
from ._table import TABLE, wraps
from ._values import Record, replies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, Concatenate, ParamSpec, TypeVar

    from ._objects import Seconds, Selector
    from ._table import Call

    P = ParamSpec("P")
    R = TypeVar("R")

# The fields of a worker that the coordinator omits when they are nil.
UNSET: dict[str, Any] = dict.fromkeys(["result", "exit_code", "signal", "host", "address", "pid"])


def _or_future(declared: Callable[Concatenate[Run, P], R]) -> Call[P, R]:
    """Adds the option `wait=False` to a method of the run."""

    def made(run: Run, /, *args: Any, wait: bool = True, **options: Any) -> Any:
        return declared(run if wait is True else Run(run._client, wait), *args, **options)

    call: Call[P, R] = wraps(declared, made)
    return call


class Run:
    """Controls the run, as `main` does in Lua. Groups that a guest starts end with the guest."""

    __module__ = "coord"

    def __init__(self, client: SessionRef, wait: bool = True) -> None:
        self._client, self._wait = client, wait

    def _ask(self, service: str, args: Any, finish: Callable[[Any], R]) -> R:
        """Calls the coordinator, and returns the answer or its future. A stop does not end the
        wait."""
        call, options = ("main", f"coord.{service}", args), {"wait": self._wait}
        index = TABLE["rpc.call"].index
        answer: R = self._client._session.perform(index, None, call, options, finish, True)
        return answer

    def _call_method(self, finish: Callable[[Any], R], method: str, *args: Any) -> R:
        return self._ask("run", {"method": method, "args": args}, finish)

    @_or_future
    def workers(self, selector: Selector = "*") -> list[Record]:
        """The selected workers, each with its current `name`, `state`, `attempt`, `host`, `pid` and
        so on."""
        return self._call_method(_views, "workers", selector)

    @_or_future
    def hosts(self) -> list[Record]:
        """The hosts, each with its current `name`, `address`, `free_cpus`, `free_gpus`, `labels`
        and so on."""
        return self._call_method(lambda hosts: [Record(each) for each in hosts], "hosts")

    @_or_future
    def wait(
        self, selector: Selector = "*", *, ready: bool = False, timeout: Seconds = None
    ) -> list[Record]:
        """Waits until they have ended, or are `ready`, and returns them with their `result`."""
        return self._call_method(_views, "wait", selector, {"ready": ready, "timeout": timeout})

    @_or_future
    def start(self, /, name: str, **fields: Any) -> None:
        """Starts a new group. `like="group"` takes the fields of a declared one."""
        return self._call_method(_nothing, "start", name, fields)

    @_or_future
    def scale(self, group: str, count: int) -> None:
        """Adds ranks, or stops the highest."""
        return self._call_method(_nothing, "scale", group, count)

    @_or_future
    def stop(self, selector: Selector, *, timeout: Seconds = None) -> None:
        """Stops workers, and waits for their end."""
        return self._call_method(_nothing, "stop", selector, {"timeout": timeout})

    @_or_future
    def restart(
        self, selector: Selector, *, reason: str | None = None, timeout: Seconds = None
    ) -> list[str]:
        """Stops workers with notice, and starts them again. Returns their names once the old
        attempts have ended."""
        return self._call_method(list, "restart", selector, {"reason": reason, "timeout": timeout})

    @_or_future
    def drain(self, host: str, *, timeout: Seconds = None) -> list[str]:
        """Closes a host to workers, and restarts those that it has, as `restart` does."""
        return self._call_method(list, "drain", host, {"timeout": timeout})

    @_or_future
    def undrain(self, host: str) -> None:
        """Opens a drained host again."""
        return self._call_method(_nothing, "undrain", host)

    @_or_future
    def remove(self, group: str) -> None:
        """Stops a group, and frees its name."""
        return self._call_method(_nothing, "remove", group)

    @_or_future
    def spares(self, group: str) -> list[Record]:
        """The group's spares, each with its `name`, `host`, `pid` and whether it is `ready`."""
        return self._call_method(
            lambda spares: [Record({"pid": None} | each) for each in spares], "spares", group
        )

    @_or_future
    def signal(self, selector: Selector, name: str | int) -> None:
        """Sends their processes a signal, such as "USR1"."""
        return self._call_method(_nothing, "signal", selector, name)

    @_or_future
    def finish(self, result: Any = None) -> None:
        """Ends the run as completed."""
        return self._call_method(_nothing, "finish", result)

    @_or_future
    def interrupt(self) -> None:
        """Stops the run as SIGTERM does. It does not wait for the end."""
        return self._ask("stop", None, _nothing)

    @_or_future
    def control(
        self,
        selector: Selector,
        command: str,
        args: Any = None,
        *,
        each: Mapping[str, Any] | None = None,
        timeout: Seconds = None,
    ) -> list[Record]:
        """Sends managed workers a command, and returns their replies as `call_all` does."""
        options = {"each": each, "timeout": timeout}
        return self._call_method(replies, "control", selector, command, args, options)

    @_or_future
    def policy(self, /, group: str, **policies: object) -> None:
        """Replaces policies of the group. A function is given by the name of a built-in one."""
        return self._call_method(_nothing, "policy", group, policies)

    @_or_future
    def load(self, name: str, source: str) -> Any:
        """Runs the `function(run)` that the Lua `source` returns, as `coord load` does, and returns
        its value. `name` stands for its file in messages."""
        if not isinstance(name, str) or not isinstance(source, str):
            raise Invalid("run.load takes a name and Lua source, as strings")
        return self._ask("load", {"path": name, "source": source}, lambda value: value)

    @_or_future
    def on(self, event: str, callback: Callable[[Any], object]) -> Watch:
        """Calls `callback(what)` for each later event: "worker", "host", "metric", "stall",
        "straggler" or "signal". It runs as a handler does, while this client waits in coord."""
        check_callable(callback, "a callback")
        watch = Watch()

        def on_event(what: Any, caller: str) -> None:
            absent = {"worker": UNSET, "metric": {"step": None}}.get(event, {})
            try:
                if not watch._cancelled:
                    callback(Record(absent | what) if isinstance(what, dict) else what)
            except (Stopped, Closed):
                raise
            except Exception as problem:  # the run does not look at the reply
                process.fail(problem)

        method = f"coord.event.{id(on_event)}"
        self._client._session.handlers.add(method, on_event)
        return self._call_method(lambda _: watch, "on", event, method)


def _nothing(_: object) -> None:
    pass


def _views(workers: list[dict[str, Any]]) -> list[Record]:
    return [Record(UNSET | worker) for worker in workers]
