"""An optimizer for PyTorch that goes on training when workers die, and takes in new ones.

The wrapped optimizer steps only after a commit, and with the same gradients on every member. So
all members that hold the state have the same bits, and any of them can heal the rest.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch

from . import _elastic_state
from ._client import Client
from ._elastic_batches import Loop
from ._elastic_groups import ProcessGroups
from ._errors import Error, Invalid, Mismatch, NotFound, PeerLost, hint

__all__ = ["Optimizer"]

BACKENDS = "coord", "gloo", "nccl"
# A member that gives up this many steps in a row would be handed the same indices for ever.
MOST_REFUSALS = 20


class Optimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """Wraps the `optimizer` of `model`, and averages its gradients in an elastic team.

    `extra` is things with a `state_dict`, which are healed and saved with the model.
    """

    steps: int
    """The number of steps that have been committed."""
    team: Any
    """The elastic team, whose `rank`, `size` and `members` are those of the latest step."""
    extra: list[Any]

    _step_supports_amp_scaling = False  # so that a GradScaler unscales before the average

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        *,
        min_size: int = 1,
        step_timeout: float = 600,
        extra: Any = (),
        backend: str | None = None,
        max_grad_norm: float | None = None,
        members: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, Optimizer):
            raise Invalid(f"the first argument must be PyTorch's optimizer, not {optimizer!r:.80}")
        if not isinstance(model, torch.nn.Module):
            raise Invalid(f"the second argument must be a torch.nn.Module, not {model!r:.80}")
        if isinstance(model, torch.nn.parallel.DistributedDataParallel):
            raise Invalid("coord averages the gradients: give it the model without DDP's wrapper")
        if not (
            max_grad_norm is None or isinstance(max_grad_norm, int | float) and max_grad_norm > 0
        ):
            raise Invalid(f"`max_grad_norm` is a number above 0, not {max_grad_norm!r:.80}")
        self._optimizer, self._model, self._max_grad_norm = optimizer, model, max_grad_norm
        self.extra = _list_of(extra)
        self._backend = _choose_backend(backend, {each.device for each in self._parameters()})
        self._client = Client()
        try:
            self._client.self()
        except NotFound:
            raise NotFound(
                "coord has not started this script: run it with `coord exec --elastic`"
            ) from None
        self.team = self._client.team(
            members, elastic=True, min_size=min_size, step_timeout=step_timeout
        )
        self._groups = ProcessGroups(self.team, self._backend, step_timeout)

        self.steps = 0
        self._used: dict[tuple[int, int], int] = {}
        """How many indices have been committed, by the count and the seed of their loop."""
        self._idle: list[str] = []
        """The members that had no index in the last committed step."""
        self._passes: Counter[tuple[int, int]] = Counter()
        """The epochs of the loops that this process has run to their end."""
        self._checkpoint: Mapping[str, Any] | None = None
        """What was loaded, until the team has gone on from it."""
        self._resumed: dict[tuple[int, int], int] = {}
        """What a checkpoint had used, unless `epochs` says which of the script's loops is next."""
        self._ending: tuple[int, int] | None = None
        """The loop whose last step is committed, until the code after that loop is to run."""
        self._step: _Step | None = None
        self._begun = False
        self._skipped = False
        """The last loop had been finished before this process came to it."""
        self._refusals = 0

    def __getattr__(self, name: str) -> Any:
        """`param_groups`, `state`, `defaults` and the hooks are those of the wrapped optimizer."""
        if name == "_optimizer":
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._optimizer.add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._optimizer.zero_grad(set_to_none)

    @property
    def epoch(self) -> int:
        """The number of epochs of `batches` that have been committed whole."""
        return sum(used // count for (count, _), used in self._used.items())

    def epochs(self, count: int) -> Iterator[int]:
        """Yields the numbers of the epochs that the team has yet to finish, out of `count`."""
        (count,) = _whole(0, count=count)
        if not self._begun:
            self._begin(None, stays=False)
            self._withdraw()
            self._skipped = True
        self._passes = Counter({key: used // key[0] for key, used in self._used.items()})
        self._passes.subtract([self._ending] if self._ending else [])
        self._resumed = {}
        return iter(range(self._passes.total(), count))

    def batches(
        self,
        count: int,
        batch_size: int,
        epochs: int = 1,
        seed: int = 0,
        *,
        steps: int | None = None,
    ) -> Iterator[list[int]]:
        """Begins each step, and yields this member's indices for it, out of `range(count)`.

        It ends after `epochs` passes, or once `steps` steps have been committed.
        """
        count, batch_size = _whole(1, count=count, batch_size=batch_size)
        epochs, seed, _ = _whole(0, epochs=epochs, seed=seed, steps=steps or 0)
        start, resumed = count * self._passes[count, seed], self._resumed.get((count, seed), 0)
        end = start + count * epochs
        if resumed > end or 0 < start <= resumed:
            raise Invalid(
                f"the checkpoint has finished {resumed // count} epochs, and coord cannot tell "
                "whether this call is for one of them: write `for epoch in optimizer.epochs(n)`"
            )
        return self._batches(Loop(count, batch_size, seed, end, steps))

    def _batches(self, loop: Loop) -> Iterator[list[int]]:
        step = None
        try:
            while not (self._begun and self._is_over(loop)):
                self._begin(loop)
                if self._is_over(loop):
                    self._withdraw()
                    break
                step = self._step
                assert step
                used, team = self._used.get(loop.key, 0), self.team
                shares = loop.shares(used, team.size)
                step.used = {loop.key: used + sum(map(len, shares))}
                step.ending = loop.key if step.used[loop.key] == loop.end else None
                step.idle = list(team.members[len(shares) :])
                if team.rank >= len(shares):
                    self._finish(0, vote=True)
                    continue
                step.weight = len(shares[team.rank])
                yield shares[team.rank].tolist()
                if self._step is step:
                    warnings.warn(
                        "step() was not called, so these indices come again", stacklevel=2
                    )
                    self.step(vote=False)
        except GeneratorExit:  # the body has broken out or raised, and no error could reach it
            with contextlib.suppress(Error):
                if step and self._step is step:
                    self._finish(0, vote=False)
                elif not self._step and self._is_over(loop):
                    self._end(loop, step)
            raise
        self._end(loop, step)

    def _is_over(self, loop: Loop) -> bool:
        at_limit = loop.steps is not None and self.steps >= loop.steps
        return at_limit or self._used.get(loop.key, 0) >= loop.end

    def _end(self, loop: Loop, last: _Step | None) -> None:
        if self._used.get(loop.key, 0) >= loop.end:
            self._passes |= Counter({loop.key: loop.end // loop.count})
        self._skipped = last is None
        if self._skipped and self._checkpoint and self._checkpoint["ending"]:
            self._load(self._checkpoint, "the checkpoint")  # it lacks what comes after its loop
            self._skipped = False
        if last and last.committed and last.idle:  # they are healed in a step that does no more
            with contextlib.suppress(PeerLost):
                self._begin(loop)
                self._withdraw()
        if self._ending == loop.key and self._used[loop.key] == loop.end:
            self._ending = None

    def _withdraw(self) -> None:
        """Votes against the step, but late enough not to cut any member's healing short."""
        self._average(0)
        self._finish(0, vote=False)

    def begin(self) -> int:
        """Begins a step, healed and with no gradients. Returns the number of steps committed."""
        self._begin(None)
        return self.steps

    def _begin(self, loop: Loop | None, stays: bool = True) -> None:
        if self._step:
            self._step.restore_buffers()
        if self._skipped and self._checkpoint:  # the code between the skipped loops has run again
            self._load(self._checkpoint, "the checkpoint")
        self._step, self._begun, self._skipped = None, True, False
        self.zero_grad()
        while True:
            steps = self.team.begin(step=self.steps if self._checkpoint else None)
            if self._heal(loop, stays):
                break
        if steps != self.steps:
            raise Invalid(
                f"the team has committed {steps} steps, and this optimizer {self.steps}: "
                "a team can have only one elastic optimizer"
            )
        self._step = _Step(self._model)

    def _heal(self, loop: Loop | None, stays: bool) -> bool:
        """Copies the state to those who lack it. Returns whether this member now has it."""
        team = self.team
        behind = list(team.behind)
        if not behind and not self._idle:
            return True
        source = min(set(range(team.size)) - set(behind))
        if not self._copy_state(source, behind, loop):
            return False
        if team.rank in behind:
            # One that skips this loop repeats the script's code after it, so it is healed again.
            if stays and not (loop and self._is_over(loop)):
                team.healed()
            return True
        # An idle member missed the loop's body, which may have stepped a scheduler or an EMA.
        idle = [rank for rank, name in enumerate(team.members) if name in self._idle]
        return self._copy_state(source, sorted(set(idle) - {source, *behind}), loop)

    def _copy_state(self, source: int, ranks: list[int], loop: Loop | None) -> bool:
        """Returns false if this member is one of `ranks` and got nothing."""
        team, settings = self.team, {"backend": self._backend, "batches": loop and repr(loop)}
        with self._leaving_on_error():
            if team.rank == source and ranks:
                state = {**self.state_dict(), **settings, "idle": self._idle}
                _elastic_state.send(team, [source, *ranks], state)
            elif team.rank in ranks:
                device = self._parameters()[0].device
                received = _elastic_state.receive(team, [source, *ranks], device)
                if not received:
                    return False
                theirs = team.members[source]
                self._load(received, theirs)
                self._idle, self._checkpoint = received["idle"], None
                if not loop or self._is_over(loop):
                    del settings["batches"]
                for name, own in settings.items():
                    if received[name] != own:
                        raise Mismatch(f"{name} is {own} here, and {received[name]} in {theirs}")
        return True

    @contextlib.contextmanager
    def _leaving_on_error(self) -> Iterator[None]:
        """A member whose state may be half changed must neither train on nor heal another."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(Error):
                self.team.leave()
            raise

    def step(self, *, weight: float | None = None, vote: bool = True) -> bool:
        """Averages the gradients, votes, and steps if all agree. Returns whether they did.

        `weight` is this member's part in the average: by default the length of its batch, or 1.
        """
        if not self._step:
            raise Invalid("no step has begun: call step() once for each begin() or batch")
        weight = self._step.weight if weight is None else float(weight)
        if not 0 <= weight < math.inf:
            raise Invalid(f"a step's weight is a number, 0 or more, not {weight}")
        self._refusals = 0 if vote else self._refusals + 1
        repeats = self._step.used and self._refusals >= MOST_REFUSALS
        committed = self._finish(weight, bool(vote))
        if repeats:
            raise Invalid(
                f"this member has given up {self._refusals} steps in a row, by not calling step() "
                "(as a GradScaler does on overflow) or by voting against them: to pass over a "
                "batch, call step(weight=0)"
            )
        return committed

    def _finish(self, weight: float, vote: bool) -> bool:
        step, self._step = self._step, None
        assert step
        try:
            vote = vote and self._average(weight) and self._share_buffers()
            step.committed = self.team.commit(vote)
        finally:
            if not step.committed:
                step.restore_buffers()
        if step.committed:
            with self._leaving_on_error():
                if self._max_grad_norm is not None:
                    torch.nn.utils.clip_grad_norm_(self._parameters(), self._max_grad_norm)
                self._optimizer.step()
                self._used.update(step.used)
                self._ending = step.ending
                self.steps, self._idle, self._checkpoint = self.steps + 1, step.idle, None
            self._client.progress()
        return step.committed

    def _average(self, weight: float) -> bool:
        """Gives each parameter the weighted mean of its gradients, or None if nobody has one."""
        team, parameters = self.team, self._parameters()
        for parameter in parameters:
            if not weight:
                parameter.grad = None
            elif parameter.grad is not None and parameter.grad.layout != torch.strided:
                name = _elastic_state.names(self._optimizer, self._model)[parameter]
                raise Invalid(f"'{name}' has a sparse gradient: make its layer with sparse=False")
        groups = [group for group in self.param_groups if group.get("lr") is not None]
        rates = [float(group["lr"]) if team.rank == 0 else 0 for group in groups]
        has_gradient = [parameter.grad is not None for parameter in parameters]
        sums = torch.tensor([weight, *rates, *has_gradient], dtype=torch.float64, device="cpu")
        if not team.allreduce(sums):
            return False
        total, *rest = sums.tolist()
        # The loop's body may set the learning rates, and rank 0 is never idle.
        for group, rate in zip(groups, rest, strict=False):
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        gradients = []
        for parameter, holders in zip(parameters, rest[len(groups) :], strict=True):
            if holders:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                gradients.append(_real(parameter.grad))
        if not gradients or team.size == 1:
            return True
        if weight * team.size != total:
            for gradient in gradients:
                gradient.mul_(weight * team.size / total)
        if self._backend == "coord":
            return bool(team.allreduce(gradients, "mean"))
        return self._groups.average(gradients)

    def _share_buffers(self) -> bool:
        buffers = {name: _real(buffer) for name, buffer in self._model.named_buffers()}
        return not buffers or bool(self.team.broadcast(buffers))

    def state_dict(self) -> dict[str, Any]:
        """The model, the optimizer, `extra`, the number of steps and the position in the data."""
        state = _elastic_state.gather(self._optimizer, self._model, self.extra)
        used = [[*key, count] for key, count in self._used.items()]
        return {**state, "steps": self.steps, "used": used, "ending": list(self._ending or ())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resumes from a checkpoint. If the team is under way, its state takes precedence."""
        if self._begun:
            raise Invalid("load_state_dict must come before the first begin() or batch")
        self._load(state_dict, "the checkpoint")
        self._checkpoint, self._resumed = state_dict, dict(self._used)

    def _load(self, state: Mapping[str, Any], origin: str) -> None:
        _elastic_state.load(self._optimizer, self._model, self.extra, state, origin)
        self.steps = state["steps"]
        self._used = {(count, seed): used for count, seed, used in state["used"]}
        self._ending = (state["ending"][0], state["ending"][1]) if state["ending"] else None

    def _parameters(self) -> list[torch.Tensor]:
        return [each for group in self.param_groups for each in group["params"]]


class _Step:
    """A step that has begun: what its commit changes, and what its failure restores."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.weight: float = 1
        self.used: dict[tuple[int, int], int] = {}
        self.idle: list[str] = []
        self.ending: tuple[int, int] | None = None
        self.committed = False
        self.buffers = [
            (module, name, buffer, buffer.detach().clone())
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]

    def restore_buffers(self) -> None:
        for module, name, buffer, saved in self.buffers:
            buffer.detach().copy_(saved)
            setattr(module, name, buffer)  # a forward pass may have put another in its place


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()


def _whole(least: int, **numbers: Any) -> list[int]:
    for name, number in numbers.items():
        if not isinstance(number, Integral) or int(number) < least:
            raise Invalid(f"`{name}` is a whole number, {least} or more, not {number!r:.80}")
    return [int(number) for number in numbers.values()]


def _list_of(extra: Any) -> list[Any]:
    several = extra.values() if isinstance(extra, Mapping) else extra
    things = list(several) if isinstance(extra, Mapping | list | tuple) else [extra]
    for thing in things:
        if not (hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")):
            raise Invalid(
                f"`extra` needs state_dict and load_state_dict, which {thing!r:.80} lacks"
            )
    return things


def _choose_backend(backend: str | None, devices: set[torch.device]) -> str:
    on_one_gpu = [device.type for device in devices] == ["cuda"]
    if backend is None:
        return "nccl" if on_one_gpu else "coord"
    if backend not in BACKENDS:
        raise Invalid(f"there is no backend {backend!r}; {hint(backend, BACKENDS)}")
    if backend == "nccl" and not on_one_gpu:
        places = ", ".join(sorted(map(str, devices)))
        raise Invalid(f"the backend 'nccl' needs all parameters on one GPU, not on {places}")
    return backend
