"""A rollout worker. It has no PyTorch, so the trainer's weights arrive as NumPy arrays."""

from typing import Any

import coord
import gymnasium
import numpy

EPISODES, LONGEST = 8, 200  # in one rollout


class Rollout(coord.Managed):
    def configure(self, config: Any) -> None:
        self.random = numpy.random.default_rng()
        self.env = gymnasium.make_vec("CartPole-v1", EPISODES, "vector_entry_point")
        self.weights = coord.buffer("weights")  # the trainer makes both once it has resumed
        self.trajectories = coord.queue("trajectories")

    def poll(self) -> tuple[int, int]:
        coord.call("main", "begin")
        published, _ = self.weights.get(0)
        trajectory = self.play(published["model"])
        # In this order, a kill between the two costs one rollout too many, and never one too few.
        self.trajectories.put(trajectory | {"version": published["version"]})
        coord.call("main", "accept")
        return int(trajectory["alive"].sum()), 1

    def play(self, model: dict[str, Any]) -> dict[str, Any]:
        """Arrays with a row for each step and a column for each episode."""
        states, _ = self.env.reset(seed=int(self.random.integers(2**31)))
        alive, steps = numpy.ones(EPISODES, bool), list[tuple[Any, ...]]()
        while alive.any() and len(steps) < LONGEST:
            hidden = numpy.tanh(states @ model["0.weight"].T + model["0.bias"])
            odds = (hidden @ model["2.weight"].T + model["2.bias"])[:, 0]
            right = self.random.logistic(size=EPISODES) < odds
            steps.append((states, right, odds, alive))
            states, _, fell, _, _ = self.env.step(right.astype(int))
            alive = alive & ~fell
        columns = (numpy.stack(each) for each in zip(*steps, strict=True))
        return dict(zip(["states", "right", "odds", "alive"], columns, strict=True))


if __name__ == "__main__":
    Rollout().run()
