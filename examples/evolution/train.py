"""Evolution strategies on a pool: actors try noisy copies of a policy, and the client follows the
noise that did well.

    coord pool --listen 127.0.0.1:7000 --token-file token --cpus 2 &
    python3 train.py 127.0.0.1:7000 token --actors 2
"""

import argparse
from typing import Any

import cartpole
import coord
import numpy

NOISE, RATE, PAIRS, SOLVED, GENERATIONS = 0.2, 0.2, 16, 475, 100


@coord.remote(cpus=1)
class Explorer:
    def __init__(self, seed: int) -> None:
        self.random = numpy.random.default_rng(seed)

    def explore(self, weights: cartpole.Array) -> tuple[cartpole.Array, cartpole.Array]:
        """Directions, and how much better a step along each is than a step against it."""
        noise = self.random.standard_normal((PAIRS, len(weights)))
        scores = cartpole.returns(weights + NOISE * numpy.vstack([noise, -noise]), self.random)
        return noise, scores[:PAIRS] - scores[PAIRS:]

    def judge(self, weights: cartpole.Array) -> float:
        return float(cartpole.returns(numpy.tile(weights, (100, 1)), self.random).mean())


def train(actors: int) -> None:
    explorers: list[Any] = [Explorer(seed) for seed in range(actors)]
    weights = numpy.zeros(4)
    for generation in range(GENERATIONS):
        futures = [explorer.explore(weights, wait=False) for explorer in explorers]
        noises, gains = zip(*(future.wait() for future in futures), strict=True)
        noise, gain = numpy.vstack(noises), numpy.hstack(gains)
        weights += RATE * gain @ noise / (len(gain) * (gain.std() or 1))
        score = explorers[0].judge(weights)
        print(f"generation {generation}: mean return {score:.1f}")
        if score >= SOLVED:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Evolution strategies on a pool.")
    parser.add_argument("address")
    parser.add_argument("token_file")
    parser.add_argument("--actors", type=int, default=2)
    options = parser.parse_args()
    coord.connect(options.address, options.token_file)
    train(options.actors)
