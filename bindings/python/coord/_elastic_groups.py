"""PyTorch's process groups for an elastic team: one for each of the team's epochs.

A group is made, used and closed on threads of its own, while the caller waits in coord. So the
caller goes on as soon as the step fails, wherever gloo or NCCL is blocked. Those threads write only
to copies of the gradients, which are dropped with them.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ._client import Client
from ._errors import Cancelled, Error, Io, Timeout

# Every member has arrived before a group is made, so this bounds only the connections' set-up. A
# thread that waits in gloo for a dead member to connect cannot be freed, and lasts 5 times as long.
CONNECT_SECONDS = 3
# Errors with no success between them. A death or a reset causes one, and a wrong network all.
MOST_ERRORS = 10
EXIT_SECONDS = 1


class ProcessGroups:
    def __init__(self, team: Any, backend: str, step_timeout: float) -> None:
        self.team, self.backend, self.client = team, backend, Client(team._session)
        # It is longer than `step_timeout`, so that coord drops a silent member first.
        self.timeout = timedelta(seconds=min(2 * step_timeout + 10, 1e7))
        self.group: _Group | None = None
        self.errors = 0

    def average(self, gradients: list[torch.Tensor]) -> bool:
        """Replaces each tensor with its mean over the team. Returns false if that failed."""
        kinds: dict[tuple[Any, Any], list[torch.Tensor]] = {}
        for gradient in gradients:
            kinds.setdefault((gradient.dtype, gradient.device), []).append(gradient)
        flats = [torch.cat([each.reshape(-1) for each in kind]) for kind in kinds.values()]
        for flat in flats:
            flat.div_(self.team.size)
            if flat.is_cuda:
                torch.cuda.current_stream(flat.device).synchronize()
        if not self.sum(flats):
            return False
        for flat, kind in zip(flats, kinds.values(), strict=True):
            pieces = flat.split([each.numel() for each in kind])
            for gradient, piece in zip(kind, pieces, strict=True):
                gradient.copy_(piece.view(gradient.shape))
        return True

    def sum(self, flats: list[torch.Tensor]) -> bool:
        if self.group and self.group.epoch != self.team.epoch:
            self.group.close()
            self.group = None
        self.group = group = self.group or _Group(self)
        done, failed = self.client.future(), self.team.attend(wait=False)
        group.jobs.put((flats, done))
        is_summed, error = False, None
        try:
            self.client.wait([done, failed], timeout=self.timeout.total_seconds())
            if done.ready():
                error = done.wait()
                is_summed = not error
        except Timeout:
            error = "it timed out, although every member was waiting in it"
        finally:
            failed.cancel()
            if not is_summed:
                group.close()
        self.errors = 0 if is_summed else self.errors + bool(error)
        if self.errors >= MOST_ERRORS:
            raise Io(f"{self.backend} has failed in {self.errors} steps in a row: {error}")
        return is_summed


class _Group:
    def __init__(self, owner: ProcessGroups) -> None:
        self.backend, self.timeout = owner.backend, owner.timeout
        self.epoch, self.rank, self.size = owner.team.epoch, owner.team.rank, owner.team.size
        self.store = _Store(owner.client, f"coord.elastic/{self.epoch}/")
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.native: Any = None
        self.closed, self.pid = threading.Event(), os.getpid()
        self.thread = threading.Thread(target=self.serve, name="coord.elastic", daemon=True)
        self.closer = threading.Thread(target=self.disconnect, name="coord.closer", daemon=True)
        self.thread.start()
        self.closer.start()  # now, since no thread can start while the interpreter exits
        atexit.register(self.at_exit)

    def serve(self) -> None:
        while job := self.jobs.get():
            flats, done = job
            try:
                self.sum(flats)
                done.resolve(None)
            except Exception as problem:
                done.resolve(f"{type(problem).__name__}: {problem}")
            del job, flats
        self.native = None
        self.store.clear()
        atexit.unregister(self.at_exit)

    def sum(self, flats: list[torch.Tensor]) -> None:
        options = dist.AllreduceOptions()
        options.timeout = self.timeout
        for flat in flats:
            stream = torch.cuda.Stream(flat.device) if flat.is_cuda else None
            if stream:
                torch.cuda.set_device(flat.device)
                torch.cuda.set_stream(stream)
            self.native = self.native or self.connect()
            if self.closed.is_set():
                raise Cancelled("the step has failed")
            self.native.allreduce([flat], options).wait()
            if stream:
                stream.synchronize()

    def connect(self) -> Any:
        if self.backend == "gloo":
            timeout = timedelta(seconds=CONNECT_SECONDS)
            return dist.ProcessGroupGloo(self.store, self.rank, self.size, timeout)
        # PyTorch's watchdog would otherwise end this process when a peer dies.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        options = dist.ProcessGroupNCCL.Options()
        options.config.blocking = 0  # so that `abort` can end the communicator's set-up too
        return dist.ProcessGroupNCCL(self.store, self.rank, self.size, options)

    def close(self) -> None:
        """The caller does not enter gloo, which can deadlock after a connection is reset."""
        if not self.closed.is_set():
            self.closed.set()
            self.store.given_up.resolve()
            if self.backend == "nccl":  # its kernels should end before the next group is made
                self.closer.join(CONNECT_SECONDS)

    def disconnect(self) -> None:
        """Once the group is closed, frees its thread from whatever it waits for."""
        self.closed.wait()
        try:
            if self.native and self.backend == "nccl":
                self.native.abort()
            elif self.native:
                self.disconnect_gloo()
        finally:
            self.jobs.put(None)

    def disconnect_gloo(self) -> None:
        """gloo's `abort` does nothing, but a receive that times out closes every connection."""
        for peer in set(range(self.size)) - {self.rank}:
            with contextlib.suppress(RuntimeError):
                never = self.native.recv([torch.zeros(1, device="cpu")], peer, 1)
                never.wait(timedelta(milliseconds=1))

    def at_exit(self) -> None:
        """The threads of a group that still exists can abort an interpreter that is finalized."""
        if os.getpid() == self.pid:
            self.close()
            self.thread.join(EXIT_SECONDS + (0 if self.native else 5 * CONNECT_SECONDS))


class _Store(dist.Store):  # type: ignore[misc]
    """The rendezvous goes through the run's store, so it opens no port and needs no rank 0."""

    def __init__(self, client: Client, prefix: str) -> None:
        super().__init__()
        self.client, self.prefix, self.given_up = client, prefix, client.future()
        self.written: list[str] = []

    def path(self, key: str) -> str:
        return self.prefix + key.encode().hex()

    def set(self, key: str, value: bytes) -> None:
        self.written.append(key)
        self.client.store.put(self.path(key), value, ephemeral=True)

    def get(self, key: str) -> Any:
        value = self.client.store.wait(self.path(key), wait=False)
        self.client.wait([value, self.given_up])
        value.cancel()
        return value.wait()

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def check(self, keys: list[str]) -> bool:
        return all(self.client.store.get(self.path(key)) is not None for key in keys)

    def clear(self) -> None:
        with contextlib.suppress(Error):  # the keys also end with this worker
            for key in self.written:
                self.client.store.delete(self.path(key))
