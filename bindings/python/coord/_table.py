"""The engine's table of operations, as methods.

A class declares a method's signature and docstring, and `operation` gives it its body.
"""

from __future__ import annotations

from . import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, overload

    from ._future import Future

    P = ParamSpec("P")
    R = TypeVar("R")
    Finish = Callable[[Any, "Entry", Any], Any]

    class Call(Protocol[P, R]):
        """A call as it is declared, or with `wait=False` the same as a future."""

        @overload
        def __call__(self, *args: P.args, **options: P.kwargs) -> R: ...
        @overload
        def __call__(self, *args: Any, wait: Literal[False], **options: Any) -> Future[R]: ...


class Entry:
    def __init__(self, index: int, row: tuple[str, str, bool, Any]) -> None:
        self.index = index
        self.kind, self.verb, self.method, params = row
        self.params: dict[str, str] = dict(params)


TABLE = {f"{row[0]}.{row[1]}": Entry(index, row) for index, row in enumerate(_core.operations())}


def _method(entry: Entry, finish: Finish | None = None) -> Callable[..., Any]:
    """`finish(session, entry, results)` converts the results for the caller."""
    index = entry.index

    def on_object(self: Any, /, *args: Any, **options: Any) -> Any:
        if self._session.forked:
            self._reopen()
        return self._session.perform(index, self._handle, args, options)

    def on_session(self: Any, /, *args: Any, **options: Any) -> Any:
        return self._session.perform(index, None, args, options)

    def finished(self: Any, /, *args: Any, **options: Any) -> Any:
        assert finish
        session, given = self._session, (args, options)
        return session.perform(
            index, None, args, options, lambda results: finish(session, entry, (given, results))
        )

    return on_object if entry.method else finished if finish else on_session


def wraps(declared: Any, made: Any) -> Any:
    """Does what `functools.wraps` does, since `functools` is slow to import."""
    for attribute in "__name__", "__qualname__", "__doc__", "__annotations__":
        setattr(made, attribute, getattr(declared, attribute))
    made.__wrapped__ = declared
    return made


def operation(
    name: str, finish: Finish | None = None
) -> Callable[[Callable[Concatenate[Any, P], R]], Call[P, R]]:
    """Makes the declared method perform the table's operation `name`."""

    def define(declared: Any) -> Any:
        made = _method(TABLE[name], finish)
        vars(made).update(entry=TABLE[name])
        return wraps(declared, made)

    return define
