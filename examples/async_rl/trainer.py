"""The trainer: a clipped policy gradient, which tolerates rollouts of slightly older weights."""

from typing import Any

import coord
import torch
from torch import Tensor, nn

RATE, DISCOUNT, CLIP, EPOCHS = 0.01, 0.99, 0.2, 4


def log_chance(odds: Tensor, right: Tensor) -> Tensor:
    return nn.functional.logsigmoid(torch.where(right, odds, -odds))


def samples_of(trajectory: dict[str, Any]) -> tuple[Tensor, ...]:
    """For each step: the state, the action, its log chance when it was taken, and the return."""
    states, right, odds, alive = (
        torch.from_numpy(trajectory[name]) for name in ("states", "right", "odds", "alive")
    )
    steps_left = alive.flip(0).cumsum(0).flip(0)
    returns = (1 - DISCOUNT**steps_left) / (1 - DISCOUNT)
    return states[alive], right[alive], log_chance(odds, right)[alive], returns[alive]


def learn(model: nn.Module, optimiser: torch.optim.Optimizer, batch: list[Any]) -> None:
    columns = zip(*map(samples_of, batch), strict=True)
    states, right, behaviour, returns = (torch.cat(each) for each in columns)
    advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
    for _ in range(EPOCHS):
        ratio = (log_chance(model(states)[:, 0], right) - behaviour).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
        optimiser.zero_grad()
        (-gain.mean()).backward()
        optimiser.step()


def take_batch(trajectories: coord.Queue, size: int, oldest: int) -> list[Any]:
    """The rule bounds when a rollout starts. One that was then slow can still be too stale."""
    batch: list[Any] = []
    while len(batch) < size:
        trajectory = trajectories.get()
        if trajectory["version"] >= oldest:
            batch.append(trajectory)
        else:
            coord.call("main", "reject")
    return batch


def main() -> None:
    config = coord.self().config
    torch.manual_seed(config["seed"])
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    first, best = 0, 0.0
    if checkpoint := coord.store.get("checkpoint"):
        first, best = checkpoint["version"], checkpoint["best"]
        model.load_state_dict(checkpoint["model"])
        optimiser.load_state_dict(checkpoint["optimiser"])
        print(f"resumed at version {first}")
    coord.call("main", "resume", first)
    weights = coord.buffer("weights", slots=1)
    trajectories = coord.queue("trajectories", capacity=(config["staleness"] + 1) * config["batch"])

    for version in range(first, config["steps"]):
        weights.put(0, {"version": version, "model": model.state_dict()})
        coord.call("main", "advance", version)
        batch = take_batch(trajectories, config["batch"], version - config["staleness"])
        learn(model, optimiser, batch)
        mean_return = sum(float(each["alive"].sum(0).mean()) for each in batch) / len(batch)
        best = max(best, mean_return)
        coord.metric("return", mean_return, version)
        coord.metric("staleness", version - min(each["version"] for each in batch), version)
        if (version + 1) % config["checkpoint_every"] == 0:
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
            coord.store.put(
                "checkpoint", state | {"version": version + 1, "best": best}, durable=True
            )
            print(f"saved version {version + 1}: return {mean_return:.1f}")
    coord.result({"first_version": first, "best_return": best})


if __name__ == "__main__":
    main()
