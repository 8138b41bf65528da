"""The hooks that the C module calls, for errors, GPU memory, and values of types that are not built
in."""

from __future__ import annotations

import sys

from . import _core, _errors, _tensors
from ._cuda import allocate, claim, device_name, make_room
from ._errors import Error, Invalid
from ._tensors import as_tensor, check_apart, deliver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from ._tensors import Copies

    Converted = tuple[Any, Callable[[], object] | None]

__all__ = [
    "allocate",
    "as_tensor",
    "check_apart",
    "claim",
    "convert",
    "convert_once",
    "deliver",
    "device_name",
    "error",
    "locate",
    "make_room",
    "refuse_option",
]

SHOWN_STEPS = 8
SCALARS = {"b": bool, "i": int, "u": int, "f": float}  # by NumPy's letter for the kind


class Record(dict[str, "Any"]):
    """A map whose items are also attributes: `reply.ok` is `reply["ok"]`."""

    __module__ = "coord"

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no '{name}'; {_errors.hint(name, self)}") from None


def replies(answers: list[dict[str, Any]]) -> list[Record]:
    return [
        Record(
            each,
            value=each.get("value"),
            error=each.get("error") and _errors.from_fields(each["error"]),
        )
        for each in answers
    ]


def error(code: str, message: str, details: dict[str, Any] | None) -> BaseException:
    if code == "stopped" and details and details.get("completed"):
        return SystemExit(0)  # it is a latecomer to an elastic team
    return _errors.from_fields((details or {}) | {"code": code, "message": message})


def refuse_option(index: int, word: str) -> NoReturn:
    kind, verb, _, params = _core.operations()[index]
    names = [name + "_" if name == "from" else name for name, _ in params]
    title = kind if verb == "open" else verb
    hint = _errors.hint("wait" if "async" in word else word, [*names, "timeout", "wait"])
    raise Invalid(f"{title} has no option '{word}'; {hint}")


def convert(thing: Any, copies: Copies | None) -> Converted:
    """Returns what is sent in place of `thing`, and a function to call after that has been written
    to.

    `copies` is given only if `thing` is a destination.
    """
    if isinstance(thing, dict):
        return dict(thing.items()), None
    if isinstance(thing, bytearray) or isinstance(thing, memoryview) and thing.format == "B":
        return bytes(thing), None
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(thing, numpy.generic) and thing.dtype.kind in SCALARS:
        number = SCALARS[thing.dtype.kind](thing)
        if thing.itemsize > 8 and number != thing and not numpy.isnan(thing):
            raise Invalid(f"a {_tensors.type_name(thing)} that no float equals cannot be sent")
        return number, None
    if borrowed := _tensors.borrow(thing, copies):
        return borrowed
    from collections.abc import Mapping

    if isinstance(thing, Mapping):
        return dict(thing), None
    if isinstance(thing, Error):
        return vars(thing) | {"code": thing.code}, None
    raise Invalid(
        f"an object of type {_tensors.type_name(thing)} cannot be sent: a value is None, a bool, "
        "an int, a float, a str, bytes, a tensor, or a list or dict of those"
    )


def convert_once(thing: Any, known: dict[int, tuple[Any, Converted]]) -> Converted:
    if id(thing) not in known:
        known[id(thing)] = thing, convert(thing, None)
    return known[id(thing)][1]


def locate(problem: BaseException, name: str, path: list[object] | None) -> None:
    """Adds to the error's message where in the argument `name` the problem lies."""
    if path and isinstance(problem, Error):
        steps = "".join(f"[{step!r:.80}]" for step in path[::-1][:SHOWN_STEPS])
        problem.message += f" (at {name}{steps}{'...' if len(path) > SHOWN_STEPS else ''})"
        problem.args = (problem.message,)


_core.set_hooks(sys.modules[__name__])
