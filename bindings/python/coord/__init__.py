"""Coordination for the processes of a distributed experiment.

    import coord

    me = coord.self()
    coord.barrier("start").wait(timeout=5)
    coord.gossip("model").mix(model.state_dict())

The functions here use the client of the worker that coord has launched, or else the one from
`connect`. Every call that asks the run takes `timeout`, and `wait=False` for a future.
"""

from time import monotonic as now

from . import _core, gpu
from ._actors import Actor, release, remote
from ._client import Client, connect
from ._core import Tensor
from ._errors import (
    Cancelled,
    Closed,
    Deadlock,
    Denied,
    Error,
    Exists,
    Invalid,
    Io,
    Limit,
    Mismatch,
    NotFound,
    PeerLost,
    Remote,
    Stopped,
    Timeout,
)
from ._future import Future
from ._managed import Managed
from ._objects import Barrier, Buffer, Counters, Flags, Gossip, Object, Queue, Store, Team, Watch
from ._params import Params
from ._run import Run
from ._tensors import tensor
from ._values import Record
from ._worker import Worker

__version__ = version = _core.version

_default = Client()

barrier = _default.barrier
flags = _default.flags
counters = _default.counters
buffer = _default.buffer
queue = _default.queue
gossip = _default.gossip
team = _default.team
params = _default.params
store = _default.store
run = _default.run

handle = _default.handle
serve = _default.serve
call = _default.call
call_all = _default.call_all

spawn = _default.spawn
stage = _default.stage
future = _default.future
wait = _default.wait
sleep = _default.sleep

self = _default.self
metric = _default.metric
progress = _default.progress
result = _default.result
ready = _default.ready
stopping = _default.stopping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import elastic as elastic
    from . import testing as testing
else:

    def __getattr__(name):
        if name in ("elastic", "testing"):
            return getattr(__import__(f"coord.{name}"), name)
        raise AttributeError(f"module 'coord' has no attribute '{name}'")


del TYPE_CHECKING

# fmt: off
__all__ = [
    "barrier", "buffer", "call", "call_all", "connect", "counters", "flags", "future",
    "gossip", "gpu", "handle", "metric", "now", "progress", "queue", "ready", "result", "run",
    "self", "serve", "sleep", "spawn", "stage", "stopping", "store", "team", "tensor", "version",
    "wait",
    "Barrier", "Buffer", "Client", "Counters", "Flags", "Future", "Gossip", "Managed", "Object",
    "Queue", "Record", "Run", "Store", "Team", "Tensor", "Watch", "Worker", "Params", "params",
    "Actor", "release", "remote",
    "Cancelled", "Closed", "Deadlock", "Denied", "Error", "Exists", "Invalid", "Io", "Limit",
    "Mismatch", "NotFound", "PeerLost", "Remote", "Stopped", "Timeout",
]
# fmt: on
