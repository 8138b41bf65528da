"""One learner: plain A2C, with one line that gossips its weights."""

import coord
import gymnasium
import torch
from torch import Tensor, nn

SIMULATORS, STEPS = 16, 5  # an update learns from this many steps of each
FIRST_RATE, DISCOUNT = 0.01, 0.99  # the rate falls linearly to 0
TUNED_WIDTH = 32  # a wider network's head has smaller weights and steps, in proportion
REWARD_SCALE = 0.1  # so that errors of the value do not drown the policy's gradient
VALUE_WEIGHT, ENTROPY_WEIGHT, MAX_GRADIENT_NORM = 0.5, 0.01, 0.5
EPISODES, REPORT_EVERY = 100, 200


def network(width: int) -> nn.Sequential:
    """Its outputs are the logits of the two actions, and then the state's value."""
    hidden, head = nn.Linear(4, width), nn.Linear(width, 3)
    for layer in hidden, head:
        nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        nn.init.zeros_(layer.bias)
    head.weight.data *= (TUNED_WIDTH / width) ** 0.5
    head.weight.data[:2] *= 0.01
    return nn.Sequential(hidden, nn.Tanh(), head)


class Simulators:
    """After an episode's end, Gymnasium spends a step on the reset, which has no reward."""

    def __init__(self, count: int, seed: int, device: str) -> None:
        self.device = device
        self.env = gymnasium.make_vec("CartPole-v1", count, "vector_entry_point")
        self.states = torch.from_numpy(self.env.reset(seed=seed)[0]).to(device)

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the rewards, and which episodes have ended, in host memory."""
        states, rewards, fell, lasted, _ = self.env.step(actions.cpu().numpy())
        self.states = torch.from_numpy(states).to(self.device)
        return torch.from_numpy(rewards), torch.from_numpy(fell | lasted)


def loss_of_rollout(model: nn.Module, simulators: Simulators) -> Tensor:
    with torch.no_grad():
        steps = []
        for _ in range(STEPS):
            before = simulators.states
            chosen = torch.multinomial(model(before)[:, :2].softmax(1), 1)[:, 0]
            steps.append((before, chosen, *simulators.step(chosen)))
        states, actions, rewards, ended = (
            torch.stack(each).to(simulators.device) for each in zip(*steps, strict=True)
        )
        future, returns = model(simulators.states)[:, 2], torch.empty_like(rewards)
        for step in reversed(range(STEPS)):
            future = returns[step] = REWARD_SCALE * rewards[step] + DISCOUNT * future * ~ended[step]
    outputs = model(states)
    log_chances, advantages = outputs[..., :2].log_softmax(2), returns - outputs[..., 2]
    policy = -advantages.detach() * log_chances.gather(2, actions[..., None])[..., 0]
    entropy = -(log_chances.exp() * log_chances).sum(2)
    losses: Tensor = policy + VALUE_WEIGHT * advantages**2 - ENTROPY_WEIGHT * entropy
    return losses[rewards > 0].mean()


def evaluate(model: nn.Module, seed: int, device: str) -> float:
    """The mean return of always taking the likelier action."""
    simulators, running, total = (
        Simulators(EPISODES, seed, device),
        torch.ones(EPISODES, dtype=torch.bool),
        0,
    )
    with torch.no_grad():
        while running.any():
            total += int(running.sum())
            running &= ~simulators.step(model(simulators.states)[:, :2].argmax(1))[1]
    return total / EPISODES


def main() -> None:
    me = coord.self()
    seed, updates = me.config["seed"] * 1_000_000, me.config["updates"]
    device, width = me.config["device"], me.config["width"]
    torch.manual_seed(seed)  # all start from the same weights
    model = network(width).to(device)
    torch.manual_seed(seed + 2 + me.rank)
    simulators = Simulators(SIMULATORS, seed + 2 + me.rank, device)
    layers = [
        {"params": model[0].parameters(), "lr": FIRST_RATE},
        {"params": model[2].parameters(), "lr": FIRST_RATE * TUNED_WIDTH / width},
    ]
    optimiser = torch.optim.RMSprop(layers, alpha=0.99, eps=1e-5)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda done: 1 - done / updates)
    gossip = coord.gossip("weights", mode=me.config["mode"], staleness=me.config["staleness"])

    for update in range(1, updates + 1):
        optimiser.zero_grad()
        loss = loss_of_rollout(model, simulators)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        schedule.step()
        gossip.mix(model.state_dict())
        if update % REPORT_EVERY == 0:
            print(f"update {update:4} of {updates}: loss {loss.item():.3f}")
            coord.metric("loss", loss, update)

    gossip.leave()
    score = evaluate(model, seed + 1, device)
    coord.result({"mean_return": score, "weights": model.state_dict(), "gpu": coord.gpu.stats()})


if __name__ == "__main__":
    main()
