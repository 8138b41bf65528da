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
from ._run import Run, Worker
from ._tensors import tensor
from ._values import Record

__version__ = version = _core.version

_ambient = Client()

barrier = _ambient.barrier
flags = _ambient.flags
counters = _ambient.counters
buffer = _ambient.buffer
queue = _ambient.queue
gossip = _ambient.gossip
team = _ambient.team
params = _ambient.params
store = _ambient.store
run = _ambient.run

handle = _ambient.handle
serve = _ambient.serve
call = _ambient.call
call_all = _ambient.call_all

spawn = _ambient.spawn
stage = _ambient.stage
future = _ambient.future
wait = _ambient.wait
sleep = _ambient.sleep

self = _ambient.self
metric = _ambient.metric
result = _ambient.result
ready = _ambient.ready
stopping = _ambient.stopping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import testing as testing
else:

    def __getattr__(name):
        if name == "testing":
            return __import__("coord.testing").testing
        raise AttributeError(f"module 'coord' has no attribute '{name}'")


del TYPE_CHECKING

# fmt: off
__all__ = [
    "barrier", "buffer", "call", "call_all", "connect", "counters", "flags", "future",
    "gossip", "gpu", "handle", "metric", "now", "queue", "ready", "result", "run", "self",
    "serve", "sleep", "spawn", "stage", "stopping", "store", "team", "tensor", "version", "wait",
    "Barrier", "Buffer", "Client", "Counters", "Flags", "Future", "Gossip", "Managed", "Object",
    "Queue", "Record", "Run", "Store", "Team", "Tensor", "Watch", "Worker", "Params", "params",
    "Actor", "release", "remote",
    "Cancelled", "Closed", "Deadlock", "Denied", "Error", "Exists", "Invalid", "Io", "Limit",
    "Mismatch", "NotFound", "PeerLost", "Remote", "Stopped", "Timeout",
]
# fmt: on
