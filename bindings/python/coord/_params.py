# mypy: disable-error-code="empty-body"
"""Parameter tables, and the loop that applies an update written as a Python function."""

from __future__ import annotations

from . import _errors
from ._errors import Closed, Invalid, Stopped
from ._objects import Object
from ._process import process
from ._table import TABLE, operation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._future import Future
    from ._objects import Seconds


class Params(Object, kind="params"):
    """Rows of numbers under 64-bit keys, spread over servers. `keys` is an array of uint64, and
    values are flat. A ragged table also takes and returns `lengths`, an array of int64."""

    @operation("params.push")
    def push(
        self,
        keys: Any,
        values: Any,
        *,
        lengths: Any = None,
        priority: int = 0,
        timeout: Seconds = None,
    ) -> None:
        """Updates the keys, and returns once every server has applied its share."""

    @operation("params.pull")
    def pull(
        self, keys: Any, *, priority: int = 0, into: Any = None, timeout: Seconds = None
    ) -> Any:
        """Returns the keys' values, once the slowest clock is within the table's staleness."""

    @operation("params.pushpull")
    def pushpull(
        self,
        keys: Any,
        values: Any,
        *,
        lengths: Any = None,
        priority: int = 0,
        into: Any = None,
        timeout: Seconds = None,
    ) -> Any:
        """A push and then a pull of the same keys, in one round trip."""

    @operation("params.clock")
    def clock(self, *, timeout: Seconds = None) -> int:
        """Advances the caller's clock once its earlier pushes are applied, and returns it."""

    @operation("params.leave")
    def leave(self, *, timeout: Seconds = None) -> None:
        """Takes the caller's clock out of the table, so that no pull waits for it."""

    @operation("params.save")
    def save(self, path: str, *, timeout: Seconds = None) -> int:
        """Writes a snapshot, whole or not at all, and returns the number of keys."""

    @operation("params.load")
    def load(self, path: str, *, timeout: Seconds = None) -> int:
        """Loads a snapshot into the table. A server that is not serving yet loads only its part."""

    def serve(
        self,
        *,
        update: str | Callable[..., Any] = "add",
        fresh: bool = False,
        timeout: Seconds = None,
        wait: bool = True,
        **settings: float,
    ) -> Future[None] | None:
        """Answers pushes and pulls until the worker is stopped, or the table is destroyed.

        `update` is "add", "assign", "sgd" or "adam", whose `settings` are `lr`, `beta1`, `beta2`
        and `eps`; or `function(keys, stored, pushed)`, which changes `stored` or returns the new
        values. For a ragged table the function is also given `lengths`.

        A replacement that has loaded nothing refuses requests, unless it is to start `fresh`.
        """
        if update == "function":
            raise Invalid("give `update` the function itself, not the word")
        if self._session.forked:
            self._reopen()
        options = {"update": "function" if callable(update) else update, "timeout": timeout}
        serving: Future[None] = self._session.perform(
            TABLE["params.serve"].index,
            self._handle,
            (),
            options | settings | {"fresh": fresh, "wait": False},
        )
        if not wait:
            if callable(update):
                process.spawn(self._session, "update", lambda: self._run_updates(update), True)
            return serving
        try:
            if callable(update):
                self._run_updates(update)
            return serving.wait()
        except Stopped:  # the stop has also ended `serving`
            return None
        finally:
            serving.cancel()

    def _run_updates(self, update: Callable[..., Any]) -> None:
        """Whatever the function raises goes to the worker that pushed, and the server goes on."""
        while True:
            try:
                batch = self._session.perform(
                    TABLE["params.next_batch"].index, self._handle, (), {}
                )
            except Closed:
                return
            arrays = [
                batch[name] for name in ("keys", "stored", "pushed", "lengths") if name in batch
            ]
            try:
                updated = update(*arrays)
                self._finish(batch["stored"] if updated is None else updated)
            except BaseException as problem:
                fault = _errors.fault(problem)
                self._finish(None, fault["message"], fault["traceback"])
                if not isinstance(problem, Exception):
                    raise

    def _finish(self, *outcome: Any) -> None:
        index = TABLE["params.finish_batch"].index
        try:
            self._session.perform(index, self._handle, outcome, {}, steady=True)
        except Closed:
            return  # the table was destroyed meanwhile
